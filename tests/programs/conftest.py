"""Run these with `/usr/bin/python3 -m pytest tests/programs`, after building."""

from pathlib import Path

import pytest

from harness import Installation, Sandbox


def pytest_addoption(parser):
    parser.addoption("--build", type=Path, default=Path(__file__).parents[2] / "build",
                     help="the build folder")


@pytest.fixture(scope="session")
def installation(request):
    with Installation(request.config.getoption("--build")) as copy:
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
