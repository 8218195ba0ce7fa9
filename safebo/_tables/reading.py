"""From a table's rows to the columns that the caller wants, as numbers or text."""

import difflib
import itertools
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from safebo._tables import numerals
from safebo._tables.layout import (
    MAX_ROWS,
    Header,
    Rows,
    data_rows,
    find_header,
    mentions,
    second_header,
    spellings,
)
from safebo._tables.sources import Source, open_sources
from safebo.errors import InputError

Cell = float | str | None
Kind = Literal["number", "text", "auto"]

_USUAL_DECIMAL_MARK = {",": {"."}, ";": {","}}
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")
_NUMBER_WITH_UNIT = re.compile(rf"\W{{0,2}}{_NUMBER.pattern}\s?\D{{0,6}}")
_UNFINISHED_NUMBER = re.compile(r"[+\-−]|[+\-−]?[\d.,]*([.,]|\d[.,]?[eE][+-]?)")
_PLAIN_UNIT = re.compile(r"(?!pending$)([^\d+\-−.,].{0,24}|1\s?/.{1,20})", re.IGNORECASE)
_MARKED_UNIT = re.compile(r"[(\[].*[)\]]|[-–—]|type|data|metadata", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|avg):?", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    """A column to read. An "auto" column is numeric if all its cells are, and text otherwise.

    Attributes:
        blanks: Whether cells may be blank. They are read as None.
        words: What else may stand among numbers, in lower case, and what each is read as.
    """

    name: str
    kind: Kind = "number"
    required: bool = True
    blanks: bool = False
    words: Mapping[str, Cell] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Table:
    """What was read. Columns have the caller's names; an absent optional column is left out."""

    origin: Source
    rows: list[int]  # the file's row number for each entry of a column
    columns: dict[str, list[Cell]]
    numeric: frozenset[str]  # the columns that hold floats
    warnings: list[str]

    @property
    def source(self) -> str:
        return self.origin.name

    def records(self) -> list[dict[str, Cell]]:
        """One dict per row."""
        return [{name: cells[at] for name, cells in self.columns.items()} for at in range(len(self.rows))]

    def error(self, index: int, name: str | None, message: str) -> InputError:
        """An error about entry `index` of column `name`, or about the whole row, located in the file."""
        return self.origin.error(self.rows[index], name, message)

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


def read_table(
    table: Any,
    columns: Sequence[Column] = (),
    *,
    others: bool | Callable[[str], Column | None] = False,
    sheet: str | None = None,
    max_rows: int = MAX_ROWS,
) -> Table:
    """Read `columns` from a CSV file, a workbook or a pandas object. A header alone gives an empty table.

    Args:
        others: Whether to read every other column that has data too, as "auto". Or a function from such a
            column's name to how it is read, or to None.
        sheet: Which sheet of a workbook. By default, the only one that has any of the columns.
        max_rows: The most rows of data. More are refused before any is converted.
    """
    names = [column.name for column in columns]
    source, warnings = _choose_sheet(table, open_sources(table, sheet, max_rows), names)
    header = find_header(source, names)
    wanted = _locate(source, header, columns)
    rows = data_rows(source, header, max_rows)
    for position, name in enumerate(header.cells):
        if others and name and position not in wanted:
            column = others(name) if callable(others) else Column(name, "auto")
            if column is not None:
                _refuse_repeats(source, header, name, _positions(header, name))
                if not rows or any(any(cells[position : position + 1]) for cells in rows.values()):
                    wanted[position] = column
    if others is True:
        wanted = dict(sorted(wanted.items()))
    _refuse_faults(source, rows, wanted)
    rows = _without_units(header, rows, wanted)
    _refuse_second_header(source, header, rows, wanted)
    warnings += _check_last_line(source, header, rows, wanted)
    _refuse_partial_rows(source, header, rows, wanted)
    if hidden := [row for row in rows if row in source.hidden_rows]:
        warnings.append(
            f"{source.places(hidden)}: hidden, but read like any other row. Delete a row that must not count."
        )
    cells = {column: [cells[position] for cells in rows.values()] for position, column in wanted.items()}
    # Without a separator, nothing hints at the decimal comma.
    usual = _USUAL_DECIMAL_MARK.get(header.separator, set()) if len(header.cells) > 1 else {"."}
    return Table(source, list(rows), *_convert(source, list(rows), cells, usual), warnings)


def _choose_sheet(table: Any, sheets: list[Source], names: Sequence[str]) -> tuple[Source, list[str]]:
    """Other sheets are passed over only if they have none of the columns, and so can hold no readings."""
    if len(sheets) == 1:
        return sheets[0], []
    fitting = [each for each in sheets if mentions(each, names)]
    if len(fitting) != 1:
        listed = ", ".join(repr(each.sheet) for each in fitting or sheets)
        raise InputError(
            f"{table} has data in several sheets: {listed}. Name one with --sheet (in Python, sheet=), or "
            "save it as CSV."
        )
    return fitting[0], [f"Only {fitting[0].name} was read. The other sheets have none of the columns."]


def _positions(header: Header, name: str) -> list[int]:
    return [position for position, cell in enumerate(header.cells) if cell == name]


def _refuse_repeats(source: Source, header: Header, name: str, positions: list[int]) -> None:
    if len(positions) > 1:
        message = f"columns {positions[0] + 1} and {positions[1] + 1} could both be it. Rename or remove one."
        raise source.error(header.row, name, message)


def _locate(source: Source, header: Header, columns: Sequence[Column]) -> dict[int, Column]:
    """The columns by their position in the header. A name with a unit counts if none is without one."""
    keys = [spellings(column.name)[0] for column in columns]
    spelled = [spellings(cell) for cell in header.cells]
    found: dict[int, Column] = {}
    for column, key in zip(columns, keys, strict=True):
        whole = [at for at, each in enumerate(spelled) if header.cells[at] and each[0] == key]
        with_unit = [at for at, each in enumerate(spelled) if key in each[1:] and each[0] not in keys]
        if keys.count(key) > 1:  # Names such as K and k can only be told apart by their exact spelling.
            whole = _positions(header, column.name)
            with_unit = [at for at in with_unit if header.cells[at].startswith(column.name)]
        positions = whole or with_unit
        _refuse_repeats(source, header, column.name, positions)
        if positions:
            found[positions[0]] = column
    spare = [cell for at, cell in enumerate(header.cells) if cell and at not in found]
    for column in columns:
        if column.required and column not in found.values():
            meant = difflib.get_close_matches(column.name, spare, n=1)
            remedy = f"If {meant[0]!r} is meant, rename it." if meant else "Add it, or rename a column."
            listed = ", ".join(filter(None, header.cells))
            message = f"there is no column {column.name!r} among {listed!r:.200}. {remedy}"
            raise source.error(header.row, None, message)
    return found


def _refuse_faults(source: Source, rows: Rows, wanted: dict[int, Column]) -> None:
    for (row, column), fault in sorted(source.faults.items()):
        if row in rows and column - 1 in wanted:
            raise source.error(row, wanted[column - 1].name, fault)


def _without_units(header: Header, rows: Rows, wanted: dict[int, Column]) -> Rows:
    """Leave out the rows of units or types under the header, and their repeats further down."""
    headings = list(itertools.takewhile(lambda cells: _states_units(header, cells, wanted), rows.values()))
    # Loggers write up to three such rows. More than that are data that cannot be read.
    headings = headings[:3]
    return {row: cells for row, cells in rows.items() if cells not in headings}


def _states_units(header: Header, cells: list[str], wanted: dict[int, Column]) -> bool:
    """A word can be a unit only where a number is due. Where it could be a name, it needs brackets."""
    expects_numbers = any(column.kind == "number" for column in wanted.values())
    stated = False
    for position, column in wanted.items():
        cell = cells[position] if position < len(cells) else ""
        if not cell:
            continue
        may_be_plain = column.kind == "number" or (column.kind == "auto" and expects_numbers)
        is_plain = may_be_plain and _PLAIN_UNIT.fullmatch(cell) and not numerals.stands_for_number(cell)
        # A name with no unit is often merged with the cell under it, and so stands there again.
        if not (is_plain or _MARKED_UNIT.fullmatch(cell) or cell == header.cells[position]):
            return False
        stated = True
    return stated


def _refuse_second_header(source: Source, header: Header, rows: Rows, wanted: dict[int, Column]) -> None:
    keys = {spellings(column.name)[0] for column in wanted.values()}
    for row, cells in rows.items():
        if not any(numerals.readings(cell) for cell in cells):
            named = sum(not keys.isdisjoint(spellings(cell)) for cell in cells)
            if named > 1:
                raise second_header(source, header.row, row)


def _check_last_line(source: Source, header: Header, rows: Rows, wanted: dict[int, Column]) -> list[str]:
    """Refuse a last line that was visibly cut off, and return a warning for one that may have been.

    Many editors write no line end after the last line, so its absence alone proves nothing.
    """
    if not rows or source.text.endswith(("\n", "\r", '"')):
        return []
    *earlier, (row, cells) = rows.items()
    line = source.text[max(map(source.text.rfind, "\n\r")) + 1 :]
    column, cell = wanted.get(len(cells) - 1), cells[-1]
    is_data = line.count(header.separator) >= len(cells) - 1 and line.strip().endswith(cell)
    if column is None or not line.strip(f"{header.separator} \t") or not is_data:
        return []
    remedy = "If the file was cut off, complete or remove the line. If it is whole, end it with a line break."
    if column.kind != "text" and _UNFINISHED_NUMBER.fullmatch(cell):
        raise source.error(row, column.name, f"the file ends in the unfinished number {cell!r}. {remedy}")
    if earlier and len(cells) < min(len(header.cells), *(len(each) for _, each in earlier)):
        message = f"the file ends after {len(cells)} of the row's {len(header.cells)} cells. {remedy}"
        raise source.error(row, column.name, message)
    return [
        f"{source.place(row)} has no line end, so it may have been cut off: {line[-200:]!r}. It was read as "
        f"it stands. Check its {column.name}."
    ]


def _refuse_partial_rows(source: Source, header: Header, rows: Rows, wanted: dict[int, Column]) -> None:
    """Rows that are cut short, and a last row of totals, would pass for data."""
    last = max(wanted, default=-1)
    for row, cells in rows.items():
        if len(cells) <= last:
            message = (
                f"the row ends after {len(cells)} of {len(header.cells)} cells. Remove the row, or complete "
                f"it, with a {header.separator!r} for each blank cell."
            )
            raise source.error(row, wanted[min(at for at in wanted if at >= len(cells))].name, message)
    # In a data frame, "mean" in a column that was asked for is a value like any other.
    if len(rows) > 1 and not (source.index is not None and 0 in wanted):
        *earlier, (row, cells) = rows.items()
        label = cells[0]
        if _SUMMARY.fullmatch(label) and not any(_SUMMARY.fullmatch(other[0]) for _, other in earlier):
            message = f"{label!r} marks a summary, not data. Remove the row, or move it up if it is data."
            raise source.error(row, header.cells[0] or None, message)


def _convert(
    source: Source, rows: list[int], columns: dict[Column, list[str]], usual_marks: set[str]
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
        if column.words and cell.casefold() in column.words:
            return column.words[cell.casefold()]
        if not cell or (name in numeric and numerals.means_no_value(cell)):
            if column.blanks:
                return None
            raise source.error(row, name, "the cell has no value. Fill it in, or remove the row.")
        if name not in numeric:
            return unicodedata.normalize("NFC", cell)
        try:
            return numerals.to_number(cell, numeric[name][cell], marks[name], file_marks)
        except ValueError as error:
            raise source.error(row, name, str(error)) from None

    values = {
        column.name: [convert(row, column, cell) for row, cell in zip(rows, cells, strict=True)]
        for column, cells in columns.items()
    }
    return values, frozenset(numeric)
