"""Several processes on one address, and several peers of one process."""

import re
import signal

import pytest

from harness.process import finish_all
from harness.rping import finish_rping
from harness.wire import Station, Wire, loopback_address


def start_server(station, command, port):
    server = station.start(
        "sh", "-c", f'{command} -p {port} & "$0" tcp {port} && echo listening && wait $!',
        station.sandbox.installation.client("await_listener"))
    server.wait_for_output("listening")
    return server


def start_pings(wire, port, options=""):
    server = start_server(wire.server, f"rping -sV -a :: {options}", port)
    return server, wire.client.start(*f"rping -cvV {options} -a {wire.server.address}".split(),
                                     "-p", port)


def start_idle_qp(station, port):
    process = station.start("ibv_rc_pingpong", "-g", 1, "-p", port)
    station.wait_for_listener(process, port)
    return process


def pings_in(output):
    return len(re.findall(r"rdma-ping-\d+:", output))


def goes_on(pinger):
    pinger.signal(signal.SIGCONT)
    pinger.wait_for_output(f"rdma-ping-{pings_in(pinger.so_far().stdout) + 200}:")


def has_shortcut(wire):
    server = wire.server
    return bool(server.sandbox.run(*server.enter, "ss", "-Hun", "src", server.address,
                                   "dst", wire.client.address).stdout)


def test_one_process_has_two_peers(sandbox, wire):
    server = start_server(wire.server, "ucmatose -c 2", 7000)
    clients = [station.start("ucmatose", "-s", wire.server.address, "-p", 7000)
               for station in (wire.client, Station(sandbox, loopback_address()))]
    for result in finish_all(server, *clients):
        assert "data transfers complete" in result.stdout


@pytest.mark.parametrize("stopped", [False, True], ids=["busy", "stopped"])
def test_other_processes_come_and_go(wire, stopped):
    _, first = start_pings(wire, 7000)
    first.wait_for_output("rdma-ping-0:")
    assert has_shortcut(wire)
    if stopped:
        first.signal(signal.SIGSTOP)
    for port in 7001, 7002:
        server, client = start_pings(wire, port, "-C 5")
        assert pings_in(finish_rping(client)) == 5
        finish_rping(server)
    assert not has_shortcut(wire)
    goes_on(first)


def test_a_process_joins_while_the_interface_is_down(sandbox, namespaces):
    wire = Wire.on_veth(sandbox)
    # The sockets that these leave are used again. A new one would come before the shortcut.
    wire.server.start("sh", "-c", "echo up && exec cat").wait_for_output("up")
    for gone in [start_idle_qp(wire.server, port) for port in (7002, 7003)]:
        gone.signal(signal.SIGKILL)
        gone.finish(check=False)
    _, pinger = start_pings(wire, 7000)
    pinger.wait_for_output("rdma-ping-0:")
    assert has_shortcut(wire)
    pinger.signal(signal.SIGSTOP)
    sandbox.run(*wire.server.enter, "ip", "link", "set", "eth0", "down")
    start_idle_qp(wire.server, 7004)
    sandbox.run(*wire.server.enter, "ip", "link", "set", "eth0", "up")
    wire.wait_for_carrier()
    goes_on(pinger)
