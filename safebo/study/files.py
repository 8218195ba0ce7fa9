"""A study's text files: a specification in TOML, and trials in CSV."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safebo._tables import Column, Table, name_key, read_table, read_toml
from safebo.errors import InputError
from safebo.problem.axis import Axis
from safebo.problem.documents import arguments_from
from safebo.problem.objects import Absent
from safebo.problem.specification import Specification
from safebo.problem.values import located, number
from safebo.study.results import Trial

_BOOKKEEPING = ("trial", "state", "violations", "time")


def read_specification(path: str | os.PathLike[str]) -> Specification:
    """`candidates` may name a CSV file, relative to this one."""
    content = read_toml(path)
    with located(os.fspath(path)):
        if isinstance(listing := content.get("candidates"), str):
            table = read_table(Path(path).parent / listing, others=True)
            for name in table.columns:
                table.refuse_stray_text(name, "give names as [[candidates]] tables", units=False)
            content["candidates"] = table.records()
        specification = Specification(**arguments_from(content))
        parts = [(name, getattr(specification, name)) for name in ("rule", "beta", "certificate")]
        for name, part in [*parts, *(("kernel", output.kernel) for output in specification.outputs)]:
            if isinstance(part, Absent):
                raise InputError(f"{name} is a table that safebo cannot build. Give a name or a number.")
        return specification


def _own_columns(specification: Specification) -> list[str]:
    """The names of the columns that an export adds, kept apart from the user's."""
    taken = set(map(name_key, specification.names))
    return [f"{name} (safebo)" if name in taken else name for name in _BOOKKEEPING]


def read_trials(specification: Specification, path: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """Rows for `add`. The pending and failed trials of an export are left out: they have no readings."""
    axes, outputs = specification.space.axes, [output.name for output in specification.outputs]
    columns = [Column(axis.name, "text" if axis.is_named else "number") for axis in axes]
    columns += [Column(name, blanks=True) for name in outputs]
    state = _own_columns(specification)[1]
    table, rows = read_table(path, columns), []
    states = None
    for at, row in enumerate(table.records()):
        if all(row[name] is None for name in outputs):
            states = states or read_table(
                path, [*columns, Column(state, "text", required=False, blanks=True)]
            )
            if states.columns.get(state, [None] * len(table.rows))[at] in ("pending", "failed"):
                continue
            raise table.error(at, outputs[0], "the row has no reading. Fill one in, or remove the row.")
        row |= {axis.name: _checked_cell(table, at, axis, row[axis.name]) for axis in axes}
        for name in outputs:
            with located(f"{table.source}, row {table.rows[at]}, column {name!r}"):
                number(name, row[name] or 0.0)
        rows.append(row)
    if not rows:
        raise InputError(
            f"{table.source} has no rows with readings. Put one trial in each row, under the header."
        )
    return rows


def _checked_cell(table: Table, at: int, axis: Axis, cell: Any) -> Any:
    try:
        return axis.from_text(cell) if axis.is_named else axis.decode(axis.encode(cell))
    except InputError as error:
        raise table.error(at, axis.name, str(error)) from None


def trial_table(specification: Specification, trials: Sequence[Trial]) -> tuple[list[str], list[list[Any]]]:
    """A header, and one row per trial."""
    first, state, violations, time = _own_columns(specification)
    names, rows = specification.names, []
    for trial in trials:
        cells = trial.params | trial.context | trial.readings
        rows.append([trial.id, trial.state, *map(cells.get, names), " ".join(trial.violations), trial.time])
    return [first, state, *names, violations, time], rows
