"""Kernels as the bank evaluates them: directly, or in compiled tiles."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as reference

from safebo import Prior
from safebo.gp.numpy_prior import NumpyPrior, Stretches
from safebo.kernels import RBF, Kernel, Linear, Matern12, Matern32, Matern52

LENGTHSCALES = np.array([0.5, 2.0, 1.0])
STRETCHES = Stretches(np.array([0.3, 1.0, 4.0]), np.array([1.5, 1.0, 0.6]))
POINTS = np.random.default_rng(0).uniform(-1, 1, (200, 3))
# Tiles are filled exactly, in part or not at all, and the last shape takes several calls.
SHAPES = [(0, 5), (3, 0), (1, 1), (32, 64), (33, 65), (150, 200)]


class Opaque(Kernel):
    """A user's own kernel, of which safebo cannot know that it depends on one distance."""

    kernel: Kernel

    def evaluate(self, x, y):
        return self.kernel.evaluate(x, y)


@pytest.mark.parametrize("stretches", [None, STRETCHES], ids=["as it is", "stretched"])
@pytest.mark.parametrize(("kind", "nu"), [(RBF, np.inf), (Matern12, 0.5), (Matern32, 1.5), (Matern52, 2.5)])
def test_the_direct_and_the_tiled_evaluation_agree_with_scikit_learn(kind, nu, stretches):
    kernel = 2.5 * kind(LENGTHSCALES)
    direct, tiled = (NumpyPrior(Prior(each, 0.1), 3) for each in (kernel, Opaque(kernel)))
    assert (direct._radial is None, tiled._radial is None) == (False, True)
    factors = [1.0] if stretches is None else [length * stretches.relevance for length in stretches.lengths]
    expected = 2.5 * np.array([reference.Matern(LENGTHSCALES * each, nu=nu)(POINTS) for each in factors])
    for rows, columns in SHAPES:
        for prior in (direct, tiled):
            matrix, diagonal = prior.covariance(POINTS[:rows], POINTS[:columns], stretches)
            assert_allclose(matrix, expected[:, :rows, :columns], atol=1e-12)
            assert_allclose(diagonal, np.full((len(factors), columns), 2.5))


def test_a_subclass_with_its_own_formula_is_not_taken_for_its_parent():
    class Doubled(RBF):
        def evaluate(self, x, y):
            return super().evaluate(2 * x, 2 * y)

    (matrix,), _ = NumpyPrior(Prior(Doubled(1.0), 0.1), 3).covariance(POINTS[:9], POINTS[:9])
    assert_allclose(matrix, reference.RBF(0.5)(POINTS[:9]), atol=1e-12)


def test_a_variance_a_mean_and_a_noise_that_vary_are_evaluated_at_each_point():
    prior = NumpyPrior(Prior(Linear() + RBF(1.0), lambda x: 0.1 + x[0] ** 2, lambda x: jnp.sin(x[1])), 3)
    (matrix,), (diagonal,) = prior.covariance(POINTS[:40], POINTS)
    assert_allclose(matrix, POINTS[:40] @ POINTS.T + reference.RBF(1.0)(POINTS[:40], POINTS), atol=1e-12)
    assert_allclose(diagonal, 1 + (POINTS**2).sum(axis=1))
    assert_allclose(prior.noise_std(POINTS), 0.1 + POINTS[:, 0] ** 2)
    assert_allclose(prior.mean(POINTS), np.sin(POINTS[:, 1]))


def test_the_measured_lengthscales_of_a_matern_kernel_are_its_own():
    prior = NumpyPrior(Prior(3.0 * Matern52(LENGTHSCALES), 0.1), 3)
    assert_allclose(
        prior.lengthscales(np.zeros(3), np.array([1.0, 5.0, 20.0]), False), LENGTHSCALES, rtol=0.01
    )
