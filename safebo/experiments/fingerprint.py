"""A digest of a user's task or rule, by which a result folder notices that it has changed.

An object of safebo's own counts by its class's name and by the fields that differ from their defaults. So
such a class may gain, lose or reorder fields that have defaults. A new name for the class or for a field
needs only a higher `folder.VERSION`, which makes `migration` check older folders by their runs.
"""

import argparse
import dataclasses
import enum
import functools
import hashlib
import inspect
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

_PLAIN = (bool, int, float, complex, str, bytes, type(None))
_OWN_OBJECT = "(an object of safebo's)"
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
    return _digest(value, {})


def holds_own_objects(value: Any) -> bool:
    """Whether a digest depends on safebo's classes. One that does not is the same in every release."""
    return any(part is _OWN_OBJECT for part in _parts(value, {}))


def _digest(value: Any, open_ones: dict[int, Any]) -> str:
    digest = hashlib.sha256()
    for part in _parts(value, open_ones):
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
        if array.dtype == object:
            yield from _parts(array.tolist(), open_ones)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(fingerprint, value))
    elif id(value) not in open_ones:
        open_ones[id(value)] = value
        for child in _children(value, open_ones):
            yield from _parts(child, open_ones)
        del open_ones[id(value)]


def _children(value: Any, open_ones: dict[int, Any]) -> list[Any]:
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
        return [value.__qualname__, *_users_methods(value), *_class_attributes(value)]
    if dataclasses.is_dataclass(value):
        return [type(value), *_field_values(value, open_ones)]
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, types.FunctionType):
        return _function_children(value)
    fields = getattr(value, "__dict__", None) if _users_methods(type(value)) else None
    return [type(value), getattr(value, "__name__", None), fields, *([] if fields else _state(value))]


def _field_values(value: Any, open_ones: dict[int, Any]) -> list[Any]:
    """The user's fields, whose defaults may be edited, and by name those of safebo's that were set."""
    bases = [base for base in type(value).__mro__ if base.__module__.partition(".")[0] == "safebo"]
    own = [field for base in bases if dataclasses.is_dataclass(base) for field in dataclasses.fields(base)]
    others, stated = [], {}
    for field in dataclasses.fields(value):
        held = getattr(value, field.name, None)
        default = field.default_factory() if callable(field.default_factory) else field.default
        if field not in own:
            others.append(held)
        elif type(held) is not type(default) or _digest(held, open_ones) != fingerprint(default):
            stated[field.name] = held
    return [*others, _OWN_OBJECT, sorted(stated.items())] if bases else others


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
    """Without methods and fields, which count elsewhere, and without Python's own bookkeeping."""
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
    reached = _module_attributes([*captured, *read], _names(code))
    return [code, function.__defaults__, function.__kwdefaults__, captured, read, *reached]


def _names(code: types.CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names(each))
    return [*code.co_names, *inner]


def _is_filled(cell: types.CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return False
    return True
