"""The options, reports and exit statuses of `verbatim check`."""

import json
import signal

import pytest

from checking import ERRORS_FOUND
from harness.subnets import write_file

WRONG = "wrong", "client", "reuse_that_needs_inline"


@pytest.fixture
def check(sandbox):
    def run(*words):
        return sandbox.run(sandbox.installation.command, "check", *words, check=False)
    return run


@pytest.fixture
def corpus(installation):
    return installation.client("corpus")


def test_a_clean_command_keeps_its_streams_and_status(check):
    result = check("--", "sh", "-c", "echo out; echo err >&2; exit 3")
    assert (result.status, result.stdout, result.stderr) == (3, "out\n", "err\n")


def test_a_new_host_has_hca_atomics_unless_told(check):
    assert "ATOMIC_HCA" in check("--", "ibv_devinfo", "-v").stdout
    assert "ATOMIC_GLOB" in check("--atomics", "global", "--", "ibv_devinfo", "-v").stdout


def test_text_has_both_stacks_the_bytes_the_rule_and_the_fix(check, corpus):
    result = check("--", corpus, *WRONG)
    assert result.status == ERRORS_FOUND
    for part in ("[buffer-in-flight]", "4 bytes at 0x", "the store, in", "the Send was posted, in",
                 "buffer_in_flight.cpp:", "rule: IBA", "fix: ", "verbatim: 1 error, 0 notes"):
        assert part in result.stderr, str(result)


def test_processes_fold_into_one_result(check, sandbox, corpus):
    output = sandbox.home / "report.sarif"
    result = check("--format", "sarif", "--output", output, "--", corpus, *WRONG, WRONG[-1])
    assert result.status == ERRORS_FOUND
    found, = json.loads(output.read_text())["runs"][0]["results"]
    assert (found["ruleId"], found["occurrenceCount"]) == ("buffer-in-flight", 2)
    uri = found["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert uri.endswith("/buffer_in_flight.cpp")


def test_a_suppressed_error_does_not_fail(check, sandbox, corpus):
    file = write_file(sandbox, "known", "buffer-in-flight function:corpus::reuse_that_*\n")
    result = check("--suppress", file, "--", "sh", "-c", '"$@"; true', "sh", corpus, *WRONG)
    assert result.status == 0 and "0 errors, 0 notes, 1 suppressed" in result.stderr, str(result)


def test_bad_files_are_refused_before_the_command_runs(check, sandbox):
    typo = write_file(sandbox, "typo", "wrong-key\nwrongkey\n")
    for options, cause in [(("--suppress", typo), "typo:2: 'wrongkey' is not a rule"),
                           (("--suppress", "absent"), "read absent: No such file"),
                           (("--suppress", "/"), "read /: Is a directory"),
                           (("--output", "absent/report"), "write absent/report: No such file")]:
        result = check(*options, "--", "echo", "ran")
        assert (result.status, result.stdout) == (2, "") and cause in result.stderr, str(result)


@pytest.mark.parametrize("rival, words, status", [
    ("run", ["check", "--output", "trace", "--", "./typo"], 127),
    ("run", ["check", "--output", "absent", "--", "./typo"], 127),
    ("run", ["check", "--output", "trace", "--link", "roce", "--", "true"], 125),
    ("profile --verbs-only -o other", ["check", "--output", "trace", "--", "true"], 125),
    ("check", ["profile", "-o", ".", "--", "true"], 125),
])
def test_a_run_that_is_refused_leaves_files_as_they_were(sandbox, rival, words, status):
    sandbox.run("sh", "-c", "echo earlier | tee trace packets")
    sandbox.start(sandbox.installation.command, *rival.split(), "--", "sh", "-c",
                  "echo started; read _").wait_for_output("started")
    result = sandbox.verbatim(words[0], "--capture", "packets", *words[1:], check=False)
    assert result.status == status and not (sandbox.home / "absent").exists()
    assert {(sandbox.home / name).read_text() for name in ("trace", "packets")} == {"earlier\n"}


def test_a_report_replaces_a_longer_one(check, sandbox):
    sandbox.run("sh", "-c", "seq 10000 >report")
    check("--format", "json", "--output", "report", "--", "true")
    assert json.loads((sandbox.home / "report").read_text())


def test_a_report_that_cannot_be_written_fails(check):
    result = check("--format", "json", "--output", "/dev/full", "--", "true")
    assert result.status == 125 and "No space left" in result.stderr


@pytest.mark.parametrize("words", ["check", "profile --verbs-only -o out"])
@pytest.mark.parametrize("unshare", ["-Ur", "-Urpf --mount-proc", "-pf"])
def test_a_process_that_cannot_be_seen_is_not_taken_for_clean(sandbox, words, unshare):
    wrapper = "unshare", *unshare.split()
    # Only root may have a PID namespace by itself.
    outer = ("unshare", "-Ur") if unshare == "-pf" else ()
    if sandbox.run(*outer, *wrapper, "true", check=False).status != 0:
        pytest.skip("this machine allows no such namespace")
    result = sandbox.run(*outer, sandbox.installation.command, *words.split(), "--", *wrapper,
                         "ibv_devinfo", check=False)
    assert result.status == 125 and "in another user or PID namespace" in result.stderr


def test_a_check_works_inside_a_pid_namespace(sandbox, corpus):
    wrapper = "unshare", "-Urpf"
    if sandbox.run(*wrapper, "true", check=False).status != 0:
        pytest.skip("this machine allows no such namespace")
    result = sandbox.run(*wrapper, sandbox.installation.command, "check", "--", corpus, *WRONG,
                         check=False)
    assert result.status == ERRORS_FOUND


def test_each_check_reports_only_its_own_processes(checked, corpus):
    bystander = checked.start("sh", "-c", "echo started; exec sleep 600")
    bystander.wait_for_output("started")
    assert checked.run(corpus, *WRONG, check=False).status == ERRORS_FOUND
    bystander.signal(signal.SIGTERM)
    assert bystander.finish(check=False).status == -signal.SIGTERM
    assert [len(findings) for findings in checked.findings()] == [0, 1]
