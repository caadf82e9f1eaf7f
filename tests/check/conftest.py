"""Run these with `/usr/bin/python3 -m pytest tests/check`, after building."""

from programs.conftest import fabric, installation, pytest_addoption, sandbox

__all__ = ["fabric", "installation", "pytest_addoption", "sandbox"]
