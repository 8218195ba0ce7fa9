"""The precision matrix of a low-rank prior."""

import jax
import numpy as np
from numpy.testing import assert_allclose

from safebo.gp.factor import factor_prior
from safebo.gp.precision import Precision
from safebo.kernels import RBF


def test_the_precision_keeps_its_digits_while_heavy_weights_come_and_go():
    points = np.linspace(0, 10, 4000)[:, None]
    features = factor_prior(RBF(1.0), points).features
    precision, reweighted = Precision.of_prior(features), jax.jit(Precision.reweighted, static_argnums=3)
    for low, high in [(0, 10), (2, 9), (2.5, 9), (6, 7), (6.5, 6.51), (0, 1), (0, 0)]:
        weights = 1e10 * ((low < points) & (points < high))[:, 0]
        precision = reweighted(precision, features, weights, 256)
        # A QR factorization never forms the sum, and so keeps twice the digits.
        root = np.linalg.qr(np.vstack([np.sqrt(weights)[:, None] * features, np.eye(features.shape[1])]), "r")
        expected = (np.linalg.solve(root.T, features[::100].T) ** 2).sum(axis=0)
        assert_allclose(precision.variance(features[::100]), expected, rtol=1e-6)
