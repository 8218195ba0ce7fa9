import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk

from safebo.errors import InputError
from safebo.kernels import (
    RBF,
    Categorical,
    Kernel,
    Laplace,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Restrict,
    Scaled,
)

SCALES = np.array([0.4, 1.5])
POINTS = np.column_stack([np.random.default_rng(0).uniform(-0.7, 0.7, 6), [0, 0, 1, 1, 2, 0]])


def key():
    return jax.random.key(0, impl="unsafe_rbg")  # the quickest generator to compile


def same_category(rows, columns):
    return np.where(rows[:, 1:] == columns[:, 1:].T, 1, 0.3)


CASES = {
    "rbf": (RBF(0.7), sk.RBF(0.7)),
    "matern12": (Matern12(SCALES), sk.Matern(SCALES, nu=0.5)),
    "matern32": (Matern32(SCALES), sk.Matern(SCALES, nu=1.5)),
    "matern52": (Matern52(list(SCALES)), sk.Matern(SCALES, nu=2.5)),
    "laplace": (Laplace(SCALES), lambda a, b: np.exp(-cdist(a / SCALES, b / SCALES, "cityblock"))),
    "sum": (
        np.float64(2) * RBF() + Linear(lambda x: x**2 / 4),
        lambda a, b: 2 * sk.RBF()(a, b) + a**2 @ b.T**2 / 16,
    ),
    "product": (
        Restrict(RBF(0.5), [0]) * Restrict(Categorical(0.3), [1]),
        lambda a, b: sk.RBF(0.5)(a[:, :1], b[:, :1]) * same_category(a, b),
    ),
}


@pytest.mark.parametrize(("kernel", "oracle"), CASES.values(), ids=CASES)
def test_values_and_random_features_match_the_oracle(kernel, oracle):
    @jax.jit
    def compute(points):
        features = kernel.random_features(key(), points, 60_000)
        return kernel(points[:4], points), kernel.diagonal(points), features

    matrix, diagonal, features = map(np.asarray, compute(POINTS))
    expected = oracle(POINTS, POINTS)
    np.testing.assert_allclose(matrix, expected[:4], atol=1e-12)
    np.testing.assert_allclose(diagonal, np.diag(expected), atol=1e-12)
    products = features[:, None] * features[None]
    assert (np.abs(products.mean(axis=2) - expected) <= 4.5 * products.std(axis=2) / 60_000**0.5).all()
    assert (np.abs(features.mean(axis=1)) <= 4.5 * features.std(axis=1) / 60_000**0.5).all()


@pytest.mark.parametrize("kernel", [kernel for kernel, _ in CASES.values()], ids=CASES)
def test_float32_stays_float32(kernel):
    def compute(points):
        return (
            kernel(points, points),
            kernel.diagonal(points),
            kernel.random_features(key(), points, 4),
        )

    assert {part.dtype.name for part in jax.eval_shape(compute, POINTS.astype(np.float32))} == {"float32"}


def test_matern_distance_is_euclidean_and_whole_numbers_are_not_truncated():
    assert jax.jit(lambda: Matern52()([[0.3, 0.4]], [[0, 0]])[0, 0])() == pytest.approx(0.828649, abs=1e-6)
    whole = np.array([[3, 4]])
    assert jax.jit(lambda: Matern52(10)(0 * whole, whole)[0, 0])() == pytest.approx(0.828649, abs=1e-6)
    assert jax.jit(lambda: (0.5 * RBF()).diagonal(whole)[0])() == 0.5
    assert jax.eval_shape(lambda: (0.5 * RBF()).random_features(key(), whole, 4)).dtype == float


@pytest.mark.parametrize("family", [RBF, Matern12, Matern32, Matern52, Laplace])
def test_gradients_are_finite_where_points_coincide(family):
    gradient = jax.jit(jax.grad(lambda scales, x: family(scales).evaluate(x, POINTS[0]), (0, 1)))
    assert np.isfinite(gradient(SCALES, POINTS[0])).all()


def test_a_kernel_of_ones_own_composes_and_has_no_features():
    class Constant(Kernel):
        def evaluate(self, x, y):
            return 1.0

    kernel = np.array(3.0) * Constant() + Linear()
    np.testing.assert_allclose(kernel(POINTS, POINTS), 3 + POINTS @ POINTS.T)
    assert jax.eval_shape(lambda: kernel.random_features(key(), POINTS, 4)) is None


def test_zero_correlation_may_be_any_kind_of_zero():
    assert Categorical(np.float32(0)).correlation == 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: RBF(0), "above zero"),
        (lambda: RBF([1, np.nan]), "NaN"),
        (lambda: RBF("long"), "numeric"),
        (lambda: RBF([[1], [1, 2]]), "different lengths"),
        (lambda: RBF([1, 2, 3])(POINTS, POINTS), "3 lengthscales"),
        (lambda: -1 * RBF(), "variance must be above zero"),
        (lambda: SCALES * RBF(), "one number"),
        (lambda: RBF() + 1, "kernel object"),
        (lambda: Scaled(RBF, 2.0), "kernel object"),
        (lambda: Restrict("rbf", [0]), "kernel object"),
        (lambda: Restrict(RBF(), [0.5]), "whole number"),
        (lambda: Restrict(RBF(), [2])(POINTS, POINTS), "dimensions 0 to 1"),
        (lambda: Categorical(1.5), "between 0 and 1"),
        (lambda: RBF()(POINTS[:, 0], POINTS[:, 0]), "one row per point"),
        (lambda: RBF().diagonal(POINTS[0]), "one row per point"),
        (lambda: RBF()(POINTS, POINTS[:, :1]), "2 and 1 dimensions"),
        (lambda: RBF()(POINTS[:, :1], POINTS), "1 and 2 dimensions"),
    ],
)
def test_bad_input(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
