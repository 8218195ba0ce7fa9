"""From what the user gives as a source to what the log keeps: dicts, a table, or another study."""

import hashlib
import json
import math
import os
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from safebo._tables import Column, is_frame, read_table
from safebo.errors import InputError
from safebo.problem import values
from safebo.problem.consulting import Values
from safebo.problem.specification import Specification
from safebo.problem.values import located, mapping
from safebo.study import entries, files, opening
from safebo.study.records import INFINITE
from safebo.study.replay import Replay
from safebo.study.sources import Block, block_of
from safebo.study.storage import is_database
from safebo.tuner import MOST_SOURCE_ROWS

MOST_SOURCES = 8
# A simulator that did not converge writes one of these.
_NO_VALUE = {sign + word: math.nan for sign in ("", "+", "-") for word in ("nan", "inf", "infinity", "∞")}


class Given(NamedTuple):
    """A source's rows, and what the user should be told about them."""

    block: Block
    warnings: list[str]


def checked_name(name: Any) -> str:
    return values.checked_name("A source's name", name)


def outputs_of(specification: Specification, flat: Mapping[str, Any]) -> Values:
    """By output, from a dict by element. One that is left out, None or not finite is NaN."""
    found = np.full(len(specification.outputs), np.nan)
    for at, output in enumerate(specification.outputs):
        value = values.plain(flat.get(output.name))
        is_infinite = value in INFINITE if isinstance(value, str) else False
        is_blank = value is None or is_infinite or (isinstance(value, float) and not math.isfinite(value))
        if not is_blank and output.formula is None:
            with values.about(output.name):
                found[at] = values.number(output.name, value, "Give a number, or None if there is none.")
    return found


def _too_many(count: int) -> InputError:
    return InputError(
        f"A source holds at most {MOST_SOURCE_ROWS:,} rows, and this would make {count:,}. Give those "
        "around the seeds and the settings that may be best."
    )


def _from_dicts(specification: Specification, name: str, given: Any) -> Given:
    space, dicts, rows, outputs = specification.space, entries.as_rows("rows", given), [], []
    if len(dicts) > MOST_SOURCE_ROWS:
        raise _too_many(len(dicts))
    for at, each in enumerate(dicts):
        with located(f"rows[{at}]"):
            row = mapping("The row", each, '{"kp": 4.0, "error": 0.8}')
            flat = entries.by_element(specification, "output or parameter", row, specification.names)
            rows.append(space.row(flat, space.axes))
            outputs.append(outputs_of(specification, flat))
    return Given(block_of(specification, name, rows, outputs), [])


def _from_table(specification: Specification, name: str, given: Any, sheet: str | None) -> Given:
    space, unknown = specification.space, list[str]()
    columns = [Column(axis.name, "text" if axis.is_named else "number", blanks=True) for axis in space.axes]
    columns += [
        Column(each.name, required=False, blanks=True, words=_NO_VALUE) for each in specification.read_outputs
    ]
    given = files.with_lists_spread(specification, given) if is_frame(given) else given
    table = read_table(given, columns, others=unknown.append, sheet=sheet, max_rows=MOST_SOURCE_ROWS)
    names = [each.name for each in specification.read_outputs if each.name in table.columns]
    if not names:
        raise InputError(f"{table.source} has no column for an output. {_outputs_text(specification)}")
    rows, outputs = [], []
    for at, cells in enumerate(table.records()):
        with located(table.origin.place(table.rows[at], names[0])):
            found = outputs_of(specification, cells)
        # A trial that never ran may have no setting.
        if not (np.isnan(found).all() and any(cells[axis.name] is None for axis in space.axes)):
            rows.append(space.row(files.checked_setting(table, at, space.axes), space.axes))
            outputs.append(found)
    unknown = [each for each in unknown if not files.is_bookkeeping(specification, each)]
    warnings = [ignoring(specification, f"{table.source} has the column", unknown)] if unknown else []
    return Given(block_of(specification, name, rows, outputs), [*table.warnings, *warnings])


def _from_study(specification: Specification, name: str, other: Replay) -> Given:
    space, theirs = specification.space, other.specification
    if missing := [axis for axis in space.names if axis not in theirs.space.names]:
        raise InputError(
            f"That study has no {missing[0]}. Export its trials, add a column with the value that "
            f"{missing[0]} had, and give that table."
        )
    if not {each.name for each in specification.read_outputs} & set(theirs.output_names):
        raise InputError(f"That study has none of this one's outputs. {_outputs_text(specification)}")
    outdated = files.outdated_trials(other, ())
    trials = [each.trial for each in other.in_state("complete") if each.trial.id not in outdated]
    if len(trials) > MOST_SOURCE_ROWS:
        raise _too_many(len(trials))
    rows, outputs = [], []
    for trial in trials:
        with located(f"Its trial {trial.id}"):
            rows.append(space.row(trial.params | trial.context, space.axes))
        outputs.append(outputs_of(specification, trial.readings))
    settings = [trial.params | trial.context for trial in trials]
    warnings = [
        f"The source {name} also varied {axis}, which this study lacks. Its effect will look like noise."
        for axis in theirs.space.names
        if axis not in space.names and len({setting[axis] for setting in settings}) > 1
    ]
    return Given(block_of(specification, name, rows, outputs), warnings)


def _outputs_text(specification: Specification) -> str:
    names = dict.fromkeys(each.element_of or each.name for each in specification.read_outputs)
    return f"The outputs are: {', '.join(names):.300}."


def ignoring(specification: Specification, where: str, unknown: Collection[Any]) -> str:
    """A warning about names that are not those of outputs."""
    first, *others = unknown
    more = f", as are {len(others)} more" if others else ""
    return f"{where} {first!r:.60}, which is no output, and is ignored{more}. {_outputs_text(specification)}"


def read(specification: Specification, name: str, given: Any, sheet: str | None = None) -> Given:
    """`given` is a list of dicts, a data frame, a study's replay, or the path of a table or a study."""
    is_path = isinstance(given, str | os.PathLike)
    is_study = is_path and is_database(os.path.expanduser(given))
    with located(f"The source {name}"):
        if sheet is not None and (is_study or not is_path):
            raise InputError("sheet is given, but the rows are not a workbook. Leave it out.")
        if is_study:
            with opening.load(given).current() as other:
                return _from_study(specification, name, other)
        if isinstance(given, Replay):
            return _from_study(specification, name, given)
        if files.is_table(given):
            return _from_table(specification, name, given, sheet)
        return _from_dicts(specification, name, given)


def named(sources: Any) -> dict[str, Any]:
    """The argument `sources`, with its names checked."""
    given = mapping("sources", {} if sources is None else sources, '{"simulator": function}')
    return {checked_name(name): each for name, each in given.items()}


def functions_among(sources: Any) -> dict[str, Any]:
    return {name: each for name, each in named(sources).items() if callable(each)}


def stated(specification: Specification, sources: Any, stored: Collection[str] = ()) -> list[Given]:
    """Each source of the argument `sources`, whole. A function has no rows yet.

    The log has its own copy of those that are `stored`, so their files need no longer exist.
    """
    found = []
    for name, each in named(sources).items():
        is_gone = isinstance(each, str | os.PathLike) and not os.path.exists(os.path.expanduser(each))
        if not (is_gone and name in stored):
            block, warnings = read(specification, name, [] if callable(each) else each)
            digest = hashlib.sha256(json.dumps(block, sort_keys=True).encode()).hexdigest()[:16]
            found.append(Given(block | {"digest": digest if block["rows"] else ""}, warnings))
    require_room({}, [each.block for each in found])
    return found


def require_room(present: Mapping[str, Any], blocks: Collection[Block]) -> None:
    """Refuse blocks that the `present` sources could not take."""
    if len(names := {*present, *(block["source"] for block in blocks)}) > MOST_SOURCES:
        raise InputError(f"A study takes at most {MOST_SOURCES} sources, not {len(names)}. Give fewer.")
    for block in blocks:
        earlier = present[block["source"]].blocks if block["source"] in present else ()
        kept = (each for each in earlier if not ("digest" in each and "digest" in block))
        if (count := sum(len(each["rows"]) for each in (*kept, block))) > MOST_SOURCE_ROWS:
            with located(f"The source {block['source']}"):
                raise _too_many(count)
