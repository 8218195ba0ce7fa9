"""From what the user passes to what the log keeps. Everything is checked before anything is stored."""

import datetime
import json
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.problem import values
from safebo.problem.elements import spread
from safebo.problem.space import Row, Rows, Space
from safebo.problem.specification import Specification
from safebo.problem.values import about, by_name, located, mapping
from safebo.study.errors import ClosedTrialError, UnknownTrialError
from safebo.study.records import INFINITE, Record, worked_out
from safebo.study.replay import Replay
from safebo.study.results import Trial

_MAX_POINTS = 1_000_000
_MAX_NOTES = 100_000  # Characters of JSON, for one trial.
RISK_LIMIT = 0.5
"""The risk of a single call lies below this, so that a setting is at least more likely safe than not."""

Entry = dict[str, Any]
"""What one event says about one trial."""


def setting_entry(space: Space, number: int, row: Row) -> Entry:
    return {"id": number, "params": space.params(row), "context": space.context(row)}


def context_row(space: Space, context: Any, *, anywhere: bool = False) -> Row:
    given = mapping("context", {} if context is None else context, '{"load": 0.5}')
    if given and not space.contexts:
        raise InputError("This study has no contexts. Leave context out.")
    with located("context"):
        given = by_name("context", given, [axis.name for axis in space.contexts])
        return space.row(given, space.contexts, anywhere=anywhere, near=True)


def shared_axes(space: Space, same: Any) -> list[int]:
    """The places of the parameters that a batch is to share."""
    names = [axis.name for axis in space.parameters]
    given = [same] if isinstance(same, str) else values.listed("same", () if same is None else same, "names")
    with located("same"):
        checked = dict.fromkeys(values.checked_name("A name", each) for each in given)
        return sorted(map(names.index, by_name("parameter", checked, names)))


def own_risk(specification: Specification, risk: Any) -> float | None:
    """The risk of a single call, or None for the study's."""
    if risk is None:
        return None
    remedy = f"Give a chance above 0 and below {RISK_LIMIT}."
    checked = values.number("risk", risk, remedy)
    if not 0 < checked < RISK_LIMIT:
        raise InputError(f"risk is {values.shown(checked)}. {remedy}")
    if not any(output.learned and output.sides for output in specification.outputs):
        raise InputError("risk applies only to learned constraints, and this study has none. Leave it out.")
    return checked


def find_record(replay: Replay, trial: Any) -> Record:
    """The record of a `Trial`, or of an id."""
    number = values.whole_number("The trial's id", trial.id if isinstance(trial, Trial) else trial, 0, 10**9)
    if number not in replay.records:
        waiting = [record.trial.id for record in replay.in_state("pending")]
        fate = "discarded" if number in replay.discarded else "undone"
        cause = f"Trial {number} was {fate}" if number < replay.next_id else f"There is no trial {number}"
        raise UnknownTrialError(
            f"{cause}. Pending trials: {waiting or 'none'}. Use add for an experiment of your own."
        )
    record = replay.records[number]
    # The trial may be older than an amendment, and so lack a parameter.
    if isinstance(trial, Trial) and not (
        (trial.suggested is None) == ("asked" not in record.facts)
        and (trial.suggested or {}).items() <= record.facts.get("asked", {}).items()
    ):
        raise InputError(
            f"Trial {number} of this study has another setting. Use the study that suggested it; or, if you "
            "changed the trial, give its id, and tell the setting that was run as params."
        )
    return record


def require_unchanged(replay: Replay, trial: Any, since: Any) -> None:
    now = find_record(replay, trial).trial
    then = replay.until(values.whole_number("since", since, 0, 10**9)).records.get(now.id)
    if then is None or then.trial != now:
        raise InputError(
            f"Someone else has just changed trial {now.id}. Look at it again before you correct it."
        )


def pending_record(replay: Replay, trial: Any) -> Record:
    record = find_record(replay, trial)
    if record.trial.state != "pending":
        fate = "already has its readings" if record.trial.readings else "was marked as failed"
        raise ClosedTrialError(
            f"Trial {record.trial.id} {fate}. Use correct or undo to change that, or add for a new reading."
        )
    return record


def only_pending_record(replay: Replay) -> Record:
    waiting = replay.in_state("pending")
    if not waiting:
        raise InputError("No trial is pending, so none can fail. Use undo to take back a reading.")
    if len(waiting) > 1:
        ids = [record.trial.id for record in waiting]
        raise InputError(f"Trials {ids} are pending. Give the id of the one that failed.")
    return waiting[0]


def _infinity(value: Any) -> str | None:
    value = values.plain(value)
    is_infinite = (
        value in INFINITE if isinstance(value, str) else isinstance(value, float) and math.isinf(value)
    )
    return str(value) if is_infinite else None


def _readings(specification: Specification, given: Mapping[str, Any]) -> dict[str, float | str | None]:
    """A reading for each output. An infinite one beyond a limit makes the trial a trip."""
    is_trip = any(output.is_broken_by(_infinity(given.get(output.name))) for output in specification.outputs)
    readings: dict[str, float | str | None] = {}
    for output in specification.read_outputs:
        name, value = output.name, values.plain(given.get(output.name))
        with about(name):
            if is_trip and (_infinity(value) or (isinstance(value, float) and math.isnan(value))):
                readings[name] = _infinity(value)  # When a run diverges, its other outputs often do too.
            elif name not in given and not is_trip:
                alike = (each for each in specification.outputs if each.element_of == output.element_of)
                if output.element_of and not any(each.name in given for each in alike):
                    name = output.element_of
                raise InputError(f"{name} is missing. Give its reading, or None if it was not read.")
            elif infinity := _infinity(value):
                raise InputError(
                    f"{name} is {infinity}, which is beyond no limit. Give a finite number or None, or use "
                    "fail if the trial diverged."
                )
            else:
                remedy = "Give a finite number, or None if it was not read."
                readings[name] = None if value is None else values.number(name, value, remedy)
    return readings


def _only_output(specification: Specification) -> str | None:
    """The name of the one output that is read, which a caller may then leave out."""
    first, *others = {output.element_of or output.name for output in specification.read_outputs}
    return None if others else first


def by_element(
    specification: Specification, kind: str, given: Mapping[str, Any], names: Sequence[str], **how: bool
) -> dict[str, Any]:
    """As `by_name`, and with each list spread over its elements."""
    flat, known = spread(specification.sizes, given, **how), dict.fromkeys(names)
    # A message lists each output once, however many elements it has.
    wholes = {output.name: output.element_of for output in specification.outputs}
    unknown = (name for name in flat if values.respelled(name, known) not in known)
    values.refuse_unknown(kind, unknown, dict.fromkeys(wholes.get(name) or name for name in names))
    return by_name(kind, flat, known)


def _refuse_other_result(specification: Specification, entry: Entry, given: Mapping[str, Any]) -> None:
    """A formula is not read. Its value may come back among a trial's readings, but no other may."""
    if all(given.get(output.name) is None for output in specification.outputs if output.formula):
        return
    space, read = specification.space, entry.get("readings") or entry.get("unused_readings") or {}
    row = space.row(entry["params"] | entry["context"], space.axes, anywhere=True)
    for name, value in worked_out(specification, row, read).items():
        told = values.plain(given.get(name))
        if told is None or value is None or any(each in INFINITE for each in read.values()):
            continue
        if not (values.is_number(told) and math.isclose(told, value, rel_tol=1e-6, abs_tol=1e-12)):
            with about(name):
                raise InputError(
                    f"{name} is given as {told!r:.60}, but is not read: its formula makes it "
                    f"{values.shown(value)}. Leave it out."
                )


def own_noise(specification: Specification, given: Any) -> dict[str, float | None]:
    names = [output.name for output in specification.read_outputs]
    if (only := _only_output(specification)) and values.is_number(values.plain(given)):
        given = {only: given}
    stated = mapping("noise_std", {} if given is None else given, f'{{"{names[0]}": 0.05}}')
    stated = by_element(specification, "output in noise_std:", stated, names, one_for_all=True)
    checked = {}
    for name, value in stated.items():
        with about(name):
            checked[name] = None if value is None else values.not_negative(f"The noise_std of {name}", value)
    return checked


def _as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return os.fspath(value)  # Anything but a path raises TypeError.


def checked_notes(given: Any, earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Notes as JSON will give them back, on top of `earlier` ones. A note of None is left out."""
    notes = dict(earlier or {})
    for name, value in mapping(
        "notes", {} if given is None else given, '{"operator": "night shift"}'
    ).items():
        values.checked_name("A note's name", name)
        try:
            notes[name] = json.loads(json.dumps(value, default=_as_json), parse_constant=lambda _: None)
        except (TypeError, ValueError, RecursionError):
            raise InputError(
                f"The note {name} is a {type(value).__name__} that cannot be stored. Give text, a number, a "
                "date, or lists and dicts of those."
            ) from None
    if notes and len(json.dumps(notes, ensure_ascii=False)) > _MAX_NOTES:
        raise InputError(
            f"The notes exceed {_MAX_NOTES:,} characters. Keep large data in a file, and name it."
        )
    return {name: value for name, value in notes.items() if value is not None}


def _with_outcome(
    specification: Specification, setting: Entry, given: Mapping[str, Any], noise_std: Any, notes: Any
) -> Entry:
    readings = _readings(specification, given)
    if all(value is None for value in readings.values()):
        raise InputError("No output has a reading. Give one, or use fail for a trial that gave none.")
    stated = own_noise(specification, noise_std).items()
    extras = {
        "noise_std": {name: std for name, std in stated if std is not None and readings[name] is not None},
        "notes": checked_notes(notes),
    }
    entry = setting | {"readings": readings} | {name: value for name, value in extras.items() if value}
    _refuse_other_result(specification, entry, given)
    return entry


def _gathered(specification: Specification, readings: Any, *reported: Any) -> dict[str, Any]:
    """One dict of the readings and of the values that the rig really had, which `readings` may also hold."""
    only, first = _only_output(specification), specification.read_outputs[0]
    is_bare = values.is_number(values.plain(readings)) or (
        only in specification.sizes and isinstance(readings, list | tuple | np.ndarray)
    )
    example = f'{{"{first.element_of}": [0.5, ...]}}' if first.element_of else f'{{"{first.name}": 0.5}}'
    given = mapping("readings", {only: readings} if only and is_bare else readings, example)
    given = by_element(specification, "output or parameter", given, specification.names)
    for each in reported:
        actual = mapping("The setting that was run", {} if each is None else each, '{"kp": 4.1}')
        actual = by_name("parameter", actual, specification.space.names)
        if twice := actual.keys() & given.keys():
            raise InputError(f"{min(twice)} is given twice. Give it once.")
        given |= actual
    return given


def _setting_as_run(space: Space, record: Record, given: Mapping[str, Any]) -> Entry:
    row = record.row.copy()
    for at, axis in enumerate(space.axes):
        if axis.name in given:
            # An experiment that was added from far outside the range may be corrected to a value out there.
            near = record.trial.suggested is not None or axis.is_named or axis.is_near(row[at])
            with about(axis.name):
                value = axis.encode(given[axis.name], near=near)
            row[at] = record.asked[at] if axis.matches(value, record.asked[at]) else value
    return setting_entry(space, record.trial.id, row)


def told_entry(
    specification: Specification, record: Record, readings: Any, *reported: Any, noise_std: Any, notes: Any
) -> Entry:
    """`reported` are dicts of the parameters and contexts that the rig really had."""
    given = _gathered(specification, readings, *reported)
    setting = _setting_as_run(specification.space, record, given)
    return _with_outcome(specification, setting, given, noise_std, notes)


def _failure(specification: Specification, given: Mapping[str, Any], retry: Any) -> Entry:
    """The blame for a failed trial, and whatever it read all the same."""
    retry = values.flag("retry", retry)
    readings = _readings(specification, dict.fromkeys(specification.output_names) | dict(given))
    for output in specification.read_outputs if retry else ():
        if output.is_broken_by(value := readings[output.name]):
            with about(output.name):
                raise InputError(
                    f"{output.name} is {value}, which breaks its limit ({output.limit_text}), so the setting "
                    "cannot go without blame. Store that as a reading, or leave it out if it is wrong."
                )
    read = {name: value for name, value in readings.items() if value is not None}
    return {"retry": retry, "unused_readings": read}


def failed_entry(
    specification: Specification, record: Record, readings: Any, *reported: Any, retry: Any, notes: Any
) -> Entry:
    given = _gathered(specification, {} if readings is None else readings, *reported)
    entry = _setting_as_run(specification.space, record, given) | _failure(specification, given, retry)
    entry["notes"] = checked_notes(notes)
    return {name: value for name, value in entry.items() if value != {}}


def corrected_entry(
    specification: Specification,
    record: Record,
    readings: Any,
    *reported: Any,
    noise_std: Any,
    notes: Any,
    retry: Any,
) -> Entry:
    """The whole trial as it stands after the correction. Whatever is not named keeps its value."""
    number, facts = record.trial.id, record.facts
    names = [output.name for output in specification.read_outputs]
    if record.trial.state == "pending":
        raise InputError(f"Trial {number} is pending, so there is nothing to correct. Use tell or fail.")
    given = _gathered(specification, {} if readings is None else readings, *reported)
    stated_noise = own_noise(specification, noise_std)
    has_notes = notes is not None and mapping("notes", notes, "{}")
    if not (given or stated_noise or has_notes or retry is not None):
        raise InputError(
            f"The correction of trial {number} names nothing. Give the right readings or params."
        )
    entry = _setting_as_run(specification.space, record, given)
    kept = facts.get("readings") or facts.get("unused_readings", {})
    if retry is not None:
        entry |= {"readings": None} | _failure(specification, kept | given, retry)
    elif given.keys() & set(names):
        kept = dict.fromkeys(names) | kept if "readings" in facts else kept
        entry |= {"readings": kept | _readings(specification, kept | given), "unused_readings": None}
        if all(value is None for value in entry["readings"].values()):
            raise InputError(f"Trial {number} would be left with no reading. Use discard to drop it.")
    _refuse_other_result(specification, facts | entry, given)
    stated_noise = facts.get("noise_std", {}) | stated_noise
    entry["noise_std"] = {name: std for name, std in stated_noise.items() if std is not None}
    return entry | {"notes": checked_notes(notes, facts.get("notes"))}


def added_entry(
    specification: Specification, number: int, row: Any, noise_std: Any, notes: Any, is_trip: bool = False
) -> Entry:
    """A row may hold a `noise_std` and `notes` of its own, which go on top of those for all rows."""
    space, given = specification.space, mapping("The row", row, '{"kp": 4.0, "error": 0.8}')
    taken = {*specification.names, *specification.sizes}
    own = {name: given.pop(name, None) for name in ("noise_std", "notes") if name not in taken}
    noise_std = own_noise(specification, noise_std) | own_noise(specification, own.get("noise_std"))
    notes = checked_notes(own.get("notes"), checked_notes(notes))
    given = by_element(specification, "output or parameter", given, specification.names)
    setting = setting_entry(space, number, space.row(given, space.axes))
    if is_trip:
        return setting | {"retry": False} | ({"notes": notes} if notes else {})
    return _with_outcome(specification, setting, given, noise_std, notes)


def as_rows(field: str, rows: Any) -> list[Any]:
    """A list of dicts, from that, from a data frame, or from one dict or series."""
    is_one = isinstance(rows, Mapping) or (
        values.is_series(rows) and isinstance(next(iter(rows.keys()), 0), str)
    )
    return [rows] if is_one else values.listed(field, rows, "dicts")


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0


def _refuse_too_many(count: int) -> None:
    if count > _MAX_POINTS:
        raise InputError(f"points lists {count:,} settings. Give at most {_MAX_POINTS:,} at a time.")


def point_rows(space: Space, points: Any, context: Any) -> Rows:
    """Rows of parameters and contexts, from dicts or trials, or from one dict of columns."""
    if isinstance(points, Mapping) and any(map(_is_column, points.values())):
        try:
            columns = np.broadcast_arrays(*(np.asarray(column, object) for column in points.values()))
        except ValueError:
            raise InputError("The columns of points differ in length. Give them one length.") from None
        _refuse_too_many(columns[0].size)
        points = [dict(zip(points, row, strict=True)) for row in zip(*map(np.ravel, columns), strict=True)]
    points = as_rows("points", points)
    shared = by_name(
        "parameter", mapping("context", {} if context is None else context, '{"load": 0.5}'), space.names
    )
    _refuse_too_many(len(points))
    rows = np.empty((len(points), len(space.axes)))
    for at, point in enumerate(points):
        with located(f"points[{at}]"):
            point = point.context | point.params if isinstance(point, Trial) else point
            given = by_name("parameter", mapping("The point", point, '{"kp": 4.0}'), space.names)
            rows[at] = space.row(shared | given, space.axes, anywhere=True)
    return rows
