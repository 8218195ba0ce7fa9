"""From a file's bytes to its text, or to its TOML, whatever saved it."""

import codecs
import contextlib
import os
import re
import tomllib
from typing import Any

from safebo.errors import InputError

MAX_BYTES = 32 * 2**20

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_OTHER_FORMATS = (
    (b"PK\x03\x04", "a workbook or a zip archive"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
    (b"\x1f\x8b", "a gzip archive"),
    (b"SQLite format 3", "a SQLite database"),
    (b"%PDF-", "a PDF document"),
)


def read_text(path: str | os.PathLike[str], form: str = "CSV") -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file. Messages call it a `form` file."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give the path of a {form} file.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB. Split it up.")
    for signature, kind in _OTHER_FORMATS:
        if content.startswith(signature):
            raise InputError(f"{path} is {kind}, not a {form} file. Check the path, or save it as {form}.")
    try:
        padded = _decode(content).rstrip("\x1a")  # DOS tools end a file with Ctrl-Z.
    except UnicodeDecodeError:
        message = f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as {form} in UTF-8."
        raise InputError(message) from None
    # A logger that loses power leaves NULs at the end. Within a line, they may stand for a number's digits.
    text = padded.rstrip("\0\x1a")
    if "\0" in text or (text != padded and not text.endswith(("\n", "\r"))):
        line = padded.count("\n", 0, padded.index("\0")) + 1
        raise InputError(
            f"{path}, line {line}: a NUL byte is not text, so the line may be cut short. Repair or remove it."
        )
    # Files that were joined have a mark at each seam.
    return text.replace("\ufeff", "")


def read_toml(path: str | os.PathLike[str], *, exact_text: bool = False) -> dict[str, Any]:
    """No-break spaces, which web pages leave, count as spaces; with `exact_text`, only if they must."""
    text = re.sub("\r\n?", "\n", read_text(path, "TOML"))
    try:
        if exact_text:
            with contextlib.suppress(tomllib.TOMLDecodeError):
                return tomllib.loads(text)
        return tomllib.loads(text.replace("\N{NO-BREAK SPACE}", " "))
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        raise InputError(
            f"{path} is not valid TOML: {error}.{f' It reads {line!r:.80}.' if line else ''} Put straight "
            "quotes around text, and a point in decimals."
        ) from None


def _decode(content: bytes) -> str:
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return content.decode(encoding)
    start = content[:4096].rstrip(b"\0")
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4:
        return content.decode("utf-16-be" if even > odd else "utf-16-le")
    try:
        return content.decode()
    except UnicodeDecodeError:
        # By line, since one program may have appended to what another saved.
        return "".join(map(_decode_line, content.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)))


def _decode_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252")
