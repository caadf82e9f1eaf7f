"""The event stream of real programs, and what the CPU observer adds to it."""

import json
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from harness import Installation, Sandbox
from harness.tcp import LOOPBACK, free_port

ACCESSES = ("load", "store", "atomic")
SOLO_SCENES = ["edges", "loops", "strings", "system-calls", "mappings", "faults"]
WAYS = ["flag", "semaphore", "pipe", "unix", "tcp", "file", "sleep"]
PAIR_SCENES = [f"{side}:{way}" for side in ("process", "thread") for way in WAYS]


def record(sandbox, *command, observe=True, **options):
    """Returns the command's result, and the events."""
    installation = sandbox.installation
    if observe:
        command = ("sh", "-c", 'exec "$0" --stream="$EVENTS" "$@"', installation.observer, *command)
    result = sandbox.fabric().run(installation.client("print_events"), *command, **options)
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert not any(event["kind"] == "lost" for event in events)
    return result, events


def add_clocks(events):
    """Gives each event a vector clock, from the program's synchronisation alone."""
    threads, keys = defaultdict(Counter), defaultdict(Counter)
    for event in events:
        clock = threads[event["thread"]]
        clock[event["thread"]] += 1
        if event["kind"] == "released":
            keys[event["key"]] |= clock
        elif event["kind"] == "acquired":
            clock |= keys[event["key"]]
        event["clock"] = clock.copy()


def precedes(first, second):
    return first["clock"][first["thread"]] <= second["clock"][first["thread"]]


@pytest.fixture(scope="module")
def scenes(installation):
    """Each scene's events that have an address, which is given from the start of its region."""
    names = SOLO_SCENES + PAIR_SCENES
    with Sandbox(installation) as sandbox:
        _, events = record(sandbox, installation.client("observed"), *names)
    add_clocks(events)
    bases, found = [], defaultdict(list)
    for event in events:
        if event["kind"] == "registered":
            bases += [] if event["address"] in bases[-1:] else [event["address"]]
        elif "address" in event:
            event["address"] -= bases[-1]
            found[names[len(bases) - 1]].append(event)
    assert len(bases) == len(names)
    return found


def ranges(events):
    return [(event["kind"], event["address"], event["length"]) for event in events]


def covered(events, kind):
    return {event["address"] + offset for event in events if event["kind"] == kind
            for offset in range(event["length"])}


def test_accesses_are_exact_to_the_byte(scenes):
    assert ranges(scenes["edges"]) == [
        ("store", 0, 5), ("store", 97, 3), ("store", 50, 1), ("atomic", 64, 8)]


def test_an_access_has_its_line(scenes, installation):
    store = scenes["edges"][2]
    place = subprocess.check_output(
        ["addr2line", "-e", store["file"], hex(store["code"])], text=True).split()[0]
    file, line = place.rsplit(":", 1)
    assert "the test looks for" in Path(file).read_text().splitlines()[int(line) - 1]


def test_copies_and_polling_loops_are_folded(scenes):
    events, mib = scenes["loops"], 1 << 20
    assert covered(events, "store") == set(range(1, mib - 4))
    assert covered(events, "load") == {0, *range(mib + 3, 2 * mib - 2)}
    assert sum(event["count"] for event in events if event["address"] == 0) == 1_000_000
    assert len(events) < 200


def test_string_functions_read_only_their_strings(scenes):
    assert covered(scenes["strings"], "load") == set(range(6))


def test_string_functions_give_what_libc_gives(sandbox, fabric, installation):
    program = installation.client("observed")
    native = fabric.run(program, "libc").stderr
    assert native.startswith("digest") and record(sandbox, program, "libc")[0].stderr == native


def test_system_calls_access_memory_too(scenes):
    assert ranges(scenes["system-calls"]) == [("load", 0, 20), ("store", 80, 20)]


def test_lost_pages(scenes):
    assert ranges(scenes["mappings"])[:4] == [
        ("dropped", 0, 4096), ("replaced", 4096, 4096), ("unmapped", 8192, 4096),
        ("moved", 12288, 4096)]


def test_a_program_may_handle_its_own_faults(scenes):
    assert covered(scenes["faults"], "store") == set(range(8 * 4096))


@pytest.mark.parametrize("scene", PAIR_SCENES)
def test_synchronisation_orders_what_came_before_it_and_nothing_else(scenes, scene):
    before, after, waiter, joined = sorted(scenes[scene], key=lambda event: event["address"])
    assert precedes(before, waiter) == (not scene.endswith("sleep"))
    assert not precedes(after, waiter)
    assert precedes(after, joined)


@pytest.mark.parametrize("observe", [False, True])
def test_each_request_goes_through_its_stages_in_order(sandbox, observe):
    pingpong = f"ibv_rc_pingpong -c -n 50 -p {free_port()}"
    script = f"{pingpong} & until {pingpong} {LOOPBACK}; do sleep 0.1; done; wait $!"
    _, events = record(sandbox, "sh", "-c", script, observe=observe)
    stages = defaultdict(list)
    for event in events:
        if event["kind"] in ("posted", "arrived", "completed", "polled"):
            stages[event["qp"], event["slot"]].append(event["kind"])
    assert list(stages.values()) == [["posted", "arrived", "completed", "polled"]] * 100
    assert {Path(event["file"]).name for event in events
            if event["kind"] == "posted"} == {"ibv_rc_pingpong"}
    # With -c the server reads a byte of its page. Nothing that the library copies shows.
    accesses = [event for event in events if event["kind"] in ACCESSES]
    assert {event["length"] for event in accesses} == ({1} if observe else set())


def test_status_signals_and_streams_pass_through(sandbox):
    result, _ = record(sandbox, "sh", "-c", "echo said >&2; exit 7", check=False)
    assert (result.status, result.stderr) == (7, "said\n")
    result, _ = record(sandbox, "sh", "-c", "kill -TERM $$", check=False)
    assert (result.status, result.stderr) == (128 + 15, "")
    result, _ = record(sandbox, "no-such-program", check=False)
    assert result.status == 127 and "cannot run no-such-program" in result.stderr


def test_a_program_that_valgrind_cannot_run_shows_its_verbs(sandbox, installation):
    result, events = record(sandbox, "env", installation.client("sanitized"),
                            "--gtest_filter=*.WritesToTheHeap")
    assert "because it is built with a sanitizer" in result.stderr
    kinds = {event["kind"] for event in events}
    assert "registered" in kinds and not kinds.intersection(ACCESSES)


def test_avx_512_is_explained(sandbox, installation):
    result, _ = record(sandbox, installation.client("observed"), "avx-512", check=False)
    assert result.status == 128 + 4 and "observed has an AVX-512 instruction" in result.stderr


def test_check_says_when_the_observer_is_missing(request):
    with Installation(request.config.getoption("--build")) as copy, Sandbox(copy) as sandbox:
        copy.observer.unlink()
        result = sandbox.verbatim("check", "--", "true", check=False)
    assert result.status == 125 and "install Valgrind" in result.stderr


def test_a_run_inside_is_observed(sandbox, installation):
    _, events = record(sandbox, installation.command, "run", "--host", "other",
                       installation.client("observed"), "edges")
    assert sum(event["kind"] in ACCESSES for event in events) == 4
