"""ucx_perftest. It never looks at its data, so test_mpi.py checks that of the same transports."""

import re

import pytest

from harness.traffic import bytes_sent

COUNT = 20

TAGGED = [(test, size) for test in ("tag_lat", "tag_bw") for size in (8, 4000, 1 << 20)]
ONE_SIDED = [(test, size) for test in ("ucp_put_bw", "ucp_get") for size in (8, 1 << 20)]
ATOMIC = [(test, 8) for test in ("ucp_add", "ucp_fadd", "ucp_swap", "ucp_cswap")]
PROTOCOLS = [*TAGGED, *ONE_SIDED, *ATOMIC, ("ucp_am_bw", 65536), ("stream_bw", 65536)]

# Beneath the protocols, where nothing can be emulated with messages.
TRANSPORTS = {
    "rc_verbs": [("am_lat", 8), ("am_bw -D zcopy", 8000), ("put_lat", 8),
                 ("put_bw -D zcopy", 1 << 20), ("get -D zcopy", 1 << 20),
                 ("add_mr", 8), ("fadd", 8), ("cswap", 8)],
    "ud_verbs": [("am_lat", 8), ("am_bw -D zcopy", 4000)],
}


def run_batch(fabric, tests, *options, env={}):
    """Between two hosts, in one pair of processes."""
    fabric.hold()
    batch = fabric.sandbox.home / "batch"
    batch.write_text("".join(f"case{number} -t {test} -s {size}\n"
                             for number, (test, size) in enumerate(tests)))
    batch.chmod(0o644)
    command = ["ucx_perftest", "-b", batch, "-n", COUNT, "-w", 1, "-f", "-v", *options]
    hosts = fabric.host("a"), fabric.host("b")
    server, client = fabric.sandbox.pair(*(host.command(*command) for host in hosts), env=env)
    assert re.findall(r"^case(\d+), *(\d+),", client.stdout, re.MULTILINE) == [
        (str(number), str(COUNT)) for number in range(len(tests))], str(client)
    complaints = re.findall(r"UCX +(?:WARN|ERROR) +(.*)", f"{server}{client}")
    assert [text for text in complaints if not text.startswith("CPU affinity")] == []
    assert bytes_sent(fabric.sandbox) >= COUNT * sum(size for _, size in tests)


@pytest.mark.parametrize("transports, options", [
    ("rc_v", "--atomics hca"), ("rc_v", "--link roce"), ("ud_v", "--link ib")])
def test_protocols(sandbox, transports, options):
    # For a strong fence, UCX 1.22 reads through a key of its own invention: see docs/clients.md.
    env = {"UCX_TLS": transports, "UCX_FENCE_MODE": "weak", "UCX_WARN_UNUSED_ENV_VARS": "n"}
    run_batch(sandbox.fabric(*options.split()), PROTOCOLS, env=env)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_transport(sandbox, transport):
    # UCX 1.13 uses an adapter's atomics only if it reports exactly IBV_ATOMIC_HCA.
    run_batch(sandbox.fabric("--atomics", "hca"), TRANSPORTS[transport],
              "-x", transport, "-d", "vbt0:1")
