"""Reading .npy files without ever unpickling."""

import os
import tokenize

import numpy as np

from safebo.errors import InputError

_SAVE = "Save a numeric array with numpy.save."


def load(path: str | os.PathLike[str]) -> np.ndarray:
    """The array in a .npy file, memory-mapped and read-only. Pickles are refused: they can run code."""
    try:
        with open(path, "rb") as file:
            start = file.read(256)
        if start.startswith(b"\x93NUMPY"):
            return np.load(path, mmap_mode="r", allow_pickle=False)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, EOFError, SyntaxError, TypeError, tokenize.TokenError) as error:
        if b"'|O'" in start:
            raise InputError(f"{path} holds pickled objects, which are never loaded. {_SAVE}") from None
        raise InputError(f"{path} is cut short or damaged ({error}). Save it again.") from None
    if start.startswith(b"\x80"):
        raise InputError(f"{path} is a pickle, which is never loaded, since it can run code. {_SAVE}")
    if start.startswith(b"PK"):
        raise InputError(f"{path} is an archive (.npz or .pt), not a single array. {_SAVE}")
    raise InputError(f"{path} is {'not a .npy file' if start else 'empty'}. {_SAVE}")
