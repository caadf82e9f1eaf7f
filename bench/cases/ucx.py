"""UCX's tagged messages over Verbatim, against the same over UCX's own shared memory."""

import tools
from case import Case, Measure, at_least, at_most

BYTES_PER_RUN = 3 << 30
ROUND_TRIPS = 200_000


def bandwidth(size: int, transports: str) -> Measure:
    return Measure(f"tag_bw {transports}", "GB/s", lambda sandbox: tools.ucx_messages_per_second(
        sandbox, transports, "tag_bw", size, BYTES_PER_RUN // size) * size / 1e9)


def latency(transports: str) -> Measure:
    return Measure(f"tag_lat {transports}", "ns", lambda sandbox: 1e9 / (
        tools.ucx_messages_per_second(sandbox, transports, "tag_lat", 8, ROUND_TRIPS)))


CASES = [
    *(Case(f"ucx-bw-{name}", bandwidth(size, tools.UCX_VERBS), at_least(2),
           bandwidth(size, tools.UCX_SHARED_MEMORY))
      for name, size in (("64k", 64 << 10), ("1m", 1 << 20))),
    Case("ucx-lat", latency(tools.UCX_VERBS), at_most(2), latency(tools.UCX_SHARED_MEMORY)),
]
