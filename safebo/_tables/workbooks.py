"""The sheets of an .xlsx file, with what a cell's value alone does not tell: formats, merges, hidden rows."""

import functools
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from xml.etree import ElementTree

from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import ARC_STYLE, SHEET_MAIN_NS

from safebo._tables.text import MAX_BYTES, MAX_CELLS, require_few_cells
from safebo.errors import InputError

_MAX_UNPACKED_BYTES = 8 * MAX_BYTES
_SPARE_ROWS = 1000  # Room for a title, units and repeats of the header, which are not data.
_XML = f"{{{SHEET_MAIN_NS}}}"
# Quoted text, escaped characters, padding, colours and currencies: none changes the number that is shown.
_DECORATION = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]')
_IN_THOUSANDS = re.compile(r"[0#?]\.?,+(?![,0#?])")
_UNCALCULATED = (
    "the formula has never been calculated, so the file holds no value for it. Recalculate the workbook in a "
    "spreadsheet program, and save it."
)

Place = tuple[int, int]
"""A row and a column, counted from 1."""


@dataclass
class Sheet:
    """A sheet's cells that are not empty.

    Attributes:
        faults: Why a cell cannot be read. That matters only if its column is wanted.
        is_cut: Whether it has too many rows, so that only the first were read.
    """

    title: str
    cells: dict[Place, Any] = field(default_factory=dict)
    faults: dict[Place, str] = field(default_factory=dict)
    hidden_rows: set[int] = field(default_factory=set)
    is_cut: bool = False

    @property
    def shape(self) -> Place:
        return max((row for row, _ in self.cells), default=0), max((at for _, at in self.cells), default=0)

    def rows(self) -> Iterable[list[Any]]:
        height, width = self.shape
        return ([self.cells.get((row + 1, at + 1), "") for at in range(width)] for row in range(height))


def read_sheets(name: str, content: bytes, title: str | None, max_rows: int) -> list[Sheet]:
    """The sheet with this title, or else every visible one. `name` is the file's, for messages."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_BYTES:
                limit = f"{_MAX_UNPACKED_BYTES // 2**20} MB"
                raise InputError(f"{name} unpacks to more than the limit of {limit}. Save the sheet as CSV.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # They are about what saving would lose.
            return _read_sheets(name, content, title, max_rows)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a file that it cannot parse.
        raise InputError(
            f"Cannot read {name} as a workbook. Only .xlsx and .xlsm files are read, undamaged and without a "
            "password. Save an .xls, .xlsb or .ods file as .xlsx or CSV, and unpack an archive."
        ) from error


def _read_sheets(name: str, content: bytes, title: str | None, max_rows: int) -> list[Sheet]:
    # Loading it for editing would parse every sheet and chart, and fill merged ranges of any size.
    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    reader.read()
    if not reader.wb.worksheets:
        raise InputError(
            f"{name} has no sheet that can be read. Save it as an ordinary .xlsx file, or as CSV."
        )
    parts = {each.name: link.target for each, link in reader.parser.find_sheets()}
    book = ElementTree.fromstring(reader.archive.read(reader.parser.workbook_part_name))
    awaits_calculation = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book)
    sheets, scaling_rules = [], _scaling_rules(reader.archive)
    for worksheet in _chosen(name, reader.wb.worksheets, title):
        where, part = f"{name}, sheet {worksheet.title!r}", reader.archive.read(parts[worksheet.title])
        if part.count(b"</v>") > MAX_CELLS:  # Parsing that many would take most of a minute.
            raise InputError(f"{where} has more than the limit of {MAX_CELLS:,} cells. Remove unused ones.")
        sheet = _read_values(where, worksheet, max_rows)
        if not sheet.is_cut:
            _read_layout(sheet, part, awaits_calculation, scaling_rules)
        require_few_cells(where, *sheet.shape)
        sheets.append(sheet)
    return sheets


def _chosen(name: str, worksheets: list[Any], title: str | None) -> list[Any]:
    if title is None:
        return [each for each in worksheets if each.sheet_state == "visible"]
    for each in worksheets:
        if each.title.strip().casefold() == str(title).strip().casefold():
            return [each]
    titles = ", ".join(repr(each.title) for each in worksheets)
    raise InputError(f"{name} has no sheet {title!r:.60}. Name one of: {titles}.")


@functools.lru_cache(maxsize=256)
def _scaling(number_format: str) -> tuple[bool, bool]:
    """Whether a format shows a number as a percentage, and whether in thousands or millions."""
    bare = _DECORATION.sub("", number_format)
    return "%" in bare, bool(_IN_THOUSANDS.search(bare))


def _read_values(name: str, worksheet: Any, max_rows: int) -> Sheet:
    worksheet.reset_dimensions()  # The stated size may be too small, which would cut rows off.
    sheet, width = Sheet(worksheet.title), 0
    rows = filter(None, ([each for each in row if each.value not in (None, "")] for row in worksheet.rows))
    for cells in itertools.islice(rows, max_rows + _SPARE_ROWS):
        width = max(width, cells[-1].column)
        require_few_cells(name, cells[-1].row, width)
        for cell in cells:
            _read_cell(sheet, cell)
    sheet.is_cut = next(rows, None) is not None
    return sheet


def _read_cell(sheet: Sheet, cell: Any) -> None:
    place, is_formatted = (cell.row, cell.column), cell.data_type == "n" and cell.has_style
    is_percentage, is_in_thousands = _scaling(cell.number_format if is_formatted else "")
    sheet.cells[place] = f"{100 * cell.value:.15g}%" if is_percentage else cell.value
    if is_in_thousands:
        sheet.faults[place] = (
            f"the cell holds {cell.value}, but its format shows it in thousands or millions, and either "
            "could be meant. Format the cell as a plain number."
        )


def _scaling_rules(archive: zipfile.ZipFile) -> set[str]:
    """The ids of the conditional formats that would show a number scaled."""
    if ARC_STYLE not in archive.namelist():
        return set()
    styles = ElementTree.fromstring(archive.read(ARC_STYLE)).iterfind(f"{_XML}dxfs/{_XML}dxf")
    return {
        str(at)
        for at, style in enumerate(styles)
        if any(any(_scaling(each.get("formatCode", ""))) for each in style.iterfind(f"{_XML}numFmt"))
    }


def _read_layout(sheet: Sheet, part: bytes, awaits_calculation: bool, scaling_rules: set[str]) -> None:
    """Add what openpyxl's streaming reader passes over: hidden rows, formulas, merges and conditions."""
    row, merges = 0, []
    for _, element in ElementTree.iterparse(io.BytesIO(part)):
        if element.tag == f"{_XML}mergeCell":
            merges.append(CellRange(element.attrib["ref"]))
        elif element.tag == f"{_XML}conditionalFormatting":
            if any(rule.get("dxfId") in scaling_rules for rule in element):
                _refuse_numbers(sheet, element.attrib["sqref"])
        elif element.tag == f"{_XML}row":
            row, column = int(element.get("r", row + 1)), 0
            if element.get("hidden") in ("1", "true") or float(element.get("ht", 1)) == 0:
                sheet.hidden_rows.add(row)
            for cell in element.iterfind(f"{_XML}c"):
                column = coordinate_to_tuple(cell.attrib["r"])[1] if "r" in cell.attrib else column + 1
                if _is_uncalculated(cell, awaits_calculation):
                    sheet.cells[row, column], sheet.faults[row, column] = "#N/A", _UNCALCULATED
            element.clear()
    _fill_merged(sheet, merges)


def _refuse_numbers(sheet: Sheet, references: str) -> None:
    for area in map(CellRange, references.split()):
        for (row, column), value in sheet.cells.items():
            is_inside = area.min_row <= row <= area.max_row and area.min_col <= column <= area.max_col
            if is_inside and isinstance(value, int | float):
                sheet.faults[row, column] = (
                    f"the cell holds {value}, but a conditional format may show it as a percentage or in "
                    "thousands, and either could be meant. Remove that format."
                )


def _is_uncalculated(cell: ElementTree.Element, awaits_calculation: bool) -> bool:
    """A program that writes formulas stores no value, or else a 0 and a request to calculate on opening."""
    if cell.find(f"{_XML}f") is None:
        return False
    stored = cell.findtext(f"{_XML}v")
    is_empty_text = cell.get("t") == "str" and not awaits_calculation
    return (awaits_calculation and stored == "0") if stored else not is_empty_text


def _fill_merged(sheet: Sheet, merges: list[CellRange]) -> None:
    """A merged cell counts in each of its rows, but only in its first column: a wide title is no header."""
    height, _ = sheet.shape
    for merge in merges:
        first = merge.min_row, merge.min_col
        for by_place in (sheet.cells, sheet.faults):
            if first in by_place:
                for row in range(merge.min_row, min(merge.max_row, height) + 1):
                    by_place[row, merge.min_col] = by_place[first]
