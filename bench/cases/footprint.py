"""What the device costs a program that is not using it."""

import time

from case import Case, Measure, at_most, under
from harness import Sandbox, wait_until
from harness.process import cpu_nanoseconds, status_field


def idle_cpu_us(sandbox: Sandbox) -> float:
    idle = sandbox.fabric().hold()
    processes = [idle.pid, *sandbox.brokers()]
    time.sleep(0.2)  # Until the start is over.
    before = sum(map(cpu_nanoseconds, processes))
    time.sleep(0.5)
    used = sum(map(cpu_nanoseconds, processes)) - before
    idle.finish()
    return used / 0.5 / 1e3


def resident_bytes(pid: int) -> int:
    return 1024 * sum(int(status_field(pid, name)) for name in ("VmRSS", "VmPTE"))


def added_megabytes(sandbox: Sandbox) -> float:
    without = sandbox.start(sandbox.installation.client("idle"))
    without.wait_for_output("opened")
    with_device = sandbox.fabric().hold()
    added = resident_bytes(with_device.pid) - resident_bytes(without.pid)
    without.finish()
    with_device.finish()
    return added / 1e6


def cold_start_ms(sandbox: Sandbox) -> float:
    wait_until(lambda: not sandbox.brokers(), "the last fabric ends")
    start = time.perf_counter()
    sandbox.fabric().run("true")
    return (time.perf_counter() - start) * 1e3


CASES = [
    Case("idle-cpu", Measure("process and broker", "us/s", idle_cpu_us), at_most(0)),
    Case("idle-memory", Measure("added to a process", "MB", added_megabytes), under(8)),
    Case("start", Measure("verbatim run -- true", "ms", cold_start_ms), under(20)),
]
