"""A study's trials as a table: imported from a file or a data frame, and exported."""

import json
import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from safebo._tables import Column, Table, is_frame, name_key, read_table
from safebo.errors import InputError
from safebo.problem.axis import Axis
from safebo.problem.elements import element_names, spread
from safebo.problem.specification import Specification
from safebo.problem.values import located, number
from safebo.study.replay import Replay, Step
from safebo.study.results import Trial
from safebo.study.row_states import HEADINGS, RowState, row_states

_FLAGS = ("retry", "outdated")
_BOOKKEEPING = ("trial", "state", "violations", "time", *_FLAGS)
_MAX_ROWS = 10_000  # More than a study can hold, and few enough to be converted at once.
_NOISE = "noise_std: "
_NOTE_HEADING = re.compile(r"note\s*:\s*(.+)", re.IGNORECASE | re.DOTALL)
_PENDING = "pending"
_READING_WORDS: dict[str, float | str] = {_PENDING: _PENDING} | {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}
_UNFINISHED = (
    "left out, since the state is not that of a finished trial. To use a row, write complete as its state."
)
_UNFINISHED_BEYOND_LIMIT = (
    "left out, since the state is not that of a finished trial, although a reading is beyond a limit. To bar "
    "a row's setting, write failed as its state."
)
_TRIPPED = (
    "failed, and so added as a trip, without readings. The study keeps away from such a setting. Discard a "
    "trial whose failure had nothing to do with its setting."
)
_FAILED_NOWHERE = "failed, but left out for lack of a whole setting. To bar a row's setting, fill it in."
_OUTDATED = (
    "read before the machine changed, and so left out, or added as a trip if beyond a limit. To use such "
    "readings all the same, remove the column outdated."
)


class ImportedRow(NamedTuple):
    """One experiment. `values` has its setting and, unless it is a trip, each reading or None."""

    values: dict[str, Any]
    noise_std: dict[str, float]
    notes: dict[str, Any]
    is_trip: bool = False


class Imported(NamedTuple):
    """A table's experiments, how many rows were left out, and what to warn of."""

    rows: list[ImportedRow]
    left_out: int
    warnings: list[str]


def is_table(source: Any) -> bool:
    """Whether `import_trials` takes it: a path, or a pandas object."""
    return isinstance(source, str | os.PathLike) or is_frame(source)


@dataclass
class _Extras:
    """A table's optional columns, by their headings, which `column` collects as the table is read."""

    specification: Specification
    noises: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    states: list[str] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)

    def column(self, heading: str) -> Column | None:
        key, read = name_key(heading), self.specification.read_outputs
        outputs = [*(output.name for output in read), *self.specification.sizes]
        own = {name_key(spelled): name for name, spelled in _own_columns(self.specification).items()}
        is_noise = key.startswith(name_key(_NOISE))
        noise_keys = {name_key(_NOISE + name): name for name in outputs if is_noise}
        if key in noise_keys:
            exact = heading.removeprefix(_NOISE)
            self.noises[heading] = exact if exact in outputs else noise_keys[key]
            return Column(heading, blanks=True)
        if note := _NOTE_HEADING.fullmatch(heading):
            self.notes[heading] = str(_from_cell(note[1]))
        elif own.get(key, key) in HEADINGS:
            self.states.append(heading)
        elif own.get(key) in _FLAGS:
            self.flags[heading] = own[key]
        else:
            return None
        return Column(heading, "text", blanks=True)


def import_trials(specification: Specification, source: Any, *, sheet: str | None = None) -> Imported:
    """Read a CSV file, a workbook or a pandas object.

    Rows that failed become trips. Those that are unfinished, by their state or their readings, are left out.
    """
    axes, extras = specification.space.axes, _Extras(specification)
    # A trial that never ran may have no setting.
    columns = [Column(axis.name, "text" if axis.is_named else "number", blanks=True) for axis in axes]
    columns += [Column(each.name, blanks=True, words=_READING_WORDS) for each in specification.read_outputs]
    source = with_lists_spread(specification, source) if is_frame(source) else source
    table = read_table(source, columns, others=extras.column, sheet=sheet, max_rows=_MAX_ROWS)
    if not table.rows and not is_frame(source):
        raise InputError(
            f"{table.source} has no rows with readings. Put one trial in each row, under the header."
        )
    rows, noticed = [], defaultdict[str, list[int]](list)
    states, ignored = row_states(table, extras.states)
    for at, cells in enumerate(table.records()):
        row, notice = _imported_row(table, at, cells, states[at], extras)
        if row is not None:
            rows.append(row)
        if notice is not None:
            noticed[notice].append(table.rows[at])
    notices = [f"{table.origin.places(numbers)}: {notice}" for notice, numbers in noticed.items()]
    return Imported(rows, len(table.rows) - len(rows), [*table.warnings, *ignored, *notices])


def with_lists_spread(specification: Specification, frame: Any) -> Any:
    """A data frame that was made from dicts of readings has a whole list in one cell."""
    for name, size in specification.sizes.items():
        if name in getattr(frame, "columns", ()):
            rows = [spread({name: size}, {name: cell}) for cell in frame[name]]
            cells = type(frame)(rows, index=frame.index, columns=element_names(name, size))
            frame = frame.drop(columns=name).assign(**cells)
    return frame


def _imported_row(
    table: Table, at: int, cells: dict[str, Any], state: RowState, extras: _Extras
) -> tuple[ImportedRow | None, str | None]:
    """The row, unless it is left out, and what the user should be told about it."""
    axes, outputs = extras.specification.space.axes, extras.specification.read_outputs
    flags = {name for each, name in extras.flags.items() if _checked_flag(table, at, each, cells.get(each))}
    is_broken = any(
        isinstance(cells[each.name], float) and each.is_broken_by(cells[each.name]) for each in outputs
    )
    notes = {name: _from_cell(cells[each]) for each, name in extras.notes.items() if cells.get(each)}

    def trip() -> ImportedRow:
        return ImportedRow(checked_setting(table, at, axes), {}, notes, is_trip=True)

    if state is RowState.UNFINISHED:
        return None, _UNFINISHED_BEYOND_LIMIT if is_broken else _UNFINISHED
    if state is RowState.FAILED:
        if "retry" in flags and not is_broken:
            return None, None
        is_nowhere = any(cells[axis.name] is None for axis in axes)
        return (None, _FAILED_NOWHERE) if is_nowhere else (trip(), _TRIPPED)
    if "outdated" in flags:  # A change of the machine voids its readings, but lifts no bar.
        return trip() if is_broken else None, _OUTDATED
    if not _has_readings(table, at, [output.name for output in outputs]):
        return None, None
    values = checked_setting(table, at, axes)
    values |= {output.name: _checked_reading(table, at, output.name) for output in outputs}
    noise_std: dict[str, float] = {}
    for heading, name in extras.noises.items():
        if cells.get(heading) is not None:
            own = spread(extras.specification.sizes, {name: None})
            noise_std |= {
                each: _checked_noise(table, at, heading) for each in own if values[each] is not None
            }
    return ImportedRow(values, noise_std, notes), None


def read_settings(
    axes: Sequence[Axis], path: str | os.PathLike[str]
) -> tuple[list[dict[str, Any]], list[str]]:
    """Rows for `predict`, which may lie anywhere, and any warnings about the file."""
    table = read_table(path, [Column(axis.name, "text" if axis.is_named else "number") for axis in axes])
    if not table.rows:
        raise InputError(f"{table.source} has no rows. Put one setting in each row, under the header.")
    settings = [
        row | {axis.name: _checked_cell(table, at, axis, row[axis.name]) for axis in axes if axis.is_named}
        for at, row in enumerate(table.records())
    ]
    return settings, table.warnings


def _has_readings(table: Table, at: int, outputs: Sequence[str]) -> bool:
    cells = {name: table.columns[name][at] for name in outputs}
    waiting = [name for name, cell in cells.items() if cell == _PENDING]
    if any(isinstance(cell, float) for cell in cells.values()):
        if waiting:
            message = "it is pending, but the row has other readings. Blank the cell if it will not be read."
            raise table.error(at, waiting[0], message)
        return True
    if not waiting:
        raise table.error(at, outputs[0], "the row has no reading. Fill one in, or remove the row.")
    return False


def _checked_flag(table: Table, at: int, heading: str, cell: Any) -> bool:
    word = str(cell or "false").casefold()
    if word not in ("true", "false"):
        raise table.error(
            at, heading, f"{cell!r:.60} is neither true nor false. Write true, or leave it blank."
        )
    return word == "true"


def checked_setting(table: Table, at: int, axes: Sequence[Axis]) -> dict[str, Any]:
    return {axis.name: _checked_cell(table, at, axis, table.columns[axis.name][at]) for axis in axes}


def _checked_cell(table: Table, at: int, axis: Axis, cell: Any) -> Any:
    if cell is None:
        raise table.error(at, axis.name, "the cell has no value. Fill it in, or remove the row.")
    try:
        return axis.from_text(cell) if axis.is_named else axis.decode(axis.encode(cell))
    except InputError as error:
        raise table.error(at, axis.name, str(error)) from None


def _checked_reading(table: Table, at: int, name: str) -> Any:
    reading: Any = table.columns[name][at]
    with located(table.origin.place(table.rows[at], name)):
        return reading if reading is None or math.isinf(reading) else number(name, reading)


def _checked_noise(table: Table, at: int, heading: str) -> float:
    with located(table.origin.place(table.rows[at], heading)):
        noise_std = number("noise_std", table.columns[heading][at])
    if noise_std < 0:
        raise table.error(at, heading, "a standard deviation cannot be negative. Correct it, or blank it.")
    return noise_std


def _own_columns(specification: Specification) -> dict[str, str]:
    """The headings of the columns that an export adds, kept apart from the user's names."""
    taken = set(map(name_key, specification.names))
    return {name: f"{name} (safebo)" if name in taken else name for name in _BOOKKEEPING}


def is_bookkeeping(specification: Specification, heading: str) -> bool:
    """Whether an export has such a column, besides those of the settings and the readings."""
    own = [*_own_columns(specification).values(), *specification.output_names]
    return name_key(heading) in map(name_key, own) or _Extras(specification).column(heading) is not None


def outdated_trials(replay: Replay, showed_change: Collection[int]) -> set[int]:
    """The ids of those that were read before the machine last changed, as marked or as some trials showed."""

    def is_change(step: Step) -> bool:
        return step.kind == "change" or any(record.trial.id in showed_change for record in step.records)

    changed = max((step.event for step in replay.steps if is_change(step)), default=0)
    earlier = (step for step in replay.steps if step.kind == "readings" and step.event < changed)
    return {record.trial.id for step in earlier for record in step.records}


def trial_table(
    specification: Specification, trials: Sequence[Trial], outdated: Collection[int] = ()
) -> tuple[list[str], list[list[Any]]]:
    """A header, and one row per trial. Flags, own noise and notes get columns only where there are any."""
    own, names, rows = _own_columns(specification), specification.names, []
    flagged = {"retry": {trial.id for trial in trials if trial.retry}, "outdated": outdated}
    flags = {own[name]: ids for name, ids in flagged.items() if ids}
    noisy = [name for name in names if any(trial.noise_std.get(name) is not None for trial in trials)]
    noted = list(dict.fromkeys(name for trial in trials for name in trial.notes))
    for trial in trials:
        unused = spread(specification.sizes, trial.unused_readings)
        cells = trial.params | trial.context | spread(specification.sizes, trial.readings)
        cells |= {name: float(value) for name, value in unused.items() if value is not None}
        row = [trial.id, trial.state, *map(cells.get, names), " ".join(trial.violations), trial.time]
        row += ["true" if trial.id in ids else None for ids in flags.values()]
        row += map(trial.noise_std.get, noisy)
        rows.append(row + [_as_cell(trial.notes[name]) if name in trial.notes else None for name in noted])
    extras = [*flags, *(_NOISE + name for name in noisy), *(f"note: {_as_cell(name)}" for name in noted)]
    return [own["trial"], own["state"], *names, own["violations"], own["time"], *extras], rows


def _as_cell(note: Any) -> Any:
    """A note as a cell that `_from_cell` reads back exactly: plain where that is enough, or else as JSON."""
    if isinstance(note, int | float) and not isinstance(note, bool):
        return note
    # Reading trims and normalizes a cell, and takes one such as 12 or true for a number or a flag.
    is_plain = (
        isinstance(note, str)
        and note == unicodedata.normalize("NFC", note.strip()) != ""
        and note.replace("\n", "").isprintable()
        and _from_cell(note) is note
    )
    return note if is_plain else json.dumps(note)


def _from_cell(cell: str) -> Any:
    try:
        note = json.loads(cell)
        json.dumps(note, allow_nan=False)  # NaN and 1e999 are text, since a log cannot hold them as numbers.
    except (ValueError, RecursionError):
        return cell
    return note
