"""Programs written against the release keep working. Additions pass if every old call still binds."""

import importlib
import json

import jax
import pytest

from safebo.envs.registry import TASKS
from safebo.rules.registry import RULES
from tests.release import surface

NAMES, FLAGS, FIELDS, REGISTERED = (
    json.loads((surface.STORED / f"{name}.json").read_text())
    for name in ("names", "flags", "json-fields", "registered")
)


def breaks(old, new):
    """The ways in which a call that fitted the old signature could fail under the new, or change meaning."""
    if old is None:
        return []
    if new is None:
        return ["it cannot be called"]
    found, now = [], {name: (at, kind, default) for at, (name, kind, default) in enumerate(new)}
    for position, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR"):
            found += [] if kind in (each[1] for each in new) else [f"*{name} is gone"]
        elif name not in now:
            found.append(f"{name} is gone")
        elif kind != "KEYWORD_ONLY" and now[name][:2] != (position, kind):
            found.append(f"{name} has moved")
        elif default not in (surface.REQUIRED, now[name][2]):
            found.append(f"{name} defaults to {now[name][2]}, not {default}")
    added = [each for each in new if each[0] not in (name for name, *_ in old) and "VAR" not in each[1]]
    return found + [
        f"{name} is new and required" for name, _, default in added if default == surface.REQUIRED
    ]


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a=0, b=1, d=3, *, e=4, c=2: 0, False),
        (lambda a, d=3, b=1, *, c=2: 0, True),
        (lambda a, *, b=1, c=2: 0, True),
        (lambda a, b, *, c=2: 0, True),
        (lambda a, b=5, *, c=2: 0, True),
        (lambda a, b=1: 0, True),
        (lambda a, b=1, *, c=2, d: 0, True),
    ],
)
def test_the_comparison_tells_additions_from_breaks(changed, is_break):
    assert bool(breaks(surface.signature(lambda a, b=1, *, c=2: 0), surface.signature(changed))) == is_break


@pytest.mark.parametrize("module", NAMES)
def test_public_names_keep_their_arguments(module):
    problems = []
    for name, recorded in NAMES[module].items():
        value = getattr(importlib.import_module(module), name)
        problems += [f"{name}: {each}" for each in breaks(recorded["signature"], surface.signature(value))]
        for member, old in recorded.get("members", {}).items():
            members = surface.members(value)
            found = breaks(old, members[member]) if member in members else ["it is gone"]
            problems += [f"{name}.{member}: {each}" for each in found]
    assert set(problems) <= {
        "sweep: dtype defaults to None, not 'float64'",  # None is float64 wherever that exists.
        # These two have their upgrade step in the changelog.
        "finetune: rule defaults to 'itl', not 'vtl'",
        "finetune: condition_on_labelled defaults to False, not True",
    }


def test_tasks_and_rules_keep_their_names():
    assert set(REGISTERED["tasks"]) <= set(TASKS)
    assert set(REGISTERED["rules"]) <= set(RULES)


@pytest.mark.parametrize("command", FLAGS)
def test_commands_keep_their_flags(command):
    wider = {None: ("?", "+", "*"), "+": ("*",), "?": ("*",)}
    now = surface.command_arguments()[command]
    for flag, old in FLAGS[command].items():
        assert now[flag]["values"] in (old["values"], *wider.get(old["values"], ())), flag
        assert not now[flag]["choices"] or set(now[flag]["choices"]) >= set(old["choices"]) > set(), flag
    for flag, new in now.items():
        assert not new["required"] or FLAGS[command].get(flag, {}).get("required"), flag


def test_json_output_keeps_its_fields(tmp_path):
    cache = jax.config.values["jax_compilation_cache_dir"]
    try:
        now = surface.json_fields(tmp_path)
    finally:
        jax.config.update("jax_compilation_cache_dir", cache)
    assert {command: gone for command, old in FIELDS.items() if (gone := set(old) - now[command])} == {}
