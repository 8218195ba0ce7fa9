"""Outputs that have a size. Users give and get a list; the log and the model have `name[0]` and so on."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.problem.values import about, describe, listed, plain, respelled

Sizes = Mapping[str, int]

_ELEMENT = re.compile(r"(.+)\[(0|[1-9][0-9]*)\]")
_MOST_DESCRIBED = 4


def element_names(name: str, size: int) -> list[str]:
    return [f"{name}[{at}]" for at in range(size)]


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def one_for_each(field: str, value: Any, size: int) -> list[Any]:
    items = listed(field, value, f"{size} numbers")
    if len(items) != size:
        raise InputError(f"{field} has {len(items)} values, but its size is {size}. Give {size}.")
    return items


def spread(sizes: Sizes, given: Mapping[str, Any], *, one_for_all: bool = False) -> dict[str, Any]:
    """`given`, with each list under the names of its elements. None stands for all of them."""
    found: dict[str, Any] = {}
    for name, value in given.items():
        entries = {name: value}
        if (name := respelled(name, sizes)) in sizes:
            size = sizes[name]
            is_for_all = not is_list(value) and (one_for_all or size == 1 or _is_no_number(plain(value)))
            with about(name):
                items = [value] * size if is_for_all else one_for_each(name, value, size)
            entries = dict(zip(element_names(name, size), items, strict=True))
        if twice := entries.keys() & found.keys():
            raise InputError(f"{min(twice)} is given twice. Give it once.")
        found |= entries
    return found


def _is_no_number(value: Any) -> bool:
    """A sensor that was off, or a run that diverged, has no list to give."""
    return value is None or value in ("inf", "-inf") or (isinstance(value, float) and not np.isfinite(value))


class ByOutput(dict[str, Any]):
    """Results by output. An element can be looked up too, by the name that alarms and `violations` use."""

    def __missing__(self, name: str) -> Any:
        match = _ELEMENT.fullmatch(name) if isinstance(name, str) else None
        if match is None or not is_list(whole := super().get(match[1])):
            raise KeyError(name)
        try:
            return whole[..., int(match[2])] if isinstance(whole, np.ndarray) else whole[int(match[2])]  # type: ignore[index]
        except IndexError:
            raise KeyError(name) from None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


def gathered(sizes: Sizes, flat: Mapping[str, Any]) -> dict[str, Any]:
    """The reverse of `spread`, with None for an element that is left out. Arrays gain a last axis."""
    if not sizes:
        return dict(flat)
    found = ByOutput()
    for name, value in flat.items():
        match = _ELEMENT.fullmatch(name)
        if match is None or int(match[2]) >= sizes.get(match[1], 0):
            found[name] = value
        elif match[1] not in found:
            items: list[Any] = list(map(flat.get, element_names(match[1], sizes[match[1]])))
            found[match[1]] = np.stack(items, axis=-1) if isinstance(value, np.ndarray) else items
    return found


def at_setting(table: Mapping[str, Any], names: Iterable[str], at: int) -> dict[str, Any]:
    """One setting's figures from a table of a prediction, by element."""
    return {name: table[name][at] for name in names}


def describe_readings(flat: Mapping[str, Any]) -> str:
    """As `describe`, but with only the first few elements of each output."""
    parts = []
    for _, run in itertools.groupby(flat.items(), lambda item: _ELEMENT.sub(r"\1", item[0])):
        items = list(run)
        more = f" and {len(items) - _MOST_DESCRIBED} more" if len(items) > _MOST_DESCRIBED else ""
        parts.append(describe(dict(items[:_MOST_DESCRIBED])) + more)
    return ", ".join(parts)
