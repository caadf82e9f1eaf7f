"""`verbatim sim` as a user runs it. tests/analysis/timing_test.cpp pins the mechanism."""

import csv
import html
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest

from harness.subnets import write_file

ROOT = Path(__file__).resolve().parents[2]


def sim(sandbox, *options, **settings):
    return sandbox.verbatim("sim", "--requests", 5000, *options, **settings)


def result(sandbox, *options):
    return json.loads(sim(sandbox, "--format", "json", *options).stdout)


def test_the_calibration_meets_its_targets_and_its_page_is_true(installation):
    subprocess.run([sys.executable, "-B", ROOT / "calibration/table.py", "--check",
                    installation.command], check=True)


def test_one_run_is_an_object_that_its_seed_repeats(sandbox):
    options = "--nic cx5 --op read --size 64 --qps 1024 --mrs 2 --region 20G --page 4K".split()
    run = result(sandbox, *options)
    assert run["modelled"] and run["workload"]["region"] == 20 << 30
    assert run["gbps"] == pytest.approx(run["mops"] * 64 * 8 / 1000)
    assert run == result(sandbox, *options) != result(sandbox, *options, "--seed", 2)
    assert f"{run['mops']:.4g} Mop/s" in sim(sandbox, *options).stdout


def test_a_sweep_gives_what_its_runs_give_alone(sandbox):
    options = ["--sweep", "qps=100,1K..4K", "--sweep", "qpc.ways=2..6+4", "--sweep", "nic=cx3,cx6"]
    rows = list(csv.DictReader(sim(sandbox, "--format", "csv", *options).stdout.splitlines()))
    assert [(row["qps"], row["qpc.ways"], row["nic"]) for row in rows] == [
        (qps, ways, nic) for nic in ("cx3", "cx6") for ways in "26"
        for qps in ("100", "1024", "2048", "4096")]
    alone = result(sandbox, "--nic", "cx3", "--qps", 1024, "--set", "qpc.ways=6")
    assert float(rows[5]["mops"]) == pytest.approx(alone["mops"], rel=1e-5)
    assert result(sandbox, *options)[5] == {
        **alone, "sweep": {"qps": 1024, "qpc.ways": 6, "nic": "cx3"}}


def test_a_sweep_has_a_chart_and_on_a_terminal_a_progress_bar(sandbox):
    ours, theirs = pty.openpty()
    chart = subprocess.run([sandbox.installation.command, "sim", "--nic=cx3", "--requests=5000",
                            "--sweep=qps=64,1024"], stdout=subprocess.PIPE, stderr=theirs,
                           encoding="utf-8", check=True).stdout
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        assert b"0 of 2" in terminal.read(4096)
    fast, slow = (line.count("█") for line in chart.splitlines()[2:])
    assert fast == 30 and 0 < slow < 5
    assert sim(sandbox, "--sweep=qps=1,2").stderr == ""


def test_a_chart_file_has_a_line_for_each_nic_and_keeps_names_as_text(sandbox):
    file = write_file(sandbox, "my.toml", 'version = 1\nbase = "cx5"\nname = "<b>µ"')
    chart = sandbox.home / "sweep.html"
    sim(sandbox, "--sweep", "qps=16..1K", "--sweep", f"nic=cx3,{file}", "--chart", chart)
    page = chart.read_text(encoding="utf-8")
    assert "cx3" in page and "<b>µ" in html.unescape(page) and "<b>µ" not in page
    assert page.count("<main>") == 1


def test_overlapping_and_merging_misses_each_help(sandbox):
    blocking, unmerged, merged = (run["mops"] for run in result(
        sandbox, "--qps", 16384, "--batch", 8, "--sweep", "cache=blocking,non-blocking,gccache"))
    assert blocking * 1.5 < merged and unmerged * 1.5 < merged


def test_only_plain_clear_has_stale_reads(sandbox):
    held, plain = result(sandbox, "--mrs", 4, "--clear-every", 100, "--sweep", "clear=held,plain")
    assert held["clears"] > 40 and held["stale_reads"] == 0 < plain["stale_reads"]


def test_a_printed_nic_and_one_based_on_it_act_as_it_does(sandbox):
    expected = result(sandbox, "--nic", "cx3", "--set", "pcie.read_ns=900.5")["mops"]
    printed = sim(sandbox, "--nic", "cx3", "--set", "pcie.read_ns=900.5", "--print-nic").stdout
    for text in printed, 'version = 1\nbase = "cx3"\n[pcie]\nread_ns = 900.5\n':
        assert result(sandbox, "--nic", write_file(sandbox, "my.toml", text))["mops"] == expected


@pytest.mark.parametrize("text, message", [
    ('base = "cx5"', "1: the file must start with 'version = 1'"),
    ('version = 1\nname = "a\\nb"', "2: name must be one line"),
    ("version = 2", "1: this Verbatim reads only 'version = 1'"),
    ("version = 1\n[qpc", "2: this is not TOML"),
    ("version = 1\n[link]\ngbps = 100", "2: link.latency_ns is missing"),
    ('version = 1\nbase = "cx9"', "2: base: 'cx9' is not a built-in NIC; choose from connect-ib"),
    ('version = 1\nbase = "cx5"\n[qpc]\nsets = 100', "4: qpc.sets: '100' is not a power of two"),
    ('version = 1\nbase = "cx5"\nqpc.way = 1', "3: 'qpc.way' is not a parameter; choose from qpc."),
    ('version = 1\nbase = "cx5"\nlink.gbps = nan', "3: link.gbps: 'nan' is not a number from 1 to"),
    ('version = 1\nbase = "cx5"\nqpc.ways = [4]', "3: 'qpc.ways' must be a number or a string"),
    ('version = 1\nbase = "cx5"\nmtt = {sets = "4M", ways = 2}', "1: mtt: sets * ways is over"),
])
def test_names_what_is_wrong_with_a_nic_file(sandbox, text, message):
    file = write_file(sandbox, "my.toml", text)
    refusal = sim(sandbox, "--nic", file, check=False)
    assert refusal.status == 2 and refusal.stderr.startswith(f"verbatim: {file}:{message}")


@pytest.mark.parametrize("options, message", [
    ("--nic cx7", "'cx7' is neither a file nor a built-in NIC"),
    ("--qps 0", "qps: '0' is not a whole number from 1 to"),
    ("--region 20X", "region: '20X' is not a whole number"),
    ("--size 4M --region 1M", "size is 4194304, which is more than region"),
    ("--op fetch-add --size 64", "an atomic's size is 8"),
    ("--sweep qps", "'qps' is not NAME=VALUE"),
    ("--sweep qps=1..1M+1", "qps: a sweep has at most 10000 points"),
    ("--sweep qps=4K..16", "qps: a range must rise, and 4K..16 falls"),
    ("--sweep seed=0..16", "seed: a range that doubles cannot start at 0; give it a step"),
    ("--sweep qps=1..16+0", "qps: a range's step cannot be 0"),
    ("--sweep page=4K,5K", "page: '5K' is not a power of two"),
    ("--sweep op=read,write --chart x", "--chart needs a first --sweep whose values are numbers"),
    ("--sweep speed=1", "'speed' is not a parameter; choose from op, size"),
])
def test_names_what_is_wrong_with_the_options(sandbox, options, message):
    refusal = sim(sandbox, *options.split(), check=False)
    assert (refusal.status, refusal.stdout) == (2, "")
    assert refusal.stderr.startswith(f"verbatim: {message}")
