"""What `cmake --install` and the .deb leave works for an unprivileged user, wherever it is put."""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import Installation, Sandbox

CHECKOUT = Path(__file__).parents[2]
COMPLETION = "share/bash-completion/completions/verbatim"


def output_of(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, text=True,
                          stdout=subprocess.PIPE, **options).stdout


@pytest.fixture(scope="module")
def packaged(request):
    """A folder with an installed `prefix` and `verbatim.deb`."""
    if given := request.config.getoption("--packaged"):
        yield given
        return
    build = request.config.getoption("--build")
    with tempfile.TemporaryDirectory() as folder:
        output_of("cmake", "--install", build, "--prefix", f"{folder}/prefix")
        output_of("cpack", "--config", build / "CPackConfig.cmake", "-B", folder, umask=0o77)
        next(Path(folder).glob("verbatim_*.deb")).rename(f"{folder}/verbatim.deb")
        yield Path(folder)


@pytest.fixture(scope="module", params=["cmake", "deb"])
def installation(request, packaged):
    """Somewhere other than where it was installed."""
    prefix = packaged / "prefix"
    if request.param == "deb":
        output_of("dpkg-deb", "--extract", packaged / "verbatim.deb", packaged / "root")
        prefix = packaged / "root/usr"
    with Installation.moved_from(prefix) as moved:
        yield moved


def test_runs_perftest_without_the_checkout(installation):
    with Sandbox(installation) as sandbox:
        command = ["strace", "-f", "-e", "trace=%file", "--seccomp-bpf",
                   *sandbox.fabric("--require-traffic").command("ib_write_bw", "-n", 5, "-F")]
        _, client = sandbox.pair(sandbox.fabric().command("ib_write_bw", "-n", 5, "-F"),
                                 command)
    assert re.search(r"^ 65536 +5 ", client.stdout, re.MULTILINE)
    assert str(installation.library) in client.stderr and str(CHECKOUT) not in client.stderr


def test_keeps_the_library_from_the_linker(installation):
    assert [path.name for path in (installation.folder / "lib").iterdir()] == ["verbatim"]
    assert "PATH" not in output_of("readelf", "-d", installation.command, installation.library)


def test_the_package_names_its_needs_and_is_readable(packaged):
    deb = packaged / "verbatim.deb"
    assert re.search(r"libc6 \(>= ", output_of("dpkg-deb", "--field", deb, "Depends"))
    entries = [line.split() for line in output_of("dpkg-deb", "--contents", deb).splitlines()]
    assert {entry[0] for entry in entries} <= {"drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--"}
    assert {entry[1] for entry in entries} == {"root/root"}


def commands_and_options(verbatim, *path):
    """Each command that --help leads to, with the options and subcommands that it lists."""
    before, _, after = output_of(verbatim, *path, "--help").partition("Subcommands:")
    options = re.findall(r"^  (?:-\w,)?(--[\w-]+)", before, re.MULTILINE)
    subcommands = re.findall(r"^  ([\w-]+)", after, re.MULTILINE)
    yield path, options, subcommands
    for name in subcommands:
        yield from commands_and_options(verbatim, *path, name)


def test_the_man_page_has_every_command_and_option(installation):
    page = output_of("man", "--warnings", "verbatim", stderr=subprocess.STDOUT, env={
        "MANPATH": str(installation.folder / "share/man"), "MANWIDTH": "200"})
    assert "warning" not in page and "broker" not in page
    sections = dict(re.findall(r"^   verbatim (.*)\n((?:    .*\n|\n)*)", page, re.MULTILINE))
    assert "--link ib|roce" in sections["run"]
    for path, options, subcommands in commands_and_options(installation.command):
        if not subcommands:
            section = sections[" ".join(path)]
            listed = re.findall(r"^ {7}(?:-\w, )?(--[\w-]+)", section, re.MULTILINE)
            assert ["--help", *listed] == options


def complete(installation, *words, **options):
    script = ('source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _verbatim;'
              'printf "%s\\n" "${COMPREPLY[@]}"')
    return output_of("bash", "-uc", script, installation.folder / COMPLETION, "verbatim", *words,
                     **options).split()


def test_completes_every_command_and_option(installation):
    for path, options, subcommands in commands_and_options(installation.command):
        assert complete(installation, *path, "--") == options
        assert not subcommands or complete(installation, *path, "") == subcommands


@pytest.mark.parametrize("line, expected", [
    ("run --link ", "ib roce"),
    ("run --link = r", "roce"),
    ("run --host status --mem", "--memory"),
    ("run --link = ib -- ibv_devi", "ibv_devices ibv_devinfo"),
    ("run ibv_devic", "ibv_devices"),
    ("status --fabric ", "mine"),
    ("sim --op ", "compare-swap fetch-add read send write"),
    ("sim --nic cx3", "cx3"),
    ("profile --nic ri", "ring.net"),
    ("fabric up x --topology ri", "ring.net"),
])
def test_completes_values(installation, tmp_path, line, expected):
    (tmp_path / "mine").mkdir()
    (tmp_path / "ring.net").touch()
    env = {"VERBATIM_RUNTIME_DIR": str(tmp_path), "PATH": str(Path(shutil.which("bash")).parent)}
    words = complete(installation, *line.split(" "), cwd=tmp_path, env=env)
    assert sorted(words) == expected.split()
