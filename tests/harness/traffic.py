"""Proof that a program used the device, and not shared memory or TCP."""

import json

from harness.sandbox import Sandbox


def bytes_sent(sandbox: Sandbox, host: str | None = None) -> int:
    """The payload of one host's requests, or of all. Something must hold the default fabric."""
    report = json.loads(sandbox.verbatim("status", "--format", "json", "--interval", 0.1).stdout)
    return sum(each["bytes"] for each in report["hosts"] if host in (None, each["name"]))
