"""Topologies, and fabrics that are loaded from them."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness.process import Process
from harness.sandbox import Fabric, Sandbox


def fat_tree(radix: int) -> str:
    """Three levels, in the short form that ibsim reads too. The first node is host-0.

    Leaf p-l has its hosts on its lower ports, and spine p-s on upper port s.
    """
    half = radix // 2
    cables: dict[str, dict[int, tuple[str, int]]] = {}
    for host in range(radix * half * half):
        cables[f"host-{host}"] = {}

    def join(one: str, port: int, other: str, other_port: int) -> None:
        cables.setdefault(one, {})[port + 1] = other, other_port + 1
        cables.setdefault(other, {})[other_port + 1] = one, port + 1

    for pod in range(radix):
        for row in range(half):
            leaf, spine = f"leaf-{pod}-{row}", f"spine-{pod}-{row}"
            for column in range(half):
                join(leaf, column, f"host-{(pod * half + row) * half + column}", 0)
                join(leaf, half + column, f"spine-{pod}-{column}", row)
                join(spine, half + column, f"core-{row * half + column}", pod)

    lines = []
    for index, (name, ports) in enumerate(cables.items()):
        kind, count = ("Ca", 1) if name.startswith("host") else ("Switch", radix)
        lines += [f"{kind.lower()}guid={0x200_0000_0000_0000 + 256 * (index + 1):#x}",
                  f'{kind}\t{count} "{name}"']
        lines += [f'[{port}]\t"{peer}"[{peer_port}]\t# lid 0 4xEDR'
                  for port, (peer, peer_port) in sorted(ports.items())]
        lines.append("")
    return "\n".join(lines)


def write_file(sandbox: Sandbox, name: str, text: str) -> Path:
    path = sandbox.home / name
    path.write_bytes(text.encode())
    path.chmod(0o644)
    return path


def opensm_settings(sandbox: Sandbox,
                    config: object = "/dev/null") -> tuple[list[object], dict[str, object]]:
    """The options and environment that give OpenSM files of its own, new each time."""
    folder = Path(tempfile.mkdtemp(dir=sandbox.home))
    folder.chmod(0o777)
    return (["opensm", "-F", config, "-f", folder / "log"],
            {"OSM_CACHE_DIR": folder, "OSM_TMP_DIR": folder})


def opensm_log(environment: dict[str, object]) -> str:
    log = Path(str(environment["OSM_TMP_DIR"])) / "log"
    return log.read_text() if log.exists() else ""


@dataclass(frozen=True)
class Subnet(Fabric):
    """A fabric that `verbatim fabric up` has started."""

    name: str

    def link(self, change: str, *place: object) -> None:
        self.sandbox.verbatim("fabric", "link", change, self.name, *place)

    def lid(self, host: str) -> int:
        return int(self.host(host).run("cat", "/sys/class/infiniband/vbt0/ports/1/lid").stdout, 16)

    def counters(self, lid: int, port: int, *options: str) -> dict[str, int]:
        report = self.run("perfquery", *options, lid, port).stdout
        return {name: int(value, 0) for name, value in re.findall(r"(\w+):\.+(\w+)", report)}


def start_opensm(fabric: Fabric, *options: object, config: object = "/dev/null",
                 until: str = "SUBNET UP") -> tuple[Process, dict[str, object]]:
    """Returns once it has logged `until`. It sweeps only when a trap tells it to."""
    command, environment = opensm_settings(fabric.sandbox, config)
    opensm = fabric.start(*command, "-d2", "--sweep", 0, *options, env=environment)
    opensm.wait_for(lambda: until in opensm_log(environment), f"it logs {until}")
    return opensm, environment


def count_attached(subnet: Subnet, hosts: int) -> int:
    """Starts an ibping server on each of a fat tree's first hosts, all at once, and counts those
    that answer and are still there after the last has. The built-in manager must have run."""
    script = """
        for host in $(seq 0 $(($3 - 1))); do
          "$1" run --fabric "$2" --host "host-$host" -- ibping -S &
        done
        for lid in $(seq "$3"); do
          for _ in $(seq 200); do
            ibping -c1 -f "$lid" | grep '1 received' && break
            sleep 0.1
          done
        done
        jobs -r
        kill $(jobs -p)"""
    report = subnet.run("bash", "-c", script, "bash", subnet.sandbox.installation.command,
                        subnet.name, hosts).stdout
    return min(report.count("1 received"), report.count("Running"))


@contextlib.contextmanager
def subnet_up(sandbox: Sandbox, *options: object, name: str = "subnet") -> Iterator[Subnet]:
    sandbox.verbatim("fabric", "up", name, *options)
    try:
        yield Subnet(sandbox, ("--fabric", name), name)
    finally:
        sandbox.verbatim("fabric", "down", name, check=False)
