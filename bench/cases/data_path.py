"""Stock perftest between two processes, against the machine's limits and UCX's shared memory."""

import tools
from case import Case, Measure, at_least, at_most
from harness import Sandbox

LARGE = 65536
LARGE_COUNT = 50_000
SMALL = 8
SMALL_COUNT = 5_000_000
ROUND_TRIPS = 100_000


def environment(sandbox: Sandbox, threaded: bool) -> dict[str, object]:
    if not threaded:
        return {}
    return {"LD_PRELOAD": sandbox.installation.file("bench/libsecond_thread.so")}


def latency(program: str, *options: str, threaded: bool = False) -> Measure:
    return Measure(program, "ns", lambda sandbox: tools.perftest_typical_ns(
        sandbox, program, *options, "-n", ROUND_TRIPS, env=environment(sandbox, threaded)))


def bandwidth(program: str, threaded: bool = False) -> Measure:
    return Measure(program, "GB/s", lambda sandbox: tools.perftest_messages_per_second(
        sandbox, program, "-s", LARGE, "-n", LARGE_COUNT,
        env=environment(sandbox, threaded)) * LARGE / 1e9)


def rate(program: str, threaded: bool = False) -> Measure:
    return Measure(program, "M/s", lambda sandbox: tools.perftest_messages_per_second(
        sandbox, program, "-s", SMALL, "-n", SMALL_COUNT,
        env=environment(sandbox, threaded)) / 1e6)


LINE_TRIP = Measure("line trip", "ns",
                    lambda sandbox: tools.limit_ns(sandbox, "line_round_trip") / 2)
MEMCPY = Measure("memcpy", "GB/s", lambda sandbox: LARGE / tools.limit_ns(sandbox, "memcpy_64k"))
UCX_TAG = Measure("UCX tag_bw", "GB/s", lambda sandbox: tools.ucx_messages_per_second(
    sandbox, tools.UCX_SHARED_MEMORY, "tag_bw", LARGE, LARGE_COUNT) * LARGE / 1e9)
UCX_PUT = Measure(
    "UCX ucp_put_bw", "M/s", lambda sandbox: tools.ucx_messages_per_second(
        sandbox, tools.UCX_SHARED_MEMORY, "ucp_put_bw", SMALL, SMALL_COUNT) / 1e6)


def writes(suffix: str, threaded: bool) -> list[Case]:
    return [
        Case("write-lat" + suffix, latency("ib_write_lat", "-s2", threaded=threaded), at_most(2),
             LINE_TRIP),
        Case("write-bw" + suffix, bandwidth("ib_write_bw", threaded), at_least(0.7), MEMCPY),
        Case("write-rate" + suffix, rate("ib_write_bw", threaded), at_least(0.5), UCX_PUT),
    ]


CASES = [
    *writes("", threaded=False),
    Case("send-lat", latency("ib_send_lat", "-s2"), at_most(3), LINE_TRIP),
    Case("send-bw", bandwidth("ib_send_bw"), at_least(2), UCX_TAG),
    Case("read-lat", latency("ib_read_lat", "-s2"), at_most(1), LINE_TRIP),
    Case("read-bw", bandwidth("ib_read_bw"), at_least(0.7), MEMCPY),
    Case("atomic-lat", latency("ib_atomic_lat"), at_most(1), LINE_TRIP),
    *writes("-threaded", threaded=True),
]
