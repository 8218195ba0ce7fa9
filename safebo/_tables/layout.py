"""Finding a table in a file's text: its separator, its header and its rows of data."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from safebo._tables.numerals import readings
from safebo.errors import InputError

MAX_ROWS = 200_000
MAX_COLUMNS = 1000
MAX_TITLE_ROWS = 100

_SEPARATORS = (",", ";", "\t", "|")
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")


def protect(text: str) -> str:
    """Text that a spreadsheet will not run as a formula. Reading takes the added apostrophe off again."""
    return f"'{text}" if _FORMULA.match(text) else text


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\u200b")
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def name_key(name: str) -> str:
    """What is left of a column's name without case, spacing, and the # that loggers put before a header."""
    return re.sub(r"[\s_]+|(?<=\w)-(?=\w)", "", unicodedata.normalize("NFKC", name).casefold()).lstrip("#")


@dataclass(frozen=True)
class Header:
    cells: list[str]
    separator: str
    row: int
    end: int  # where the data begins in the text

    @property
    def width(self) -> int:
        return sum(map(bool, self.cells))


def find_header(source: str, text: str, names: Sequence[str]) -> Header:
    """The early row that holds most of `names`; among equals, the first that is shaped like a header."""
    keys = {name_key(name) for name in names}

    def merit(header: Header) -> tuple[int, bool, int]:
        worded = not any(map(readings, header.cells))
        return len(keys.intersection(map(name_key, header.cells))), worded, header.width

    rows = [row for separator in _SEPARATORS for row in _early_rows(text, separator) if row.width]
    if not rows:
        raise InputError(f"{source} has no header. Give a row of column names, then the rows of data.")
    header = max(rows, key=merit)
    # A logger that restarts with more columns writes a second header. The rows above it are no title.
    first = min((row for row in rows if merit(row)[:2] == merit(header)[:2]), key=lambda row: row.row)
    between = [row for row in rows if first.row < row.row < header.row and row.separator == first.separator]
    if merit(header)[0] > 1 and any(readings(cell) for row in between for cell in row.cells):
        raise InputError(
            f"{source}, row {header.row}: this header differs from the header in row {first.row}. Put each "
            "table in a file of its own."
        )
    if len(header.cells) > MAX_COLUMNS:
        raise InputError(f"{source} has more than the limit of {MAX_COLUMNS} columns. Remove unused ones.")
    # A lone column has no separator, so a comma in its data is a decimal mark.
    return header if len(header.cells) > 1 else Header(header.cells, ";", header.row, header.end)


def _early_rows(text: str, separator: str) -> Iterator[Header]:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        for row, cells in enumerate(itertools.islice(reader, MAX_TITLE_ROWS + 1), 1):
            yield Header([_clean(cell) for cell in cells[: MAX_COLUMNS + 1]], separator, row, stream.tell())
    except csv.Error:
        return  # Under the wrong separator, a quote may seem never to close.


def data_rows(source: str, text: str, header: Header) -> dict[int, list[str]]:
    """The cells by row number, without blank rows, comments and repeats of the header."""
    body = text[header.end :]
    reader = csv.reader(
        io.StringIO(body, newline=""), delimiter=header.separator, skipinitialspace=True, strict=True
    )
    rows: dict[int, list[str]] = {}
    row = header.row
    try:
        for row, raw in enumerate(reader, header.row + 1):
            if row - header.row > MAX_ROWS:
                raise InputError(f"{source} has more than the limit of {MAX_ROWS} rows. Split it up.")
            cells = [_clean(cell) for cell in raw]
            if any(cells) and cells != header.cells and not _is_comment(cells, header):
                rows[row] = cells
    except csv.Error:
        raise InputError(
            f"{source}, row {row + 1}: a cell is over {csv.field_size_limit()} characters long, or its "
            'quotes do not match. End a quoted cell with ", and write a quote inside it as "".'
        ) from None
    _refuse_overflow(source, rows, header)
    return rows


def _is_comment(cells: list[str], header: Header) -> bool:
    # "#3" may label a row of data, so a comment has to lack numbers as well as cells.
    return (
        cells[0].startswith(("#", "```")) and len(cells) < len(header.cells) and not any(map(readings, cells))
    )


def _refuse_overflow(source: str, rows: dict[int, list[str]], header: Header) -> None:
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
                f"{source}, row {row}, column {named + 1}: the row has {len(cells)} cells, but the header "
                f"in row {header.row} has {width}. {remedy}, or name every column."
            )
