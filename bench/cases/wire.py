"""RoCEv2 beside plain sockets on one veth pair, and Verbatim beside Soft-RoCE in guests."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import tools
from case import Case, Measure, at_least, at_most, under
from harness import Failure, Sandbox
from harness.guest import Guest
from harness.wire import Station, Wire, allows_namespaces

LARGE = 65536
Setting = Callable[[Sandbox], Wire]


@dataclass(frozen=True)
class Bare(Station):
    """Its programs get no device."""

    def command(self, *command: object) -> list[object]:
        return [*self.enter, *command]


@functools.cache
def veth(sandbox: Sandbox) -> Wire:
    if not allows_namespaces(sandbox):
        raise Failure("this machine allows no network namespaces with a veth pair")
    wire = Wire.on_veth(sandbox)
    return Wire(wire.server.within("taskset", "-c", tools.SERVER_CPU),
                wire.client.within("taskset", "-c", tools.CLIENT_CPU))


def sockets(label: str, unit: str, mode: str) -> Measure:
    def take(sandbox: Sandbox) -> float:
        ends = veth(sandbox).server, veth(sandbox).client
        bare = Wire(*(Bare(sandbox, end.address, end.enter) for end in ends))
        return float(bare.pair(sandbox.installation.file("bench/sockets"), mode)[1].stdout)
    return Measure(label, unit, take)


def two_guests(sandbox: Sandbox) -> tuple[Guest, Guest]:
    first = Guest.boot(sandbox).pin(tools.SERVER_CPU)
    return first, Guest.boot(sandbox, beside=first).pin(tools.CLIENT_CPU)


@functools.cache
def rxe_in_two_guests(sandbox: Sandbox) -> Wire:
    return Wire(*two_guests(sandbox))


@functools.cache
def verbatim_in_two_guests(sandbox: Sandbox) -> Wire:
    return Wire(*(guest.with_verbatim_for_soft_roce() for guest in two_guests(sandbox)))


@functools.cache
def one_guest(sandbox: Sandbox) -> Guest:
    return Guest.boot(sandbox, cpus=2)


def rxe_in_one_guest(sandbox: Sandbox) -> Wire:
    return Wire(one_guest(sandbox), one_guest(sandbox))


def verbatim_in_one_guest(sandbox: Sandbox) -> Wire:
    return Wire(one_guest(sandbox).with_verbatim(), one_guest(sandbox).with_verbatim())


@functools.cache
def verbatim_in_two_namespaces(sandbox: Sandbox) -> Wire:
    """Of one guest. Soft-RoCE knows no namespaces, and its own loopback skips the IP stack."""
    return Wire(*(one_guest(sandbox).with_verbatim_beside_soft_roce(address)
                  for address in ("10.77.0.12", "10.77.0.13")))


def perftest(wire: Wire, *command: object) -> list[float]:
    return tools.read_perftest(wire.pair(*command, "-F", "--mtu", 4096)[1].stdout)


def latency(label: str, setting: Setting, count: int) -> Measure:
    """A guest's time-stamp counter is the host's."""
    return Measure(label, "ns", lambda sandbox: tools.tick_ns(sandbox) * perftest(
        setting(sandbox), "ib_send_lat", "-s", 2, "-n", count, "--report-cycles")[4])


def bandwidth(label: str, setting: Setting, count: int, unit: str = "MB/s") -> Measure:
    scale = LARGE / 1000 if unit == "GB/s" else LARGE
    return Measure(label, unit, lambda sandbox: scale * perftest(
        setting(sandbox), "ib_write_bw", "-s", LARGE, "-n", count, "--noPeak")[4])


in_guests = functools.partial(Case, most_rounds=3, only_by_name=True)

CASES = [
    Case("wire-send-lat", latency("ib_send_lat", veth, 50_000), at_most(1.3),
         sockets("UDP ping-pong", "ns", "udp-lat")),
    Case("wire-write-bw", bandwidth("ib_write_bw", veth, 20_000, "GB/s"), at_least(0.7),
         sockets("TCP stream", "GB/s", "tcp-bw")),
    in_guests("guest-wire-lat", latency("ib_send_lat", verbatim_in_two_guests, 1000), under(1),
              latency("Soft-RoCE", rxe_in_two_guests, 1000)),
    in_guests("guest-wire-bw", bandwidth("ib_write_bw", verbatim_in_two_guests, 1000), at_least(2),
              bandwidth("Soft-RoCE", rxe_in_two_guests, 1000)),
    # Two guests need four cores, since each has a thread for its network card. These need two.
    in_guests("guest-loop-lat", latency("ib_send_lat", verbatim_in_two_namespaces, 5000), under(1),
              latency("Soft-RoCE", rxe_in_one_guest, 5000)),
    in_guests("guest-loop-bw", bandwidth("ib_write_bw", verbatim_in_two_namespaces, 1000),
              at_least(2), bandwidth("Soft-RoCE", rxe_in_one_guest, 1000)),
    in_guests("guest-direct-lat", latency("ib_send_lat", verbatim_in_one_guest, 5000),
              at_most(1 / 20), latency("Soft-RoCE", rxe_in_one_guest, 5000)),
    in_guests("guest-direct-bw", bandwidth("ib_write_bw", verbatim_in_one_guest, 10_000),
              at_least(20), bandwidth("Soft-RoCE", rxe_in_one_guest, 1000)),
]
