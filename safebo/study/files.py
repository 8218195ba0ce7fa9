"""A study's trials as a table: imported from a file or a data frame, and exported."""

import json
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from safebo._tables import Column, Table, is_frame, name_key, read_table
from safebo.errors import InputError
from safebo.problem.axis import Axis
from safebo.problem.specification import Specification
from safebo.problem.values import located, number
from safebo.study.results import Trial

_BOOKKEEPING = ("trial", "state", "violations", "time")
_MAX_ROWS = 10_000  # More than a study can hold, and few enough to be converted at once.
_NOISE = "noise_std: "
_NOTE_HEADING = re.compile(r"note\s*:\s*(.+)", re.IGNORECASE | re.DOTALL)
_PENDING = "pending"
_READING_WORDS: dict[str, float | str] = {_PENDING: _PENDING} | {
    sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")
}


class ImportedRow(NamedTuple):
    """One finished experiment. `values` has every parameter, context and output, and None if not read."""

    values: dict[str, Any]
    noise_std: dict[str, float]
    notes: dict[str, Any]


class Imported(NamedTuple):
    """A table's experiments, how many rows were left out for having no readings yet, and what to warn of."""

    rows: list[ImportedRow]
    left_out: int
    warnings: list[str]


def is_table(source: Any) -> bool:
    """Whether `import_trials` takes it: a path, or a pandas object."""
    return isinstance(source, str | os.PathLike) or is_frame(source)


def import_trials(specification: Specification, source: Any, *, sheet: str | None = None) -> Imported:
    """Read a CSV file, a workbook or a pandas object.

    Rows whose readings say PENDING are left out, and so are an export's pending and failed trials.
    """
    axes, outputs = specification.space.axes, [output.name for output in specification.outputs]
    columns = [Column(axis.name, "text" if axis.is_named else "number") for axis in axes]
    columns += [Column(name, blanks=True, words=_READING_WORDS) for name in outputs]
    state = _own_columns(specification)[1]
    noise_keys = {name_key(_NOISE + name): name for name in outputs}
    noise_columns, note_columns, state_columns = dict[str, str](), dict[str, str](), list[str]()

    def optional_column(heading: str) -> Column | None:
        if name_key(heading) in noise_keys:
            exact = heading.removeprefix(_NOISE)
            noise_columns[heading] = exact if exact in outputs else noise_keys[name_key(heading)]
            return Column(heading, blanks=True)
        if note := _NOTE_HEADING.fullmatch(heading):
            note_columns[heading] = str(_from_cell(note[1]))
        elif name_key(heading) == name_key(state) and not state_columns:
            state_columns.append(heading)
        else:
            return None
        return Column(heading, "text", blanks=True)

    table = read_table(source, columns, others=optional_column, sheet=sheet, max_rows=_MAX_ROWS)
    rows = []
    for at, cells in enumerate(table.records()):
        if not _has_readings(table, at, outputs, cells.get(state_columns[0]) if state_columns else None):
            continue
        values = {axis.name: _checked_cell(table, at, axis, cells[axis.name]) for axis in axes}
        values |= {name: _checked_reading(table, at, name) for name in outputs}
        noise_std = {
            name: _checked_noise(table, at, heading)
            for heading, name in noise_columns.items()
            if cells.get(heading) is not None and values[name] is not None
        }
        notes = {name: _from_cell(str(cells[each])) for each, name in note_columns.items() if cells.get(each)}
        rows.append(ImportedRow(values, noise_std, notes))
    if not table.rows and not is_frame(source):
        raise InputError(
            f"{table.source} has no rows with readings. Put one trial in each row, under the header."
        )
    return Imported(rows, len(table.rows) - len(rows), table.warnings)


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


def _has_readings(table: Table, at: int, outputs: Sequence[str], state: object) -> bool:
    cells = {name: table.columns[name][at] for name in outputs}
    waiting = [name for name, cell in cells.items() if cell == _PENDING]
    if any(isinstance(cell, float) for cell in cells.values()):
        if waiting:
            message = "it is pending, but the row has other readings. Blank the cell if it will not be read."
            raise table.error(at, waiting[0], message)
        return True
    if not waiting and str(state).casefold() not in ("pending", "failed"):
        raise table.error(at, outputs[0], "the row has no reading. Fill one in, or remove the row.")
    return False


def _checked_cell(table: Table, at: int, axis: Axis, cell: Any) -> Any:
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


def _own_columns(specification: Specification) -> list[str]:
    """The names of the columns that an export adds, kept apart from the user's."""
    taken = set(map(name_key, specification.names))
    return [f"{name} (safebo)" if name in taken else name for name in _BOOKKEEPING]


def trial_table(specification: Specification, trials: Sequence[Trial]) -> tuple[list[str], list[list[Any]]]:
    """A header, and one row per trial. Readings' own noise and notes get columns only where there are any."""
    first, state, violations, time = _own_columns(specification)
    names, rows = specification.names, []
    noisy = [name for name in names if any(name in trial.noise_std for trial in trials)]
    noted = list(dict.fromkeys(name for trial in trials for name in trial.notes))
    for trial in trials:
        cells = trial.params | trial.context | trial.readings
        row = [trial.id, trial.state, *map(cells.get, names), " ".join(trial.violations), trial.time]
        row += map(trial.noise_std.get, noisy)
        rows.append(row + [_as_cell(trial.notes[name]) if name in trial.notes else None for name in noted])
    extras = [_NOISE + name for name in noisy] + [f"note: {_as_cell(name)}" for name in noted]
    return [first, state, *names, violations, time, *extras], rows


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
