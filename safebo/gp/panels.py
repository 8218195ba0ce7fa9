"""Cholesky factors L that grow with the readings, for many GPs at once, as panels of rows.

A new reading changes only the last panel, at a cost that is quadratic in the readings. This is NumPy, since
jax would compile anew for every size.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Columns = Float[np.ndarray, "gps rows columns"]
Square = Float[np.ndarray, "gps size size"]

_ILL_CONDITIONED = 1e3


class Panel(NamedTuple):
    """Consecutive rows of each L. Rows that hold no reading are those of the identity.

    Attributes:
        left: Their part to the left of `block`, which lies on the diagonal.
        inverse: The inverse of `block`, which turns every triangular solve into products.
    """

    left: Float[np.ndarray, "gps size start"]
    block: Square
    inverse: Square

    @property
    def rows(self) -> slice:
        _, size, start = self.left.shape
        return slice(start, start + size)


def size_at(start: int) -> int:
    """The size of the panel that starts at a row: small ones are quick to redo, and large ones to apply."""
    return min(128, max(16, 1 << (start // 16).bit_length()))


def whiten(panels: Sequence[Panel], values: Columns) -> Columns:
    """L⁻¹ · values, in place."""
    for panel in panels:
        substitute(panel, values)
    return values


def substitute(panel: Panel, values: Columns) -> None:
    """Whiten one panel's rows, given that those above it are whitened."""
    rows = panel.rows
    if rows.start:
        values[:, rows] -= panel.left @ values[:, : rows.start]
    solved = panel.inverse @ values[:, rows]
    # A product with an inverse loses the digits that readings without noise need. One step of iterative
    # refinement restores them. A single GP always takes it, so later rows change no digit of earlier ones.
    if len(panel.inverse) == 1 or np.abs(panel.inverse).max() > _ILL_CONDITIONED:
        solved += panel.inverse @ (values[:, rows] - panel.block @ solved)
    values[:, rows] = solved


def substitute_each(panel: Panel, values: Columns) -> None:
    """`substitute` for one GP, a column at a time, so that no column's last digits depend on the others."""
    columns = values[:, : panel.rows.stop].T.copy()
    substitute(panel, columns)
    values[:, panel.rows] = columns[:, panel.rows].T


def factorize(
    covariance: Square, noise_variances: Float[np.ndarray, "gps count"]
) -> tuple[Square, Float[np.ndarray, "gps count"]]:
    """The factor of covariance + noise, and each row's variance without noise, given the rows above it.

    Unlike LAPACK's, it cannot fail on readings without noise, since no variance is let fall below zero.
    """
    factor = np.broadcast_to(np.eye(covariance.shape[1]), covariance.shape).copy()
    variances = np.empty_like(noise_variances)
    for row in range(noise_variances.shape[1]):
        column = covariance[:, row:, row] - (factor[:, row:, :row] @ factor[:, row, :row, None])[..., 0]
        variances[:, row] = np.maximum(column[:, 0], 0)
        column[:, 0] = variances[:, row] + noise_variances[:, row]
        factor[:, row:, row] = column / np.sqrt(column[:, :1])
    return factor, variances


def invert(factor: Square) -> Square:
    """The inverse of lower triangular matrices whose size is a power of two, by halves."""
    half = factor.shape[1] // 2
    if not half:
        return 1 / factor
    halves = invert(np.concatenate([factor[:, :half, :half], factor[:, half:, half:]]))
    upper, lower, inverse = halves[: len(factor)], halves[len(factor) :], np.zeros_like(factor)
    inverse[:, :half, :half], inverse[:, half:, half:] = upper, lower
    inverse[:, half:, :half] = -lower @ factor[:, half:, :half] @ upper
    return inverse


def as_matrix(panels: Sequence[Panel], size: int, scale: float = 1.0) -> Float[np.ndarray, "size size"]:
    """The first GP's L times a scale, padded with the identity."""
    matrix = np.eye(size)
    for panel in panels:
        matrix[panel.rows, : panel.rows.stop] = scale * np.hstack([panel.left[0], panel.block[0]])
    return matrix
