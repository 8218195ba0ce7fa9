"""A Cholesky factor in square tiles, so that work follows the readings taken and not the room for them.

The tiles on the diagonal are stored inverted, which turns every triangular solve into products. A factor of
one tile is therefore just L⁻¹. Slots that hold no reading are padded with the identity.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float, Int

Tiled = Float[Array, "capacity capacity"]
Tile = Float[Array, "tile tile"]
Slots = Int[Array, " tile"]

SIZE = 256


def room_for(capacity: int) -> int:
    """The least capacity, at or above this one, that whole tiles can cover."""
    return capacity if capacity <= SIZE else -(-capacity // SIZE) * SIZE


def _tile(matrix: Tiled, row: ArrayLike, column: ArrayLike) -> Tile:
    return lax.dynamic_slice(matrix, SIZE * jnp.array([row, column]), (SIZE, SIZE))


def _with_tile(matrix: Tiled, new: Tile, row: ArrayLike, column: ArrayLike) -> Tiled:
    return lax.dynamic_update_slice(matrix, new, SIZE * jnp.array([row, column]))


def _part(values: Array, number: ArrayLike) -> Array:
    return lax.dynamic_slice_in_dim(values, number * SIZE, SIZE, axis=-1)


def _in_use(count: Int[Array, ""]) -> Int[Array, ""]:
    return (count + SIZE - 1) // SIZE


def whiten(
    factor: Tiled, values: Float[Array, "*rows capacity"], count: Int[Array, ""]
) -> Float[Array, "*rows capacity"]:
    """values · L⁻ᵀ, for values that are zero from slot `count` on."""
    if len(factor) <= SIZE:
        return jnp.inner(values, factor)

    def substitute(row: Int[Array, ""], done: Array) -> Array:
        rest = lax.fori_loop(
            0,
            row,
            lambda column, rest: rest - jnp.inner(_part(done, column), _tile(factor, row, column)),
            _part(done, row),
        )
        return lax.dynamic_update_slice_in_dim(done, jnp.inner(rest, _tile(factor, row, row)), row * SIZE, -1)

    return lax.fori_loop(0, _in_use(count), substitute, values)


def next_row(
    factor: Tiled, whitened: Float[Array, " capacity"], scale: Float[Array, ""], slot: Int[Array, ""]
) -> Float[Array, " capacity"]:
    """The row for a new reading, from its whitened covariance and 1 over its predicted deviation."""
    if len(factor) <= SIZE:
        return (-whitened @ factor).at[slot].set(1) * scale
    last = slot // SIZE
    inverted = -_part(whitened, last) @ _tile(factor, last, last) * scale
    return lax.dynamic_update_slice_in_dim(whitened, inverted, last * SIZE, 0).at[slot].set(scale)


def factorize(covariance: Callable[[Slots, Slots], Tile], capacity: int, count: Int[Array, ""]) -> Tiled:
    """The factor of a matrix that is given a tile at a time, and is the identity from row `count` on."""
    slots = jnp.arange(min(capacity, SIZE))
    if capacity <= SIZE:
        return _inverse(cholesky(covariance(slots, slots)))

    def fill(row: Int[Array, ""], column: Int[Array, ""], factor: Tiled) -> Tiled:
        rest = lax.fori_loop(
            0,
            column,
            lambda inner, rest: rest - _tile(factor, row, inner) @ _tile(factor, column, inner).T,
            covariance(row * SIZE + slots, column * SIZE + slots),
        )
        new = lax.cond(
            column < row,
            lambda last: rest @ last.T,
            lambda _: _inverse(cholesky(rest)),
            _tile(factor, column, column),
        )
        return _with_tile(factor, new, row, column)

    def fill_row(row: Int[Array, ""], factor: Tiled) -> Tiled:
        return lax.fori_loop(0, row + 1, lambda column, factor: fill(row, column, factor), factor)

    dtype = jax.eval_shape(covariance, slots, slots).dtype
    # Made from the count, the identity is not built ahead in every round that might need it.
    everywhere = jnp.arange(capacity) + 0.0 * count
    identity = (everywhere[:, None] == everywhere[None]).astype(dtype)
    return lax.fori_loop(0, _in_use(count), fill_row, identity)


def as_cholesky(factor: Tiled, count: Int[Array, ""]) -> Float[Array, "capacity capacity"]:
    """The ordinary factor L."""
    if len(factor) <= SIZE:
        return _inverse(factor)
    return lax.fori_loop(
        0,
        _in_use(count),
        lambda row, done: _with_tile(done, _inverse(_tile(factor, row, row)), row, row),
        factor,
    )


# On a CPU, a batched LAPACK call waits for the very thread pool that it runs in, so as many such calls at
# once as there are cores wait for ever. Under vmap, these therefore take one matrix at a time.
@jax.custom_batching.sequential_vmap
def cholesky(matrix: Tile) -> Tile:
    # The matrix is symmetric, and its transpose already has the layout that LAPACK wants.
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


@jax.custom_batching.sequential_vmap
def diagonal_and_solve(matrix: Tile, values: Float[Array, " tile"]) -> Float[Array, "2 tile"]:
    """The diagonal of the factor L, and L⁻¹ · values. Leaving out the rest spares vmap storing each L."""
    factor = cholesky(matrix)
    return jnp.stack([jnp.diagonal(factor), solve_triangular(factor, values, lower=True)])


@jax.custom_batching.sequential_vmap
def _inverse(factor: Tile) -> Tile:
    return solve_triangular(factor, jnp.eye(len(factor), dtype=factor.dtype), lower=True)
