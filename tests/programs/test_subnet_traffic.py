"""Data follows a subnet's tables, states and partitions, and moves its counters."""

import os
import re
import signal

import pytest

from harness import wait_until
from harness.process import finish_all, status_field
from harness.rping import finish_rping
from harness.subnets import start_opensm, subnet_up, write_file

FOR_EVER, BRIEFLY = 0, 8  # Local ACK timeouts.
HEADERS = 24
SIZE, PACKETS = 4096, 4
GROUP, ANY_QP = 0xc000, 0xffffff
EXCEEDED = "transport retry counter exceeded"


class Puppet:
    def __init__(self, fabric):
        reader, writer = os.pipe()
        self.process = fabric.start(fabric.sandbox.installation.client("puppet"), stdin=reader)
        os.close(reader)
        self._orders = open(writer, "w", buffering=1)
        self._count = 0
        self.address = self("address").split()
        self.lid, self.datagram_qp = map(int, self.address[:2])

    def __call__(self, *order):
        def answers():
            return re.findall(r"^> (.*)\n", self.process.so_far().stdout, re.MULTILINE)
        print(*order, file=self._orders)
        self._count += 1
        self.process.wait_for(lambda: len(answers()) == self._count, f"it answers {order}")
        return answers()[-1]

    def write(self, seed=0):
        self("write", SIZE, seed)
        return self("complete")

    def reaches(self, other):
        assert self("send", other.lid, other.datagram_qp) == "success"
        return other("received") == str(self.lid)

    def finish(self):
        self._orders.close()
        self.process.finish()

    def __del__(self):
        self._orders.close()


def connect(one, other, timeout, keys=(0xffff, 0xffff)):
    one("connect", *other.address, timeout, keys[0])
    other("connect", *one.address, timeout, keys[1])


def puppets(subnet, *numbers):
    return [Puppet(subnet.host(f"host-{number}")) for number in numbers]


def route(subnet, source, destination):
    """The name, LID and exit of each switch on the way, or None if there is no way."""
    trace = subnet.run("ibtracert", "-t", 20, source.lid, destination.lid, check=False)
    hops = re.findall(r'\[(\d+)\] -> .* lid (\d+)-\d+ "(.*)"', trace.stdout)
    if trace.status != 0:
        return None
    return [(name, lid, exit) for (_, lid, name), (exit, _, _) in zip(hops, hops[1:])]


def sent(subnet, lid, port):
    """Packets and bytes."""
    counters = subnet.counters(lid, port, "-x")
    return counters["PortXmitPkts"], 4 * counters["PortXmitData"]


def writes(count):
    return count * PACKETS, count * (SIZE + PACKETS * HEADERS)


@pytest.fixture(params=["builtin", "external"])
def managed(request, fat_tree_up):
    subnet = fat_tree_up("--sm", request.param)
    if request.param == "external":
        start_opensm(subnet.host("host-20"))
    return subnet


def test_opensm_reroutes_a_connection_round_a_cut_link(fat_tree_up):
    subnet = fat_tree_up("--sm", "external")
    opensm = start_opensm(subnet.host("host-20"))[0]
    a, b = puppets(subnet, 0, 53)
    connect(a, b, FOR_EVER)
    before = route(subnet, a, b)
    assert [a.write(seed) for seed in range(3)] == ["success"] * 3

    opensm.signal(signal.SIGSTOP)
    wait_until(lambda: status_field(opensm.pid, "State") == "T", "OpenSM has stopped")
    leaf, leaf_lid, cut = before[0]
    subnet.link("down", leaf, cut)
    a("write", SIZE, 3)
    assert a("waits") == "yes" and b("holds", SIZE, 2) == "yes"
    opensm.signal(signal.SIGCONT)
    assert a("complete") == "success" and b("holds", SIZE, 3) == "yes"

    wait_until(lambda: route(subnet, a, b), "the route is whole")
    after = route(subnet, a, b)
    assert after[0] != before[0]
    assert a.write(4) == "success" and b("holds", SIZE, 4) == "yes"
    assert sent(subnet, leaf_lid, cut) == writes(3)
    assert sent(subnet, *after[0][1:]) == writes(2)
    assert sent(subnet, *after[-1][1:]) == writes(5)
    assert sent(subnet, a.lid, 1) == writes(6)
    errors = subnet.counters(leaf_lid, cut)
    assert (errors["LinkDownedCounter"], errors["PortXmitDiscards"]) == (1, PACKETS)


def test_each_hop_counts_a_write_and_a_read(managed):
    a, b = puppets(managed, 1, 30)
    connect(a, b, FOR_EVER)
    assert a.write() == "success"
    for _ in range(2):
        a("read", SIZE)
        assert a("complete") == "success"
    out, back = route(managed, a, b), route(managed, b, a)
    assert len(out) == len(back) == 5
    for hops, (packets, size), others in ((out, writes(1), 2), (back, writes(2), 1)):
        for _, lid, exit in hops:
            assert sent(managed, lid, exit) == (packets + others, size + others * HEADERS)
    assert managed.counters(b.lid, 1)["PortRcvPkts"] == PACKETS + 2
    managed.run("perfquery", "--Reset_only", b.lid, 1)
    assert managed.counters(b.lid, 1)["PortRcvPkts"] == 0


def test_each_port_is_exact_when_it_alone_is_asked_after_traffic(fat_tree_up):
    subnet = fat_tree_up()
    for numbers in ((0, 53), (9, 40)):
        a, b = puppets(subnet, *numbers)
        connect(a, b, FOR_EVER)
        hops = [(lid, exit) for _, lid, exit in route(subnet, a, b)]
        asked = [(a.lid, 1, "PortXmitPkts", PACKETS), (b.lid, 1, "PortRcvPkts", PACKETS),
                 (b.lid, 1, "PortXmitPkts", 1), (hops[0][0], 255, "PortXmitPkts", PACKETS + 1),
                 (*hops[1], "PortXmitPkts", PACKETS), (*hops[-1], "PortXmitPkts", PACKETS)]
        for lid, port, counter, more in asked:
            before = subnet.counters(lid, port)[counter]
            assert a.write() == "success"
            assert subnet.counters(lid, port)[counter] == before + more
        a.finish()
        b.finish()


@pytest.mark.parametrize("ending", ["reset", "destroy", "kill"])
def test_counters_outlast_their_qp(fat_tree_up, ending):
    subnet = fat_tree_up()
    a, b = puppets(subnet, 0, 1)
    connect(a, b, FOR_EVER)
    assert a.write() == "success"
    if ending == "reset":
        a("reset")
    elif ending == "destroy":
        a.finish()
    else:
        a.process.signal(signal.SIGKILL)
        a.process.finish(check=False)
    assert sent(subnet, a.lid, 1) == writes(1)


def test_a_host_sees_its_link_go_and_come_back(managed):
    a, b = puppets(managed, 0, 53)
    connect(a, b, BRIEFLY)
    assert a.write() == "success" and a.reaches(b)
    managed.link("down", "host-53")
    assert b("event") == "port error"
    assert "Polling" in managed.host("host-53").run("ibstat").stdout
    assert a.write() == EXCEEDED and not a.reaches(b) and not b.reaches(a)
    managed.link("up", "host-53")
    while (event := b("event")) != "port active":
        assert event == "client reregistration"
    wait_until(lambda: a.reaches(b), "the old address handle works")


def test_the_builtin_manager_reroutes_at_once(fat_tree_up):
    subnet = fat_tree_up()
    a, b = puppets(subnet, 0, 53)
    connect(a, b, BRIEFLY)
    for _ in range(3):
        assert a.write() == "success" and a.reaches(b)
        leaf, _, exit = route(subnet, a, b)[0]
        subnet.link("down", leaf, exit)
    assert a.write() == EXCEEDED


def test_queues_made_before_a_manager_has_come_work_after(fat_tree_up):
    subnet = fat_tree_up("--sm", "external")
    a, b = puppets(subnet, 3, 9)
    assert a.lid == 0 and not a.reaches(b)
    start_opensm(subnet)
    events = set(iter(lambda: a("event"), "port active"))
    assert {"LID change", "SM change"} <= events
    a.lid, b.lid = subnet.lid("host-3"), subnet.lid("host-9")
    assert a.reaches(b)


@pytest.mark.parametrize("enforcement", ["both", "off"])
def test_partitions_apply_to_connections_that_exist(sandbox, fat_tree_up, enforcement):
    def partition(*members):
        text = ", ".join(f"{guids[host]}={kind}" for host, kind in members)
        return write_file(sandbox, "partitions", f"Default=0x7fff: ALL=full; blue=0x11: {text};\n")

    subnet = fat_tree_up("--sm", "external")
    guids = [subnet.host(f"host-{n}").run("ibstat", "-p").stdout.strip() for n in (3, 9)]
    file = partition((0, "full"), (1, "limited"))
    opensm = start_opensm(subnet, "--Pconfig", file, "--part_enforce", enforcement)[0]
    a, b = puppets(subnet, 3, 9)
    connect(a, b, BRIEFLY, keys=(0x8011, 0x0011))
    assert a.write() == b.write() == "success"

    partition((0, "full"))
    opensm.signal(signal.SIGHUP)
    assert "P_Key change" in iter(lambda: b("event"), None)
    _, leaf, exit = route(subnet, a, b)[-1]
    if enforcement == "both":
        wait_until(lambda: "0011" not in subnet.run("smpquery", "pkeys", leaf, exit).stdout,
                   "the switch has its table")
    assert a.write(1) == EXCEEDED and b("holds", SIZE, 1) == "no" and a.reaches(b)
    refused = subnet.counters(leaf, exit)["PortXmitConstraintErrors"]
    violations = re.search(r"PkeyViolations:\.+(\d+)",
                           subnet.run("smpquery", "portinfo", b.lid, 1).stdout)[1]
    assert refused == (PACKETS if enforcement == "both" else 0)
    assert (violations == "0") == (enforcement == "both")


def test_multicast_goes_down_a_tree_to_those_attached(fat_tree_up):
    subnet = fat_tree_up()
    sender, near, far, other = puppets(subnet, 4, 5, 53, 30)
    assert near("attach") == far("attach") == "0"
    assert sender("send", GROUP, ANY_QP) == "success"
    assert [each("received") for each in (near, far, other)] == [str(sender.lid)] * 2 + [""]
    received = [subnet.counters(each.lid, 1, "-x")["PortMulticastRcvPkts"]
                for each in (sender, near, far, other)]
    assert received == [0, 1, 1, 0]
    _, leaf, _ = route(subnet, sender, far)[-1]
    assert "0xc000" in subnet.run("ibroute", "-M", leaf).stdout

    subnet.link("down", "host-53")
    sender("send", GROUP, ANY_QP)
    assert [near("received"), far("received")] == [str(sender.lid), ""]


def test_under_opensm_multicast_needs_a_join(fat_tree_up):
    subnet = fat_tree_up("--sm", "external")
    start_opensm(subnet)
    sender, member = puppets(subnet, 4, 53)
    member("attach")
    sender("send", GROUP, ANY_QP)
    assert member("received") == ""


def test_perftest_joins_a_group_through_the_sa(managed):
    command = ["ib_send_lat", "-c", "UD", "--mcg", "-n", 20, "-F"]
    server, client = (managed.host(host).command(*command) for host in ("host-2", "host-40"))
    managed.sandbox.pair(server, client)
    assert managed.counters(managed.lid("host-2"), 1, "-x")["PortMulticastRcvPkts"] >= 20


def test_librdmacm_finds_its_paths_and_groups_through_either_manager(managed):
    a, b = managed.host("host-0"), managed.host("host-53")
    member = b.start("stdbuf", "-oL", "mckey", "-m", "239.1.2.3")
    member.wait_for_output("joined")
    sender = a.start("mckey", "-m", "239.1.2.3", "-s")
    server = b.start("rping", "-s", "-vV", "-C", 5, "-p", 7174)
    b.run(b.sandbox.installation.client("await_listener"), "tcp", 7174)
    client = a.start("rping", "-c", "-vV", "-C", 5, "-p", 7174, "-a", "127.0.0.54")
    finish_all(member, sender)
    assert all("rdma-ping-4" in finish_rping(side) for side in (client, server))
    received = managed.counters(managed.lid("host-53"), 1, "-x")
    assert received["PortMulticastRcvPkts"] == 10 and received["PortUnicastRcvPkts"] >= 5 * 4


def test_a_roce_link_can_be_cut_too(sandbox):
    with subnet_up(sandbox, "--link", "roce") as fabric:
        watcher = fabric.host("a").start("stdbuf", "-oL", "ibv_asyncwatch")
        watcher.wait_for_output("async event FD")
        for change, event, state in (("down", "ERR", "DOWN"), ("up", "ACTIVE", "ACTIVE")):
            fabric.link(change, "a")
            watcher.wait_for_output(f"IBV_EVENT_PORT_{event}")
            assert f"PORT_{state}" in fabric.host("a").run("ibv_devinfo").stdout
