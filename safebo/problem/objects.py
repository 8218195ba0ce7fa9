"""Kernels, rules, widths and certificates as JSON.

Only safebo's own classes are ever rebuilt from a file. Of anything else the name and numbers are stored, so
that the object is recognized when the user passes it again.
"""

import dataclasses
import functools
from typing import Any, cast

import jax
import numpy as np

from safebo import confidence, kernels, rules, safety, targets
from safebo.errors import InputError, unknown_name
from safebo.lipschitz import Lipschitz


@dataclasses.dataclass(frozen=True)
class Absent:
    """Stands for the user's own code in a study that was opened without it."""

    record: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.record["custom"])


class _NotOurs(Exception):
    pass


@functools.cache
def _classes() -> dict[str, type]:
    modules = (confidence, kernels, rules, safety, targets)
    found = {name: getattr(module, name) for module in modules for name in module.__all__}
    return {name: each for name, each in found.items() if isinstance(each, type)} | {"Lipschitz": Lipschitz}


def _encode_ours(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [_encode_ours(item) for item in value]
    if _classes().get(type(value).__name__) is not type(value):
        raise _NotOurs
    fields = (field.name for field in dataclasses.fields(cast(Any, value)) if field.init)
    return {"class": type(value).__name__} | {name: _encode_ours(getattr(value, name)) for name in fields}


def encode(value: Any) -> Any:
    if isinstance(value, Absent):
        return value.record
    if isinstance(value, dict):
        return value
    try:
        return _encode_ours(value)
    except _NotOurs:
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(value) if not callable(leaf)]
        return {
            "custom": getattr(value, "__name__", type(value).__name__),
            "numbers": [leaf.tolist() for leaf in leaves if leaf.dtype.kind in "biuf"],
        }


def encode_part(part: Any) -> Any:
    """As `encode`, but a rule named module:Name is the user's code too, which a file must never import."""
    return {"custom": part} if isinstance(part, str) and ":" in part else encode(part)


def decode(record: Any) -> Any:
    if isinstance(record, list):
        return [decode(item) for item in record]
    if not isinstance(record, dict):
        return record
    if "custom" in record:
        return Absent(record)
    fields = {name: decode(value) for name, value in record.items()}
    name = str(fields.pop("class", None))
    if name not in _classes():
        raise unknown_name("class", name, _classes())
    try:
        return _classes()[name](**fields)
    except TypeError as error:
        raise InputError(f"Cannot build a {name}: {error}. Check its fields.") from error
