"""Joint samples of a GP: exact on few points, and with the right covariance on average on many."""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float, PRNGKeyArray

from safebo import _random
from safebo.kernels import Kernel

EXACT_SAMPLE_LIMIT = 320
_FEATURES = 192


def _root(covariance: Float[Array, "size size"], scale: Float[Array, ""]) -> Float[Array, "size size"]:
    jitter = scale * (1e-10 if covariance.dtype == jnp.float64 else 1e-4)
    matrix = covariance + jitter * jnp.eye(len(covariance), dtype=covariance.dtype)
    # The matrix is symmetric, and its transpose already has the layout that LAPACK wants.
    return jax.lax.linalg.cholesky(jax.lax.optimization_barrier(matrix).T, symmetrize_input=False)


def sample_gaussian(
    key: PRNGKeyArray, covariance: Float[Array, "size size"], scale: Float[Array, ""], count: int
) -> Float[Array, "size count"]:
    """Samples of N(0, covariance), whose rounding errors are relative to `scale`."""
    normals = _random.normal(key, (len(covariance), count), covariance.dtype)
    # LAPACK leaves the root in column order, so its transpose is the one that a product need not rearrange.
    return jax.lax.optimization_barrier(
        normals.T @ jax.lax.optimization_barrier(_root(covariance, scale).T)
    ).T


def sample_prior(
    key: PRNGKeyArray, kernel: Kernel, points: Float[Array, "points dims"], count: int
) -> Float[Array, "points count"]:
    """Samples of GP(0, kernel) through random features, drawn afresh for each call.

    A kernel without features is sampled exactly on random landmarks and interpolated, with the variance
    that is left over drawn independently at each point.
    """
    basis_key, weight_key, rest_key = jax.random.split(key, 3)
    features = kernel.random_features(basis_key, points, _FEATURES)
    if features is not None:
        return features @ _random.normal(weight_key, (_FEATURES, count), points.dtype) * _FEATURES**-0.5
    landmarks = jax.random.choice(basis_key, points, (min(_FEATURES, len(points)),), replace=False)
    variance = kernel.diagonal(points)
    root = _root(kernel(landmarks, landmarks), variance.max())
    features = solve_triangular(root, kernel(landmarks, points), lower=True).T
    rest = jnp.sqrt(jnp.maximum(variance - (features**2).sum(axis=1), 0))
    smooth = features @ _random.normal(weight_key, (len(landmarks), count), points.dtype)
    return smooth + rest[:, None] * _random.normal(rest_key, smooth.shape, points.dtype)
