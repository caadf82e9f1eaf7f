"""Addresses, namespaces and links as they come and go."""

import re

import pytest

from harness.wire import Station, Wire


def ipv4_gids(report):
    return set(re.findall(r"::ffff:([\d.]+)", report.stdout))


def test_a_new_host_does_not_get_a_listeners_address(sandbox, namespaces):
    inside = Wire.on_veth(sandbox).server.enter
    listener = Station(sandbox, "127.0.0.2", inside)
    listener.start("sh", "-c", "echo up && exec cat").wait_for_output("up")
    second = sandbox.fabric("--fabric", listener.fabric).run("ibv_devinfo", "-v")
    assert ipv4_gids(second) == {"127.1.0.2"}


def test_an_address_can_move_to_another_fabric(sandbox, wire):
    server, client = wire.server, wire.client
    server.start("sh", "-c", "echo up && exec cat").wait_for_output("up")
    sandbox.verbatim("run", "--fabric", server.fabric, "--listen", client.address, "true")
    wire.pair("ibv_rc_pingpong", "-g", 1, "-n", 5)


def test_one_address_in_two_namespaces_is_refused(sandbox, namespaces):
    wire = Wire.on_veth(sandbox)
    first, second = (Station(sandbox, "127.0.0.1", end.enter) for end in (wire.server, wire.client))
    first.start("sh", "-c", "echo up && exec cat").wait_for_output("up")
    refused = sandbox.run(*second.command("true"), check=False)
    assert refused.status != 0 and "another network namespace" in refused.stderr


# A program that sleeps behind a late completion leaves its other requests to the broker.
@pytest.mark.parametrize("options", [(), ("--fault", "delay by=50ms")], ids=["owner", "broker"])
def test_unreliable_messages_wait_for_a_slow_link(sandbox, namespaces, options):
    wire = Wire.on_veth(sandbox)
    sandbox.run(*wire.client.enter, "tc", "qdisc", "add", "dev", "eth0", "root", "tbf",
                "rate", "100mbit", "burst", "70kb", "limit", "64mb")
    wire.client.start("sh", "-c", "echo up && exec cat").wait_for_output("up")
    Wire(wire.server, wire.client.using(*options)).pair(
        "ib_send_bw", "-c", "UC", "-s", 3 << 20, "-n", 5, "--events", "--cq-mod", 1, "-F")
    counters = "/sys/class/infiniband/vbt0/ports/1/hw_counters"
    assert sandbox.run(*wire.client.command("cat", f"{counters}/tx_unsent")).stdout == "0\n"
