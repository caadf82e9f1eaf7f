"""The time that each of 1,000 connections between two processes takes to set up."""

from functools import partial

from case import Case, Measure, under
from harness import Sandbox

CONNECTIONS = 1000


def microseconds_each(at_once: int, sandbox: Sandbox) -> float:
    program = sandbox.installation.file("bench/connections")
    return float(sandbox.fabric().run(program, CONNECTIONS, at_once).stdout)


CASES = [
    Case("connect", Measure("all at once", "us", partial(microseconds_each, CONNECTIONS)),
         under(100)),
    Case("connect-serial", Measure("one after another", "us", partial(microseconds_each, 1)),
         under(100)),
]
