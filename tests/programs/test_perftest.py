"""Each perftest program, between two separate invocations."""

import re

import pytest

ITERATIONS = 5
ALL_SIZES = [2 ** power for power in range(1, 24)]

CASES = [
    *(f"ib_{verb}_lat -a" for verb in ("send", "write", "read")),
    *(f"ib_{verb}_bw {options}" for verb in ("send", "write", "read")
      for options in ("-a", "-b", "-q 16")),
    *(f"ib_atomic_{kind}" for kind in ("lat", "bw", "bw -b", "bw -q 16", "bw -A CMP_AND_SWAP")),
    "ib_send_lat -e",
    "ib_send_lat -c UD",
    "ib_send_bw -c UC",
    "ib_send_bw --use-srq",
    "ib_write_lat -I 64",
    "ib_write_bw -c XRC",
    "ib_write_bw --post_list 5",
]

# Both link layers, every memory route, and both one host and two.
SETTINGS = ["ib auto a", "ib kernel b", "roce shared b", "roce kernel a"]


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("case", CASES)
def test_perftest(sandbox, installation, setting, case):
    link, memory, client_host = setting.split()
    fabric = sandbox.fabric("--link", link, "--memory", memory)
    command = [*case.split(), "-n", ITERATIONS, "-F"]
    _, client = sandbox.pair(fabric.host("a").command(*command),
                             fabric.host(client_host).command(*command),
                             env={"LD_PRELOAD": installation.client("libfast_clock.so")})
    rows = re.findall(r"^ (\d+) +(\d+) ", client.stdout, re.MULTILINE)
    usual_size = 8 if "atomic" in case else 2 if "_lat" in case else 65536
    assert [int(size) for size, _ in rows] == (ALL_SIZES if "-a" in command else [usual_size])
    assert {int(count) for _, count in rows} == {ITERATIONS * (16 if "-q" in command else 1)}
