"""rdma-core's own test suite, which Debian ships with python3-pyverbs."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

SUITE = Path("/usr/share/doc/rdma-core/tests")

# What a test of the suite may be skipped for. Any other skip fails here.
EXCUSES = (
    # The machine.
    "cuda-python", "Allocating dmabuf", "no huge pages", "by root on Ethernet",
    # The device, which has no import or tag matching. The latter shows as a refused CQ.
    "imports are not supported", "Importing a device", "TMTest",
)
INFINIBAND_EXCUSES = ("skip RoCE test", "All gid indices populated")
LEAST_PASSES = {"ib": 128, "roce": 130}


@pytest.fixture(scope="module")
def runner(installation):
    """Unpacks the vendor-neutral tests beside a copy of rdma_core_runner.py."""
    folder = installation.folder / "rdma-core/tests"
    folder.mkdir(parents=True)
    for file in SUITE.glob("*.py*"):
        if not file.name.startswith(("test_mlx5", "test_efa")):
            text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            (folder / file.name.removesuffix(".gz")).write_bytes(text)
    shutil.copy(Path(__file__).with_name("rdma_core_runner.py"), folder.parent)
    installation.open_to_all()
    return folder.parent / "rdma_core_runner.py"


def run_suite(fabric, runner, modules):
    """Fails if any test does. Returns how many passed, and each skip with its reason."""
    fabric.run("/usr/bin/python3", runner, "outcome.json", *modules)
    outcome = json.loads((fabric.sandbox.home / "outcome.json").read_text())
    return outcome["passed"], outcome["skipped"]


@pytest.mark.parametrize("link, memory", [("ib", "auto"), ("roce", "shared"), ("ib", "kernel")])
def test_verbs(sandbox, runner, link, memory):
    modules = {file.stem for file in runner.parent.glob("tests/test_*.py")} - {"test_rdmacm"}
    passed, skipped = run_suite(sandbox.fabric("--link", link, "--memory", memory), runner,
                                sorted(modules))
    excuses = EXCUSES + (INFINIBAND_EXCUSES if link == "ib" else ())
    assert [skip for skip in skipped if not any(excuse in skip for excuse in excuses)] == []
    assert passed >= LEAST_PASSES[link]


def test_connection_manager(sandbox, runner, link):
    assert run_suite(sandbox.fabric("--link", link), runner, ["test_rdmacm"]) == (10, [])
