"""From what the user passes to what the log keeps. Everything is checked before anything is stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.problem import values
from safebo.problem.space import Row, Rows, Space
from safebo.problem.specification import Specification
from safebo.problem.values import located, mapping, refuse_unknown
from safebo.study.ledger import Ledger, Record, places
from safebo.study.results import Trial

_MAX_POINTS = 1_000_000


def setting_entry(space: Space, number: int, row: Row) -> dict[str, Any]:
    return {"id": number, "params": space.params(row), "context": space.context(row)}


def context_row(space: Space, context: Any, *, anywhere: bool = False) -> Row:
    given = mapping("context", {} if context is None else context, '{"load": 0.5}')
    if given and not space.contexts:
        raise InputError("This study has no contexts. Leave context out.")
    with located("context"):
        refuse_unknown("context", given, [axis.name for axis in space.contexts])
        return space.row(given, space.contexts, anywhere=anywhere)


def pending_record(ledger: Ledger, trial: Any) -> Record:
    number = values.whole_number("The trial's id", trial.id if isinstance(trial, Trial) else trial, 0, 10**9)
    if number not in ledger.records:
        waiting = [record.trial.id for record in ledger.in_state("pending")]
        cause = f"Trial {number} was undone" if number < ledger.next_id else f"There is no trial {number}"
        raise InputError(
            f"{cause}. Pending trials: {waiting or 'none'}. Use add for an experiment of your own."
        )
    record = ledger.records[number]
    if isinstance(trial, Trial) and trial.suggested != record.trial.suggested:
        raise InputError(
            f"Trial {number} of this study has another setting. Use the study that suggested it; or, if you "
            "changed the trial, give its id, and tell the setting that was run as params."
        )
    if record.trial.state != "pending":
        fate = "already has its readings" if record.trial.readings else "was marked as failed"
        raise InputError(f"Trial {number} {fate}. Use undo to correct that, or add for a new reading.")
    return record


def _readings(specification: Specification, given: Mapping[str, Any]) -> dict[str, float | None]:
    readings: dict[str, float | None] = {}
    for name in (output.name for output in specification.outputs):
        if name not in given:
            raise InputError(f"{name} is missing. Give its reading, or None if it was not read.")
        remedy = "Give a finite number, or None if it was not read."
        readings[name] = None if given[name] is None else values.number(name, given[name], remedy)
    if all(value is None for value in readings.values()):
        raise InputError("No output has a reading. Give one, or use fail for a trial that gave none.")
    return readings


def told_entry(specification: Specification, record: Record, readings: Any, *reported: Any) -> dict[str, Any]:
    """`reported` are dicts of the values that the rig really had, which `readings` may also hold."""
    space, first = specification.space, specification.outputs[0].name
    if len(specification.outputs) == 1 and values.is_number(values.plain(readings)):
        readings = {first: readings}
    given = mapping("readings", readings, f'{{"{first}": 0.5}}')
    refuse_unknown("output or parameter", given, specification.names)
    for each in reported:
        actual = mapping("The setting that was run", {} if each is None else each, '{"kp": 4.1}')
        refuse_unknown("parameter", actual, space.names)
        if twice := actual.keys() & given.keys():
            raise InputError(f"{min(twice)} is given twice. Give it once.")
        given |= actual
    row = record.row.copy()
    for at, axis in enumerate(space.axes):
        if axis.name in given:
            value = axis.encode(given[axis.name])
            row[at] = row[at] if axis.matches(value, row[at]) else value
    return setting_entry(space, record.trial.id, row) | {"readings": _readings(specification, given)}


def added_entry(specification: Specification, number: int, row: Any) -> dict[str, Any]:
    space, given = specification.space, mapping("The row", row, '{"kp": 4.0, "error": 0.8}')
    refuse_unknown("output or parameter", given, specification.names)
    return setting_entry(space, number, space.row(given, space.axes)) | {
        "readings": _readings(specification, given)
    }


def as_rows(field: str, rows: Any) -> list[Any]:
    """A list of dicts, from that, from one dict, or from a data frame."""
    if hasattr(rows, "to_dict") and hasattr(rows, "columns"):
        return list(rows.to_dict("records"))
    return [rows] if isinstance(rows, Mapping) else values.listed(field, rows, "dicts")


def point_rows(space: Space, points: Any, context: Any) -> Rows:
    """Whole rows from dicts, or from one dict of columns."""
    if isinstance(points, Mapping) and any(np.ndim(column) for column in points.values()):
        try:
            columns = np.broadcast_arrays(*(np.asarray(column, object) for column in points.values()))
        except ValueError:
            raise InputError("The columns of points differ in length. Give them one length.") from None
        points = [dict(zip(points, row, strict=True)) for row in zip(*map(np.ravel, columns), strict=True)]
    points, shared = as_rows("points", points), mapping("context", context or {}, '{"load": 0.5}')
    if len(points) > _MAX_POINTS:
        raise InputError(f"points lists {len(points):,} settings. Give at most {_MAX_POINTS:,} at a time.")
    rows = np.empty((len(points), len(space.axes)))
    for at, point in enumerate(points):
        with located(f"points[{at}]"):
            point = point.context | point.params if isinstance(point, Trial) else point
            given = shared | mapping("The point", point, '{"kp": 4.0}')
            refuse_unknown("parameter", given, space.names)
            rows[at] = space.row(given, space.axes, anywhere=True)
    return rows


def refuse_barred_seed(specification: Specification, ledger: Ledger, seed: Mapping[str, Any]) -> None:
    space = specification.space
    for record in ledger.barred:
        if space.among(space.row(seed, space.parameters)[None], places([record]), or_near=True)[0]:
            fate = "clearly broke a limit" if record.trial.readings else "failed"
            raise InputError(
                f"That setting {fate} in trial {record.trial.id}, and is barred. Choose another."
            )
