"""`verbatim run` is transparent to its command, and clear about its own failures."""

import os
import re
import shutil
import signal

import pytest


def assert_refused(result, status, cause):
    assert (result.status, result.stdout) == (status, "")
    assert re.fullmatch(r"verbatim: .*\n", result.stderr) and cause in result.stderr


@pytest.mark.parametrize("status", [0, 1, 2, 125, 255])
def test_passes_on_the_exit_status(fabric, status):
    result = fabric.run("sh", "-c", f"exit {status}", check=False)
    assert (result.status, result.stdout, result.stderr) == (status, "", "")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGKILL"])
def test_a_signal_ends_the_command_as_usual(fabric, name):
    program = fabric.start("env", "--default-signal", fabric.sandbox.installation.client("idle"))
    program.wait_for_output("opened 1")
    program.signal(signal.Signals[name])
    assert program.finish(check=False).status == -signal.Signals[name]


def test_a_signal_reaches_the_commands_handler(fabric):
    program = fabric.start("sh", "-c", "trap 'echo caught; exit 7' TERM; echo ready; read line")
    program.wait_for_output("ready")
    program.signal(signal.SIGTERM)
    program.wait_for_output("caught")
    assert program.finish(check=False).status == 7


def test_an_interrupt_to_its_process_group_spares_the_fabric(fabric):
    first, _ = fabric.hold(), fabric.hold()
    brokers = fabric.sandbox.brokers()
    os.killpg(first.pid, signal.SIGTERM)
    first.finish(check=False)
    fabric.run("ibv_devinfo")
    assert fabric.sandbox.brokers() == brokers


@pytest.mark.parametrize("probe", [
    "grep -E ^(SigBlk|SigIgn|SigPnd|Umask|Threads|NoNewPrivs) /proc/self/status",
    "cat /proc/self/limits",
    "ls /proc/self/fd",
    "cat /proc/thread-self/children",
    "pwd",
])
def test_the_command_inherits_what_it_would_have(sandbox, fabric, probe):
    unusual = ["env", "--ignore-signal=CHLD,HUP", "--block-signal=USR2"]
    plain = sandbox.run(*unusual, *probe.split(), umask=0o27)
    assert sandbox.run(*unusual, *fabric.command(*probe.split()), umask=0o27).stdout == plain.stdout


def test_adds_only_its_own_variables(sandbox, fabric, installation):
    own = {"LD_PRELOAD": installation.client("libfast_clock.so")}
    changed = set(fabric.run("env", env=own).stdout.split()) - set(
        sandbox.run("env", env=own).stdout.split())
    assert {line for line in changed if not line.startswith("VERBATIM_")} == {
        f"LD_PRELOAD={own['LD_PRELOAD']}:{installation.library}"}


def test_passes_on_the_standard_streams(fabric):
    result = fabric.start("sh", "-c", "cat; echo error >&2").finish(b"in\0put")
    assert (result.stdout, result.stderr) == ("in\0put", "error\n")


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_works_with_closed_streams(sandbox, fabric, installation, closing):
    sandbox.run("sh", "-c", f'exec "$@" {closing}', "sh", *fabric.command(
        "sh", "-c", f"{installation.client('idle')} </dev/null >report"))
    assert (sandbox.home / "report").read_text() == "opened 1\n"


def test_the_broker_holds_no_pipe_open(sandbox, fabric):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    first = fabric.start("cat", stdout=writer, stderr=writer, pass_fds=[writer])
    os.close(writer)
    first.wait_for(sandbox.brokers, "the broker starts")
    fabric.hold()
    first.finish()
    with open(reader, "rb", buffering=0) as pipe:
        assert pipe.read() == b""  # It is None while a writer is left.


def test_the_broker_may_use_every_core(sandbox, fabric):
    allowed = os.sched_getaffinity(0)
    first = sandbox.start("taskset", "-c", min(allowed), *fabric.command("sh", "-c", "nproc; cat"))
    first.wait_for_output("1\n")
    assert os.sched_getaffinity(*sandbox.brokers()) >= allowed


def test_the_broker_finds_its_libraries_as_the_command_did(sandbox, installation):
    system = re.search(r"libm\.so\.6 => (\S+)", sandbox.run("ldd", installation.command).stdout)
    sandbox.run("sh", "-c", f"mkdir bin own && ln -s {installation.folder}/lib . && "
                f"ln -s {system[1]} own/libM.so.6 && cp {installation.command} bin")
    copy = sandbox.home / "bin/verbatim"
    copy.write_bytes(copy.read_bytes().replace(b"libm.so.6", b"libM.so.6"))
    result = sandbox.run(copy, "run", "ibv_devices", env={"LD_LIBRARY_PATH": "own"})
    assert "vbt0" in result.stdout


@pytest.mark.parametrize("separator", [["--"], []])
def test_leaves_arguments_untouched(sandbox, separator):
    arguments = ["--help", "", "two words", "--", "--fabric", "x", "-h", "run", "[a,b]", "\udcff"]
    result = sandbox.verbatim("run", "--host", "a", *separator, "printf", "%s\\n", *arguments)
    assert result.stdout.splitlines() == arguments


def test_children_and_grandchildren_get_the_device(fabric):
    assert "vbt0" in fabric.run("sh", "-c", "(timeout 100 ibv_devices) | cat").stdout


def test_a_nested_run_takes_its_own_options(sandbox, fabric):
    inner = sandbox.fabric("--fabric", "inner", "--link", "roce")
    assert "Ethernet" in fabric.run(*inner.command("ibv_devinfo")).stdout


def test_a_nested_run_stays_on_its_fabric(sandbox):
    outer = sandbox.fabric("--fabric", "outer", "--link", "roce")
    verbatim = outer.command()[0]
    assert "Ethernet" in outer.run(verbatim, "run", "--host", "b", "ibv_devinfo").stdout


@pytest.mark.parametrize("arguments, cause", [
    ([], "name a command"),
    (["walk"], "no command walk; name a command: run, check"),
    (["fabric", "dwon", "x"], "no command dwon; name a command: up"),
    (["fabric", "link"], "name a command: down, up"),
    (["run"], "nothing to run"),
    (["run", "--"], "nothing to run"),
    (["run", "--listen", "node1", "true"], "'node1' is not an IPv4 or IPv6 address"),
    (["run", "--listen", "0.0.0.0", "true"], "cannot be a wildcard"),
    (["run", "--listen", "::", "true"], "cannot be a wildcard"),
    (["run", "--listen", "127.255.255.255", "true"], "no interface of this machine"),
    (["run", "--listen", "127.0.0.1", "--link", "ib", "true"], "takes no --link ib"),
    (["run", "--capture", "-", "true"], "give a file or a named pipe"),
    (["run", "--fast", "--", "true"], "--fast"),
    (["run", "--link", "--", "true"], "--link"),
    (["run", "--link", "iwarp", "--", "true"], "iwarp"),
    (["run", "--link", "ib", "--link", "roce", "--", "true"], "--link"),
    (["run", "--atomics", "none", "--", "true"], "--atomics"),
    (["run", "--memory", "fast", "--", "true"], "--memory"),
    *((["run", option, name, "--", "true"], option) for option in ("--fabric", "--host")
      for name in ("", "..", "a/b", "x" * 300)),
])
def test_a_wrong_command_line_gets_one_line(sandbox, arguments, cause):
    assert_refused(sandbox.verbatim(*arguments, check=False), 2, cause)
    assert not sandbox.runtime.exists()


@pytest.mark.parametrize("command, status", [("absent", 127), ("/etc/passwd", 126), ("/", 126)])
def test_a_command_that_cannot_start_gets_a_shells_status(fabric, command, status):
    assert_refused(fabric.run(command, check=False), status, command)


def test_help_and_version_succeed(sandbox):
    assert "--fabric" in sandbox.verbatim("run", "--help").stdout
    assert re.fullmatch(r"verbatim \d+\.\d+\.\d+\n", sandbox.verbatim("--version").stdout)


@pytest.mark.parametrize("option, first, second",
                         [("--link", "ib", "roce"), ("--link", "roce", "ib"),
                          ("--atomics", "hca", "global")])
def test_refuses_options_that_conflict_with_a_live_fabric(sandbox, option, first, second):
    holder = sandbox.fabric(option, first).hold()
    assert_refused(sandbox.fabric(option, second).run("true", check=False), 125,
                   f"{option} {first}")
    sandbox.fabric().run("true")
    holder.finish()
    sandbox.fabric(option, second).run("true")


def test_refuses_a_runtime_folder_that_others_can_write_to(sandbox, fabric):
    sandbox.run("mkdir", "-m", "777", sandbox.runtime)
    assert_refused(fabric.run("true", check=False), 125, "VERBATIM_RUNTIME_DIR")


def test_leaves_alone_a_folder_that_is_not_a_fabric(sandbox, fabric):
    sandbox.run("sh", "-c", "mkdir -p run/default && echo kept >run/default/file", umask=0o77)
    assert_refused(fabric.run("true", check=False), 125, "holds other files")
    assert (sandbox.runtime / "default/file").read_text() == "kept\n"


def test_says_when_its_library_is_missing(sandbox, installation):
    sandbox.run("mkdir", "bin")
    alone = shutil.copy(installation.command, sandbox.home / "bin")
    assert_refused(sandbox.run(alone, "run", "--", "true", check=False), 125, "libverbatim.so")


def test_refuses_a_runtime_path_too_long_for_a_socket(fabric):
    result = fabric.run("true", env={"VERBATIM_RUNTIME_DIR": "x" * 108}, check=False)
    assert_refused(result, 125, "too long")


def test_works_through_a_link_and_with_a_relative_runtime_path(sandbox, installation):
    (sandbox.home / "link").symlink_to(installation.command)
    result = sandbox.run("./link", "run", "--", "env", "-C", "/", "ibv_devinfo",
                         env={"VERBATIM_RUNTIME_DIR": "two words"})
    assert "vbt0" in result.stdout
