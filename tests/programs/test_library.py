"""libverbatim.so as the dynamic loader, sanitizers and readers of sysfs see it."""

import re
import subprocess

import pytest


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def system_library(name):
    return re.search(rf"{re.escape(name)} .*x86-64.* => (.*)", output_of("/sbin/ldconfig", "-p"))[1]


def exports(library):
    """Maps each name to its default version, or to "" if it has none."""
    rows = (line.split() for line in output_of("nm", "-D", "--defined-only", library).splitlines())
    return dict(symbol.partition("@@")[::2] for _, kind, symbol in rows if kind != "A")


def test_exports_every_public_verb_under_its_version(installation):
    stock = exports(system_library("libibverbs.so.1"))
    public = {(name, version) for name, version in stock.items()
              if re.fullmatch(r"IBVERBS_1\.\d+", version)}
    assert len(public) >= 75
    assert public - exports(installation.library).items() == set()


def test_exports_nothing_else_but_wrappers(installation):
    libc = {name.partition("@")[0] for name in exports(system_library("libc.so.6"))}
    # Later releases of rdma-core have verbs that the installed one may lack.
    others = {name for name, version in exports(installation.library).items()
              if not (re.search(r"(^_?|_to_)ibv_", name) and version) and name not in libc}
    assert others == {"ibv_query_gid_type", "__asan_default_options"}


def test_needs_only_libc(installation):
    needed = re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "-d", installation.library))
    assert set(needed) - {"ld-linux-x86-64.so.2"} == {"libc.so.6"}


def test_preloaded_by_hand_it_offers_no_device(sandbox, installation):
    result = sandbox.run(installation.client("idle"), env={"LD_PRELOAD": installation.library})
    assert (result.stdout, result.stderr) == ("opened 0\n", "")


@pytest.mark.parametrize("name", ["libibverbs.so", "libibverbs.so.1", "/opt/lib/libibverbs.so.1"])
def test_dlopen_and_dlvsym_find_the_device(fabric, installation, name):
    assert fabric.run(installation.client("loader"), name).stdout == "found 1\n"


@pytest.mark.parametrize("name", ["libplugin.so", "$ORIGIN/plugins/libplugin.so"])
def test_dlopen_keeps_the_callers_runpath_and_origin(fabric, installation, name):
    result = fabric.run(installation.client("loader"), name)
    assert (result.stdout, result.stderr) == ("found 1\n", "")


def test_dlopen_keeps_its_error(fabric, installation):
    result = fabric.run(installation.client("loader"), "libabsent.so", check=False)
    assert result.stdout.startswith("libabsent.so: cannot open shared object file")


def test_warns_that_deep_binding_hides_the_device(fabric, installation):
    result = fabric.run(installation.client("loader"), "libplugin.so", "deep")
    assert "verbatim: libplugin.so will find no RDMA device" in result.stderr


@pytest.mark.parametrize("memory", ["shared", "kernel"])
def test_address_sanitizer_finds_the_programs_bug_and_no_other(sandbox, installation, memory):
    fabric = sandbox.fabric("--memory", memory)
    program = installation.client("sanitized")
    right = fabric.run(program, "--gtest_filter=*.WritesToTheHeap")
    assert "PASSED  ] 1 test" in right.stdout and right.stderr == ""
    wrong = fabric.run(program, "--gtest_filter=*.ReadsPast*", check=False)
    assert "AddressSanitizer: heap-buffer-overflow" in wrong.stderr


def test_valgrind_finds_nothing_to_report(fabric):
    server, client = fabric.pair("valgrind", "-q", "--leak-check=full", "--read-inline-info=no",
                                 "ibv_rc_pingpong", "-c", "-e", "-n", 5)
    assert "5 iters in" in client.stdout
    assert server.stderr + client.stderr == ""


def fields(text):
    """The `name: value` lines of a report."""
    return dict(re.findall(r"^\s*([^:\n]+):[ \t]+(.*)$", text, re.MULTILINE))


def test_sysfs_agrees_with_the_verbs(sandbox, link):
    fabric = sandbox.fabric("--link", link)
    fabric.hold()
    verbs, stat, status = (fields(fabric.host("second").run(*command).stdout)
                           for command in (["ibv_devinfo", "-v"], ["ibstat"], ["ibstatus"]))
    layer = {"ib": "InfiniBand", "roce": "Ethernet"}[link]
    assert verbs["hca_id"] == "vbt0"
    assert verbs["active_mtu"] == "4096 (5)"
    assert verbs["link_layer"] == stat["Link layer"] == status["link_layer"] == layer
    assert (verbs["state"], stat["State"], status["state"]) == (
        "PORT_ACTIVE (4)", "Active", "4: ACTIVE")
    assert "0x" + verbs["node_guid"].replace(":", "") == stat["Node GUID"]
    assert int(verbs["port_lid"]) == int(stat["Base lid"]) == int(status["base lid"], 16)
    assert verbs["sm_lid"] == stat["SM lid"]
    assert verbs["fw_ver"] == stat["Firmware version"]
    assert verbs["port_cap_flags"] == stat["Capability mask"]


@pytest.mark.parametrize("script, expected", [
    ("ls /sys/class/infiniband", "vbt0"),
    ("echo /sys/class/infiniband/*/ports/*", "/sys/class/infiniband/vbt0/ports/1"),
    ("cd /sys/class/infiniband/vbt0 && cat ports/1/state", "4: ACTIVE"),
    ("cat //sys/./class/infiniband_verbs/uverbs0/ibdev", "vbt0"),
    ("find /sys/class/infiniband/ -name node_type", "/sys/class/infiniband/vbt0/node_type"),
    ("stat -L -c %F /dev/infiniband/uverbs0", "character special file"),
    ("ls /sys/class/infiniband/vbt0/device/net", "lo"),
    ("cat /sys/class/net/lo/ifindex", "1"),
])
def test_shell_tools_see_the_device(fabric, script, expected):
    result = fabric.run("sh", "-c", script)
    assert (result.stdout, result.stderr) == (expected + "\n", "")
