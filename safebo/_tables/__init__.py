"""The one reader and writer of CSV files, and the one reader of TOML.

Reading accepts what spreadsheets and loggers save, and refuses what it would have to guess at. Rows are
numbered as a spreadsheet numbers them. A file holds at most MAX_BYTES, MAX_ROWS and MAX_COLUMNS, and its
header comes after at most MAX_TITLE_ROWS.
"""

import csv
import difflib
import io
import math
import numbers
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from safebo._files import write_atomically
from safebo._tables import numerals
from safebo._tables.layout import (
    MAX_COLUMNS,
    MAX_ROWS,
    MAX_TITLE_ROWS,
    Header,
    data_rows,
    find_header,
    name_key,
    protect,
)
from safebo._tables.text import MAX_BYTES, read_text, read_toml
from safebo.errors import InputError

__all__ = [
    "MAX_BYTES",
    "MAX_COLUMNS",
    "MAX_ROWS",
    "MAX_TITLE_ROWS",
    "Column",
    "Table",
    "format_table",
    "name_key",
    "read_table",
    "read_toml",
    "write_table",
]

Cell = float | str | None
Kind = Literal["number", "text", "auto"]

_USUAL_DECIMAL_MARK = {",": {"."}, ";": {","}}
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_NUMBER_WITH_UNIT = re.compile(rf"\W{{0,2}}{_NUMBER.pattern}\s?\D{{0,6}}")
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg):?", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """A column to read. An "auto" column is numeric if all its cells are, and text otherwise."""

    name: str
    kind: Kind = "number"
    required: bool = True
    blanks: bool = False  # whether cells may be blank; they are read as None


@dataclass(frozen=True)
class Table:
    """What was read. Columns have the caller's names and order; an absent optional column is left out."""

    source: str
    rows: list[int]  # the file's row number for each entry of a column
    columns: dict[str, list[Cell]]
    numeric: frozenset[str]  # the columns that hold floats

    def records(self) -> list[dict[str, Cell]]:
        """One dict per row."""
        return [{name: cells[at] for name, cells in self.columns.items()} for at in range(len(self.rows))]

    def error(self, index: int, name: str | None, message: str) -> InputError:
        """An error about entry `index` of column `name`, or about the whole row, located in the file."""
        return _error(self.source, self.rows[index], name, message)

    def refuse_stray_text(self, name: str, remedy: str, *, units: bool) -> None:
        """A mistyped number must not turn a column into labels; nor, with `units`, numbers that carry one.

        Without `units`, names that have no digit may stand among numbers, as in the gears 1, 2 and R.
        """
        cells = [] if name in self.numeric else list(map(str, self.columns[name]))
        pattern = _NUMBER_WITH_UNIT if units else _NUMBER
        strays = [at for at, cell in enumerate(cells) if not _NUMBER.fullmatch(cell)] or [0]
        if sum(bool(pattern.fullmatch(cell)) for cell in cells) > len(cells) / 2:
            for at in strays:
                if units or any(map(str.isdigit, cells[at])):
                    raise self.error(
                        at, name, f"{cells[at]!r} is not a plain number. Correct it, or {remedy}."
                    )


def _error(source: str, row: int, name: str | None, message: str) -> InputError:
    column = "" if name is None else f", column {name!r}"
    return InputError(f"{source}, row {row}{column}: {message}")


def read_table(
    path: str | os.PathLike[str], columns: Sequence[Column] = (), *, others: bool = False
) -> Table:
    """Read `columns` from a CSV file and, with `others`, every other column that has data, as "auto".

    A header with no rows under it gives an empty table.
    """
    source, text = os.fspath(path), read_text(path)
    header = find_header(source, text, [column.name for column in columns])
    wanted = _locate(source, header, columns)
    rows = data_rows(source, text, header)
    for position, name in enumerate(header.cells):
        if others and name and position not in wanted:
            _refuse_repeats(source, header, name, _positions(header, name))
            if not rows or any(any(cells[position : position + 1]) for cells in rows.values()):
                wanted[position] = Column(name, "auto")
    _refuse_partial_rows(source, header, rows, wanted)
    cells = {column: [cells[position] for cells in rows.values()] for position, column in wanted.items()}
    # Without a separator, nothing hints at the decimal comma.
    usual = _USUAL_DECIMAL_MARK.get(header.separator, set()) if len(header.cells) > 1 else {"."}
    return Table(source, list(rows), *_convert(source, list(rows), cells, usual))


def _positions(header: Header, name: str) -> list[int]:
    return [position for position, cell in enumerate(header.cells) if cell == name]


def _refuse_repeats(source: str, header: Header, name: str, positions: list[int]) -> None:
    if len(positions) > 1:
        message = f"columns {positions[0] + 1} and {positions[1] + 1} could both be it. Rename or remove one."
        raise _error(source, header.row, name, message)


def _locate(source: str, header: Header, columns: Sequence[Column]) -> dict[int, Column]:
    """The columns by their position in the header."""
    keys = [name_key(column.name) for column in columns]
    header_keys = [name_key(cell) if cell else None for cell in header.cells]
    names = {column.name for column in columns}
    found: dict[int, Column] = {}
    for column, key in zip(columns, keys, strict=True):
        # Names such as K and k can only be told apart by their exact spelling.
        if keys.count(key) > 1:
            positions = _positions(header, column.name)
        else:
            positions = [position for position, other in enumerate(header_keys) if other == key]
        _refuse_repeats(source, header, column.name, positions)
        if positions:
            found[positions[0]] = column
    spare = [cell for at, cell in enumerate(header.cells) if cell and at not in found and cell not in names]
    for column in columns:
        if column.required and column not in found.values():
            # "speed (rpm)" is surely meant, but its unit may not be the caller's.
            meant = [cell for cell in spare if name_key(re.split(r"[(\[]", cell)[0]) == name_key(column.name)]
            meant = meant or difflib.get_close_matches(column.name, spare, n=1)
            remedy = f"If {meant[0]!r} is meant, rename it." if meant else "Add it, or rename a column."
            listed = ", ".join(filter(None, header.cells))
            message = f"there is no column {column.name!r} among {listed!r:.200}. {remedy}"
            raise _error(source, header.row, None, message)
    return found


def _refuse_partial_rows(
    source: str, header: Header, rows: dict[int, list[str]], wanted: dict[int, Column]
) -> None:
    """Rows that are cut short, and a last row of totals, would pass for data."""
    last = max(wanted, default=-1)
    for row, cells in rows.items():
        if len(cells) <= last:
            message = (
                f"the row ends after {len(cells)} of {len(header.cells)} cells. Remove the row, or complete "
                f"it, with a {header.separator!r} for each blank cell."
            )
            raise _error(source, row, wanted[min(at for at in wanted if at >= len(cells))].name, message)
    if len(rows) > 1:
        *earlier, (row, cells) = rows.items()
        label = cells[0]
        if _SUMMARY.fullmatch(label) and not any(_SUMMARY.fullmatch(other[0]) for _, other in earlier):
            message = f"{label!r} marks a summary, not data. Remove the row, or move it up if it is data."
            raise _error(source, row, header.cells[0] or None, message)


def _convert(
    source: str, rows: list[int], columns: dict[Column, list[str]], usual_marks: set[str]
) -> tuple[dict[str, list[Cell]], frozenset[str]]:
    numeric: dict[str, dict[str, numerals.Readings]] = {}
    for column, cells in columns.items():
        if column.kind != "text":
            found = {cell: numerals.readings(cell) for cell in set(cells)}
            if column.kind == "number" or (
                any(found.values()) and all(found[cell] or numerals.stands_for_number(cell) for cell in found)
            ):
                numeric[column.name] = found
    marks = {name: numerals.marks_shown(found.values()) for name, found in numeric.items()}
    file_marks = set().union(*marks.values()) or usual_marks

    def convert(row: int, column: Column, cell: str) -> Cell:
        name = column.name
        if not cell or (name in numeric and numerals.means_no_value(cell)):
            if column.blanks:
                return None
            raise _error(source, row, name, "the cell has no value. Fill it in, or remove the row.")
        if name not in numeric:
            return unicodedata.normalize("NFC", cell)
        try:
            return numerals.to_number(cell, numeric[name][cell], marks[name], file_marks)
        except ValueError as error:
            raise _error(source, row, name, str(error)) from None

    values = {
        column.name: [convert(row, column, cell) for row, cell in zip(rows, cells, strict=True)]
        for column, cells in columns.items()
    }
    return values, frozenset(numeric)


def _format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, numbers.Integral):
        return str(value)
    if isinstance(value, numbers.Real) and math.isfinite(value):
        return repr(float(value))
    return protect(str(value))


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV text, with floats in full, None as a blank, and no text that a spreadsheet would run."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(map(protect, header))
    for row in rows:
        if len(row) != len(header):
            raise InputError(f"A row has {len(row)} cells for {len(header)} columns. Give one per column.")
        writer.writerow(map(_format_cell, row))
    return buffer.getvalue()


def write_table(
    path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write `format_table` atomically, in UTF-8."""
    text = format_table(header, rows)
    # Excel needs the byte order mark to read beyond ASCII, but it trips up simpler readers.
    write_atomically(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))
