"""A CSV file, a workbook's sheet or a pandas object as CSV text, so that one reader treats them alike."""

import csv
import io
import numbers
import os
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from safebo._tables.text import MAX_BYTES, WORKBOOK_SIGNATURES, as_text, read_bytes
from safebo._tables.writing import protect
from safebo.errors import InputError

_MAX_CELLS = 2_000_000
_MAX_UNPACKED_BYTES = 8 * MAX_BYTES
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


@dataclass(frozen=True)
class Source:
    """A table's text, and how messages name it.

    Attributes:
        index: For a data frame, the label of each row of the text; None for its header.
    """

    name: str
    text: str
    index: list[Any] | None = None
    sheet: str | None = None

    def place(self, row: int, column: str | None = None) -> str:
        where = f", row {row}"
        if self.index is not None:
            where = "" if self.index[row - 1] is None else f", index {self.index[row - 1]!r}"
        return f"{self.name}{where}" + ("" if column is None else f", column {column!r}")

    def error(self, row: int, column: str | None, message: str) -> InputError:
        return InputError(f"{self.place(row, column)}: {message}")


def is_frame(value: Any) -> bool:
    """Whether it is a pandas DataFrame or Series. Asking does not import pandas."""
    return hasattr(value, "iloc") and hasattr(value, "to_csv")


def open_sources(table: Any, sheet: str | None = None) -> list[Source]:
    """The table at a path or in a pandas object. A workbook has one for each visible sheet with data.

    A file is recognized by its content, whatever its name.
    """
    name, content = (
        ("The data frame", b"") if is_frame(table) else (os.fspath(table), read_bytes(table, "CSV"))
    )
    if content.startswith(WORKBOOK_SIGNATURES):
        return _from_workbook(name, content, sheet)
    if sheet is not None:
        raise InputError(f"{name} is not a workbook, so it has no sheet {sheet!r}. Leave the sheet out.")
    return [_from_frame(name, table) if is_frame(table) else Source(name, as_text(content, name, "CSV"))]


def _cell(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return protect(str(value))
    # A workbook holds the gear 2 as 2.0. And the number 1.234 must never be read as a thousand and more.
    text = str(value).removesuffix(".0")
    return f"{text}0" if _LIKE_THOUSANDS.fullmatch(text) else text


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def _require_few_cells(name: str, rows: int, columns: int) -> None:
    if rows * columns > _MAX_CELLS:
        raise InputError(
            f"{name} spans {rows:,} rows and {columns:,} columns, which is more than the limit of "
            f"{_MAX_CELLS:,} cells. Remove the unused ones."
        )


def _from_frame(name: str, frame: Any) -> Source:
    """A Series is one row. A named index counts as columns, and further levels of the header as units."""
    frame = frame.to_frame().T if frame.ndim == 1 else frame
    _require_few_cells(name, *frame.shape)
    index = [None] * frame.columns.nlevels + frame.index.tolist()
    if named := [level for level in frame.index.names if level is not None and level not in frame.columns]:
        frame = frame.reset_index(named)
    header = [frame.columns.get_level_values(level) for level in range(frame.columns.nlevels)]
    columns = [
        ["" if missing else value for value, missing in zip(column.array, column.isna(), strict=True)]
        for _, column in frame.items()
    ]
    return Source(name, _as_csv([*header, *zip(*columns, strict=True)]), index)


def _from_workbook(name: str, content: bytes, sheet: str | None) -> list[Source]:
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum
    except ImportError:
        raise InputError(
            f"{name} is a workbook, which needs the excel extra. Run `pip install 'safebo[excel]'`, or save "
            "the sheet as CSV."
        ) from None
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                    limit = f"{_MAX_UNPACKED_BYTES // 2**20} MB"
                    raise InputError(
                        f"{name} unpacks to more than the limit of {limit}. Save the sheet as CSV."
                    )
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = [each for each in workbook.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            names = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
        else:
            names = [_named_sheet(name, sheet, [each.name for each in sheets])]
        found = (_from_sheet(name, workbook.get_sheet_by_name(each)) for each in names)
        return [source for source in found if source.text] or [Source(name, "")]
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"Cannot read {name} as a workbook: {error}. If it is an archive, unpack it; if it has a "
            "password, save the sheet as CSV."
        ) from None


def _from_sheet(name: str, cells: Any) -> Source:
    name, (last_row, last_column) = f"{name}, sheet {cells.name!r}", cells.end or (0, 0)
    _require_few_cells(name, last_row + 1, last_column + 1)
    return Source(name, _as_csv(cells.to_python(skip_empty_area=False)), sheet=cells.name)


def _named_sheet(name: str, sheet: str, names: list[str]) -> str:
    for each in names:
        if each.strip().casefold() == str(sheet).strip().casefold():
            return each
    raise InputError(f"{name} has no sheet {sheet!r:.60}. Name one of: {', '.join(map(repr, names))}.")
