"""Stock OpenSM and ibnetdiscover on large fat trees, beside ibsim."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from case import Case, Measure, at_least, at_most, under
from harness import Failure, Result, Sandbox
from harness.subnets import (count_attached, fat_tree, opensm_log, opensm_settings, subnet_up,
                             write_file)

RADIXES = {1863: 18, 9472: 32}
PROCESSES = 200

Runner = Callable[[list[object], Mapping[str, object]], Result]
Simulator = Callable[[Sandbox, Path], contextlib.AbstractContextManager[Runner]]


@functools.cache
def topology(sandbox: Sandbox, nodes: int) -> Path:
    return write_file(sandbox, f"{nodes}.net", fat_tree(RADIXES[nodes]))


@contextlib.contextmanager
def verbatim(sandbox: Sandbox, file: Path) -> Iterator[Runner]:
    with subnet_up(sandbox, "--topology", file, "--sm", "external") as subnet:
        yield lambda command, env: subnet.run(*command, env=env)


@contextlib.contextmanager
def ibsim(sandbox: Sandbox, file: Path) -> Iterator[Runner]:
    own = {"IBSIM_SOCKNAME": f"verbatim-bench-{os.getpid()}"}
    # It is ready once it says so, which it does promptly only to a terminal.
    simulator = sandbox.start("stdbuf", "-oL", "ibsim", "-N", 10000, "-S", 1300, "-P", 60000, "-s",
                              file, env=own)
    simulator.wait_for_output("Network simulator ready")
    try:
        yield lambda command, env: sandbox.run("ibsim-run", *command, env={**env, **own})
    finally:
        simulator.finish(b"quit\n", check=False)


def load(simulator: Simulator, sandbox: Sandbox, nodes: int) -> float:
    file = topology(sandbox, nodes)
    start = time.perf_counter()
    with simulator(sandbox, file):
        return time.perf_counter() - start


def discover(simulator: Simulator, sandbox: Sandbox, nodes: int) -> float:
    with simulator(sandbox, topology(sandbox, nodes)) as run:
        start = time.perf_counter()
        report = run(["ibnetdiscover"], {}).stdout
        seconds = time.perf_counter() - start
    if report.count("\nvendid=") != nodes:
        raise Failure(f"ibnetdiscover did not find {nodes} nodes")
    return seconds


def manage(simulator: Simulator, sandbox: Sandbox, nodes: int) -> float:
    command, environment = opensm_settings(sandbox)
    with simulator(sandbox, topology(sandbox, nodes)) as run:
        start = time.perf_counter()
        run([*command, "-o"], environment)
        seconds = time.perf_counter() - start
    if "SUBNET UP" not in opensm_log(environment):
        raise Failure("the subnet did not come up:\n" + opensm_log(environment))
    return seconds


def attached_at_once(sandbox: Sandbox) -> float:
    with subnet_up(sandbox, "--topology", topology(sandbox, 1863)) as subnet:
        return count_attached(subnet, PROCESSES)


def measure(step: Callable[[Simulator, Sandbox, int], float], simulator: Simulator, label: str,
            nodes: int) -> Measure:
    return Measure(label, "ms", lambda sandbox: 1000 * step(simulator, sandbox, nodes))


CASES = [
    *(Case(f"{name}-{nodes}", measure(step, verbatim, label, nodes), target,
           measure(step, ibsim, "ibsim", nodes),
           most_rounds=1 if step is manage and nodes > 9000 else 3)
      for nodes in RADIXES
      for name, step, label, target in (("load", load, "fabric up", at_most(0.5)),
                                        ("discover", discover, "ibnetdiscover", at_most(0.5)),
                                        ("opensm", manage, "opensm -o", under(1)))),
    Case("attach", Measure("processes", "", attached_at_once), at_least(PROCESSES), most_rounds=1),
]
