"""Run these with `/usr/bin/python3 -m pytest tests/check`, after building."""

import pytest

from checking import CheckedFabric
from programs.conftest import installation, pytest_addoption, sandbox

__all__ = ["installation", "pytest_addoption", "sandbox"]


@pytest.fixture
def checked(sandbox):
    return CheckedFabric(sandbox, ())
