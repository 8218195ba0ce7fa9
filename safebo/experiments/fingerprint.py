"""A digest of a user's task or rule, by which a result folder notices that it has changed.

A digest is OUTLINE, or OUTLINE+DETAILS where there are details: attributes of the user's classes, modules and
plain objects, and tables. Folders may hold an outline alone, so what goes into that must never change.
"""

import argparse
import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from safebo._pytrees import ADDED_LATER

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_PACKAGE = Path(__file__).parent.parent
# In a checkout, safebo/envs is a link to envs/.
_LIBRARIES = (_PACKAGE, (_PACKAGE / "envs").resolve(), Path(sysconfig.get_path("stdlib")))


def is_users_file(filename: str) -> bool:
    """Whether code is neither safebo's, nor Python's, nor installed."""
    if (
        filename.startswith(("<frozen", "<string"))
        or "site-packages" in filename
        or "dist-packages" in filename
    ):
        return False
    return not any(Path(filename).is_relative_to(folder) for folder in _LIBRARIES)


class _Details(NamedTuple):
    """Children that an outline leaves out."""

    values: list[Any]


def fingerprint(value: Any) -> str:
    """Covers data, and the user's own code with the variables that it reads. Libraries count by name."""
    outline, whole = _digest(value, detailed=False), _digest(value, detailed=True)
    return outline if outline == whole else f"{outline}+{whole}"


def agrees(stored: Any, ours: Any) -> bool:
    """Whether JSON values are equal, as far as the digests in the stored one can tell."""
    outlined = re.sub(r"(?<=[0-9a-f]{16})\+[0-9a-f]{16}", "", json.dumps(ours))
    return stored in (ours, json.loads(outlined))


def _digest(value: Any, detailed: bool) -> str:
    digest = hashlib.sha256()
    for part in _parts(value, {}, detailed):
        digest.update(part if isinstance(part, bytes) else f"{part!r};".encode())
    return digest.hexdigest()[:16]


def _parts(value: Any, open_ones: dict[int, Any], detailed: bool) -> Iterator[object]:
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        yield from (array.shape, array.dtype.name, array.tobytes() if array.dtype != object else b"")
        if detailed and array.dtype == object:
            yield from _parts(array.tolist(), open_ones, detailed)
    elif isinstance(value, _Details):
        for child in value.values if detailed else ():
            yield from _parts(child, open_ones, detailed)
    elif isinstance(value, set | frozenset):
        yield from sorted(_digest(member, detailed) for member in value)
    elif id(value) not in open_ones:
        open_ones[id(value)] = value
        for child in _children(value):
            yield from _parts(child, open_ones, detailed)
        del open_ones[id(value)]


def _children(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, type):
        name = vars(value).get("released_name", value.__qualname__)  # A class of ours may have been renamed.
        return [name, *_users_methods(value), _Details(_class_attributes(value))]
    if dataclasses.is_dataclass(value):
        return [type(value), *_field_values(value)]
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, types.FunctionType):
        return _function_children(value)
    fields = getattr(value, "__dict__", None) if _users_methods(type(value)) else None
    return [type(value), getattr(value, "__name__", None), fields, _Details([] if fields else _state(value))]


def _field_values(value: Any) -> Iterator[Any]:
    """A field added after a release counts only once it is set, so that stored digests still match."""
    for field in dataclasses.fields(value):
        held = getattr(value, field.name, None)
        if not ADDED_LATER.items() <= field.metadata.items():
            yield held
        elif type(held) is not type(field.default) or held != field.default:
            yield field.name, held


def _state(value: Any) -> list[Any]:
    """What an object holds, if it is of a kind that holds settings or data."""
    if isinstance(value, enum.Enum):
        return [value.value]
    if isinstance(value, range | slice):
        return [value.start, value.stop, value.step]
    if hasattr(type(value), "to_numpy"):  # a table or a column
        return [value.to_numpy()]
    if isinstance(value, types.SimpleNamespace | argparse.Namespace) or _is_users_class(type(value)):
        return list(getattr(value, "__dict__", {}).items())
    return []


def _is_users_module(module: Any) -> bool:
    filename = getattr(module, "__file__", None)
    return isinstance(module, types.ModuleType) and isinstance(filename, str) and is_users_file(filename)


def _is_users_class(kind: type) -> bool:
    return kind.__module__ == "__main__" or _is_users_module(sys.modules.get(kind.__module__))


def _class_attributes(kind: type) -> list[Any]:
    """Without methods and fields, which the outline has, and without Python's own bookkeeping."""
    fields = getattr(kind, "__dataclass_fields__", ())
    return [
        (name, member)
        for base in filter(_is_users_class, kind.__mro__)
        for name, member in vars(base).items()
        if not (name in fields or hasattr(member, "__get__") or re.fullmatch(r"_.*_|_abc_impl", name))
    ]


def _module_attributes(read: list[Any], names: list[str]) -> list[Any]:
    """What `names` can reach through the user's modules among `read`, as in `config.WEIGHT`."""
    modules, found = [each for each in read if _is_users_module(each)], []
    for module in modules:  # The list grows with the submodules.
        for member in (vars(module)[name] for name in names if name in vars(module)):
            if not _is_users_module(member):
                found.append(member)
            elif member not in modules:
                modules.append(member)
    return found


def _users_methods(kind: type) -> list[types.FunctionType]:
    members = (
        member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        for base in kind.__mro__
        for member in vars(base).values()
    )
    functions = (inspect.unwrap(member) for member in members if isinstance(member, types.FunctionType))
    return [
        each for each in functions if hasattr(each, "__code__") and is_users_file(each.__code__.co_filename)
    ]


def _function_children(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    captured = [cell.cell_contents for cell in function.__closure__ or () if _is_filled(cell)]
    if not (is_users_file(code.co_filename) or function.__module__ == "__main__"):
        return [function.__qualname__, captured]
    read = [function.__globals__[name] for name in _names(code) if name in function.__globals__]
    reached = _Details(_module_attributes([*captured, *read], _names(code)))
    return [code, function.__defaults__, function.__kwdefaults__, captured, read, reached]


def _names(code: types.CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each))
    return [*code.co_names, *inner]


def _is_filled(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
