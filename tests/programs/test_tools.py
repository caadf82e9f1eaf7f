"""Programs under ThreadSanitizer and gdb. test_library.py has AddressSanitizer and Valgrind."""

import re

import pytest

from harness.traffic import bytes_sent


@pytest.mark.parametrize("memory", ["auto", "kernel"])
def test_thread_sanitizer_finds_the_programs_race_and_no_other(sandbox, installation, memory):
    fabric = sandbox.fabric("--memory", memory)
    fabric.hold()
    program = installation.client("threaded")
    right = fabric.run(program, "--gtest_filter=-*.Races*")
    assert "PASSED  ] 3 tests" in right.stdout and right.stderr == ""
    assert bytes_sent(fabric.sandbox) >= 100 * 3000
    wrong = fabric.run(program, "--gtest_filter=*.Races*", check=False)
    assert re.search(r"SUMMARY: ThreadSanitizer: data race .*threaded", wrong.stderr)


@pytest.mark.parametrize("memory", ["auto", "shared"])
def test_gdb_stops_steps_and_resumes_a_client(sandbox, memory):
    fabric = sandbox.fabric("--memory", memory)
    fabric.hold()
    pingpong = ["ibv_rc_pingpong", "-c", "-e", "-n", 20, "-s", 65536]
    orders = ["set breakpoint pending on", "break ibv_get_cq_event", "ignore 1 10", "run",
              "backtrace", "finish", "stepi", "delete", "continue"]
    gdb = ["gdb", "-batch", "-nx", *(word for order in orders for word in ("-ex", order)), "--args"]
    server, client = sandbox.pair(fabric.command(*pingpong), fabric.command(*gdb, *pingpong))
    assert re.search(r"hit Breakpoint 1.*#0 .*ibv_get_cq_event.*20 iters in.*exited normally",
                     client.stdout, re.DOTALL), str(client)
    assert "received signal" not in client.stdout and "invalid data" not in server.stdout
    assert bytes_sent(fabric.sandbox) >= 2 * 20 * 65536
