"""`verbatim status` and the counters in sysfs show what programs are known to have done."""

import json
import re
import signal

import pytest

from harness import free_port, wait_for_listener, wait_until

PORT = "/sys/class/infiniband/vbt0/ports/1"


def status(sandbox, *options):
    result = sandbox.verbatim("status", "--format", "json", "--interval", 0.1, *options)
    return json.loads(result.stdout)


def text(sandbox, *options):
    return sandbox.verbatim("status", "--interval", 0.1, *options).stdout


def stage(fabric, scene):
    program = fabric.start(fabric.sandbox.installation.client("scene"), scene)
    program.wait_for_output("ready")
    return program


def test_starts_no_fabric_and_names_those_that_run(sandbox):
    result = sandbox.verbatim("status", check=False)
    assert (result.status, result.stderr) == (125, "verbatim: no fabric named default is running\n")
    assert sandbox.brokers() == [] and list(sandbox.runtime.iterdir()) == []
    sandbox.fabric("--fabric", "other", "--link", "roce").hold()
    assert "one of other\n" in sandbox.verbatim("status", check=False).stderr
    assert status(sandbox, "--fabric", "other")["link"] == "roce"


@pytest.mark.parametrize("option", ["--format=xml", "--interval=0", "--interval=nan", "--fabric=/"])
def test_refuses_a_bad_option(sandbox, option):
    result = sandbox.verbatim("status", option, check=False)
    assert result.status == 2 and option.partition("=")[0] in result.stderr


def test_counts_exactly_and_keeps_the_counts_of_the_dead(sandbox, fabric):
    fabric.host("idle").hold()
    program = stage(fabric.host("busy"), "writes")
    sender, target = map(int, program.so_far().stdout.split()[:2])
    seen = status(sandbox)
    idle, busy = seen["hosts"]
    assert (idle["name"], idle["messages"], idle["cache"]["clears"]) == ("idle", 0, 0)
    assert (busy["name"], busy["lid"], busy["state"], busy["qps"]) == ("busy", 2, "ACTIVE", 2)
    assert (busy["messages"], busy["bytes"], busy["messages_per_second"]) == (1000, 100_000, 0)
    [process] = [one for one in seen["processes"] if one["pid"] == program.pid]
    assert (process["name"], process["host"], process["messages"]) == ("scene", "busy", 1000)
    # Each Write looks up two QPs and two regions, and each of those was made and changed.
    cache = process["cache"]
    assert 3950 < cache["hits"] < 4050 and 10 <= cache["misses"] < 30 and cache["clears"] > 30

    qps = {qp["number"]: qp for qp in seen["qps"]}
    assert [(qps[n]["type"], qps[n]["state"], qps[n]["messages"]) for n in (sender, target)] == [
        ("RC", "RTS", 700), ("RC", "RTS", 0)]
    assert qps[sender]["peer"] == {"host": "busy", "pid": program.pid, "number": target}

    program.signal(signal.SIGKILL)
    wait_until(lambda: len(status(sandbox)["processes"]) == 1, "it has left the list")
    after = status(sandbox)
    assert after["qps"] == after["regions"] == []
    for field in ("messages", "bytes", "cache", "port"):
        assert after["hosts"][1][field] == busy[field]


def test_shows_rates_and_peers_on_other_hosts(sandbox, fabric):
    port = free_port()
    command = ["ib_write_bw", "-F", "-s", 4096, "-D", 100, "-p", port]
    server = fabric.host("a").start(*command)
    wait_for_listener(server, port)
    client = fabric.host("b").start(*command, "127.0.0.1")
    samples = []
    client.wait_for(lambda: samples.append(status(sandbox)) or any(
        qp["messages_per_second"] > 100 for qp in samples[-1]["qps"]), "it has a rate")
    [qp] = [qp for qp in samples[-1]["qps"] if qp["pid"] == client.pid]
    assert (qp["peer"]["host"], qp["peer"]["pid"]) == ("a", server.pid)
    assert qp["bytes_per_second"] / qp["messages_per_second"] == pytest.approx(4096, rel=0.05)
    a, b = samples[-1]["hosts"]
    assert a["messages"] == 0 and b["messages_per_second"] > 0
    assert a["port"]["bytes_in_per_second"] > a["port"]["bytes_out_per_second"] > 0


def test_shows_errors_and_why_requests_wait(sandbox, fabric):
    scenes = ("refused", "dropped", "overrun", "stuck")
    pids = {scene: stage(fabric, scene).pid for scene in scenes}
    seen = status(sandbox)
    errors = {process["pid"]: process["errors"] for process in seen["processes"]}
    none = {"send": {}, "receive": {}, "dropped": 0, "cq_overruns": 0}
    assert errors == {
        pids["refused"]: none | {"send": {"REM_ACCESS_ERR": 1, "WR_FLUSH_ERR": 2},
                                 "receive": {"WR_FLUSH_ERR": 1}},
        pids["dropped"]: none | {"dropped": 1},
        pids["overrun"]: none | {"cq_overruns": 1},
        pids["stuck"]: none}
    assert [qp["state"] for qp in seen["qps"] if qp["pid"] == pids["refused"]] == ["ERR", "ERR"]
    assert [(qp["queued"], qp["waiting"]) for qp in seen["qps"] if qp["queued"]] == [
        (3, "no_receive")]
    shown = text(sandbox)
    assert "3: the peer has no receive posted" in shown and "1  sends with REM_ACCESS_ERR" in shown


def test_says_why_each_region_is_slow(sandbox, fabric):
    lines = stage(fabric, "routes").so_far().stdout.splitlines()[:-1]
    regions = {region["rkey"]: region for region in status(sandbox)["regions"]}
    assert len(lines) == 8
    for rkey, reason in map(str.split, lines):
        region = regions[int(rkey)]
        assert (region["route"], str(region["reason"]), region["length"]) == (
            "shared" if reason == "None" else "kernel", reason, 4096)


def test_names_the_option_that_keeps_regions_slow(sandbox):
    stage(sandbox.fabric("--memory", "kernel"), "quiet")
    assert text(sandbox).count("kernel: the run has --memory kernel") == 2


def test_blames_ptrace_under_a_tracer(sandbox, fabric, installation):
    # strace also reads the program's memory, while it has stopped it in the middle of a move.
    fabric.start("strace", "-f", "-o", "/dev/null", installation.client("scene"),
                 "threads").wait_for_output("ready")
    assert [region["reason"] for region in status(sandbox)["regions"]] == 2 * ["no_ptrace"]


def test_keeps_a_process_name_as_text(sandbox, fabric, installation):
    name = "a\x1b[2J\n\x7f\x9b\u202e\"é\udcff"
    fabric.start("bash", "-c", 'exec -a "$0" "$1"', name,
                 installation.client("idle")).wait_for_output("opened")
    assert text(sandbox).endswith(' a\\x1b[2J\\n\\x7f\\x9b\\u202e\\"é\\xff\n')
    raw = sandbox.verbatim("status", "--format", "json").stdout
    assert re.fullmatch(r"[ -~]*\n", raw)
    assert json.loads(raw)["processes"][0]["name"] == name.replace("\udcff", "\ufffd")


def test_sums_up_a_crowd_and_puts_trouble_first(sandbox, fabric):
    stage(fabric, "crowd")
    shown = text(sandbox)
    assert len(shown.splitlines()) < 40
    assert re.findall(r"^0x\w{6} +\d+  RC +(\w+)", shown, re.MULTILINE) == 2 * ["ERR"] + 8 * ["RTS"]
    assert "... 16374 more RC in RTS\n" in shown
    assert len(text(sandbox, "--all").splitlines()) > 116_384
    seen = status(sandbox)
    assert (len(seen["qps"]), len({region["rkey"] for region in seen["regions"]})) == (
        16_384, 100_000)


def test_watches_processes_die_and_fabrics_come_and_go(sandbox, fabric, installation):
    watcher = sandbox.start(installation.command, "status", "--watch", "--format", "json",
                            "--interval", 0.1)

    def samples():
        return [json.loads(line) for line in watcher.so_far().stdout.split("\n")[:-1]]

    def await_next(condition, what):
        first = len(samples())
        watcher.wait_for(lambda: any(map(condition, samples()[first:])), what)

    await_next(lambda sample: sample == {"fabric": "default", "running": False}, "it starts")
    holder = fabric.hold()
    for number in [signal.SIGKILL, signal.SIGSTOP] * 3:
        program = stage(fabric, "churn")
        await_next(lambda sample: sample["running"], "it sees the fabric")
        program.signal(number)
        await_next(lambda sample: sample["running"], "it goes on")
        program.signal(signal.SIGKILL)
    holder.finish()
    await_next(lambda sample: not sample["running"], "the fabric ends while it is watched")
    counts = [host["messages"] for sample in samples() for host in sample.get("hosts", [])]
    assert counts == sorted(counts) and counts[-1] > 0
    assert watcher.so_far().stderr == ""


@pytest.mark.parametrize("reader", [
    f"cat {PORT}/hw_counters/req_messages",
    f"cd {PORT}/hw_counters; cat req_messages",
    f"grep -rh --include=req_messages . {PORT}",
    f"sed -n p {PORT}/hw_counters/req_messages",
])
def test_a_counter_file_is_current_when_opened(fabric, reader):
    fabric.hold()
    assert fabric.run("sh", "-c", reader).stdout == "0\n"
    stage(fabric, "writes")
    assert fabric.run("sh", "-c", reader).stdout == "1000\n"
    assert fabric.host("other").run("sh", "-c", reader).stdout == "0\n"


def test_a_counter_file_that_is_kept_open_follows(fabric):
    monitor = fabric.start("python3", "-uc", f"""if True:
        import os, time
        file = os.open("{PORT}/hw_counters/req_bytes", os.O_RDONLY)
        for _ in range(2400):
            print(os.pread(file, 30, 0))
            time.sleep(0.05)""")
    monitor.wait_for_output("b'0\\n'")
    stage(fabric, "writes")
    monitor.wait_for_output("b'100000\\n'")


def test_the_files_agree_with_perfquery_and_with_the_errors(fabric):
    stage(fabric, "writes")
    stage(fabric, "refused")
    listing = fabric.run("grep", "-r", ".", f"{PORT}/counters", f"{PORT}/hw_counters").stdout
    files = {name: int(value) for name, value in re.findall(r"/(\w+):(\d+)\n", listing)}
    # A Write of 100 bytes has 24 of headers, and so has its ACK. Loopback counts both ways.
    assert (files["port_xmit_packets"], files["port_rcv_data"]) == (2000, 1000 * 148 // 4)
    assert {name: count for name, count in files.items() if "error" in name and count} == {
        "req_cqe_error": 3, "req_cqe_flush_error": 2, "req_remote_access_errors": 1,
        "resp_cqe_error": 1, "resp_cqe_flush_error": 1}
    queried = re.search(r"PortXmitPkts:\.+(\d+)", fabric.run("perfquery", "-x").stdout)[1]
    assert 2000 <= int(queried) < 2010  # Its own MADs count.
