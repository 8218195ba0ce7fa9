import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk

from safebo.errors import InputError
from safebo.gp.fitting import fit_hyperparameters, log_marginal_likelihood
from safebo.kernels import RBF, Categorical, Linear, Matern52, Restrict

UNTIED = {"prior_std": 1e6, "prior_readings": 0, "max_factor": 100}
RNG = np.random.default_rng(0)
POINTS = RNG.uniform(size=(60, 2))
READINGS = 2 * np.sin(7 * POINTS[:, 0]) + np.cos(3 * POINTS[:, 1]) + 0.1 * RNG.normal(size=60)


def regress(kernel, points, readings, noise_std, **options):
    return GaussianProcessRegressor(kernel, alpha=noise_std**2, **options).fit(points, readings)


def test_likelihood_equals_scikit_learns():
    noise = np.linspace(0.05, 0.3, 60)
    ours = 2.0 * Matern52([0.3, 0.7]) + RBF(0.5) * Linear()
    theirs = 2.0 * sk.Matern([0.3, 0.7], nu=2.5) + sk.RBF(0.5) * sk.DotProduct(1e-12)
    expected = regress(theirs, POINTS, READINGS - 0.4, noise, optimizer=None).log_marginal_likelihood_value_
    found = jax.jit(
        lambda kernel: log_marginal_likelihood(kernel, POINTS, READINGS, noise_std=noise, mean=0.4)
    )
    assert found(ours) == pytest.approx(expected, rel=1e-10)


def test_gradient_with_duplicate_rows_equals_finite_differences():
    points = np.concatenate([POINTS[:6], POINTS[:3]])

    @jax.jit
    @jax.value_and_grad
    def likelihood(values):
        kernel = Matern52(values[:2]) * values[2]
        return log_marginal_likelihood(kernel, points, READINGS[:9], noise_std=values[3])

    at = np.array([0.3, 0.6, 1.5, 0.2])
    differences = [(likelihood(at + step)[0] - likelihood(at - step)[0]) / 2e-6 for step in 1e-6 * np.eye(4)]
    assert np.isfinite(differences).all()
    np.testing.assert_allclose(likelihood(at)[1], differences, rtol=1e-6)


def test_float32_stays_float32_and_survives_tiny_noise():
    points, readings = np.zeros((20, 1), np.float32), np.ones(20, np.float32)
    found = jax.jit(lambda: log_marginal_likelihood(RBF(), points, readings, noise_std=1e-8))()
    assert found.dtype == jnp.float32
    assert np.isfinite(found)


def test_without_priors_the_fit_is_scikit_learns_whatever_the_callers_precision():
    with jax.enable_x64(False):
        fit = fit_hyperparameters(Matern52([1, 1]), POINTS, READINGS, noise_std=0.3, fit_noise=True, **UNTIED)
        assert not jax.config.jax_enable_x64
    oracle = regress(1.0 * sk.Matern([1, 1], nu=2.5) + sk.WhiteKernel(0.09), POINTS, READINGS, 0.0)
    found = [fit.kernel.variance, *fit.kernel.kernel.lengthscale, fit.noise_std**2]
    np.testing.assert_allclose(found, np.exp(oracle.kernel_.theta), rtol=5e-3)
    assert fit.log_likelihood == pytest.approx(oracle.log_marginal_likelihood_value_, abs=1e-5)
    assert fit.log_likelihood > fit.stated_log_likelihood
    assert (fit.converged, fit.at_bounds) == (True, ())
    assert not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(fit))


def test_enough_readings_overrule_the_stated_values_in_any_units():
    fit = fit_hyperparameters(Matern52([1, 1]), POINTS, READINGS, noise_std=0.3, fit_noise=True)
    assert fit.noise_std == pytest.approx(0.1, rel=0.3)
    assert fit.kernel.kernel.lengthscale[0] < 0.6 < fit.kernel.kernel.lengthscale[1]
    scaled = fit_hyperparameters(
        1e6 * Matern52([50, 50]), 50 * POINTS, 80 - 1e3 * READINGS, noise_std=300, mean=80, fit_noise=True
    )
    np.testing.assert_allclose(
        scaled.kernel.kernel.lengthscale, 50 * fit.kernel.kernel.lengthscale, rtol=1e-3
    )
    assert scaled.kernel.variance == pytest.approx(1e6 * fit.kernel.variance, rel=1e-3)


def test_a_few_flat_readings_cannot_certify_a_cliff():
    # g is 1 up to a cliff at 0.5. Four settings are read ten times each, all far from it.
    points, beyond = np.repeat([0.05, 0.1, 0.15, 0.2], 10)[:, None], np.linspace(0.5, 1, 20)[:, None]

    def fit_and_certify(**options):
        fit = fit_hyperparameters(Matern52(0.2), points, np.ones(40), noise_std=0.01, **options)
        kernel = fit.kernel.variance * sk.Matern(fit.kernel.kernel.lengthscale, nu=2.5)
        mean, std = regress(kernel, points, np.ones(40), 0.01, optimizer=None).predict(
            beyond, return_std=True
        )
        return fit, mean - 2 * std >= 0

    assert fit_and_certify(**UNTIED)[1].all()
    fit, certified = fit_and_certify()
    assert not certified.any()
    assert fit.kernel.kernel.lengthscale == pytest.approx(0.2 * 10 ** (4 / 34))
    assert fit.kernel.variance >= 10 ** (-2 * 4 / 34) - 1e-9
    assert "kernel.lengthscale" in fit.at_bounds
    assert fit.noise_std == 0.01


def test_each_part_of_a_composite_is_fitted():
    points = np.column_stack([POINTS, np.zeros(60)])
    kernel = (1.0 * Restrict(RBF(0.4), [0]) + 1.0 * Restrict(RBF(0.4), [1])) * Restrict(Categorical(0.5), [2])
    fit = fit_hyperparameters(kernel, points, READINGS, noise_std=0.1, **UNTIED)
    # An endless lengthscale removes a dimension.
    parts = [1.0 * sk.RBF(scales, [(1e-3, 1e9)] * 2) for scales in ([0.4, 1e8], [1e8, 0.4])]
    oracle = regress(parts[0] + parts[1], POINTS, READINGS, 0.1)
    left, right = fit.kernel.left.left, fit.kernel.left.right
    found = [left.variance, left.kernel.kernel.lengthscale, right.variance, right.kernel.kernel.lengthscale]
    np.testing.assert_allclose(found, np.exp(oracle.kernel_.theta)[[0, 1, 3, 5]], rtol=1e-2)
    assert fit.kernel.right.kernel.correlation == 0.5


def test_nothing_to_fit_returns_the_stated_model():
    fit = fit_hyperparameters(2.0 * Linear(), POINTS, READINGS, noise_std=0.1, fit_variance=False)
    assert (fit.kernel.variance, fit.log_likelihood) == (2.0, fit.stated_log_likelihood)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"points": POINTS[:, 0]}, "shape"),
        ({"points": POINTS[:0], "readings": READINGS[:0]}, "at least one reading"),
        ({"readings": READINGS[:5]}, "shape"),
        ({"readings": READINGS * np.nan}, "readings holds NaN"),
        ({"noise_std": 0}, "noise_std must be above zero"),
        ({"mean": [0, 1]}, "one per reading"),
        ({"max_factor": 1}, "max_factor"),
        ({"kernel": "rbf"}, "kernel object"),
        ({"kernel": RBF([1, 2, 3])}, "3 lengthscales"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(InputError, match=message):
        fit_hyperparameters(
            **{"kernel": RBF(), "points": POINTS, "readings": READINGS, "noise_std": 1} | change
        )
