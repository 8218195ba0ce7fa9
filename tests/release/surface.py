"""What programs are written against, as JSON: signatures, command flags, and the fields of --json."""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import shutil
from pathlib import Path

import numpy as np

from safebo import cli

STORED = Path(__file__).with_name("stored")
REQUIRED, OBJECT = "(required)", "(an object)"


def _default(value):
    if value is inspect.Parameter.empty:
        return REQUIRED
    return repr(value) if isinstance(value, bool | int | float | str | None) or value == () else OBJECT


def signature(function):
    """[name, kind, default] for each parameter; None for what cannot be called or inspected."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, _default(each.default)] for each in parameters]


def members(kind):
    """The signature of each method that safebo defines, and None for each field or property."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("safebo")]
    names = {name for base in ours for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    found = {name: getattr(kind, name, None) for name in sorted(names) if not name.startswith("_")}
    return {name: signature(each) if inspect.isroutine(each) else None for name, each in found.items()}


def command_arguments():
    """By command and flag, how many values it takes and whether it is required. Positionals go by number."""
    (commands,) = (each for each in cli._parser()._actions if isinstance(each, argparse._SubParsersAction))
    described = {}
    for name, parser in commands.choices.items():
        positions, described[name] = iter(range(len(parser._actions))), {}
        for action in parser._actions:
            for flag in action.option_strings or [str(next(positions))]:
                described[name][flag] = {
                    "values": action.nargs,
                    "required": action.required,
                    "choices": list(action.choices or ()),
                }
    return described


COMMANDS = (
    "list",
    "init rig.db spec.toml",
    "ask rig.db",
    "tell rig.db 0 f=0 g=1",
    "add rig.db earlier.csv",
    "add rig.db --seed x=0.3",
    "ask rig.db --count 2",
    "fail rig.db 3 --retry",
    "status rig.db",
    "undo rig.db",
    "best rig.db",
    "export rig.db",
    "export rig.db trials.csv",
    "plot rig.db --out rig.png",
    "run island-2d --rules safe-ucb --set steps=12 --seeds 2 --rounds 3 --out built-in --no-plots --quiet",
    "rank 0.1,0.9 --methods passive --seeds 1 --budget 10 --out ranked",
    "select pool.npy pool.npy -k 2 --no-progress",
)


def fields(value, path=""):
    """Each place in a JSON value that is not null, with its type, such as `.warnings[].kind: str`."""
    if isinstance(value, dict):
        return {f"{path}: dict"}.union(*(fields(item, f"{path}.{name}") for name, item in value.items()))
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(fields(item, f"{path}[]") for item in value))
    if value is None:
        return {path}
    return {path, f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def json_fields(folder):
    """Run COMMANDS in an empty folder."""
    shutil.copytree(STORED / "folders" / "built-in", folder / "built-in")
    shutil.copy(STORED / "spec.toml", folder)
    (folder / "earlier.csv").write_text("x,f,g\n0.3,0.3,0.91\n1.2,1.2,-0.44\n")
    np.save(folder / "pool.npy", np.eye(3))
    found = {}
    for command in COMMANDS:
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            assert cli.main([*command.split(), "--json"]) == 0, command
        found[command] = fields(json.loads(printed.getvalue()))
    return found
