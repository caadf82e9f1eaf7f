"""Run these with `/usr/bin/python3 -m pytest tests/programs`, after building."""

import contextlib
from pathlib import Path

import pytest

from harness import Installation, Sandbox
from harness.subnets import fat_tree, subnet_up, write_file


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build",
                     help="the build folder")
    parser.addoption("--packaged", type=Path,
                     help="for test_install.py: a folder with `prefix` and `verbatim.deb`")
    parser.addoption("--stack", type=Path,
                     help="a prefix with other releases of the programs and their libraries")


@pytest.fixture(scope="session")
def installation(request):
    option = request.config.getoption
    with Installation(option("--build"), stack=option("--stack")) as copy:
        yield copy


@pytest.fixture
def sandbox(installation):
    with Sandbox(installation) as box:
        yield box


@pytest.fixture
def fabric(sandbox):
    """With every option left at its default."""
    return sandbox.fabric()


@pytest.fixture(params=["ib", "roce"])
def link(request):
    return request.param


@pytest.fixture
def fat_tree_up(sandbox):
    """Starts a fabric of 99 nodes. The arguments are options of `verbatim fabric up`."""
    file = write_file(sandbox, "fat-tree.net", fat_tree(6))
    with contextlib.ExitStack() as stack:
        yield lambda *options: stack.enter_context(subnet_up(sandbox, "--topology", file, *options))
