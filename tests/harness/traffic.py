"""Proof that a program used the device, and not shared memory or TCP."""

import re

from harness.sandbox import Fabric


def bytes_sent(host: Fabric) -> int:
    """Through the host's port since the fabric began, with headers. Something must hold it."""
    counters = host.run("perfquery", "--extended").stdout
    return 4 * int(re.findall(r"PortXmitData:\.+(\d+)", counters)[0])
