"""What the commands that drive a study have in common."""

import argparse
import contextlib
import functools
import json
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import (
    Commands,
    Process,
    add_json_flag,
    collect_garbage_rarely,
    configure_jax,
    print_json,
    print_table,
)
from safebo.cli._waits import explained_wait
from safebo.errors import InputError

if TYPE_CHECKING:
    from safebo.problem.axis import Axis
    from safebo.problem.outputs import Output
    from safebo.problem.specification import Specification
    from safebo.study import Study, StudyWarning, Trial
    from safebo.study.replies import Reply, Request
    from safebo.study.service import Service

_NOT_READ = ("none", "null")


def add_command(
    commands: Commands, name: str, summary: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.add_argument("study", metavar="STUDY", help="the study's file")
    add_json_flag(parser)
    parser.set_defaults(run=run)
    return parser


def add_values_option(parser: argparse.ArgumentParser, flag: str, note: str) -> None:
    parser.add_argument(flag, nargs="+", action="extend", default=[], metavar="NAME=VALUE", help=note)


def add_context_option(parser: argparse.ArgumentParser) -> None:
    add_values_option(parser, "--context", "the value of each context, if the study has any")


def add_risk_option(parser: argparse.ArgumentParser) -> None:
    note = "the accepted chance of breaking a learned limit, for this call alone: above 0 and below 0.5"
    parser.add_argument("--risk", type=float, metavar="CHANCE", help=note)


def add_all_option(parser: argparse.ArgumentParser) -> None:
    note = "list everything, and not only what matters most of more than 12 limits or parameters"
    parser.add_argument("--all", action="store_true", help=note)


def add_notes_option(parser: argparse.ArgumentParser) -> None:
    add_values_option(parser, "--note", "text to store and export with the trial")


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    add_values_option(parser, "--noise-std", "by output, a noise that is not the usual one")
    add_notes_option(parser)


def open_study(path: str, rule: str | None = None) -> "Study":
    service = open_service(path, rule)
    from safebo.study import Study

    return Study._from_service(service)


def open_service(path: str, rule: str | None = None) -> "Service":
    collect_garbage_rarely()
    configure_jax()
    from safebo.study.service import Service

    service = Service.load(path, rule=rule)
    if Process.is_ours:
        service.while_working = functools.partial(explained_wait, "modelling the trials")
    print_alarms(service.opening_alarms)
    return service


def parse_texts(pairs: Sequence[str]) -> dict[str, str]:
    """`name=value` words as a dict."""
    from safebo.problem.values import plain

    parsed: dict[str, str] = {}
    for pair in pairs:
        name, equals, text = (plain(part.strip()) for part in pair.partition("="))
        if not equals or not name or not text:
            raise InputError(
                f"{pair!r} is not of the form name=value. Write it so, with no spaces around the =."
            )
        if name in parsed:
            raise InputError(f"{name} is given twice. Give it once.")
        parsed[name] = text
    return parsed


def parse_values(service: "Service", pairs: Sequence[str]) -> dict[str, Any]:
    """The same with numbers and the study's names as values, and `none` for an output that was not read.

    An output with a size takes a list, as in `voltage=1.01,0.99,none`.
    """
    if not pairs:
        return {}
    specification = service.specification
    return parse_for_axes(specification.space.axes, pairs, specification.sizes)


def parse_for_axes(
    axes: Iterable["Axis"], pairs: Sequence[str], lists: Collection[str] = ()
) -> dict[str, Any]:
    from safebo.problem.values import respelled

    named, parsed = {axis.name: axis for axis in axes if axis.is_named}, dict[str, Any]()
    for name, text in parse_texts(pairs).items():
        axis = named.get(respelled(name, named))
        if axis is not None:
            parsed[name] = axis.from_text(text)
        elif respelled(name, lists) in lists:
            parsed[name] = _numbers(name, text)
        else:
            parsed[name] = _number(name, text)
    return parsed


def _numbers(name: str, text: str) -> list[float | None] | float | None:
    """Separated by commas or spaces, and perhaps in brackets. A lone value stays one."""
    text = text.removeprefix("[").removesuffix("]").strip()
    # Among spaces, a comma without one may be a decimal mark, and so separates nothing.
    items = re.split(r",?\s+" if len(text.split()) > 1 else ",", text)
    if len(items) == 1:
        return _number(name, items[0])
    return [_number(f"{name}[{at}]", item) for at, item in enumerate(items)]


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
    texts = (",".join(map(str, each)) if isinstance(each, list) else each for each in values.values())
    return " ".join(f"{name}={text}" for name, text in zip(values, texts, strict=True))


def format_trial(trial: "Trial") -> str:
    outcome = format_values(trial.readings) or "failed"
    return f"trial {trial.id}: {outcome} at {format_values(trial.params | trial.context)}"


def shown_outputs(
    options: argparse.Namespace, specification: "Specification", *tables: Mapping[str, float]
) -> list["Output"]:
    """`tables` are the mean, the lower bound and the upper bound of each output at one setting."""
    from safebo.study.prominence import outputs_by_room

    ordered = outputs_by_room(specification.outputs, *tables)
    return ordered.all if options.all else ordered.leading


def print_bounds(outputs: Sequence["Output"], *tables: Mapping[str, float]) -> None:
    """`tables` are as for `shown_outputs`."""
    from safebo.problem.values import shown

    rows = []
    for output in outputs:
        figures = [table[output.name] for table in tables]
        others = [*figures, *(limit for _, limit in output.sides)]
        rows.append((output.name, *(shown(figure, *others) for figure in figures), output.limit_text))
    print_table(("output", "mean", "lower", "upper", "limit"), rows)
    if hidden := len(tables[0]) - len(outputs):
        print(f"{hidden} more outputs have more room; --all lists them")


def print_alarms(alarms: Iterable["StudyWarning"]) -> None:
    for alarm in alarms:
        print(f"safebo: warning: {alarm}", file=sys.stderr)


def change(
    options: argparse.Namespace,
    call: Callable[["Request"], "Reply[Any]"],
    text: Callable[["Reply[Any]"], str],
) -> None:
    """Make a change, say so as soon as it is stored, and then report its alarms, which may take long.

    JSON is one object all the same: its `warnings` are written last, once they are known.
    """
    from safebo.study import StudyWarning
    from safebo.study.replies import Request, alarm_json

    acknowledged: list[Reply[Any]] = []

    def acknowledge(reply: "Reply[Any]") -> None:
        acknowledged.append(reply)
        line = json.dumps(reply.json()) if options.json else text(reply)
        is_open = options.json and reply.is_checked
        _write_after_commit(line[: line.rindex(', "warnings": [')] if is_open else f"{line}\n", text(reply))

    alarms = [StudyWarning("The change is stored, but checking it for alarms was interrupted. See status.")]
    try:
        reply = call(Request(on_stored=acknowledge))
        alarms = reply.alarms or []
        if not acknowledged:  # There was nothing to store.
            acknowledge(reply)
    finally:
        if acknowledged and acknowledged[0].alarms is not None:
            if options.json and acknowledged[0].is_checked:
                ending = f', "warnings": {json.dumps(list(map(alarm_json, alarms)))}}}\n'
                _write_after_commit(ending, text(acknowledged[0]))
            with contextlib.suppress(OSError):
                print_alarms(alarms if acknowledged[0].is_checked else acknowledged[0].alarms)


def _write_after_commit(output: str, summary: str) -> None:
    """Output that cannot be written must not make a stored change look failed, or it would be repeated."""
    try:
        print(output, end="", flush=True)
    except OSError as error:
        with contextlib.suppress(OSError):
            cause = f"the change is stored, but standard output failed ({error.strerror})"
            print(f"safebo: warning: {cause}: {' '.join(summary.splitlines())}", file=sys.stderr)
        with contextlib.suppress(OSError):  # Python flushes again at exit, and would then exit with 120.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def report(options: argparse.Namespace, content: Any, text: str) -> None:
    if options.json:
        print_json(content)
    else:
        print(text)
