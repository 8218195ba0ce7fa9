"""A digest of a user's task or rule, by which a result folder notices that it has changed."""

import dataclasses
import functools
import hashlib
import inspect
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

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


def fingerprint(value: Any) -> str:
    """Covers data, and the user's own code with the variables that it reads. Libraries count by name."""
    digest = hashlib.sha256()
    for part in _parts(value, {}):
        digest.update(part if isinstance(part, bytes) else f"{part!r};".encode())
    return digest.hexdigest()[:16]


def _parts(value: Any, open_ones: dict[int, Any]) -> Iterator[object]:
    if isinstance(value, _PLAIN):
        yield value
    elif isinstance(value, np.ndarray | np.generic | jax.Array):
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        array = np.asarray(value)
        yield from (array.shape, array.dtype.name, array.tobytes() if array.dtype != object else b"")
    elif id(value) not in open_ones:
        open_ones[id(value)] = value
        for child in _children(value):
            yield from _parts(child, open_ones)
        del open_ones[id(value)]


def _children(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return sorted(map(fingerprint, value))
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
        return [value.__qualname__, *_users_methods(value)]
    if dataclasses.is_dataclass(value):
        return [type(value), *(getattr(value, field.name, None) for field in dataclasses.fields(value))]
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, types.FunctionType):
        return _function_children(value)
    fields = getattr(value, "__dict__", None) if _users_methods(type(value)) else None
    return [type(value), getattr(value, "__name__", None), fields]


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
    return [code, function.__defaults__, function.__kwdefaults__, captured, read]


def _names(code: types.CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each))
    return [*code.co_names, *inner]


def _is_filled(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
