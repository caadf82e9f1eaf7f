"""A child process whose output is kept, and what /proc says about it."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

# Only a hang should reach this, however loaded the machine is.
PATIENCE_SECONDS = 120.0


class Failure(AssertionError):
    """A program did not do what it should have."""


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting until {what}")
        time.sleep(0.005)


def cpu_nanoseconds(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)


def status_field(pid: int, name: str) -> str:
    """The first word of a line of /proc/PID/status."""
    lines = (line.split() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return next(words[1] for words in lines if words[0] == name + ":")


@dataclass(frozen=True)
class Result:
    command: str
    status: int | None  # Negative for a signal, and None while it runs.
    stdout: str
    stderr: str

    def __str__(self) -> str:
        return f"$ {self.command}\n{self.stdout}{self.stderr}[status {self.status}]"


def _text_of(file: IO[bytes]) -> str:
    size = os.fstat(file.fileno()).st_size
    return os.pread(file.fileno(), size, 0).decode(errors="surrogateescape")


class Process:
    """Leads a process group of its own. Its standard input is a pipe, open until finish()."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        self._command = shlex.join(command)
        self._stdout = tempfile.TemporaryFile("a+b")
        self._stderr = tempfile.TemporaryFile("a+b")
        options = {"stdin": subprocess.PIPE, "stdout": self._stdout, "stderr": self._stderr,
                   **options}
        self._child = subprocess.Popen(command, start_new_session=True, **options)
        self.pid = self._child.pid
        self._pidfd = os.pidfd_open(self.pid)

    def fileno(self) -> int:
        """Readable once the process has ended."""
        return self._pidfd

    def so_far(self) -> Result:
        # Left unreaped until close(), so that the number of its group cannot be reused.
        end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        status = end and end.si_status * (1 if end.si_code == os.CLD_EXITED else -1)
        return Result(self._command, status, _text_of(self._stdout), _text_of(self._stderr))

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        """Like wait_until(), but fails at once if the process ends first."""
        def holds() -> bool:
            before = self.so_far()
            if condition():
                return True
            if before.status is not None:
                raise Failure(f"ended before {what}:\n{before}")
            return False
        wait_until(holds, what)

    def wait_for_output(self, text: str) -> None:
        self.wait_for(lambda: text in self.so_far().stdout, f"it prints {text!r}")

    def signal(self, number: int) -> None:
        signal.pidfd_send_signal(self._pidfd, number)

    def finish(self, last_input: bytes = b"", check: bool = True) -> Result:
        if self._child.stdin and not self._child.stdin.closed:
            with contextlib.suppress(BrokenPipeError), self._child.stdin as pipe:
                pipe.write(last_input)
        select.select([self], [], [], PATIENCE_SECONDS)
        result = self.so_far()
        if result.status is None or (check and result.status != 0):
            raise Failure(str(result))
        return result

    def close(self) -> None:
        os.killpg(self.pid, signal.SIGKILL)
        self._child.communicate()
        os.close(self._pidfd)
        self._stdout.close()
        self._stderr.close()


def finish_all(*processes: Process) -> list[Result]:
    """Waits for programs that need each other, and fails as soon as one of them does."""
    running = list(processes)
    while running:
        ended = select.select(running, [], [], PATIENCE_SECONDS)[0]
        if not ended or any(process.so_far().status != 0 for process in ended):
            raise Failure("\n".join(str(process.so_far()) for process in processes))
        running = [process for process in running if process not in ended]
    return [process.so_far() for process in processes]
