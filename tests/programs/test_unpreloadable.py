"""A command that the library cannot be preloaded into is told so, and no other is."""

import os
import re
import shutil

import pytest

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs a file of another user")


def warning_of(result):
    return re.fullmatch(r"(?:verbatim: (.*), so .* see the device; .*\n)?", result.stderr)[1]


def program(sandbox, name, content, mode=0o755):
    (sandbox.home / name).write_bytes(content)
    (sandbox.home / name).chmod(mode)
    return f"./{name}"


@pytest.mark.parametrize("name", ["static_launcher", "static_pie_launcher"])
def test_a_static_program_is_named_and_its_children_get_the_device(fabric, installation, name):
    launcher = installation.client(name)
    result = fabric.run(name, env={"PATH": f"/none:{launcher.parent}:/usr/bin"})
    assert warning_of(result) == f"{launcher} is statically linked"
    assert "vbt0" in result.stdout


@pytest.mark.parametrize("line", ["#!{}", "#! {} true", "#!/usr/bin/env {}", "#!./inner"])
def test_a_static_interpreter_is_named(sandbox, fabric, installation, line):
    static = installation.client("static_launcher")
    program(sandbox, "inner", f"#!{static}\n".encode())
    script = program(sandbox, "script", f"{line.format(static)}\n".encode())
    assert warning_of(fabric.run(script)) == (
        f"{static}, the interpreter of ./script, is statically linked")


@needs_root
@pytest.mark.parametrize("mode, kind", [(0o4755, "user"), (0o4711, "user"), (0o2755, "group")])
def test_a_set_id_program_is_named_when_the_loader_drops_the_library(sandbox, fabric, mode, kind):
    other_user = 65533
    copy = shutil.copy("/usr/bin/printenv", sandbox.home)
    os.chown(copy, other_user, other_user)
    os.chmod(copy, mode)
    result = fabric.run(copy)
    dropped = "LD_PRELOAD" not in result.stdout
    assert dropped or os.statvfs(copy).f_flag & os.ST_NOSUID
    assert warning_of(result) == (f"{copy} is set-{kind}-ID" if dropped else None)

    script = program(sandbox, "script", f"#!{copy}\n".encode())
    assert warning_of(fabric.run(script, check=False)) == (
        f"{copy}, the interpreter of ./script, is set-{kind}-ID" if dropped else None)

    powerless = sandbox.run("setpriv", "--no-new-privs", *fabric.command(copy))
    assert "LD_PRELOAD" in powerless.stdout and powerless.stderr == ""


def test_programs_that_get_the_device_get_no_warning(sandbox, fabric):
    sandbox.run("install", "-m", "4755", "/usr/bin/ibv_devices", "own")
    for command in (["./own"],
                    ["/lib64/ld-linux-x86-64.so.2", "/usr/bin/ibv_devices"],
                    [program(sandbox, "script", b"#!/bin/sh\nibv_devices\n", 0o6755)],
                    [program(sandbox, "bare", b"ibv_devices\n")]):
        result = fabric.run(*command)
        assert "vbt0" in result.stdout and result.stderr == ""


@pytest.mark.parametrize("content", [b"#!", b"#!./broken\n", b"#!/none\n", b"\x7fELF",
                                     b"\x7fELF\x02" + b"\xff" * 13 + b"\x3e\x00" + b"\xff" * 44])
def test_a_broken_program_ends_as_it_would_have(sandbox, fabric, content):
    broken = program(sandbox, "broken", content)
    assert fabric.run(broken, check=False).status == sandbox.run("env", broken, check=False).status
