"""What a run's seed decides: its world, its noise and its rule's keys."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from safebo.domains import Points
from safebo.tasks import Task, World

# Draw number n of a purpose has the key fold_in(seed, purpose + n), so a longer run begins as a shorter one.
_WORLD, _SEED_NOISE, _NOISE, _ALGORITHM = (purpose << 28 for purpose in range(4))


@contextlib.contextmanager
def default_random_bits() -> Iterator[None]:
    """Hold jax's choice of random bits at its default, so that a seed means the same in every process."""
    with jax.threefry_partitionable(True):
        yield


def _keys(seed: ArrayLike, purpose: int, count: int) -> PRNGKeyArray:
    key = jax.random.key(jnp.asarray(seed, jnp.uint32), impl="threefry2x32")
    return jax.vmap(jax.random.fold_in, (None, 0))(key, purpose + jnp.arange(count))


def _unit_noise(task: Task, keys: PRNGKeyArray, shape: tuple[int, ...], dtype: Any) -> Array:
    # Drawn in float32 whatever the precision, so that both precisions see the same noise.
    draw = (
        jax.random.normal if task.noise_bound is None else functools.partial(jax.random.uniform, minval=-1.0)
    )
    return jax.vmap(lambda key: draw(key, (*shape, len(task.model.priors)), jnp.float32))(keys).astype(dtype)  # type: ignore[operator]


def seed_noise(task: Task, seed: ArrayLike, count: int, dtype: Any) -> Float[Array, "count outputs"]:
    """The noise of the readings before the first round, in units of `noise_scale`."""
    return _unit_noise(task, _keys(seed, _SEED_NOISE, count), (), dtype)


def round_noise(
    task: Task, seed: ArrayLike, rounds: int, batch: int, dtype: Any
) -> Float[Array, "rounds *batch outputs"]:
    """The noise of each round's readings, in units of `noise_scale`."""
    return _unit_noise(task, _keys(seed, _NOISE, rounds), () if batch == 1 else (batch,), dtype)


def noise_scale(task: Task, points: Points) -> Float[Array, "points outputs"]:
    if task.noise_bound is None:
        return task.model.noise_std_at(points).T
    return jnp.broadcast_to(
        jnp.asarray(task.noise_bound, points.dtype), (len(points), len(task.model.priors))
    )


def algorithm_keys(seed: ArrayLike, count: int, start: int = 0) -> PRNGKeyArray:
    return _keys(seed, _ALGORITHM + start, count)


def world_of(task: Task, seed: ArrayLike) -> World:
    """The world that the run with this seed meets."""
    with default_random_bits():
        return task.draw_world(_keys(seed, _WORLD, 1)[0])
