"""A state in few arrays, for passing from one compiled step to the next.

A state is about a hundred small arrays in as many objects. Taking those apart, handing each to a program and
putting its results together again takes longer than a trial takes to model.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from safebo._pytrees import replace
from safebo.optimizer.core import Optimizer
from safebo.optimizer.state import State

# Larger arrays stay by themselves, so that a step can update them in place.
_MOST_JOINED_ENTRIES = 1024


class _Place(NamedTuple):
    """Which array holds a leaf, and from which entry on. With no `start`, the array is the leaf itself."""

    array: int
    start: int | None
    shape: tuple[int, ...]


class _Layout(NamedTuple):
    structure: Any
    places: tuple[_Place, ...]


@functools.partial(jax.tree_util.register_dataclass, data_fields=["arrays"], meta_fields=["layout"])
class Packed:
    """Any tree of arrays, as a flat tuple in which the small ones of each type may be joined."""

    def __init__(self, arrays: tuple[Array, ...], layout: _Layout) -> None:
        self.arrays, self.layout = arrays, layout

    @staticmethod
    def of(tree: Any, *, joined: bool) -> "Packed":
        leaves, structure = jax.tree.flatten(tree)
        groups: dict[int | str, list[Array]] = {}
        places = []
        for number, leaf in enumerate(map(jnp.asarray, leaves)):
            is_joined = joined and leaf.size <= _MOST_JOINED_ENTRIES and isinstance(leaf.dtype, np.dtype)
            name = leaf.dtype.name if is_joined else number
            group = groups.setdefault(name, [])
            start = sum(each.size for each in group) if is_joined else None
            places.append(_Place(list(groups).index(name), start, leaf.shape))
            group.append(leaf)
        arrays = [
            jnp.concatenate(group, axis=None) if isinstance(name, str) else group[0]
            for name, group in groups.items()
        ]
        return Packed(tuple(arrays), _Layout(structure, tuple(places)))

    def unpacked(self) -> Any:
        return self.layout.structure.unflatten(
            self.arrays[array]
            if start is None
            else self.arrays[array][start : start + math.prod(shape)].reshape(shape)
            for array, start, shape in self.layout.places
        )

    def fetched(self, *, copies_all: bool = False) -> Any:
        """The tree, outside jit. Joined arrays are copied to NumPy, since jax would compile each cut."""
        copied = {array for array, start, _ in self.layout.places if copies_all or start is not None}
        arrays: Any = [np.array(each) if at in copied else each for at, each in enumerate(self.arrays)]
        return Packed(arrays, self.layout).unpacked()


@functools.partial(jax.tree_util.register_dataclass, data_fields=["packed"], meta_fields=["capacity"])
class PackedOptimizer:
    def __init__(self, packed: Packed, capacity: int) -> None:
        self.packed, self.capacity = packed, capacity

    @staticmethod
    def of(optimizer: Optimizer) -> "PackedOptimizer":
        return PackedOptimizer(Packed.of(optimizer, joined=False), optimizer.capacity)

    def unpacked(self) -> Optimizer:
        return self.packed.unpacked()


class PackedState(NamedTuple):
    """The verdicts are read after each trial and the rule's memory is replaced, so both are kept apart."""

    rest: Packed
    verdicts: Packed
    rule_memory: Any

    @staticmethod
    def of(state: State, *, joined: bool) -> "PackedState":
        parts = replace(state, verdicts=None, rule_memory=None), state.verdicts
        rest, verdicts = (Packed.of(each, joined=joined) for each in parts)
        return PackedState(rest, verdicts, state.rule_memory)

    def unpacked(self) -> State:
        return replace(self.rest.unpacked(), verdicts=self.verdicts.unpacked(), rule_memory=self.rule_memory)

    def fetched(self) -> State:
        return replace(self.rest.fetched(), verdicts=self.verdicts.fetched(), rule_memory=self.rule_memory)
