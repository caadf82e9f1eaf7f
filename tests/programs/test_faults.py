"""Stock programs under fault rules and the log, and the commands that take rules."""

import itertools
import re
import signal

import pytest

from harness import wait_until
from harness.subnets import subnet_up, write_file
from harness.tcp import LOOPBACK, free_port, wait_for_listener
from harness.wire import loopback_address


def with_rules(sandbox, *rules, options=()):
    return sandbox.fabric(*options, *(word for rule in rules for word in ("--fault", rule)))


def ping_pong(server, client, *command):
    """Gives the two running processes."""
    port = free_port()
    listener = server.start(*command, "-p", port)
    wait_for_listener(listener, port)
    return listener, client.start(*command, "-p", port, LOOPBACK)


@pytest.mark.parametrize("verb, message", [
    ("get_device_list", "Failed to get IB devices list: Input/output error"),
    ("open_device", "Couldn't get context"),
    ("alloc_pd", "Couldn't allocate PD"),
    ("reg_mr", "Couldn't register MR"),
    ("create_cq", "Couldn't create CQ"),
    ("create_qp", "Couldn't create QP"),
    ("modify_qp", "Failed to modify QP to INIT"),
    ("query_port", "Couldn't get port info"),
])
def test_each_step_of_a_setup_can_fail(sandbox, verb, message):
    result = with_rules(sandbox, f"fail verb={verb} errno=EIO").run("ibv_rc_pingpong", check=False)
    assert result.status == 1 and message in result.stderr and "never fired" not in result.stderr


def test_a_rule_applies_to_its_own_run_alone(sandbox, fabric):
    faulty = with_rules(sandbox, "complete status=REM_ACCESS_ERR nth=5", options=["--log"])
    server, client = ping_pong(fabric, faulty, "ibv_rc_pingpong")
    errors = client.finish(check=False).stderr
    assert "Failed status remote access error" in errors
    assert re.search(r"verbatim: host\[\d+\]: QP 0x\w+: a Send of 4096 bytes to QP 0x\w+ failed "
                     r"with IBV_WC_REM_ACCESS_ERR: fault rule 'complete .* nth=5' fired\n", errors)
    assert "it refused" not in errors
    errors = server.finish(check=False).stderr
    assert "Work Request Flushed Error" in errors and "verbatim:" not in errors


def test_a_log_has_what_a_peer_did_to_its_command(sandbox, fabric):
    port = free_port()
    server = sandbox.fabric("--log").start("ibv_rc_pingpong", "-p", port, "-s", 100)
    wait_for_listener(server, port)
    fabric.run("ibv_rc_pingpong", "-p", port, "-s", 128, LOOPBACK, check=False)
    assert ("failed with IBV_WC_LOC_LEN_ERR: the receive has room for 100 bytes, which is 28 too "
            "few") in server.finish(check=False).stderr


def test_nth_qp_picks_by_order_of_creation(sandbox, fabric):
    faulty = with_rules(sandbox, "complete status=GENERAL_ERR nth-qp=3", options=["--log"])
    result = ping_pong(fabric, faulty, "ibv_srq_pingpong", "-q", 4)[1].finish(check=False)
    third = re.findall(r"local address: .* QPN (0x\w+)", result.stdout)[2]
    assert re.findall(r"QP (0x\w+): a Send", result.stderr) == [hex(int(third, 16))]


def test_a_correct_program_logs_nothing_and_outlasts_delays(sandbox):
    slow = with_rules(sandbox, "delay by=1ms chance=50%", options=["--log", "--require-faults"])
    for result in slow.pair("ibv_rc_pingpong", "-c", "-e", "-n", 50):
        assert "50 iters in" in result.stdout and result.stderr == ""


def test_a_dead_device_ends_a_benchmark(sandbox, fabric):
    client = ping_pong(fabric, with_rules(sandbox, "kill-device nth=500"), "ib_write_bw", "-F")[1]
    result = client.finish(check=False)
    assert result.status != 0 and "Failed status 5" in result.stderr


def test_a_port_stays_down_for_as_long_as_its_run(sandbox, fabric):
    fabric.hold()
    assert "State: Down" in with_rules(sandbox, "port-down").run("ibstat").stdout
    assert "State: Active" in fabric.run("ibstat").stdout


@pytest.mark.parametrize("rule, command", [
    ("drop-mad class=sm", "smpquery -t 20 nodeinfo 1"),
    ("drop-mad class=perf direction=in method=get-resp", "perfquery -t 20 1 1"),
    ("drop-mad class=sa", "saquery -t 20"),
])
def test_dropped_mads_time_out(sandbox, rule, command):
    result = with_rules(sandbox, rule).run(*command.split(), check=False)
    assert result.status != 0 and "never fired" not in result.stderr


# libibmad waits only as long as the timeout that it sets, so its own retries are a race.
# ibnetdiscover sends its first two MADs that way, and leaves the rest to the device to repeat.
@pytest.mark.parametrize("direction", ["out", "in"])
def test_a_dropped_mad_is_sent_again(sandbox, direction):
    rule = f"drop-mad class=sm-directed direction={direction} nth=3"
    fabric = with_rules(sandbox, rule, options=["--require-faults"])
    assert "Switch" in fabric.run("ibnetdiscover", "-t", 100).stdout


def rping(server, client):
    listener = server.start("stdbuf", "-oL", "rping", "-sd", "-C", 3, "-a", LOOPBACK)
    listener.wait_for_output("rdma_listen")
    return client.run("rping", "-cV", "-C", 3, "-a", LOOPBACK, check=False)


@pytest.mark.parametrize("at_server", [False, True])
def test_either_end_can_have_a_connection_rejected(sandbox, fabric, at_server):
    ends = [fabric, with_rules(sandbox, "reject reason=10")]
    result = rping(*(reversed(ends) if at_server else ends))
    assert "RDMA_CM_EVENT_REJECTED, error 10" in result.stderr


def test_a_connection_times_out(sandbox, fabric):
    result = rping(fabric, with_rules(sandbox, "time-out nth=1 pace=fast"))
    assert "RDMA_CM_EVENT_UNREACHABLE, error -110" in result.stderr


def test_a_packet_rule_says_that_it_needs_a_wire(sandbox):
    hint = "'drop-packet' acts only on a host with --listen"
    assert hint in with_rules(sandbox, "drop-packet").run("true").stderr
    listening = with_rules(sandbox, "drop-packet",
                           options=["--fabric", "wire", "--listen", loopback_address()])
    assert hint not in listening.run("true").stderr


def test_a_rule_that_never_fired_is_reported(sandbox):
    rules = ["fail verb=open_device nth=9", "fail verb=reg_mr"]
    result = with_rules(sandbox, *rules).run("ibv_devinfo")
    assert result.stderr == (f"verbatim: fault rule '{rules[0]}' never fired; it matched 1 time\n"
                             f"verbatim: fault rule '{rules[1]}' never fired; it matched 0 times\n")
    strict = with_rules(sandbox, *rules, options=["--require-faults"])
    assert strict.run("true", check=False).status == 99
    assert strict.run("sh", "-c", "exit 3", check=False).status == 3


def test_children_and_nested_runs_share_a_rules_count(sandbox):
    nested = " ".join(map(str, sandbox.fabric("--log").command("ibv_devinfo")))
    script = f"for c in ibv_devinfo '{nested}' ibv_devinfo; do $c >/dev/null; echo $?; done"
    result = with_rules(sandbox, "fail verb=open_device nth=2").run("sh", "-c", script)
    assert [status == "0" for status in result.stdout.split()] == [True, False, True]


def test_a_rule_lasts_until_the_last_child_has_gone(sandbox, fabric):
    def listed():
        return sandbox.verbatim("fabric", "fault", "list", "default").stdout

    holder = fabric.hold()
    script = "mkfifo go; (read word <go; ibv_devinfo; echo ended $?) & echo started"
    parent = with_rules(sandbox, "fail verb=open_device").start("sh", "-c", script)
    parent.finish()
    assert re.search(r"1 +0 +0 +run +fail verb=open_device", listed())
    (sandbox.home / "go").write_text("\n")
    holder.wait_for(lambda: "ended 1" in parent.so_far().stdout, "the child fails")
    holder.wait_for(lambda: "open_device" not in listed(), "the rule ends")


def test_a_killed_run_takes_its_command_and_its_rules_along(sandbox, fabric):
    holder = fabric.hold()
    run = with_rules(sandbox, "port-down").start("sh", "-c", "echo ready; exec sleep 600")
    run.wait_for_output("ready")
    run.signal(signal.SIGKILL)
    holder.wait_for(lambda: "State: Active" in fabric.run("ibstat").stdout, "the port is up")


def test_rules_on_a_live_fabric(sandbox):
    def fault(action, *words, **options):
        return sandbox.verbatim("fabric", "fault", action, "lab", *words, **options)

    assert "no fabric named lab" in fault("list", check=False).stderr
    lab = sandbox.fabric("--fabric", "lab")
    lab.hold()
    assert fault("add", "fail verb=open_device nth=2", "drop").stdout == "1\n2\n"
    assert [lab.run("ibv_devinfo", check=False).status for _ in range(3)] == [0, 1, 0]
    assert "needs host=NAME" in fault("add", "reject", "port-down", check=False).stderr
    assert "no fault rule 9" in fault("remove", 1, 9, check=False).stderr
    assert [line.split(None, 4) for line in fault("list").stdout.splitlines()[1:]] == [
        ["1", "3", "1", "fabric", "fail verb=open_device nth=2"], ["2", "0", "0", "fabric", "drop"]]
    assert fault("remove", 1).stderr == ""
    assert "'drop' never fired" in fault("remove", "--all").stderr
    assert len(fault("list").stdout.splitlines()) == 1


def change_rules(subnet, action, *words):
    return subnet.sandbox.verbatim("fabric", "fault", action, subnet.name, *words)


def port_state(subnet, host):
    return re.search(r"State: (\w+)", subnet.host(host).run("ibstat").stdout)[1]


def test_a_host_that_comes_late_gets_what_is_left_of_its_outage(sandbox):
    with subnet_up(sandbox) as subnet:
        change_rules(subnet, "add", "port-down host=a", "port-down host=b at=1us",
                     "kill-device host=c", "port-down host=d at=3600s", "port-down host=e for=1us",
                     "port-down host=f for=300ms")
        wait_until(lambda: port_state(subnet, "f") == "Active", "the outage is over")
        assert [port_state(subnet, host) for host in "abde"] == ["Down"] * 2 + ["Active"] * 2
        assert subnet.host("c").run("ibv_devinfo", check=False).status != 0
        unfired = change_rules(subnet, "remove", 1, 2, 3, 4, 5).stderr
        assert re.findall(r"host=(\w)", unfired) == ["d", "e"]
        assert [port_state(subnet, host) for host in "abc"] == ["Active"] * 3


@pytest.mark.parametrize("order", itertools.permutations(["a", "b", "user"]), ids="-".join)
def test_a_cable_stays_out_until_all_who_pulled_it_let_go(sandbox, order):
    file = write_file(sandbox, "pair.net", 'Ca 1 "a"\n[1] "b"[1]\nCa 1 "b"\n')
    with subnet_up(sandbox, "--topology", file) as subnet:
        ids = change_rules(subnet, "add", "port-down host=a", "port-down host=b").stdout.split()
        subnet.link("down", "a")
        for puller in order:
            assert port_state(subnet, "b") == "Down"
            if puller == "user":
                subnet.link("up", "b")
            else:
                change_rules(subnet, "remove", ids["ab".index(puller)])
        assert port_state(subnet, "b") == "Active"


@pytest.mark.parametrize("rule, cause", [
    ("", "'' is not a kind of fault; choose from fail, complete, delay, drop, drop-mad, reject,"),
    ("fail", "fail needs verb, as in 'fail verb=reg_mr'"),
    ("fail verb=regmr", "'regmr' is not a control verb; choose from advise_mr, alloc_buf,"),
    ("fail verb=reg_mr errno=NOMEM", "'NOMEM' is not an errno value; choose from ENOMEM,"),
    ("fail verb=reg_mr op=send", "'op' is not a key that fail takes; choose from verb, errno,"),
    ("complete status=SUCCESS", "'SUCCESS' is not an error status; choose from LOC_LEN_ERR,"),
    ("complete status=REM_OP_ERR transport=ud", "only a request that rc or xrc sends"),
    ("delay by=5", "'5' is not a time of up to a day in us, ms or s, such as 5ms"),
    ("delay by = 5ms", "by has no value; write by=VALUE, with no spaces"),
    ("drop chance=5", "'5' is not a probability, such as 0.05 or 5%"),
    ("drop nth=0", "'0' is not a whole number from 1 to"),
    ("drop nth=1 nth=2", "nth is given twice"),
    ("drop nth=1 every=2", "nth and every do not go together"),
    ("drop op=sned", "'sned' is not an operation; choose from send, write, read, atomic, recv,"),
    ("drop transport=rc", "use 'complete status=RETRY_EXC_ERR'"),
    ("drop-packet type=ack transport=ud", "no packet has that type, op and transport together"),
    ("drop-packet type=ack op=read", "only a request has an op"),
    ("drop-packet op=recv", "for packets that arrive, use direction=in"),
    ("delay-packet", "delay-packet needs by, as in 'delay-packet by=5ms'"),
    ("port-down at=1s nth=2", "at and nth do not go together"),
])
def test_a_mistyped_rule_gets_the_cause_and_the_choices(sandbox, rule, cause):
    result = with_rules(sandbox, rule).run("echo", "ran", check=False)
    assert (result.status, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert result.stderr.startswith(f"verbatim: fault rule '{rule}': ") and cause in result.stderr


RULE_FILE = """version = 1
seed = 7  # A comment.
rules = [
  "fail verb=get_device_list chance=50%",
]
"""


def run_with_file(sandbox, content, *options):
    (sandbox.home / "rules.toml").write_bytes(content)
    script = "for i in $(seq 16); do ibv_devices >/dev/null 2>&1; printf $?; done"
    return sandbox.fabric("--fault-file", "rules.toml", *options).run("sh", "-c", script,
                                                                      check=False)


@pytest.mark.parametrize("text", [
    RULE_FILE, "\ufeff" + RULE_FILE.replace("\n", "\r\n"),
    RULE_FILE.replace(" chance", "\t chance")])
def test_a_file_and_its_seed_make_the_same_decisions_in_every_release(sandbox, text):
    assert run_with_file(sandbox, text.encode()).stdout == "0010010011110001"


def test_the_seed_on_the_command_line_wins(sandbox):
    assert run_with_file(sandbox, RULE_FILE.encode(), "--seed", "8").stdout == "1111111101010100"


@pytest.mark.parametrize("content, cause", [
    (b"rules = []", "1: the file must start with 'version = 1'"),
    (b"\nversion = 2\nrule = 3", "2: this Verbatim reads only 'version = 1'"),
    (b"version = 1\n[[fault]]", "2: 'fault' is not a key of this file; choose from version, seed,"),
    (b"version = 1\n[[rules]]", "2: rules must be a list of strings"),
    (b"version = 1\nseed = -1", "2: seed must be a whole number"),
    (b"version = 1\nrules = [\n'drop',\n'dorp']", "4: fault rule 'dorp': 'dorp' is not a kind"),
    pytest.param(b"a." * 16384 + b"a = 1", "1: the file must start with", id="deep"),
    pytest.param(b"a." * 999999 + b"a = 1", "1: the file has over 16384 dots", id="too deep"),
    (RULE_FILE.encode("utf-16"), "1: this is not TOML in UTF-8"),
])
def test_a_wrong_file_gets_its_line_and_the_cause(sandbox, content, cause):
    result = run_with_file(sandbox, content)
    assert result.status == 2 and result.stderr.startswith(f"verbatim: rules.toml:{cause}")
