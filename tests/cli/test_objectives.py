"""Several objectives through a TOML file and the commands."""

import dataclasses
from pathlib import Path

import pytest

from safebo import Constraint, Study
from tests.cli.test_study_commands import safebo
from tests.study.trade_offs import readings

__all__ = ["safebo"]

FIRST = """[parameters]
x = { low = 0, high = 1, steps = 15 }
y = { low = 0, high = 1, steps = 15 }
[[safe_seeds]]
x = 0.2
y = 0.2
[[constraints]]
name = "room"
at_least = 0
[[objective]]
name = "output"
"""
SECOND = '[[objective]]\nname = "heat"\nminimize = true\nworst = 0.6\n'


def test_the_commands_give_the_front_and_choose_from_it(safebo):
    Path("both.toml").write_text(FIRST + SECOND)
    safebo("init t.db both.toml")
    assert "Run a trial first" in safebo("front t.db", fails=True)
    study = Study.load("t.db")
    study.add(readings(count=40))
    front = study.front()
    assert 0.3 < front[0].mean["heat"] < 0.6
    assert safebo("front t.db --json") == [dataclasses.asdict(each) for each in front]
    lines = safebo("front t.db").splitlines()
    assert lines[0].split() == ["output", "heat", "setting"]
    assert [float(line.split()[0]) for line in lines[1:]] == pytest.approx(
        [each.value for each in front], 1e-4
    )
    assert f"settings on the front: {len(front)}" in safebo("status t.db")

    chosen = study.best(subject_to=[Constraint("heat", at_most=0.3), Constraint("room", at_least=0.3)])
    assert safebo("best t.db --at-most heat=0.3 --at-least room=0.3 --json")["params"] == chosen.params
    assert "--at-most" in safebo("best t.db", fails=True)
    assert "heat at most -1" in safebo("best t.db --at-most heat=-1", fails=True)
    assert "warm" in safebo("best t.db --at-most heat=warm", fails=True)


def test_a_file_amends_a_study_to_several_objectives(safebo):
    Path("one.toml").write_text(FIRST.replace("[[objective]]", "[objective]"))
    Path("both.toml").write_text(FIRST + SECOND)
    Path("twice.toml").write_text(FIRST + SECOND + SECOND)
    safebo("init t.db one.toml")
    assert "Two objectives are named heat" in safebo("amend t.db twice.toml", fails=True)
    Path("single.toml").write_text((FIRST + SECOND).replace("[[objective]]", "[objective]"))
    assert "[[double brackets]]" in safebo("amend t.db single.toml", fails=True)
    assert "heat" in safebo("amend t.db both.toml")
    stated = Study.load("t.db")._specification.objectives
    assert [(each.name, each.minimize, each.worst) for each in stated] == [
        ("output", False, None),
        ("heat", True, 0.6),
    ]
