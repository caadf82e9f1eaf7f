"""Stock programs under `verbatim check`. docs/check.md shows why each finding is real."""

import re

import pytest

from checking import ERRORS_FOUND, describe
from harness import free_port, wait_for_listener
from harness.rping import finish_rping
from harness.tcp import LOOPBACK
from programs.test_cm import start_server, with_port
from programs.test_mpi import MPIRUN, WAYS


def expect_errors(checked, results, rules):
    findings = sum(checked.findings(), [])
    errors = {finding["rule"] for finding in findings if finding["severity"] == "error"}
    story = "\n".join([*map(str, results), describe(findings)])
    assert errors == rules, story
    assert {result.status for result in results} <= {0, ERRORS_FOUND}, story


def converse(checked, command, port_options=("-p", "-p"), **options):
    """Between two hosts that swap their addresses over TCP. Returns the server's result first."""
    port = free_port()
    server = checked.host("a").start(*command.split(), port_options[0], port, **options)
    wait_for_listener(server, port)
    client = checked.host("b").start(*command.split(), port_options[1], port, LOOPBACK, **options)
    return server.finish(check=False), client.finish(check=False)


@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
@pytest.mark.parametrize("options", ["", "-e", "-c"])
def test_pingpong(checked, kind, options):
    results = converse(checked, f"ibv_{kind}_pingpong -n 20 {options}")
    expect_errors(checked, results, set())
    assert all("20 iters in" in result.stdout for result in results)


def test_rping(checked):
    server = start_server(checked, "rping -s -vV -C 10")
    client = checked.start(*with_port("rping -c -a 127.0.0.1 -vV -C 10"))
    expect_errors(checked, [client.finish(check=False), server.finish(check=False)], set())
    for output in finish_rping(client), finish_rping(server):
        assert len(re.findall(r"rdma-ping-\d+:", output)) == 10


def test_rstream(checked):
    command = "rstream -T verify -T blocking -S 100000 -C 4 -I 2"
    server = start_server(checked, command)
    client = checked.start(*with_port(f"{command} -s 127.0.0.1"))
    results = server.finish(check=False), client.finish(check=False)
    expect_errors(checked, results, set())
    assert all(re.search(r"^custom +97k +4 +2 ", result.stdout, re.MULTILINE) for result in results)


@pytest.mark.parametrize("transports", ["rc_v", "ud_v"])
def test_ucx_tags(checked, transports):
    cases = [(test, size) for test in ("tag_lat", "tag_bw") for size in (8, 4000, 300000)]
    batch = checked.sandbox.home / "batch"
    batch.write_text("".join(f"case -t {test} -s {size}\n" for test, size in cases))
    batch.chmod(0o644)
    results = converse(checked, "ucx_perftest -b batch -n 10 -w 1 -f -v",
                       env={"UCX_TLS": transports})
    expect_errors(checked, results, set())
    assert len(re.findall(r"^case, *10,", results[1].stdout, re.MULTILINE)) == len(cases)


@pytest.mark.parametrize("options", ["-p verbs -e msg", "-p verbs;ofi_rxm -e rdm -m tagged"])
def test_fi_pingpong(checked, options):
    results = converse(checked, f"fi_pingpong {options} -I 3 -c", ("-B", "-P"))
    expect_errors(checked, results, set())
    assert len(re.findall(r"^\w+ +3 +=3 ", results[1].stdout, re.MULTILINE)) == 6


@pytest.mark.parametrize("eager_rdma", [0, 1])
def test_open_mpi(checked, installation, eager_rdma):
    settings = {**WAYS["openib"], "OMPI_MCA_btl_openib_use_eager_rdma": eager_rdma}
    result = checked.run(*MPIRUN, installation.client("mpi_checks"), 1, 63, 1000, 12289,
                         env=settings, check=False)
    expect_errors(checked, [result], set())
    assert "4 ranks moved" in result.stdout
