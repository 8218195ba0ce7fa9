"""From a file to its bytes, and from those to text."""

import os
import re
from typing import TYPE_CHECKING

from safebo.errors import InputError

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

MAX_BYTES = 32 * 2**20
MAX_CELLS = 2_000_000

WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_OTHER_FORMATS = (
    (WORKBOOK_SIGNATURES, "a workbook or a zip archive"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"SQLite format 3", "a SQLite database"),
    (b"%PDF-", "a PDF document"),
)
# A table has too few words to tell one legacy code page from another, so Windows-1252 is the only one.
_ENCODINGS = ["utf_8", "cp1252"]
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_UTF_8_LETTER = re.compile(rb"[\xc2\xc3\xce][\x80-\xbf]|\xe2[\x80\x82][\x80-\xbf]|\xef\xbb\xbf")


def read_bytes(path: str | os.PathLike[str], form: str) -> bytes:
    """Messages call the file a `form` file."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a {form} file.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB. Split it up.")
    return content


def require_few_cells(name: str, rows: int, columns: int) -> None:
    """The limit on the size of a sheet or a data frame, which have no size in bytes to go by."""
    if rows * columns > MAX_CELLS:
        raise InputError(
            f"{name} spans at least {rows:,} rows and {columns:,} columns, which is more than the limit of "
            f"{MAX_CELLS:,} cells. Remove the unused ones."
        )


def as_text(content: bytes, path: str | os.PathLike[str], form: str) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file."""
    from charset_normalizer import from_bytes

    for signature, kind in _OTHER_FORMATS:
        if content.startswith(signature):
            raise InputError(f"{path} is {kind}, not a {form} file. Check the path, or save it as {form}.")
    # Any even number of bytes passes for UTF-16, but real text in it has a zero byte in each digit.
    may_be_wide = (
        content[:2] in (b"\xff\xfe", b"\xfe\xff") or content.rstrip(b"\0").count(0) > len(content) / 20
    )
    encodings = _ENCODINGS + _WIDE_ENCODINGS * may_be_wide
    # Tables are mostly digits and punctuation, which the default threshold would take for noise.
    matches = from_bytes(content, cp_isolation=encodings, threshold=float("inf"), preemptive_behaviour=False)
    match = max(matches, key=_plausibility, default=None)
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as {form} in UTF-8.")
    if match.encoding == "cp1252" and (letter := _UTF_8_LETTER.search(content)):
        # One name in two encodings would count as two names.
        line = content.count(b"\n", 0, letter.start()) + 1
        raise InputError(
            f"{path} mixes two encodings: line {line} is UTF-8, and another is not. Save all of it in UTF-8."
        )
    padded = str(match).rstrip("\x1a")  # DOS tools end a file with Ctrl-Z.
    # A logger that loses power leaves NULs at the end. Within a line, they may stand for a number's digits.
    text = padded.rstrip("\0\x1a")
    if "\0" in text or (text != padded and not text.endswith(("\n", "\r"))):
        line = padded.count("\n", 0, padded.index("\0")) + 1
        raise InputError(
            f"{path}, line {line}: a NUL byte is not text, so the line may be cut short. Repair or remove it."
        )
    # Files that were joined have a byte order mark at each seam.
    return text.replace("\ufeff", "")


def _plausibility(match: "CharsetMatch") -> tuple[bool, bool, bool]:
    """The library ranks by how much a text looks like prose. A table has lines, and valid UTF-8 is UTF-8."""
    text = str(match).rstrip("\0")
    return "\n" in text or "\r" in text, "\0" not in text, "utf_8" in match.could_be_from_charset
