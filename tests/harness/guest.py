"""Guests with Soft-RoCE, in a network namespace that holds nothing else. See scripts/rxe-guest."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from harness.process import PATIENCE_SECONDS, Process
from harness.sandbox import Sandbox
from harness.wire import JUMBO_MTU, Station, enter_namespaces

BRIDGE_ADDRESS = "10.77.0.1"
_SHELL_PORT = 7000
_LIFE_SECONDS = 3600
# Has a guest run one line, and passes on its output and its status.
_REMOTE_SHELL = f"""
exec 3<>/dev/tcp/$0/{_SHELL_PORT} || exit
echo "timeout {PATIENCE_SECONDS:.0f} $1 </dev/null 2>&1; echo \\"exit status \\$?\\"; exit" >&3
while IFS= read -r line <&3; do
  [[ $line == *"exit status "* ]] && exit "${{line##* }}"
  echo "$line"
done
exit 125"""


@dataclass(frozen=True)
class Guest(Station):
    """Runs commands on its Soft-RoCE device, unless `prefix` gives them another."""

    shell_address: str = ""
    prefix: tuple[object, ...] = ()
    script_pid: int = 0

    @classmethod
    def boot(cls, sandbox: Sandbox, beside: "Guest | None" = None, cpus: int = 1) -> "Guest":
        """It sees the installation as that is now, and ends with the sandbox."""
        folder = sandbox.installation.file("guest")
        number = 3 if beside else 2
        network = ["env", "RXE_GUEST_NET=1"] if beside else []
        qemu = sandbox.start(
            *(beside.enter if beside else ()), *network, folder / "rxe-guest",
            *(() if beside else ("-p", "true")), "-a", number, "-u", JUMBO_MTU, "-c", cpus,
            "-m", 1024, "-t", _LIFE_SECONDS, "--",
            "sh", "-c", f"echo booted; exec /run/busybox nc -ll -p {_SHELL_PORT} -e /bin/sh",
            env={"RXE_GUEST_CACHE": folder, "TMPDIR": sandbox.home})
        qemu.wait_for_output("booted")
        address = f"10.77.0.{number}"
        guest = cls(sandbox, address, enter_namespaces(qemu), shell_address=address,
                    script_pid=qemu.pid)
        qemu.wait_for(lambda: guest.start("true").finish(check=False).status == 0, "it answers")
        return guest

    def pin(self, core: int) -> "Guest":
        """QEMU's main thread is the network card, and goes first there, or a packet would wait
        for a polling guest's time slice to end. On a busy host this starves the guest."""
        qemu = self.script_pid
        while not Path(f"/proc/{qemu}/comm").read_text().startswith("qemu"):
            qemu = int(Path(f"/proc/{qemu}/task/{qemu}/children").read_text().split()[0])
        for thread in map(int, os.listdir(f"/proc/{qemu}/task")):
            os.sched_setaffinity(thread, {core})
            if "CPU" in Path(f"/proc/{qemu}/task/{thread}/comm").read_text():
                os.sched_setscheduler(thread, os.SCHED_IDLE, os.sched_param(0))
        return self

    def command(self, *command: object) -> list[object]:
        line = shlex.join(str(word) for word in (*self.prefix, *command))
        return [*self.enter, "bash", "-c", _REMOTE_SHELL, self.shell_address, line]

    def wait_for_listener(self, server: Process, port: int) -> None:
        script = f"until grep -q ':{port:04X} [0:]* 0A' /proc/net/tcp*; do sleep 0.1; done"
        probe = self.start("sh", "-c", script)
        server.wait_for(lambda: probe.so_far().status is not None, f"it listens on port {port}")

    def with_verbatim(self, *options: object) -> "Guest":
        return replace(self, prefix=(*self.prefix, "env", "VERBATIM_RUNTIME_DIR=/run/verbatim",
                                     self.sandbox.installation.command, "run", *options, "--"))

    def with_verbatim_for_soft_roce(self) -> "Guest":
        """Takes Soft-RoCE away for good, since it has the UDP port."""
        self.start("sh", "-ec", "rdma link delete rxe0; /run/busybox rmmod rdma_rxe").finish()
        return self.with_verbatim("--listen", self.address)

    def with_verbatim_beside_soft_roce(self, address: str) -> "Guest":
        """It listens in a namespace of its own, on the same network card."""
        self.start("sh", "-ec", "ip netns add $0; "
                   "ip link add mac0 link eth0 netns $0 type macvlan mode bridge; "
                   "ip -n $0 address add $0/24 dev mac0; "
                   "ip -n $0 link set mac0 up; ip -n $0 link set lo up", address).finish()
        inside = replace(self, address=address, prefix=("nsenter", f"--net=/run/netns/{address}"))
        return inside.with_verbatim("--fabric", address, "--listen", address)
