"""`verbatim fabric`, and the stock diagnostics under OpenSM and under the built-in manager."""

import re

import pytest

from harness import wait_until
from harness.subnets import (count_attached, fat_tree, opensm_log, start_opensm, subnet_up,
                             write_file)

NODES, HOSTS, CABLES = 99, 54, 162


@pytest.fixture(params=["builtin", "external"])
def managed(request, fat_tree_up):
    subnet = fat_tree_up("--sm", request.param)
    log = start_opensm(subnet)[1] if request.param == "external" else None
    yield subnet
    assert log is None or not re.findall(r"ERR .*", opensm_log(log))


def fields(report, name):
    return re.findall(rf"^\s*{name}:?\.+(.*)", report, re.MULTILINE)


def records(report):
    """ibnetdiscover's output, less its heading and its order."""
    return sorted(record.strip() for record in report.split("\n\n")[1:])


def test_the_diagnostics_see_the_whole_fabric(managed):
    host = managed.host("host-53")
    nodes = host.run("saquery").stdout
    lids = dict(zip(fields(nodes, "NodeDescription"), map(int, fields(nodes, "lid"))))
    assert sorted(lids) == sorted(re.findall(r'\t\d+ "(.*)"', fat_tree(6)))
    assert len(set(lids.values())) == NODES

    status = host.run("ibstat").stdout
    manager = int(re.search(r"SM lid: (\d+)", status)[1])
    assert "State: Active" in status and f"Base lid: {lids['host-53']}\n" in status
    assert re.search(rf"sm lid {manager} .* SMINFO_MASTER", host.run("sminfo").stdout)
    assert fields(host.run("saquery", "-s").stdout, "EndPortLid") == [str(manager)]

    assert len(records(host.run("ibnetdiscover").stdout)) == NODES
    assert host.run("iblinkinfo").stdout.count("25.78125 Gbps Active/  LinkUp") == 2 * CABLES
    assert len(fields(host.run("saquery", "LR").stdout, "FromLID")) == 2 * CABLES

    table = host.run("ibroute", lids["leaf-0-0"]).stdout
    assert f"{NODES} valid lids dumped" in table and re.search(r" 002 : .*'host-1'", table)
    trace = host.run("ibtracert", lids["host-0"], lids["host-53"]).stdout
    assert re.findall(r'-> .*"([a-z]+)', trace) == "leaf spine core spine leaf host".split()

    path = host.run("saquery", "-p", "--src-to-dst", f"{lids['host-0']}:{lids['host-9']}").stdout
    assert [fields(path, name) for name in ("dlid", "mtu", "rate", "pkey")] == [
        [str(lids["host-9"])], ["0x85"], ["0x90"], ["0xFFFF"]]
    assert len(fields(host.run("saquery", "-p", "--slid", lids["host-0"]).stdout, "dlid")) == NODES
    assert managed.counters(lids["core-0"], 255)["PortXmitDiscards"] == 0

    server = managed.host("host-7").start("ibping", "-S")
    ping = ["ibping", "-c1", lids["host-7"]]
    server.wait_for(lambda: "1 received" in host.run(*ping).stdout, "it answers")


@pytest.mark.parametrize("form", [[], ["--grouping"], ["--full"]])
def test_what_ibnetdiscover_prints_loads_back_as_the_same_fabric(sandbox, fat_tree_up, form):
    original = fat_tree_up("--sm", "external")
    start_opensm(original, "--lmc", 1)
    saved = original.run("ibnetdiscover", *form).stdout
    file = write_file(sandbox, "saved.net", saved.replace("\n", "\r\n").replace("\t", "  "))
    with subnet_up(sandbox, "--topology", file, name="copy") as copy:
        found = copy.host("host-0").run("ibnetdiscover", "--full").stdout
    assert "lmc 1" in found
    assert records(found) == records(original.run("ibnetdiscover", "--full").stdout)


MIXED = """
vendid=0x2c9
devid=0xcb20
switchguid=0x7cfe900300000010(7cfe900300000010)
Switch 4 "S-7cfe900300000010" # "MF0;edge:SX6036/U1" enhanced port 0 lid 9 lmc 0
[1] "H-0002c90300000020"[1](2c90300000021) # "node1 HCA-1" lid 4 4xFDR10
[2] "H-0002c90300000020"[2](2c90300000022) # "node1 HCA-1" lid 5 1xSDR
[3] "H-0002c90300000030"[1](2c90300000030) # "node2 mlx5_0" lid 6 2xHDR
[4] "H-0002c90300000040"[1](2c90300000040) # "node2 mlx5_1" lid 7 4xNDR

vendid=0x2c9
devid=0x1003
caguid=0x2c90300000020
Ca 2 "H-0002c90300000020" # "node1 HCA-1"
[1](2c90300000021) "S-7cfe900300000010"[1] # lid 4 lmc 0 "edge" lid 9 4xFDR10
[2](2c90300000022) "S-7cfe900300000010"[2] # lid 5 lmc 0 "edge" lid 9 1xSDR

caguid=0x2c90300000030
Ca 1 "H-0002c90300000030" # "node2 mlx5_0"
[1](2c90300000030) "S-7cfe900300000010"[3] # lid 6 lmc 0 "edge" lid 9 2xHDR

caguid=0x2c90300000040
Ca 1 "H-0002c90300000040" # "node2 mlx5_1"
[1](2c90300000040) "S-7cfe900300000010"[4] # lid 7 lmc 0 "edge" lid 9 4xNDR
"""


@pytest.mark.parametrize("manager", ["builtin", "external"])
def test_a_mixed_cluster_keeps_its_lids_and_rates(sandbox, manager):
    file = write_file(sandbox, "mixed.net", MIXED)
    with subnet_up(sandbox, "--topology", file, "--sm", manager) as subnet:
        if manager == "external":
            start_opensm(subnet.host("0x2c90300000022"))
        for name, lid, rate in [("node1", 4, "40"), ("node1 HCA-1", 4, "40"),
                                ("H-0002c90300000020", 4, "40"), ("0x2c90300000022", 5, "2.5"),
                                ("node2 mlx5_0", 6, "100"), ("0x0002c90300000040", 7, "400")]:
            status = subnet.host(name).run("ibstatus").stdout
            assert f"\t {lid:#x}\n" in status and f" {rate} Gb/sec" in status and "ACTIVE" in status
        found = subnet.run("ibnetdiscover").stdout
        assert re.findall(r"lid \d (\w+)\n", found)[:4] == ["4xFDR10", "1xSDR", "2xHDR", "4xNDR"]
        assert fields(subnet.run("saquery", "-p", "--src-to-dst", "7:4").stdout, "rate") == ["0x87"]
        for name, cause in [("node2", "several nodes"), ("node3", "no cabled node"),
                            ("0x7cfe900300000010", "not an adapter")]:
            refusal = subnet.host(name).run("true", check=False)
            assert refusal.status == 125 and cause in refusal.stderr


@pytest.mark.parametrize("manager", ["builtin", "external"])
def test_two_adapters_need_no_switch(sandbox, manager):
    file = write_file(sandbox, "pair.net", 'Ca 1 "a"\n[1] "b"[1]\nCa 1 "b"\n')
    with subnet_up(sandbox, "--topology", file, "--sm", manager) as subnet:
        if manager == "external":
            start_opensm(subnet.host("b"))
        for host in "ab":
            assert sorted(fields(subnet.host(host).run("saquery").stdout, "lid")) == ["1", "2"]
            assert "MASTER" in subnet.host(host).run("sminfo").stdout


def test_opensm_programs_lanes_and_keys(sandbox, fat_tree_up):
    subnet = fat_tree_up("--sm", "external")
    assert "State: Initializing" in subnet.run("ibstat").stdout
    settings = write_file(sandbox, "opensm.conf", "qos TRUE\nm_key 0x77\nm_key_protection_level 2\n"
                          "qos_sl2vl 3,2,1,0,0,0,0,0,0,0,0,0,0,0,0,7\nqos_vlarb_low 5:9\n")
    start_opensm(subnet, config=settings)
    assert "| 3| 2| 1| 0|" in subnet.run("smpquery", "-y", "0x77", "-D", "sl2vl", "0,1", 4).stdout
    assert "|0x9 |" in subnet.run("smpquery", "-y", "0x77", "-D", "vlarb", "0,1", 4).stdout
    assert subnet.run("smpquery", "-t", 10, "-D", "nodedesc", "0,1", check=False).status != 0


def test_a_second_opensm_stands_by(fat_tree_up):
    subnet = fat_tree_up("--sm", "external")
    start_opensm(subnet, "--priority", 9)
    start_opensm(subnet.host("host-40"), until="Entering STANDBY")
    assert "SMINFO_STANDBY" in subnet.run("sminfo", subnet.lid("host-40")).stdout
    wait_until(lambda: len(fields(subnet.run("saquery", "SMIR").stdout, "GUID")) == 2,
               "the master knows of both")


def test_ibportstate_disables_a_link_and_enables_it(managed):
    def state():
        return managed.host("host-1").run("ibstat").stdout
    leaf = fields(managed.run("saquery", "leaf-0-0").stdout, "lid")[0]
    managed.run("ibportstate", leaf, 2, "disable")
    assert "State: Down" in state()
    assert "Disabled" in managed.run("smpquery", "portinfo", leaf, 2).stdout
    managed.run("ibportstate", leaf, 2, "enable")
    wait_until(lambda: "State: Active" in state(), "the port is active")
    assert managed.counters(leaf, 2)["LinkDownedCounter"] == 1


def test_the_builtin_manager_follows_a_lid_that_is_set_by_hand(sandbox):
    def name_at(lid):
        return subnet.host("a").run("smpquery", "-t", 20, "nodedesc", lid).stdout.split(".")[-1]

    def set_port(lid, port, *change):
        subnet.host("a").run("ibportstate", lid, port, *change)

    with subnet_up(sandbox) as subnet:
        assert [subnet.lid(host) for host in "abc"] == [1, 2, 3]
        set_port(2, 1, "lid", 4)
        assert name_at(4) == "b vbt0\n"
        assert "\n0x0002 " not in subnet.host("a").run("ibroute", "-n", 16385).stdout
        assert [subnet.lid(host) for host in "bde"] == [4, 2, 5]
        set_port(4, 1, "lid", 8, "lmc", 2)
        assert name_at(11) == "b vbt0\n"
        set_port(3, 1, "lid", 5)
        assert [subnet.lid(host) for host in "ce"] == [3, 5]
        set_port(16385, 0, "lid", 99)
        assert name_at(99) == "switch-0\n"
        assert "SM lid: 99\n" in subnet.host("e").run("ibstat").stdout


@pytest.mark.parametrize("manager", ["builtin", "external"])
def test_any_lid_of_a_port_selects_its_records(sandbox, manager):
    file = write_file(sandbox, "lmc.net", 'Ca 1 "a"\n[1] "s"[1] # lid 4 lmc 2\n'
                      'Ca 1 "b"\n[1] "s"[2] # lid 8 lmc 2\nSwitch 2 "s" # lid 16 lmc 0\n')
    with subnet_up(sandbox, "--topology", file, "--sm", manager) as subnet:
        if manager == "external":
            start_opensm(subnet, "--lmc", 2)
        for query, field in [("NR 9", "lid"), ("PIR 11", "EndPortLid"), ("LR 10", "FromLID"),
                             ("LR 16/2 9", "ToLID"), ("PKTR 9", "LID")]:
            # Only a manager's own key opens OpenSM's P_Key tables.
            report = subnet.run("saquery", "--smkey", 1, *query.split()).stdout
            assert fields(report, field) == ["8"], query
        assert subnet.run("saquery", "NR", 12).stdout == ""


def test_named_hosts_form_a_subnet_that_opensm_can_take_over_and_give_back(sandbox):
    def names():
        return sorted(fields(subnet.run("saquery", check=False).stdout, "NodeDescription"))

    def add_hosts(numbers):
        subnet.run("sh", "-c", 'for n; do "$0" run --fabric subnet --host "n$n" true; done',
                   sandbox.installation.command, *numbers)

    with subnet_up(sandbox) as subnet:
        add_hosts(range(30))
        assert [subnet.lid(host) for host in ("host", "n0", "n29")] == [1, 2, 31]
        opensm = start_opensm(subnet)[0]
        assert "sm lid 1 " in subnet.host("n7").run("sminfo").stdout
        add_hosts(range(30, 34))
        wait_until(lambda: "Active" in subnet.host("n33").run("ibstat").stdout, "n33 is active")
        expected = sorted(["host vbt0", "switch-0", "switch-1", *(f"n{n} vbt0" for n in range(34))])
        assert names() == expected
        opensm.signal(9)
        wait_until(lambda: "SM lid: 1\n" not in subnet.run("ibstat").stdout, "it has gone")
        assert names() == expected
        trace = subnet.run("ibtracert", subnet.lid("late"), 1).stdout
        assert re.findall(r'-> .*"(.*)"', trace) == ["switch-1", "switch-0", "host vbt0"]


def test_more_processes_attach_than_ibsim_takes(fat_tree_up):
    assert count_attached(fat_tree_up(), HOSTS) == HOSTS


def test_down_ends_the_fabric_and_fails_its_devices(sandbox, fat_tree_up):
    subnet = fat_tree_up()
    watcher = subnet.start("stdbuf", "-oL", "ibv_asyncwatch")
    watcher.wait_for_output("async event FD")
    assert "running already" in sandbox.verbatim("fabric", "up", "subnet", check=False).stderr
    sandbox.verbatim("fabric", "down", "subnet")
    assert not list(sandbox.runtime.iterdir())
    watcher.wait_for_output("IBV_EVENT_DEVICE_FATAL")
    wait_until(lambda: not sandbox.brokers(), "the broker has gone")


def test_a_fabric_whose_files_are_removed_ends(sandbox, fat_tree_up):
    fat_tree_up()
    (sandbox.runtime / "subnet" / ".socket").unlink()
    wait_until(lambda: not sandbox.brokers(), "the broker has gone")


@pytest.mark.parametrize("arguments, status, cause", [
    (["up", "f", "--topology", "broken.net"], 125, 'broken.net:2: no node is named "b"'),
    (["up", "f", "--topology", "absent"], 125, "absent: No such file"),
    (["up", "f", "--topology", "."], 125, "Is a directory"),
    (["up", "f", "--link", "roce", "--sm", "external"], 2, "RoCE has no subnet"),
    (["up", "f", "--sm", "none"], 2, "--sm"),
    (["up", "../f"], 2, "a name is"),
    (["down", "f"], 125, "no fabric named f"),
    (["link", "down", "subnet", "leaf-0-0"], 125, "give a port"),
    (["link", "down", "subnet", "leaf-0-0", "7"], 125, "no cable at port 7"),
    (["link", "up", "subnet", "leaf"], 125, "no cabled node"),
    ([], 2, "name a command"),
])
def test_a_mistake_gets_one_line(sandbox, fat_tree_up, arguments, status, cause):
    fat_tree_up()
    write_file(sandbox, "broken.net", 'Ca 1 "a"\n[1] "b"[1]\n')
    result = sandbox.verbatim("fabric", *arguments, check=False)
    assert (result.status, result.stderr.count("\n")) == (status, 1) and cause in result.stderr
    wait_until(lambda: len(sandbox.brokers()) == 1, "no other fabric is left")
