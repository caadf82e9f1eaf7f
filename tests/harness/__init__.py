"""Runs real programs on Verbatim as an unprivileged user, for the tests and the benchmark."""

from harness.process import Failure, Process, Result, wait_until
from harness.sandbox import Fabric, Installation, Sandbox
from harness.tcp import free_port, wait_for_listener

__all__ = ["Fabric", "Failure", "Installation", "Process", "Result", "Sandbox", "free_port",
           "wait_for_listener", "wait_until"]
