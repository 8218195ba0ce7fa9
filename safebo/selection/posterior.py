"""The posterior of a linear GP, k(x, x') = φ(x)ᵀΣφ(x'), kept as Σ = I - WᵀW.

W has one row per reading, so neither pool × pool nor width × width is formed. It is small, and always
float64.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float, Int

from safebo.selection.rows import Rows

_BLOCK_ROWS = 4096


def in_blocks(rows: Rows, indices: Int[np.ndarray, " some"]) -> Iterator[Float[np.ndarray, "_ width"]]:
    return (rows.take(indices[start : start + _BLOCK_ROWS]) for start in range(0, len(indices), _BLOCK_ROWS))


def compress(blocks: Iterable[Float[np.ndarray, "_ width"]], width: int) -> Float[np.ndarray, "_ width"]:
    """At most `width` rows R with RᵀR = ΦᵀΦ, where Φ stacks the blocks.

    Conditioning on rows, and VTL's sum over them as targets, depend on ΦᵀΦ alone.
    """
    rows: np.ndarray = np.empty((0, width))
    for block in blocks:
        rows = np.concatenate([rows, block])
        if len(rows) > width:
            rows = np.asarray(np.linalg.qr(rows, mode="r"))
    return rows


class LinearPosterior:
    """Σ after noisy readings at `observed`, with room for `readings` more."""

    def __init__(self, observed: Float[np.ndarray, "_ width"], noise_variance: float, readings: int) -> None:
        self._noise_variance = noise_variance
        self._rank = len(observed)
        self._buffer = np.empty((self._rank + readings, observed.shape[1]))
        if self._rank:
            _, singular, directions = np.linalg.svd(observed, full_matrices=False)
            shrinkage = singular / np.sqrt(singular**2 + noise_variance)
            self._buffer[: self._rank] = shrinkage[:, None] * directions

    def times(self, features: Float[np.ndarray, "*some width"]) -> Float[np.ndarray, "*some width"]:
        """Σφ for each φ."""
        factor = self._buffer[: self._rank]
        return features - features @ factor.T @ factor

    def explained(self, rows: Rows) -> Float[np.ndarray, " rows"]:
        """How far each row's variance lies below the prior's."""
        explained = np.zeros_like(rows.squared_norms)
        if self._rank:
            factor = self._buffer[: self._rank].astype(rows.dtype)
            for span, block in rows.blocks(2**20):
                projected = block @ factor.T
                explained[span] = np.einsum("ij,ij->i", projected, projected)
        return explained

    def observe(self, feature: Float[np.ndarray, " width"]) -> Float[np.ndarray, " width"]:
        """Condition on a reading at φ. Returns u = Σφ/√v: every k(x, x') falls by (φ(x)ᵀu)(φ(x')ᵀu)."""
        direction = self.times(feature)
        direction /= np.sqrt(max(direction @ feature, 0) + self._noise_variance)
        self._buffer[self._rank] = direction
        self._rank += 1
        return direction
