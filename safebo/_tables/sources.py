"""A CSV file, a workbook's sheet or a pandas object as CSV text, so that one reader treats them alike."""

import csv
import enum
import io
import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from safebo._tables.text import WORKBOOK_SIGNATURES, as_text, read_bytes, require_few_cells
from safebo._tables.writing import protect
from safebo.errors import InputError

_LISTED_ROWS = 20
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class Source:
    """A table's text, and how messages name it.

    Attributes:
        index: For a data frame, the label of each row of the text; None for its header.
        faults: For a sheet, why a cell cannot be read, by its row and column, counted from 1.
        is_cut: Whether a sheet has too many rows, so that the text holds only the first.
    """

    name: str
    text: str
    index: list[Any] | None = None
    sheet: str | None = None
    faults: Mapping[tuple[int, int], str] = field(default_factory=dict)
    hidden_rows: Collection[int] = ()
    is_cut: bool = False

    def place(self, row: int, column: str | None = None) -> str:
        where = f", row {row}"
        if self.index is not None:
            where = "" if self.index[row - 1] is None else f", index {self.index[row - 1]!r}"
        return f"{self.name}{where}" + ("" if column is None else f", column {column!r}")

    def places(self, rows: Sequence[int]) -> str:
        """Such as "log.csv, rows 4, 7"."""
        if len(rows) == 1:
            return self.place(rows[0])
        labels = [str(row) if self.index is None else repr(self.index[row - 1]) for row in rows]
        more = f" and {len(rows) - _LISTED_ROWS} more" if len(rows) > _LISTED_ROWS else ""
        listed = ", ".join(labels[:_LISTED_ROWS]) + more
        return f"{self.name}, {'rows' if self.index is None else 'index'} {listed}"

    def error(self, row: int, column: str | None, message: str) -> InputError:
        return InputError(f"{self.place(row, column)}: {message}")


def is_frame(value: Any) -> bool:
    """Whether it is a pandas DataFrame or Series. Asking does not import pandas."""
    return hasattr(value, "iloc") and hasattr(value, "to_csv")


def open_sources(table: Any, sheet: str | None, max_rows: int) -> list[Source]:
    """The table at a path or in a pandas object. A workbook has one for each visible sheet with data.

    A file is recognized by its content, whatever its name.
    """
    name, content = (
        ("The data frame", b"") if is_frame(table) else (os.fspath(table), read_bytes(table, "CSV"))
    )
    if content.startswith(WORKBOOK_SIGNATURES):
        return _from_workbook(name, content, sheet, max_rows)
    if sheet is not None:
        raise InputError(f"{name} is not a workbook, so it has no sheet {sheet!r}. Leave the sheet out.")
    return [_from_frame(name, table) if is_frame(table) else Source(name, as_text(content, name, "CSV"))]


def _cell(value: Any) -> str:
    if isinstance(value, enum.IntEnum):  # Such as a trial's state, whose number means nothing by itself.
        return value.name
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return protect(str(value))
    # A workbook holds the gear 2 as 2.0. And the number 1.234 must never be read as a thousand and more.
    text = str(value).removesuffix(".0")
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _from_frame(name: str, frame: Any) -> Source:
    """A Series is one row. A named index counts as columns, and further levels of the header as units."""
    frame = frame.to_frame().T if frame.ndim == 1 else frame
    require_few_cells(name, *frame.shape)
    index = [None] * frame.columns.nlevels + frame.index.tolist()
    if named := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(named)
    header = [frame.columns.get_level_values(level) for level in range(frame.columns.nlevels)]
    columns = [
        ["" if missing else value for value, missing in zip(column.array, column.isna(), strict=True)]
        for _, column in frame.items()
    ]
    return Source(name, _as_csv([*header, *zip(*columns, strict=True)]), index)


def _from_workbook(name: str, content: bytes, title: str | None, max_rows: int) -> list[Source]:
    if find_spec("openpyxl") is None:
        raise InputError(
            f"{name} is a workbook, which needs the excel extra. Run `pip install 'safebo[excel]'`, or save "
            "the sheet as CSV."
        )
    from safebo._tables.workbooks import read_sheets

    return [
        Source(
            f"{name}, sheet {sheet.title!r}",
            _as_csv(sheet.rows()),
            sheet=sheet.title,
            faults=sheet.faults,
            hidden_rows=sheet.hidden_rows,
            is_cut=sheet.is_cut,
        )
        for sheet in read_sheets(name, content, title, max_rows)
        if sheet.cells
    ] or [Source(name, "")]
