"""Writing CSV that a spreadsheet opens safely, and that reads back as it was."""

import csv
import io
import math
import numbers
import os
import re
from collections.abc import Iterable, Sequence

from safebo._files import write_atomically
from safebo.errors import InputError

_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")


def protect(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unprotect(cell: str) -> str:
    """Take off the apostrophe that `protect` added."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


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
