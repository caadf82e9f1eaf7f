"""Who meets whom, and what is left when they have gone."""

import ipaddress
import os
import re
import signal
import time
from pathlib import Path

import pytest

from harness import Failure, Sandbox, free_port, wait_for_listener, wait_until
from harness.process import cpu_nanoseconds, finish_all, status_field
from harness.sandbox import NOBODY
from harness.tcp import LOOPBACK

PINGPONG = ["ibv_rc_pingpong", "-n", 5]


def addresses(report):
    return re.findall(r"(?:node_guid|port_lid|GID\[ *\d+\]):\s+([\da-f:.]+)", report.stdout)


def end_of(sandbox):
    wait_until(lambda: not sandbox.brokers(), "the brokers end")


def test_programs_run_unprivileged(fabric):
    assert int(fabric.run("id", "-u").stdout) != 0


def test_runs_meet_in_a_private_folder_of_their_user(sandbox):
    usual = Path(f"/tmp/verbatim-{sandbox.run('id', '-u').stdout.strip()}")
    # A name of its own keeps this off the fabric that the user may be working on.
    named = sandbox.fabric("--fabric", sandbox.home.name)
    command = ["env", "-u", "VERBATIM_RUNTIME_DIR", *named.command(*PINGPONG)]
    sandbox.pair(command, command)
    assert usual.stat().st_mode & 0o777 == 0o700
    wait_until(lambda: not (usual / sandbox.home.name).exists(), "the fabric's folder goes")


def test_each_host_has_its_own_lasting_addresses(sandbox, link):
    fabric = sandbox.fabric("--link", link)
    fabric.hold()
    a, b, c, a_again = (addresses(fabric.host(name).run("ibv_devinfo", "-v")) for name in "abca")
    assert len(a) == (3 if link == "ib" else 6) and a == a_again
    # Only RoCE's LID, which is zero, is the same everywhere.
    assert {*a} & {*b} == {*a} & {*c} == {*b} & {*c} == (set() if link == "ib" else {"0"})


@pytest.mark.parametrize("index", range(4))
def test_each_roce_gid_index_carries_traffic(sandbox, index):
    fabric = sandbox.fabric("--link", "roce")
    _, client = sandbox.pair(*(fabric.host(name).command(*PINGPONG, "-g", index) for name in "ab"))
    gids = {ipaddress.ip_address(gid) for gid in re.findall(r"GID (\S+)", client.stdout)}
    assert [gid.ipv4_mapped is not None for gid in gids] == [index in (1, 3)] * 2


def assert_unreachable(server_fabric, client_fabric):
    server_fabric.hold()  # So that the server's LID is one that the client's fabric lacks.
    port = free_port()
    wait_for_listener(server_fabric.host("second").start(*PINGPONG, "-e", "-p", port), port)
    with pytest.raises(Failure, match="transport retry counter exceeded"):
        client_fabric.run(*PINGPONG, "-e", "-p", port, LOOPBACK)


def test_fabrics_do_not_reach_each_other(sandbox):
    assert_unreachable(sandbox.fabric("--fabric", "a"), sandbox.fabric("--fabric", "b"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_users_do_not_reach_each_other(sandbox, fabric, installation):
    with Sandbox(installation, NOBODY - 1) as other:
        assert_unreachable(fabric, other.fabric())
        sandbox.home.chmod(0o755)
        result = other.fabric().run("true", env={"VERBATIM_RUNTIME_DIR": sandbox.runtime},
                                    check=False)
        assert result.status == 125
        variables = dict(line.split("=", 1) for line in fabric.run("env").stdout.splitlines())
        assert other.run(installation.client("idle"), env=variables, check=False).status == 1


def test_opens_no_ip_socket(sandbox, installation, link):
    # LeakSanitizer does not work under strace, which also follows the broker to its end.
    traffic = [installation.client("sanitized"), "--gtest_filter=*.WritesToTheHeap"]
    trace = sandbox.run("strace", "-f", "-e", "trace=socket",
                        *sandbox.fabric("--link", link).command(*traffic),
                        env={"ASAN_OPTIONS": "detect_leaks=0"}).stderr
    assert set(re.findall(r"socket\((\w+)", trace)) == {"AF_UNIX"}


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_leaves_nothing_running_or_on_disk(sandbox, fabric, ending):
    holder = fabric.hold()
    fabric.host("second").pair(*PINGPONG)
    assert len(sandbox.brokers()) == 1
    if ending == "kill":
        holder.signal(signal.SIGKILL)
    holder.finish(check=False)
    end_of(sandbox)
    assert list(sandbox.home.rglob("*")) == [sandbox.runtime]


def test_a_background_child_keeps_the_fabric_alive(sandbox, fabric):
    sandbox.run("mkfifo", "go")
    parent = fabric.start("sh", "-c", "(cat go; ibv_devinfo) &")
    parent.finish()
    time.sleep(0.3)  # A fabric that had missed the child would end meanwhile.
    sandbox.run("sh", "-c", ">go")
    wait_until(lambda: parent.so_far().stdout or parent.so_far().stderr, "the child reports")
    assert "PORT_ACTIVE" in parent.so_far().stdout
    end_of(sandbox)


@pytest.mark.parametrize("with_survivor", [False, True])
def test_a_killed_broker_is_replaced(sandbox, fabric, with_survivor):
    survivor = fabric.hold()
    os.kill(*sandbox.brokers(), signal.SIGKILL)
    end_of(sandbox)
    if not with_survivor:
        survivor.finish()
    fabric.pair(*PINGPONG)
    survivor.finish()
    end_of(sandbox)
    assert list(sandbox.runtime.iterdir()) == []


@pytest.mark.parametrize("kept", [False, True])
def test_an_abandoned_broker_ends_and_spares_its_successor(sandbox, fabric, kept):
    if kept:
        sandbox.verbatim("fabric", "up", "default")
    holder = fabric.hold()
    old, = sandbox.brokers()
    os.kill(old, signal.SIGSTOP)
    try:
        sandbox.run("rm", "-r", sandbox.runtime)
        sandbox.verbatim("fabric", "up", "default")
        fabric.run("true")
    finally:
        os.kill(old, signal.SIGCONT)
    holder.finish()
    wait_until(lambda: old not in sandbox.brokers(), "the old broker ends")
    assert (sandbox.runtime / "default/host/sys").is_dir()
    assert "State: Active" in fabric.run("ibstat").stdout
    sandbox.verbatim("fabric", "down", "default")


def test_concurrent_starts_make_one_fabric(sandbox, fabric):
    starts = [fabric.host(f"h{i}").start("sh", "-c", "ibv_devinfo; cat") for i in range(16)]
    for start in starts:
        start.wait_for_output("port_lid")
    assert len(sandbox.brokers()) == 1
    reports = [start.finish() for start in starts]
    assert len({address for report in reports for address in addresses(report)}) == 2 * 16


def test_a_start_may_meet_a_broker_that_is_ending(sandbox):
    # The pauses sweep across the 50 ms for which a broker lingers.
    script = 'for pause in $(seq 44 56); do "$@" || exit; sleep 0.0$pause; done'
    finish_all(*(sandbox.start("sh", "-c", script, "sh",
                               *sandbox.fabric("--fabric", name).command("ibv_devinfo"))
                 for name in "ab"))


def test_an_idle_process_and_its_broker_use_no_cpu(sandbox, fabric):
    port = free_port()
    server = fabric.start(*PINGPONG, "-e", "-p", port)
    wait_for_listener(server, port)
    processes = [server.pid, *sandbox.brokers()]

    def a_second_passes_with_none_used():
        before = sum(map(cpu_nanoseconds, processes))
        time.sleep(1)
        return sum(map(cpu_nanoseconds, processes)) == before
    wait_until(a_second_passes_with_none_used, "they are idle")


def test_an_open_device_adds_under_8_mb(sandbox, fabric, installation):
    without = sandbox.start(installation.client("idle"))
    without.wait_for_output("opened")
    kilobytes = [int(status_field(process.pid, "VmRSS")) for process in (without, fabric.hold())]
    assert kilobytes[1] - kilobytes[0] < 8000
