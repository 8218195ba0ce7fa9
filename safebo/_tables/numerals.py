"""Numbers as different countries write them. One that could be read in two ways is never guessed."""

import math
import re
import unicodedata
from collections.abc import Iterable

_OTHER_MARK = {".": ",", ",": "."}
_PLAIN = str.maketrans({"−": "-", "–": "-", "’": "'"})
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+[{mark}]?\d*|[{mark}]\d+)(?:[eE][+-]?\d+)?"
        rf"|[1-9]\d{{0,2}}([{other} '])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d*)?)",
        re.ASCII,
    )
    for mark, other in _OTHER_MARK.items()
}
_AS_PYTHON = {
    mark: str.maketrans({mark: ".", other: None, " ": None, "'": None}) for mark, other in _OTHER_MARK.items()
}
_LONGEST_NUMBER = 400
_NO_VALUE = frozenset({"na", "n/a", "n.a.", "#n/a", "null", "-", "--", "–", "—"})
_FAILED_VALUE = re.compile(
    r"[+-]?(nan|inf|infinity|∞)|#(div/0!|value!|num!|ref!|name\?|null!|spill!|calc!|#+)", re.IGNORECASE
)

Readings = dict[str, float]
"""A cell's value under each decimal mark that makes it a number."""


def readings(cell: str) -> Readings:
    if len(cell) > _LONGEST_NUMBER:
        return {}
    if not cell.isascii():
        # Only other widths of a character are folded: 10² must not become 102.
        cell = "".join(map(_usual_width, cell)).translate(_PLAIN)
    return {
        mark: float(cell.translate(_AS_PYTHON[mark]))
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }


def _usual_width(character: str) -> str:
    if unicodedata.decomposition(character).startswith("<wide>") or character.isspace():
        return unicodedata.normalize("NFKC", character)
    return character


def means_no_value(cell: str) -> bool:
    return not cell or cell.casefold() in _NO_VALUE


def stands_for_number(cell: str) -> bool:
    """Whether a cell that is no number still belongs among numbers, and so does not make a column text."""
    return means_no_value(cell) or bool(_FAILED_VALUE.fullmatch(cell)) or _is_percentage(cell)


def _is_percentage(cell: str) -> bool:
    return cell.endswith("%") and bool(readings(cell[:-1].strip()))


def marks_shown(cells: Iterable[Readings]) -> set[str]:
    """The decimal marks that some cell can only be read with."""
    return {mark for cell in cells if len(cell) == 1 for mark in cell}


def to_number(cell: str, values: Readings, column_marks: set[str], file_marks: set[str]) -> float:
    """The cell's value, or a ValueError that says what to write in its place.

    In 1,234 the comma is a decimal mark if the column, or failing that the file, uses no other. Only
    the column itself can show that it separates thousands: columns may come from different instruments.
    """
    if _is_percentage(cell):
        raise ValueError(
            f"{cell!r} could be a percentage or a fraction. Write it without the % sign, in the unit that "
            "you stated; in a spreadsheet, format the cell as a plain number."
        )
    if not values:
        raise ValueError(f"{cell!r:.60} is not a number. Write a finite number, without a unit.")
    if len(set(values.values())) == 1:
        value = next(iter(values.values()))
        if not math.isfinite(value):
            raise ValueError(f"{cell!r:.60} is too large. Write a number below 1e308.")
        return value
    written = "," if "," in cell else "."
    if len(column_marks) == 1:
        return values[next(iter(column_marks))]
    if file_marks == {written}:
        return values[written]
    whole = f"{values[_OTHER_MARK[written]]:.0f}"
    raise ValueError(
        f"{cell!r} could be {values[written]:g} or {whole}. Write {cell}0 for the first, or {whole} for "
        "the second."
    )
