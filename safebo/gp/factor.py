"""Factoring a smooth prior once: K ≈ ΦΦᵀ by pivoted Cholesky."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from safebo._devices import on_cpu
from safebo._memory import require_memory
from safebo.kernels import Kernel

MAX_RANK = 640
_PROBE_POINTS = 2500


class Factor(NamedTuple):
    """Φ, its copy in float32, and ΦᵀΦ."""

    features: Float[Array, "points rank"]
    rough_features: Float[Array, "points rank"]
    gram: Float[Array, "rank rank"]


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


def factor_prior(kernel: Kernel, points: np.ndarray, max_rank: int = MAX_RANK) -> Factor | None:
    """The factor, or None if Φ takes more than `max_rank` columns.

    No entry of K - ΦΦᵀ exceeds 1e-13 of the prior variance in float64, or 1e-7 in float32. On few
    points, where rank costs little, float64 goes down to rounding error.
    """
    tolerance = 1e-7 if points.dtype != np.float64 else 1e-13 if len(points) > MAX_RANK // 2 else 1e-15
    if len(points) > 2 * _PROBE_POINTS:
        # A subset finds out quickly that a kernel is rough, or that its factor would not fit.
        subset = np.random.default_rng(0).choice(len(points), _PROBE_POINTS, replace=False)
        probe = _pivoted_cholesky(kernel, points[subset], tolerance, max_rank)
        if probe is None:
            return None
        what = f"A rank-{len(probe)} prior on {len(points):,} points"
        require_memory(3 * 8 * len(probe) * len(points), what, "Use fewer points, or a Box.")
    rows = _pivoted_cholesky(kernel, points, tolerance, max_rank)
    if rows is None:
        return None
    gram, features = (rows @ rows.T).astype(points.dtype), np.ascontiguousarray(rows.T, dtype=points.dtype)
    del rows  # So that no more than two copies exist at once
    placed = jax.device_put(features)
    del features
    return Factor(placed, placed.astype(np.float32), jax.device_put(gram))
