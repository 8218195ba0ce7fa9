"""What the commands that drive a study have in common."""

import argparse
import atexit
import contextlib
import dataclasses
import gc
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import Commands, Process, add_json_flag, configure_jax, print_json
from safebo.errors import InputError

if TYPE_CHECKING:
    from safebo.study import Study, Trial

_NOT_READ = ("none", "null")


def add_command(
    commands: Commands, name: str, summary: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.add_argument("study", metavar="STUDY", help="the study's file")
    add_json_flag(parser)
    parser.set_defaults(run=run)
    return parser


def add_context_option(parser: argparse.ArgumentParser) -> None:
    note = "the value of each context, if the study has any"
    parser.add_argument("--context", nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=note)


def open_study(path: str, rule: str | None = None) -> "Study":
    if Process.is_ours:
        # Importing and tracing make a million objects and little garbage, and the process ends soon after.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    folder = configure_jax()
    import jax

    from safebo.study import Study, programs

    if Process.is_ours and rule is None and folder is not None and jax.default_backend() == "cpu":
        programs.keep_in(folder)
        # A program that was itself loaded from jax's cache cannot be stored again.
        jax.config.update("jax_enable_compilation_cache", False)
    return Study.load(path, rule=rule)


def parse_values(study: "Study", pairs: Sequence[str]) -> dict[str, Any]:
    """`name=value` words as a dict, with `none` for an output that was not read."""
    from safebo.problem.values import plain

    named = {axis.name: axis for axis in study._specification.space.axes if axis.is_named}
    parsed: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = (plain(part.strip()) for part in pair.partition("="))
        if not equals or not name or not text:
            raise InputError(
                f"{pair!r} is not of the form name=value. Write it so, with no spaces around the =."
            )
        if name in parsed:
            raise InputError(f"{name} is given twice. Give it once.")
        parsed[name] = named[name].from_text(text) if name in named else _number(name, text)
    return parsed


def _number(name: str, text: str) -> float | None:
    if text.casefold() in _NOT_READ:
        return None
    try:
        return float(text)
    except ValueError:
        raise InputError(
            f"{name} is {text!r}, which is not a number. Write it with a decimal point and no unit, or write "
            "none for an output that was not read."
        ) from None


def format_values(values: Mapping[str, Any]) -> str:
    """With every digit, since a setting is certified as it stands."""
    return " ".join(f"{name}={value}" for name, value in values.items())


def trial_json(trial: "Trial") -> dict[str, Any]:
    return dataclasses.asdict(trial)


@contextlib.contextmanager
def alarms() -> Iterator[list[dict[str, str]]]:
    """The study's warnings: one line each on standard error, and a list for JSON once the block ends."""
    from safebo.study import StudyWarning

    found: list[dict[str, str]] = []
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", StudyWarning)
        yield found
    for each in raised:
        print(f"safebo: warning: {each.message}", file=sys.stderr)
        if issubclass(each.category, StudyWarning):
            kind = each.category.__name__.removesuffix("Warning").lower()
            found.append({"kind": kind, "message": str(each.message)})


def report(options: argparse.Namespace, content: Any, text: str) -> None:
    if options.json:
        print_json(content)
    else:
        print(text)
