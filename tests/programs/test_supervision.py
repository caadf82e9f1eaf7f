"""With a log or a rule, `verbatim run` stays as the command's parent. That must not show."""

import os
import signal

import pytest

from harness.process import status_field, wait_until

PYTHON = "/usr/bin/python3"


@pytest.fixture
def supervised(sandbox):
    return sandbox.fabric("--log")


@pytest.mark.parametrize("script, status", [
    ("exit 7", 7), ("kill -SEGV $$", -signal.SIGSEGV), ("kill -KILL $$", -signal.SIGKILL),
    ("exec /nonexistent", 127)])
def test_the_ending_is_the_commands(supervised, script, status):
    assert supervised.run("sh", "-c", script, check=False).status == status


def test_a_missing_command_is_named(supervised):
    result = supervised.run("nonexistent", check=False)
    assert result.status == 127 and result.stderr.startswith("verbatim: cannot run nonexistent")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
def test_signals_are_passed_on(supervised, number):
    script = f"trap 'exit 42' {int(number)}; echo ready; while sleep 0.01; do :; done"
    run = supervised.start("sh", "-c", script,
                           preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    run.wait_for_output("ready")
    run.signal(number)
    assert run.finish(check=False).status == 42


def test_blocked_and_ignored_signals_are_inherited(fabric, supervised):
    def prepare():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    command = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    assert (supervised.run(*command, preexec_fn=prepare).stdout ==
            fabric.run(*command, preexec_fn=prepare).stdout)


def test_descriptors_are_the_commands_alone(fabric, supervised):
    assert supervised.run("ls", "/proc/self/fd").stdout == fabric.run("ls", "/proc/self/fd").stdout
    reader, writer = os.pipe()
    run = supervised.start("sh", "-c", "echo last; exec >&-; read word; exit $word", stdout=writer)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        assert pipe.read() == "last\n"
    assert run.finish(b"5\n", check=False).status == 5


def test_a_stop_of_the_command_alone_does_not_stop_its_parent(supervised):
    run = supervised.start("sh", "-c", "echo $$; kill -STOP $$")
    run.wait_for_output("\n")
    child = int(run.so_far().stdout)
    run.wait_for(lambda: status_field(child, "State") == "T", "it stops")
    os.kill(child, signal.SIGCONT)
    run.finish()


JOB = """
import os, signal, subprocess, sys
job = subprocess.Popen(sys.argv[1:], process_group=0, stdout=subprocess.PIPE)
job.stdout.readline()
job.send_signal(signal.SIGTSTP)
print(os.WSTOPSIG(os.waitpid(job.pid, os.WUNTRACED)[1]) == signal.SIGTSTP)
job.send_signal(signal.SIGCONT)
job.terminate()
print(job.wait())
"""

TERMINAL = """
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], sys.argv[1:])
os.read(terminal, 100)
os.write(terminal, b"\\x03")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""

COUNT_INTERRUPTS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(1 if signal.sigtimedwait([signal.SIGINT], 0.2) is None else 2)
"""


def test_a_job_stops_and_continues_as_one(sandbox, supervised):
    command = supervised.command("sh", "-c", "echo; exec sleep 600")
    assert sandbox.run(PYTHON, "-c", JOB, *command).stdout == "True\n-15\n"


def test_a_terminals_interrupt_comes_once(sandbox, supervised):
    command = supervised.command(PYTHON, "-c", COUNT_INTERRUPTS)
    assert sandbox.run(PYTHON, "-c", TERMINAL, *command).stdout == "1\n"


ADOPTER = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER
os.execv(sys.argv[1], sys.argv[1:])
"""

REAP_ALL = """
import os, sys
print(open("/proc/thread-self/children").read().split(), flush=True)
os.system("(exit 5) & exec true")
print(os.waitstatus_to_exitcode(os.wait()[1]))
sys.exit(3)
"""

AS_INIT = ["unshare", "--map-current-user", "--pid", "--kill-child", "--mount-proc"]


@pytest.mark.parametrize("role", [AS_INIT, [PYTHON, "-c", ADOPTER]], ids=["init", "subreaper"])
def test_a_command_that_adopts_orphans_gets_only_its_own(sandbox, fabric, role):
    run = sandbox.start(*role, *fabric.command(PYTHON, "-c", REAP_ALL))
    run.wait_for_output("]")
    assert run.so_far().stdout.startswith("[]")
    result = run.finish(check=False)
    assert (result.status, result.stdout) == (3, "[]\n5\n")


def test_it_can_be_interrupted_once_the_command_has_ended(sandbox, supervised):
    sandbox.fabric().hold()
    broker, = sandbox.brokers()
    run = supervised.start("sh", "-c", f"echo $$; kill -STOP {broker}")
    try:
        run.wait_for_output("\n")
        run.wait_for(lambda: not os.path.exists(f"/proc/{int(run.so_far().stdout)}"), "it ends")
        wait_until(lambda: run.signal(signal.SIGTERM) or run.so_far().status, "it is interrupted")
    finally:
        os.kill(broker, signal.SIGCONT)
    assert run.so_far().status == -signal.SIGTERM
