"""fio's rdma engine, and tgt with libiscsi over iSER."""

import random

import pytest

from harness.process import finish_all
from harness.tcp import LOOPBACK, free_port
from harness.traffic import bytes_sent

BLOCK = 65536
BLOCKS = 16


def own_file(sandbox, name, data):
    path = sandbox.home / name
    path.write_bytes(data)
    path.chmod(0o666)
    return path


def run_fio(fabric, verb, server_options, client_options):
    fabric.hold()
    fio = ["fio", "--name=rdma", "--ioengine=rdma", "--port=7471", f"--bs={BLOCK}",
           f"--size={BLOCKS * BLOCK}", "--disk_util=0"]
    server = fabric.start(*fio, "--rw=read", *server_options)
    server.wait_for_output("waiting for connection")
    client = fabric.start(*fio, "--rw=write", f"--hostname={LOOPBACK}", f"--verb={verb}",
                          *client_options)
    return server, client


@pytest.mark.parametrize("expected, status", [("%o", 0), ("0x55", 1)])
def test_fio_verifies_what_is_sent(fabric, expected, status):
    # fio allows no retry when a receive is missing, so the server posts them all at the start.
    server, client = run_fio(
        fabric, "send", [f"--iodepth={BLOCKS}", "--verify=pattern", f"--verify_pattern={expected}"],
        ["--verify=pattern", "--verify_pattern=%o", "--do_verify=0"])
    verdict = server.finish(check=False)
    assert (verdict.status, "bad pattern" in verdict.stderr) == (status, bool(status)), str(verdict)
    if status == 0:
        client.finish()
        assert bytes_sent(fabric.sandbox) >= BLOCKS * BLOCK


@pytest.mark.parametrize("verb", ["write", "read"])
def test_fio_copies_memory(sandbox, fabric, verb):
    """fio cannot verify these, so each side's one buffer is a file that we can see."""
    served, blank = random.Random(1).randbytes(2 * BLOCK), bytes(2 * BLOCK)
    files = own_file(sandbox, "server", served), own_file(sandbox, "client", blank)
    finish_all(*run_fio(fabric, verb, *(
        [f"--iomem=mmapshared:{file}", "--scramble_buffers=0"] for file in files)))
    at_server, at_client = (file.read_bytes()[:BLOCK] for file in files)
    assert at_server == at_client != blank[:BLOCK]
    assert (at_server == served[:BLOCK]) == (verb == "read")
    assert bytes_sent(fabric.sandbox) >= BLOCKS * BLOCK


def test_iser_writes_and_reads_a_disk(sandbox, fabric, installation):
    fabric.hold()
    size = 4 << 20
    new, old = (random.Random(seed).randbytes(size) for seed in (1, 2))
    disk = own_file(sandbox, "disk", bytes(size) + old)
    target = "iqn.2000-01.invalid.verbatim:disk"
    control = {"TGT_IPC_SOCKET": sandbox.home / "tgt"}
    daemon = fabric.start("tgtd", "--foreground", "--iscsi", f"portal={LOOPBACK}:{free_port()}",
                          "--iser", "pool_sz_mb=128", env=control)
    daemon.wait_for((sandbox.home / "tgt.0").exists, "it takes commands")
    for order in (f"target --op new --targetname {target}",
                  f"logicalunit --op new --lun 1 --backing-store {disk}",
                  "target --op bind --initiator-address ALL",
                  "target --op bind --initiator-name iqn.2000-01.invalid.verbatim:initiator"):
        sandbox.run("tgtadm", "--lld", "iser", "--tid", 1, "--mode", *order.split(), env=control)

    fabric.run(installation.client("iscsi_copy"), f"iser://{LOOPBACK}/{target}/1",
               own_file(sandbox, "new", new), "saved")
    assert disk.read_bytes() == new + old
    assert (sandbox.home / "saved").read_bytes() == old
    assert bytes_sent(fabric.sandbox) >= 2 * size
