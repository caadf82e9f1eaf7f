"""Where programs run: a copy of the build, and a private home with fabrics of its own."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.process import Process, Result, finish_all
from harness.tcp import LOOPBACK, free_port, wait_for_listener

NOBODY = 65534


class Installation(contextlib.AbstractContextManager["Installation"]):
    """A copy of the product that every user can read, which the checkout may not be."""

    def __init__(self, build: Path, library: str = "lib/libverbatim.so",
                 stack: Path | None = None) -> None:
        """The programs and libraries under `stack` take the place of the system's."""
        self._build = build
        self.environment = {"PATH": "/usr/bin:/bin:/usr/sbin:/sbin"}
        if stack:
            self.environment = {"PATH": f"{stack}/bin:{self.environment['PATH']}",
                                "LD_LIBRARY_PATH": f"{stack}/lib"}
        self.folder = Path(tempfile.mkdtemp(prefix="verbatim-copy-"))
        self.folder.chmod(0o755)
        self.command = self.file("bin/verbatim")
        self.library = self.file(library)
        self.observer = self.file("libexec/verbatim") / "observe"

    @classmethod
    def moved_from(cls, prefix: Path) -> "Installation":
        """Takes the place of a tree that has been installed."""
        moved = cls(prefix, "lib/verbatim/libverbatim.so")
        shutil.copytree(prefix, moved.folder, dirs_exist_ok=True)
        shutil.rmtree(prefix)
        return moved

    def file(self, name: str) -> Path:
        """The copy of a file or folder of the build, made on first use."""
        source, copy = self._build / name, self.folder / name
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy)
            else:
                shutil.copy(source, copy)
            self.open_to_all()
        return copy

    def open_to_all(self) -> None:
        """Call this after adding files to the folder."""
        for path in self.folder.rglob("*"):
            path.chmod(0o755)

    def client(self, name: str) -> Path:
        """A program or library built from tests/programs/clients."""
        return self.file("clients") / name

    def __exit__(self, *error: object) -> None:
        shutil.rmtree(self.folder)


class Sandbox(contextlib.AbstractContextManager["Sandbox"]):
    """Runs programs as the caller, or as `uid` in place of root, and ends them all on exit."""

    def __init__(self, installation: Installation, uid: int = NOBODY) -> None:
        self.installation = installation
        self.home = Path(tempfile.mkdtemp(prefix="verbatim-home-")).resolve()
        self.runtime = self.home / "run"
        self._processes: list[Process] = []
        self._identity: dict[str, Any] = {}
        if os.geteuid() == 0:
            self._identity = {"user": uid, "group": uid, "extra_groups": []}
            os.chown(self.home, uid, uid)

    def start(self, *command: object, env: Mapping[str, object] = {}, **options: Any) -> Process:
        """Starts a program with no device. Other options are subprocess.Popen's."""
        variables: dict[str, object] = {
            **self.installation.environment, "HOME": self.home,
            "VERBATIM_RUNTIME_DIR": self.runtime, **env}
        self._processes.append(Process(
            [str(word) for word in command], cwd=self.home, **self._identity, **options,
            env={name: str(value) for name, value in variables.items()}))
        return self._processes[-1]

    def run(self, *command: object, check: bool = True, **options: Any) -> Result:
        return self.start(*command, **options).finish(check=check)

    def verbatim(self, *arguments: object, **options: Any) -> Result:
        return self.run(self.installation.command, *arguments, **options)

    def fabric(self, *options: str) -> "Fabric":
        """Options are those of `verbatim run`."""
        return Fabric(self, options)

    def pair(self, server: Sequence[object], client: Sequence[object],
             **options: Any) -> tuple[Result, Result]:
        """Runs `SERVER -p PORT`, then `CLIENT -p PORT 127.0.0.1`. Both must succeed."""
        port = free_port()
        listener = self.start(*server, "-p", port, **options)
        wait_for_listener(listener, port)
        results = finish_all(listener, self.start(*client, "-p", port, LOOPBACK, **options))
        return results[0], results[1]

    def brokers(self) -> list[int]:
        """The processes that serve this sandbox's fabrics."""
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                words = (process / "cmdline").read_bytes().split(b"\0")
                if words[0] == b"verbatim" and words[-2].startswith(bytes(self.runtime)):
                    found.append(int(process.name))
        return found

    def __exit__(self, *error: object) -> None:
        for process in self._processes:
            process.close()
        # A broker may be removing its own files just now.
        shutil.rmtree(self.home, ignore_errors=True)


@dataclass(frozen=True)
class Fabric:
    """Runs each program under its own `verbatim run OPTIONS`."""

    sandbox: Sandbox
    options: tuple[str, ...]

    def host(self, name: str) -> "Fabric":
        return Fabric(self.sandbox, (*self.options, "--host", name))

    def command(self, *command: object) -> list[object]:
        return [self.sandbox.installation.command, "run", *self.options, "--", *command]

    def start(self, *command: object, **options: Any) -> Process:
        return self.sandbox.start(*self.command(*command), **options)

    def run(self, *command: object, **options: Any) -> Result:
        return self.sandbox.run(*self.command(*command), **options)

    def pair(self, *command: object, **options: Any) -> tuple[Result, Result]:
        """Runs one command as a server and as its client: see Sandbox.pair()."""
        return self.sandbox.pair(self.command(*command), self.command(*command), **options)

    def hold(self) -> Process:
        """Keeps the fabric alive, with an idle process that has opened the device."""
        holder = self.start(self.sandbox.installation.client("idle"))
        holder.wait_for_output("opened 1")
        return holder
