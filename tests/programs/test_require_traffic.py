"""`verbatim run --require-traffic` passes exactly if the run's own QPs sent or got a message."""

import signal

import pytest

UNMET = 99


@pytest.fixture
def strict(sandbox):
    return sandbox.fabric("--require-traffic")


def assert_unmet(result, cause):
    assert result.status == UNMET
    assert result.stderr.startswith("verbatim: --require-traffic: ") and cause in result.stderr


def test_fails_a_command_that_skips(strict, installation):
    for command in (["true"], ["ibv_devinfo"], ["smpquery", "nodeinfo", 1]):
        assert_unmet(strict.run(*command, check=False), "made no QP or region")
    for scene in ("quiet", "refused"):
        result = strict.run(installation.client("scene"), scene, check=False)
        assert_unmet(result, "though the command made QPs")


def test_a_failure_keeps_its_own_status(strict):
    result = strict.run("sh", "-c", "exit 77", check=False)
    assert result.status == 77 and "no message crossed" in result.stderr
    assert strict.run("sh", "-c", "kill -TERM $$", check=False).status == -signal.SIGTERM


@pytest.mark.parametrize("command", ["ib_write_bw", "ib_read_bw", "ib_atomic_bw",
                                     "ib_write_bw -c XRC", "ib_send_bw -c UC", "ib_send_bw -c UD"])
def test_passes_both_ends_though_one_only_receives(strict, installation, command):
    results = strict.pair(*command.split(), "-n", 5, "-F",
                          env={"LD_PRELOAD": installation.client("libfast_clock.so")})
    assert not any("verbatim" in result.stderr for result in results)


@pytest.mark.parametrize("script", [
    "(sh -c '$SCENE writes; true'); true",
    "$VERBATIM run --host other -- $SCENE writes",
    "$VERBATIM run --require-traffic -- $SCENE writes",
    "mkfifo in out; $SCENE writes <>in >out & grep -q ready out; kill -KILL $!; wait",
    "mkfifo in out; $SCENE writes <>in >out & grep -q ready out; kill -STOP $!",
    "mkfifo in out; $SCENE writes <>in >out & grep -q ready out",
])
def test_counts_children_whether_ended_killed_stopped_or_running(strict, installation, script):
    env = {"SCENE": installation.client("scene"), "VERBATIM": installation.command}
    assert "verbatim" not in strict.run("sh", "-c", script, env=env).stderr


def test_ignores_other_runs_on_the_same_host(fabric, strict, installation):
    scene = installation.client("scene")
    fabric.start(scene, "writes").wait_for_output("ready")
    idle = strict.start(scene, "quiet")
    idle.wait_for_output("ready")
    strict.run(scene, "writes")
    fabric.run(scene, "writes")
    assert_unmet(idle.finish(check=False), "no message crossed")


def test_an_inner_run_does_not_get_the_outer_ones_traffic(strict, installation):
    result = strict.run("sh", "-c", '$0 writes; "$@"', installation.client("scene"),
                        *strict.command("true"), check=False)
    assert_unmet(result, "no message crossed")
    assert result.stderr.count("\n") == 1


def test_fails_if_the_fabric_ends_first(sandbox, strict, installation):
    program = strict.start(installation.client("scene"), "writes")
    program.wait_for_output("ready")
    sandbox.verbatim("fabric", "down", "default")
    assert_unmet(program.finish(check=False), "the fabric ended")
