"""The precision Λ = I + ΦᵀWΦ of a factored prior's weights, for ITL, where W reaches 1e10.

Summed as it stands, Λ would lose its identity to rounding. So it is kept as TᵀΛT, in a basis T that makes it
nearly the identity. Changes of W are added there, and T is renewed once they have cost half of the digits.
"""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from safebo._blocks import Indices, Values, fold

Square = Float[Array, "rank rank"]
_PROBES, _MOST_PASSES = 4, 5


class Precision(eqx.Module):
    """Λ for the readings' weights W = diag(`weights`).

    Attributes:
        basis: T.
        matrix: TᵀΛT.
        peak: The largest that its diagonal has been in this basis, which sets the size of rounding errors.
        factor: Its upper Cholesky factor as of the last `reweighted`, which has the layout that LAPACK wants.
    """

    weights: Values
    basis: Square
    matrix: Square
    peak: Float[Array, " rank"]
    factor: Square

    @classmethod
    def of_prior(cls, features: Float[Array, "points rank"]) -> Self:
        identity = jnp.eye(features.shape[1], dtype=features.dtype)
        return cls(jnp.zeros_like(features[:, 0]), identity, identity, jnp.ones_like(features[0]), identity)

    @classmethod
    def of_everywhere(cls, gram: Square, weights: Values) -> Self:
        """Λ for one weight at every point, given ΦᵀΦ. It saves a pass where most points start with that."""
        identity = jnp.eye(len(gram), dtype=gram.dtype)
        matrix = identity + weights[0] * gram
        return cls(weights, identity, matrix, jnp.diag(matrix), identity)

    def reweighted(
        self, features: Float[Array, "points rank"], weights: Values, block: int, needed: Array | bool = True
    ) -> "Precision":
        """Λ for other weights, if `needed`, at a cost of rank² for each point whose weight has changed."""
        Loop = tuple[Precision, Int[Array, ""], Bool[Array, ""]]

        def attempt(loop: Loop) -> Loop:
            precision, passes, _ = loop
            # A loop that runs once or not at all, since a branch would copy every matrix.
            precision = jax.lax.fori_loop(0, jnp.minimum(passes, 1), lambda _, old: old._renewed(), precision)
            precision = precision._updated(features, weights, block)
            return precision, passes + 1, precision._is_accurate()

        start = (self, jnp.int32(0), jnp.logical_not(needed))
        return jax.lax.while_loop(lambda loop: ~loop[2] & (loop[1] < _MOST_PASSES), attempt, start)[0]

    def variance(self, features: Float[Array, "block rank"]) -> Float[Array, " block"]:
        """φᵀΛ⁻¹φ for each row."""
        rows = jax.lax.optimization_barrier(features @ self.basis)
        return (solve_triangular(self.factor.T, rows.T, lower=True) ** 2).sum(axis=0)

    def _updated(self, features: Float[Array, "points rank"], weights: Values, block: int) -> "Precision":
        change = weights - self.weights

        def add(carry: tuple[Square, Array], indices: Indices, is_member: Array) -> tuple[Square, Array]:
            rows = features[indices] @ self.basis
            weighted = jnp.where(is_member, change[indices], 0)[:, None] * rows
            matrix = carry[0] + jax.lax.optimization_barrier(weighted.T) @ rows
            return matrix, jnp.maximum(carry[1], jnp.diag(matrix))

        matrix, peak = fold(change != 0, block, add, (self.matrix, self.peak))
        return Precision(weights, self.basis, matrix, peak, _cholesky(matrix).T)

    def _is_accurate(self) -> Bool[Array, ""]:
        # Probes estimate tr(diag(peak)·matrix⁻¹), by which a solve magnifies rounding. NaN fails too.
        probes = np.random.default_rng(0).standard_normal((len(self.peak), _PROBES)).astype(self.peak.dtype)
        solved = solve_triangular(self.factor.T, jnp.sqrt(self.peak)[:, None] * probes, lower=True)
        return (solved**2).sum() / _PROBES < len(self.peak) + jnp.finfo(self.peak.dtype).eps ** -0.5

    def _renewed(self) -> "Precision":
        """The prior's precision, in a basis that whitens this one as far as rounding lets it be known."""
        rounding = len(self.peak) * jnp.finfo(self.peak.dtype).eps * self.peak
        basis = solve_triangular(_cholesky(self.matrix + jnp.diag(4 * rounding)), self.basis.T, lower=True).T
        matrix = basis.T @ basis
        return Precision(jnp.zeros_like(self.weights), basis, matrix, jnp.diag(matrix), self.factor)


def _cholesky(matrix: Square) -> Square:
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)
