"""The errors that safebo raises on purpose. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable

__all__ = ["InputError", "SafeBOError", "StorageError"]


class SafeBOError(Exception):
    """Base of every error that safebo raises on purpose."""


class InputError(SafeBOError, ValueError):
    """An argument or a file's content is wrong. Nothing was changed.

    Attributes:
        field: The parameter, context or output whose value is wrong, if the error concerns just one.
    """

    field: str | None = None


class StorageError(SafeBOError):
    """A stored file cannot be read or written. It was left as it was."""


def unknown_name(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest spelling."""
    known = list(known)
    nearest = [each for each in known if each.casefold() == str(name).casefold()]
    nearest = nearest or difflib.get_close_matches(str(name), known, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(known)}.")
