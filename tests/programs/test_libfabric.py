"""fi_pingpong over the verbs provider, with its own check of the data."""

import re

import pytest

from harness import free_port, wait_for_listener
from harness.process import finish_all
from harness.tcp import LOOPBACK
from harness.traffic import bytes_sent

COUNT = 3


@pytest.mark.parametrize("link, client_host", [("ib", "a"), ("ib", "b"), ("roce", "b")])
@pytest.mark.parametrize("provider, endpoint, mode, sizes, largest", [
    ("verbs", "msg", "msg", 6, 1 << 20),
    ("verbs", "dgram", "msg", 4, 4096),
    ("verbs;ofi_rxm", "rdm", "tagged", 6, 1 << 20),
    ("verbs;ofi_rxd", "rdm", "msg", 6, 1 << 20),
])
def test_pingpong(sandbox, link, client_host, provider, endpoint, mode, sizes, largest):
    fabric = sandbox.fabric("--link", link)
    fabric.hold()
    port = free_port()
    command = ["fi_pingpong", "-p", provider, "-e", endpoint, "-m", mode, "-I", COUNT, "-c"]
    server = fabric.host("a").start(*command, "-B", port)
    wait_for_listener(server, port)
    _, client = finish_all(server, fabric.host(client_host).start(*command, "-P", port, LOOPBACK))
    assert len(re.findall(rf"^\w+ +{COUNT} +={COUNT} ", client.stdout, re.MULTILINE)) == sizes
    assert bytes_sent(sandbox, client_host) >= COUNT * largest
