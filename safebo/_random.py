"""Random arrays that compile quickly."""

import math
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray


def _drawn_flat(draw: Callable[..., Array], key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    """The numbers that `draw` gives for a shape. Drawn along one axis, they compile three times as fast."""
    return jax.lax.optimization_barrier(draw(key, (math.prod(shape),), dtype)).reshape(shape)


def normal(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    return _drawn_flat(jax.random.normal, key, shape, dtype)


def uniform(key: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    return _drawn_flat(jax.random.uniform, key, shape, dtype)
