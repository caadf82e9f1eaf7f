"""Stock programs that connect through librdmacm, each between two separate invocations."""

import re

import pytest

from harness import free_port, wait_for_listener, wait_until
from harness.process import finish_all
from harness.rping import finish_rping
from harness.subnets import start_opensm

PORT = 7174  # udaddy's, which it has no option for.


@pytest.fixture(params=["ib a", "ib b", "roce a", "roce b"])
def hosts(request, sandbox):
    """The server's host and the client's. With two, the client's is the first: 127.0.0.1."""
    link, server = request.param.split()
    fabric = sandbox.fabric("--link", link)
    fabric.host("a").hold()
    return fabric.host(server), fabric.host("a")


def with_port(command):
    return command.split() + ([] if command.startswith("udaddy") else ["-p", PORT])


def start_server(host, command, space="tcp", **options):
    server = host.start(*with_port(command), **options)
    probe = host.start(host.sandbox.installation.client("await_listener"), space, PORT)
    server.wait_for(lambda: probe.so_far().status is not None, "it listens")
    probe.finish()
    return server


def converse(hosts, server, client, space="tcp", **options):
    """Both must succeed. Returns what each printed."""
    listener = start_server(hosts[0], server, space, **options)
    results = finish_all(listener, hosts[1].start(*with_port(client), **options))
    return [result.stdout for result in results]


def ping(hosts, options, count):
    common = f"-vV -C {count} -S 1000"
    server = start_server(hosts[0], f"rping -s -a :: {common}")
    client = hosts[1].start(*with_port(f"rping -c {options} {common}"))
    for output in finish_rping(client), finish_rping(server):
        assert re.findall(r"rdma-ping-(\d+):", output) == [str(number) for number in range(count)]


@pytest.mark.parametrize("options", ["-a 127.0.0.1", "-a ::1", "-a 127.0.0.1 -q"])
def test_rping(hosts, options):
    ping(hosts, options, 20)


@pytest.mark.parametrize("options", ["-c 8", "-m"])
def test_ucmatose(hosts, options):
    for output in converse(hosts, f"ucmatose {options}", f"ucmatose {options} -s 127.0.0.1"):
        assert "data transfers complete" in output and "return status 0" in output


def test_valgrind_finds_nothing_of_ours(fabric):
    converse((fabric, fabric), "ucmatose", "valgrind -q --error-exitcode=9 ucmatose -s 127.0.0.1")


def test_udaddy(hosts):
    for output in converse(hosts, "udaddy -c 4", "udaddy -c 4 -s 127.0.0.1", "udp"):
        assert "data transfers complete" in output and "return status 0" in output


def test_rdma_server_and_client(hosts):
    server, client = converse(hosts, "rdma_server", "rdma_client -s 127.0.0.1")
    assert "rdma_server: end 0" in server and "rdma_client: end 0" in client


def test_rstream(hosts):
    command = "rstream -T verify -T blocking -S 100000 -C 10 -I 2"
    for output in converse(hosts, command, f"{command} -s 127.0.0.1"):
        assert re.search(r"^custom +97k +10 +2 ", output, re.MULTILINE)


def test_cmtime(hosts):
    start_server(hosts[0], "cmtime")  # It serves until it is killed.
    client = hosts[1].run("cmtime", "-c", 200, "-s", "127.0.0.1", "-p", PORT)
    assert re.search(r"^connect +:", client.stdout, re.MULTILINE)
    assert "error" not in client.stdout + client.stderr


def start_member(host, *options):
    member = host.start("stdbuf", "-oL", "mckey", *(options or ("-m", "239.1.2.3")))
    member.wait_for_output("joined")
    return member


def test_mckey(sandbox):
    """Each run pauses for three seconds, so they all go at once."""
    receivers, senders = [], []
    for link in ("ib", "roce"):
        fabric = sandbox.fabric("--fabric", link, "--link", link)
        receivers += [start_member(fabric.host(host)) for host in ("a", "b")]
        senders.append(fabric.host("a").start("mckey", "-m", "239.1.2.3", "-s", "-o"))
    for result in finish_all(*receivers, *senders):
        assert "data transfers complete" in result.stdout and "return status 0" in result.stdout


def test_qperf(hosts):
    port = free_port()
    server = hosts[0].start("qperf", "-lp", port)
    wait_for_listener(server, port)
    client = hosts[1].run("qperf", "-lp", port, "127.0.0.1", "-cm1", "-t", 1, "rc_bw")
    assert re.search(r"^ +bw += +[1-9]", client.stdout, re.MULTILINE)


@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw -q 4", "ib_read_lat",
                                     "ib_atomic_bw"])
def test_perftest(hosts, installation, program):
    command = f"{program} -R -F -n 5"
    _, client = converse(hosts, command, f"{command} 127.0.0.1",
                         env={"LD_PRELOAD": installation.client("libfast_clock.so")})
    assert re.search(rf"^ \d+ +{20 if '-q' in program else 5} ", client, re.MULTILINE)


def test_routes_come_from_opensm(fat_tree_up):
    subnet = fat_tree_up("--sm", "external")
    hosts = subnet.host("host-40"), subnet.host("host-3")
    early = hosts[1].run("ucmatose", "-s", "127.0.0.41", check=False)
    assert "RDMA_CM_EVENT_ROUTE_ERROR" in early.stdout
    start_opensm(subnet, "--lmc", 2)
    for address in ("127.0.0.41", "127.0.0.1"):
        ping(hosts, f"-a {address}", 3)
        assert "data transfers complete" in converse(hosts, "udaddy", f"udaddy -s {address}",
                                                     "udp")[1]


def test_opensm_keeps_a_host_in_a_group_until_its_last_process_has_gone(fat_tree_up):
    def groups():
        return subnet.run("saquery", "-g").stdout

    subnet = fat_tree_up("--sm", "external")
    start_opensm(subnet)
    host = subnet.host("host-40")
    first, second = start_member(host), start_member(host)
    assert "ff12:4001:ffff::f01:203" in groups()
    first.signal(9)
    finish_all(second, subnet.host("host-3").start("mckey", "-m", "239.1.2.3", "-s"))
    wait_until(lambda: "ff12:4001" not in groups(), "the group has gone")

    unnamed = start_member(host, "-M", "::", "-b", "127.0.0.41")
    assert ":a01b:" in groups()
    unnamed.signal(9)
    wait_until(lambda: ":a01b:" not in groups(), "a killed process's group has gone")
