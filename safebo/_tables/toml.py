"""Reading a TOML file, with errors that quote the line."""

import contextlib
import os
import re
import tomllib
from typing import Any

from safebo._tables.text import as_text, read_bytes
from safebo.errors import InputError

MAX_DEPTH = 32

# Its groups are not possessive, because early releases of Python 3.11 match such groups wrongly.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]|\\.|"(?!""))*"{3,5}|\'\'\'.*?\'{3,5}|"(?:[^"\\\n]|\\.)*"?|\'[^\'\n]*+\'?|#[^\n]*''',
    re.DOTALL,
)
_DEEP_KEY = re.compile(rf"(?:\.[\w \t-]++){{{MAX_DEPTH}}}")


def read_toml(path: str | os.PathLike[str], *, exact_text: bool = False) -> dict[str, Any]:
    """No-break spaces, which web pages leave, count as spaces; with `exact_text`, only if they must."""
    text = re.sub("\r\n?", "\n", as_text(read_bytes(path, "TOML"), path, "TOML"))
    spaced = text.replace("\N{NO-BREAK SPACE}", " ")
    too_deep = InputError(
        f"{path} nests keys, tables or arrays more than {MAX_DEPTH} deep. Check that it is the right file."
    )
    # The parser's time and memory grow with the square of a key's depth, so it must not see a deep one.
    if _DEEP_KEY.search(_STRING_OR_COMMENT.sub("text", spaced)):
        raise too_deep
    try:
        content = None
        if exact_text:
            with contextlib.suppress(tomllib.TOMLDecodeError):
                content = tomllib.loads(text)
        content = tomllib.loads(spaced) if content is None else content
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1].strip() if place else ""
        remedy = "Put straight quotes around text, and a point in decimals."
        if "Cannot declare" in str(error):
            remedy = "Give a table once or, if there may be several, give each in [[double brackets]]."
        raise InputError(
            f"{path} is not valid TOML: {error}.{f' It reads {line!r:.80}.' if line else ''} {remedy}"
        ) from None
    # Otherwise an amendment that was lost in saving would seem to have been applied.
    if not content:
        raise InputError(f"{path} is empty. Check that it is the right file, and that it was saved.")
    if _is_deeper(content, MAX_DEPTH):
        raise too_deep
    return content


def _is_deeper(value: Any, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return not levels or any(_is_deeper(item, levels - 1) for item in items)
