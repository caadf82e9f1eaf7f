"""Stock programs on the least forgiving NIC, with nothing watching them."""

import os
import re

import pytest

from test_cm import converse
from test_ucx import PROTOCOLS, TRANSPORTS, run_batch

# Enough for a QP to use up its first stalls.
COUNT = 100


@pytest.fixture(params=range(1, 9 if "TEST_SOAK" in os.environ else 2))
def seeded(request):
    return {"VERBATIM_SEED": request.param}


@pytest.mark.parametrize("case", [
    *(f"ibv_{kind}_pingpong -c" for kind in ("rc", "uc", "ud", "srq")),
    "ibv_rc_pingpong -c -e", "ibv_rc_pingpong -c --new_send --ts --size 100000"])
def test_pingpong(fabric, seeded, case):
    server, client = fabric.pair(*case.split(), "-n", COUNT, env=seeded)
    assert f"{COUNT} iters in" in client.stdout
    assert "invalid data" not in server.stdout + client.stdout


@pytest.mark.parametrize("case", [
    *(f"ib_{verb}_{kind}" for verb in ("send", "write", "read", "atomic")
      for kind in ("lat", "bw -b")),
    "ib_send_lat -e", "ib_write_lat -s 4096", "ib_write_bw -c XRC"])
def test_perftest(sandbox, installation, seeded, case):
    _, client = sandbox.fabric("--atomics", "hca").pair(
        *case.split(), "-n", COUNT, "-F",
        env={"LD_PRELOAD": installation.client("libfast_clock.so"), **seeded})
    assert re.findall(r"^ \d+ +(\d+) ", client.stdout, re.MULTILINE) == [str(COUNT)]


def test_rping(fabric, seeded):
    for output in converse((fabric, fabric), f"rping -s -a :: -vV -C {COUNT} -S 4000",
                           f"rping -c -a 127.0.0.1 -vV -C {COUNT} -S 4000", env=seeded):
        assert re.findall(r"rdma-ping-(\d+):", output) == [str(count) for count in range(COUNT)]


@pytest.mark.parametrize("transports", ["rc_v", "ud_v"])
def test_ucx_protocols(sandbox, seeded, transports):
    run_batch(sandbox.fabric("--atomics", "hca"), PROTOCOLS, env={"UCX_TLS": transports, **seeded})


def test_ucx_transport(sandbox, seeded):
    run_batch(sandbox.fabric("--atomics", "hca"), TRANSPORTS["rc_verbs"],
              "-x", "rc_verbs", "-d", "vbt0:1", env=seeded)
