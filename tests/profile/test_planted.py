"""A plain `verbatim profile` names each planted problem first, and none once it is repaired."""

import re
from pathlib import Path

import pytest

SOURCES = sorted(Path(__file__).with_name("planted").glob("*.cpp"))
each_program = pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.stem)


def marked_line(source):
    [mark] = [(found[1], number) for number, line in enumerate(source.read_text().splitlines(), 1)
              if (found := re.search(r"// advice: (\S+)", line))]
    return mark


@each_program
def test_the_problem_is_named_first_with_its_line(profiled, installation, source):
    name, line = marked_line(source)
    printed = profiled.run(installation.client("planted"), source.stem, "planted").stderr
    first = profiled.summaries()[0]["advice"][0]
    assert (first["name"], Path(first["site"]["file"]).name, first["site"]["line"]) == (
        name, source.name, line), printed
    assert re.search(rf"^  1\. .*\[{name}\]\n +at \S*/{source.name}:{line} ", printed, re.MULTILINE)


@each_program
def test_the_repaired_program_is_clean(profiled, installation, source):
    printed = profiled.run(installation.client("planted"), source.stem, "repaired").stderr
    [summary] = profiled.summaries()
    assert summary["requests"] > 0
    assert summary["advice"] + summary["minor"] + summary["warnings"] == [], printed


def test_false_sharing_is_told_though_nothing_was_posted(profiled, installation):
    printed = profiled.run(installation.client("planted"), "two_counters", "planted").stderr
    [summary] = profiled.summaries()
    assert (summary["requests"], [minor["name"] for minor in summary["minor"]]) == (
        0, ["pad-lines"])
    assert re.search(r"Minor: False sharing.*\n +at \S*/exhibits.cpp:", printed)
    assert "gain" not in printed
