"""Factoring a smooth prior once: K ≈ ΦΦᵀ by pivoted Cholesky."""

import contextlib
import contextvars
import hashlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from safebo._devices import on_cpu
from safebo._memory import require_memory
from safebo.kernels import Kernel

MAX_RANK = 640
_PROBE_POINTS = 2500
_ROUGH_TOLERANCE = 1e-7
_ALIGNMENT = 64  # jax takes an array without copying it only if it starts at a multiple of this.
_COPIED_AT_ONCE = 4096


class Factor(NamedTuple):
    """Φ, and what bounds on scores need of it.

    Attributes:
        rough: The leading columns of Φ, as far as float32 resolves K, transposed and in float32.
        remainder: The prior variance that the other columns hold.
        gram: ΦᵀΦ.
    """

    features: Float[Array, "points rank"]
    rough: Float[Array, "leading points"]
    remainder: Float[Array, " points"]
    gram: Float[Array, "rank rank"]

    def astype(self, dtype: Any) -> "Factor":
        features, remainder, gram = (
            jnp.asarray(each, dtype) for each in (self.features, self.remainder, self.gram)
        )
        return Factor(features, jnp.asarray(self.rough), remainder, gram)


@jax.jit
def _column(kernel: Kernel, points: Float[Array, "points dims"], pivot: int) -> Float[Array, " points"]:
    return kernel(points[pivot][None], points)[0]


def _pivoted_cholesky(
    kernel: Kernel, points: np.ndarray, tolerance: float, max_rank: int
) -> np.ndarray | None:
    # The rank is a shape, so this runs on the host; and in float64, whatever precision follows.
    with on_cpu():
        placed = jax.device_put(points.astype(np.float64))
        residual = np.array(jax.jit(Kernel.diagonal)(kernel, placed))
        threshold = tolerance * residual.max()
        rows = np.zeros((min(max_rank, len(points)), len(points)))
        for rank in range(len(rows)):
            pivot = int(residual.argmax())
            if residual[pivot] <= threshold:
                return rows[: max(rank, 1)]
            column = np.asarray(_column(kernel, placed, pivot)) - rows[:rank, pivot] @ rows[:rank]
            rows[rank] = column / np.sqrt(residual[pivot])
            residual -= rows[rank] ** 2
            residual[pivot] = 0
    return rows if residual.max() <= threshold else None


def _placed(matrix: np.ndarray, dtype: Any) -> Array:
    """The matrix in row order and on the device. On a CPU that takes one copy of it, and not two."""
    size = matrix.size * np.dtype(dtype).itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(matrix.shape)
    for start in range(0, len(matrix), _COPIED_AT_ONCE):  # A transposition in pieces stays in the cache.
        aligned[start : start + _COPIED_AT_ONCE] = matrix[start : start + _COPIED_AT_ONCE]
    return jax.device_put(aligned)


def _factor(kernel: Kernel, points: np.ndarray, max_rank: int) -> Factor | None:
    tolerance = 1e-13 if len(points) > MAX_RANK // 2 else 1e-15
    tolerance = tolerance if points.dtype == np.float64 else _ROUGH_TOLERANCE
    if len(points) > 2 * _PROBE_POINTS:
        # A subset finds out quickly that a kernel is rough, or that its factor would not fit.
        subset = np.random.default_rng(0).choice(len(points), _PROBE_POINTS, replace=False)
        probe = _pivoted_cholesky(kernel, points[subset], tolerance, max_rank)
        if probe is None:
            return None
        what = f"A rank-{len(probe)} prior on {len(points):,} points"
        require_memory(2.5 * 8 * len(probe) * len(points), what, "Use fewer points, or a Box.")
    rows = _pivoted_cholesky(kernel, points, tolerance, max_rank)
    if rows is None:
        return None
    # The largest entry of a column is its pivot: the deviation that the columns before it leave.
    pivots = rows.max(axis=1) ** 2
    leading = int((pivots >= _ROUGH_TOLERANCE * pivots[0]).sum())
    remainder = np.einsum("rp,rp->p", rows[leading:], rows[leading:])
    gram, features = rows @ rows.T, _placed(rows.T, points.dtype)
    rough = _placed(rows[:leading], np.float32)
    return Factor(features, rough, _placed(remainder, points.dtype), _placed(gram, points.dtype))


# By kernel and points: the largest rank that was tried, and what came of it.
_shared: contextvars.ContextVar[dict[Any, tuple[int, Factor | None]]] = contextvars.ContextVar("factors")


@contextlib.contextmanager
def sharing_factors() -> Iterator[None]:
    """Within this block, equal kernels on equal points are factored once, and share the factor's memory."""
    token = _shared.set({})
    try:
        yield
    finally:
        _shared.reset(token)


def factor_prior(kernel: Kernel, points: np.ndarray, max_rank: int = MAX_RANK) -> Factor | None:
    """The factor, or None if Φ takes more than `max_rank` columns.

    No entry of K - ΦΦᵀ exceeds 1e-13 of the prior variance in float64, or 1e-7 in float32. On few
    points, where rank costs little, float64 goes down to rounding error.
    """
    known = _shared.get(None)
    if known is None:
        return _factor(kernel, points, max_rank)
    leaves, structure = jax.tree.flatten((kernel, points))
    arrays = map(np.asarray, leaves)
    key = (structure, *((each.shape, each.dtype, hashlib.sha256(each.tobytes()).digest()) for each in arrays))
    tried, factor = known.get(key, (0, None))
    if factor is None and tried < max_rank:
        factor = _factor(kernel, points, max_rank)
        known[key] = max_rank, factor
    return factor if factor is not None and factor.features.shape[1] <= max_rank else None
