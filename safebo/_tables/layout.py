"""Finding a table in a file's text: its separator, its header and its rows of data."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safebo._tables.numerals import means_no_value, readings
from safebo._tables.sources import Source
from safebo._tables.writing import unprotect
from safebo.errors import InputError

MAX_ROWS = 200_000
MAX_COLUMNS = 1000
MAX_TITLE_ROWS = 100

_SEPARATORS = (",", ";", "\t", "|")
_MAX_TITLE_LENGTH = 2**21  # The header is looked for in this many characters.
_ROUND_BRACKETS = str.maketrans("[]", "()")

Rows = dict[int, list[str]]
"""The cells of each row, by its number."""


def _clean(cell: str) -> str:
    return unprotect(cell.strip().strip("\u200b"))


def name_key(name: str) -> str:
    """What is left of a column's name without case, spacing, and the # that loggers put before a header."""
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("#")


def spellings(name: str) -> list[str]:
    """A name's key and, if it ends with a unit as in `kp [N/m]` or `kp (N/(m s))`, the key without it."""
    key, depth = name_key(name[:500]).translate(_ROUND_BRACKETS), 0
    for at in range(len(key) - 1, 0, -1) if key.endswith(")") else ():
        depth += (key[at] == ")") - (key[at] == "(")
        if not depth:
            return [key, key[:at]]
    return [key]


@dataclass(frozen=True)
class Header:
    cells: list[str]
    separator: str
    row: int
    end: int  # where the data begins in the text

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))


def find_header(source: Source, names: Sequence[str]) -> Header:
    """The early row that holds most of `names`; among equals, the first that is shaped like a header."""
    keys = {spellings(name)[0] for name in names}

    def merit(header: Header) -> tuple[int, bool, int]:
        worded = not any(map(readings, header.cells))
        return len(keys & {key for cell in header.cells for key in spellings(cell)}), worded, header.width

    start = source.text[:_MAX_TITLE_LENGTH]
    rows = [row for separator in _SEPARATORS for row in _early_rows(start, separator) if row.width]
    if not rows:
        raise InputError(f"{source.name} has no header. Give a row of column names, then the rows of data.")
    merits = [merit(row) for row in rows]
    best = max(merits)
    header = rows[merits.index(best)]
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(
            f"{source.name} has more than the limit of {MAX_COLUMNS} columns. Remove unused ones."
        )
    # If no row has a wanted name, the missing column is the more helpful error.
    if best[0] or not keys:
        above = [(row, each[0]) for row, each in zip(rows, merits, strict=True) if row.row < header.row]
        _refuse_data_in_title(source, header, above, keys)
    # A lone column has no separator, so a comma in its data is a decimal mark.
    return header if len(header.cells) > 1 else Header(header.cells, ";", header.row, header.end)


def mentions(source: Source, names: Sequence[str]) -> bool:
    """Whether one of the early rows of a comma-separated text has one of the names."""
    keys, rows = {spellings(name)[0] for name in names}, _early_rows(source.text[:_MAX_TITLE_LENGTH], ",")
    return any(not keys.isdisjoint(spellings(cell)) for row in rows for cell in row.cells)


def second_header(source: Source, first: int, second: int) -> InputError:
    message = f"this header differs from the header in row {first}. Put each table in a file of its own."
    return source.error(second, None, message)


def _refuse_data_in_title(
    source: Source, header: Header, above: list[tuple[Header, int]], keys: set[str]
) -> None:
    """Rows above the header are skipped as a title, so none of them may hold readings.

    A logger that restarts with more columns writes a second header, and the fuller one is found first.
    `above` has each such row under each separator, with the number of wanted names in it.
    """
    for first in (row for row, named in above if named and not any(map(readings, row.cells))):
        columns = [at for at, cell in enumerate(first.cells) if not keys.isdisjoint(spellings(cell))]
        later = (row for row, _ in above if row.separator == first.separator and row.row > first.row)
        if any(readings(row.cells[at]) for row in later for at in columns if at < len(row.cells)):
            raise second_header(source, first.row, header.row)
    for row, _ in above:
        if not row.cells[0].startswith("# "):
            numbers = sum(bool(readings(cell)) for cell in row.cells)
            words = sum(not means_no_value(cell) for cell in row.cells) - numbers
            # Metadata pairs each number with a word, and a lone number may be a date or a run's number.
            if numbers > words and numbers >= min(2, header.width):
                message = (
                    f"this row of numbers stands above the header in row {header.row}, and may be data. Move "
                    "it under the header, or remove it."
                )
                raise source.error(row.row, None, message)


def _early_rows(text: str, separator: str) -> Iterator[Header]:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        for row, cells in enumerate(itertools.islice(reader, MAX_TITLE_ROWS + 1), 1):
            yield Header([_clean(cell) for cell in cells[: MAX_COLUMNS + 1]], separator, row, stream.tell())
    except csv.Error:
        return  # Under the wrong separator, a quote may seem never to close.


def data_rows(source: Source, header: Header, max_rows: int) -> Rows:
    """The rows under the header, without blank rows, comments and repeats of the header."""
    if source.is_cut:
        raise _too_many_rows(source, max_rows)
    body = io.StringIO(source.text[header.end :], newline="")
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True, strict=True)
    rows: Rows = {}
    row = header.row
    try:
        for row, raw in enumerate(reader, header.row + 1):
            if len(raw) > MAX_COLUMNS + 1:
                message = f"the row has more than the limit of {MAX_COLUMNS} columns. Remove unused ones."
                raise source.error(row, None, message)
            cells = [_clean(cell) for cell in raw]
            if any(cells) and cells != header.cells and not _is_comment(cells, header):
                rows[row] = cells
            if row - header.row > MAX_ROWS or len(rows) > max_rows:
                raise _too_many_rows(source, max_rows if len(rows) > max_rows else MAX_ROWS)
    except csv.Error:
        message = (
            f"a cell is over {csv.field_size_limit()} characters long, or its quotes do not match. End a "
            'quoted cell with ", and write a quote inside it as "".'
        )
        raise source.error(row + 1, None, message) from None
    _refuse_overflow(source, rows, header)
    return rows


def _too_many_rows(source: Source, limit: int) -> InputError:
    return InputError(f"{source.name} has more than the limit of {limit} rows. Keep those that matter.")


def _is_comment(cells: list[str], header: Header) -> bool:
    # "#3" may label a row of data, so a comment has to lack numbers as well as cells.
    return (
        cells[0].startswith(("#", "```")) and len(cells) < len(header.cells) and not any(map(readings, cells))
    )


def _refuse_overflow(source: Source, rows: Rows, header: Header) -> None:
    """A stray separator moves every later cell into the wrong column."""
    width = len(header.cells)
    named = max(position for position, name in enumerate(header.cells, 1) if name)
    commas = header.separator == ","
    even = len({len(cells) for cells in rows.values()}) == 1
    for row, cells in rows.items():
        surplus = len(cells) > width and commas and not even
        if surplus or any(cells[width:]) or (len(cells) != width and any(cells[named:])):
            remedy = "Quote cells that hold a comma, decimal commas too" if commas else "Remove the extra"
            raise InputError(
                f"{source.place(row)}, column {named + 1}: the row has {len(cells)} cells, but the header "
                f"in row {header.row} has {width}. {remedy}, or name every column."
            )
