"""Two fabrics that can reach each other only by RoCEv2 packets."""

import random
from dataclasses import dataclass, replace
from typing import Any

from harness.process import Process, Result, finish_all, wait_until
from harness.sandbox import Sandbox
from harness.tcp import free_port, wait_for_listener

# Room for packets of 4096 bytes.
JUMBO_MTU = 4200


def loopback_address() -> str:
    """The UDP port is fixed, so tests that run at once keep apart by their addresses."""
    return "127." + ".".join(str(random.SystemRandom().randint(1, 254)) for _ in range(3))


def enter_namespaces(holder: Process) -> tuple[object, ...]:
    return "nsenter", "--preserve-credentials", "--user", "--net", "--target", holder.pid


@dataclass(frozen=True)
class Station:
    """One listening host, on a fabric of its own."""

    sandbox: Sandbox
    address: str
    enter: tuple[object, ...] = ()  # The words that take a command into its namespace.
    options: tuple[object, ...] = ()
    subcommand: str = "run"
    gid: str = ""  # Listens here instead. Stock programs swap their addresses over IPv4 alone.

    @property
    def fabric(self) -> str:
        return self.address.replace(":", "-")

    def using(self, *options: object) -> "Station":
        return replace(self, options=(*self.options, *options))

    def within(self, *command: object) -> "Station":
        """With its runs under another command, such as taskset."""
        return replace(self, enter=(*self.enter, *command))

    def command(self, *command: object) -> list[object]:
        return [*self.enter, self.sandbox.installation.command, self.subcommand,
                "--fabric", self.fabric, "--listen", self.gid or self.address, *self.options,
                "--", *command]

    def start(self, *command: object, **options: Any) -> Process:
        return self.sandbox.start(*self.command(*command), **options)

    def wait_for_listener(self, server: Process, port: int) -> None:
        wait_for_listener(server, port)


@dataclass(frozen=True)
class Wire:
    server: Station
    client: Station

    @classmethod
    def on_loopback(cls, sandbox: Sandbox) -> "Wire":
        return cls(Station(sandbox, loopback_address()), Station(sandbox, loopback_address()))

    @classmethod
    def on_veth(cls, sandbox: Sandbox, ipv6: bool = False, mtu: int = JUMBO_MTU) -> "Wire":
        """Between two new network namespaces, which end with the sandbox."""
        stations: list[Station] = []
        unshare: list[object] = ["unshare", "--map-root-user"]
        for number in 1, 2:
            holder = sandbox.start(*unshare, "--net", "sh", "-c", "echo made && exec cat")
            holder.wait_for_output("made")
            enter = enter_namespaces(holder)
            stations.append(Station(sandbox, f"10.78.0.{number}", enter,
                                    gid=f"fd78::{number}" if ipv6 else ""))
            unshare = [*enter, "unshare"]
        server, client = stations
        sandbox.run(*server.enter, "ip", "link", "add", "eth0", "type", "veth",
                    "peer", "eth0", "netns", holder.pid)
        for station in stations:
            sandbox.run(*station.enter, "sh", "-ec",
                        f"ip address add {station.address}/24 dev eth0; "
                        + (f"ip address add {station.gid}/64 dev eth0 nodad; " if ipv6 else "")
                        + f"ip link set lo up; ip link set eth0 mtu {mtu} up")
        wire = cls(server, client)
        wire.wait_for_carrier()
        return wire

    def wait_for_carrier(self) -> None:
        """The kernel can take a second to notice it."""
        wait_until(lambda: all("state UP" in end.sandbox.run(*end.enter, "ip", "link").stdout
                               for end in (self.server, self.client)), "the link is up")

    def pair(self, *command: object, **options: Any) -> tuple[Result, Result]:
        """Runs `COMMAND -p PORT`, and at the other end `COMMAND -p PORT SERVER`."""
        port = free_port()
        listener = self.server.start(*command, "-p", port, **options)
        self.server.wait_for_listener(listener, port)
        caller = self.client.start(*command, "-p", port, self.server.address, **options)
        results = finish_all(listener, caller)
        return results[0], results[1]


def allows_namespaces(sandbox: Sandbox) -> bool:
    return sandbox.run("unshare", "--map-root-user", "--net", "ip", "link", "add", "type", "veth",
                       check=False).status == 0
