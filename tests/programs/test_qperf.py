"""qperf, swapping addresses over TCP. test_cm.py runs it through the connection manager."""

import re

from harness import free_port, wait_for_listener
from harness.tcp import LOOPBACK
from harness.traffic import bytes_sent

# Each runs for a second. The last two check every value that comes back.
TESTS = ["rc_rdma_write_bw", "uc_lat", "ud_lat", "ver_rc_compare_swap", "ver_rc_fetch_add"]


def test_qperf(fabric):
    fabric.hold()
    port = free_port()
    wait_for_listener(fabric.host("a").start("qperf", "-lp", port), port)
    result = fabric.host("b").run("qperf", "-lp", port, LOOPBACK, "--timeout", 60, "--time", 1,
                                  "--verbose_more_stat", "--unify_units", *TESTS)
    assert re.findall(r"^(\w+):\n +\w+ += +[0.]*[1-9]", result.stdout, re.MULTILINE) == TESTS
    assert result.stderr == ""
    written = re.search(r"send_bytes += +([\d,]+)", result.stdout)[1].replace(",", "")
    assert bytes_sent(fabric.sandbox, "b") >= int(written) > 0
