"""libibverbs' own examples, between two hosts."""

import pytest

CASES = [
    *(f"ibv_{kind}_pingpong {options}" for kind in ("rc", "uc", "ud", "srq")
      for options in ("-c", "-c -e")),
    "ibv_xsrq_pingpong",
    "ibv_xsrq_pingpong -e",
    "ibv_rc_pingpong -c --size 1000000 --mtu 4096",
    "ibv_rc_pingpong -c --new_send --ts",
    "ibv_rc_pingpong -c --odp --prefetch",
    "ibv_rc_pingpong -c --iodp",
    "ibv_rc_pingpong -c --dm",
]


@pytest.mark.parametrize("memory", ["auto", "shared", "kernel"])
@pytest.mark.parametrize("case", CASES)
def test_pingpong(sandbox, link, memory, case):
    fabric = sandbox.fabric("--link", link, "--memory", memory)
    command = [*case.split(), "-n", 20, *(["-g", 1] if link == "roce" else [])]
    server, client = sandbox.pair(fabric.host("a").command(*command),
                                  fabric.host("b").command(*command))
    assert "success" in client.stdout if "xsrq" in case else "20 iters in" in client.stdout
    # A mismatch does not change the exit status.
    assert "invalid data" not in server.stdout + client.stdout
    assert server.stderr + client.stderr == ""
