"""The posteriors that rules are shown, against the dense formulas."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from safebo import Limit, Model, Prior
from safebo.gp.exact import ExactPosterior
from safebo.gp.groups import Observations
from safebo.gp.hyperprior import Learned
from safebo.gp.snapshots import MOST_DENSE_POINTS, DensePosterior, snapshot
from safebo.gp.surrogate import Surrogate
from safebo.kernels import Matern52
from tests.gp import dense

COUNT, NOW, MEAN = 40, (40, 1), 0.5
PENDING = np.array([[1.5], [-0.2]])
pytestmark = [
    pytest.mark.parametrize("how", [None, Learned()], ids=["fixed", "learned"]),
    pytest.mark.parametrize(
        ("count", "size"),
        [(50, 64), (MOST_DENSE_POINTS + 20, MOST_DENSE_POINTS + 30)],
        ids=["dense", "exact"],
    ),
]


def posteriors(how, count, size, pending=PENDING[:0]):
    """A snapshot of a machine that has changed and drifts, and its dense mean, covariance and noise."""
    random, times, points = np.random.default_rng(0), np.arange(COUNT), np.linspace(-2, 2, count)[:, None]
    read = dense.Places(random.uniform(-1, 1, (COUNT, 1)), times, 1 * (times >= 8))
    values = 3 * np.sin(3 * read.points[:, 0]) + 2 * np.sin(times / 60) + random.normal(0, 0.1, COUNT)
    model = Model([Prior(4.0 * Matern52(0.7), 0.1, MEAN)], [Limit(0, at_least=-9.0)])
    surrogate = Surrogate(model, [how], points[0], None)
    surrogate.follow(
        Observations(*read, values[:, None], np.full((COUNT, 1), np.nan), np.zeros((COUNT, 1))), NOW
    )
    gp = surrogate.single_gp(0, points, pending)
    scale, lengthscale, ratio, drift = 2.0, 0.7, 0.05, 0.0
    if how is not None:
        chosen = gp.bank.hypotheses
        scale, lengthscale = gp.scale, 0.7 * chosen.stretches.factors[chosen.kernels[0]]
        (ratio,), (drift,) = chosen.ratios, chosen.drifts
        assert drift > 0
    mean, _ = dense.GP(read, values - MEAN, lengthscale, ratio, drift).posterior(dense.at(points, NOW))
    both = dense.Places(*map(np.concatenate, zip(read, dense.at(pending, NOW), strict=True)))
    imagined = dense.GP(both, np.zeros(len(both.times)), lengthscale, ratio, drift)
    covariance = scale**2 * imagined.posterior(dense.at(points, NOW))[1]
    return jax.device_put(snapshot(gp, points, size, NOW)), MEAN + mean, covariance, (scale * ratio) ** 2


@pytest.mark.parametrize("pending", [0, 2])
def test_a_snapshot_has_the_dense_mean_and_covariance(how, count, size, pending):
    posterior, mean, covariance, noise = posteriors(how, count, size, PENDING[:pending])
    assert type(posterior) is (DensePosterior if size <= MOST_DENSE_POINTS else ExactPosterior)
    rows, vector = np.arange(0, count, 7), np.cos(np.arange(size)) * (np.arange(size) < count)
    assert_allclose(posterior.mean[0, :count], mean, atol=1e-7)
    assert_allclose(posterior.variance[:count], np.diag(covariance), atol=1e-7)
    assert_allclose(posterior.noise_variance, noise)
    assert_allclose(posterior.covariance(rows, rows[::2]), covariance[np.ix_(rows, rows[::2])], atol=1e-7)
    assert_allclose(posterior.columns(rows)[:count], covariance[:, rows], atol=1e-7)
    assert_allclose(posterior.multiply(vector)[:count], covariance @ vector[:count], atol=1e-6)
    assert not posterior.variance[count:].any()


def test_a_rule_can_imagine_a_reading_in_a_snapshot(how, count, size):
    (posterior, mean, covariance, noise), row = posteriors(how, count, size), count // 5
    after = posterior.imagine(jax.numpy.int32(row))
    expected = covariance - np.outer(covariance[row], covariance[row]) / (covariance[row, row] + noise)
    assert_allclose(after.columns(np.arange(count))[:count], expected, atol=1e-7)
    assert_allclose(after.variance[:count], np.diag(expected), atol=1e-7)
    assert_allclose(after.mean[0, :count], mean, atol=1e-7)


def test_samples_of_a_snapshot_have_its_covariance(how, count, size):
    (posterior, _, covariance, _), rows = (
        posteriors(how, count, size, PENDING),
        np.arange(0, count, count // 12),
    )
    sample = jax.jit(lambda key: posterior.sample_deviations(key, 100)[rows])
    draws = np.concatenate([sample(jax.random.key(seed)) for seed in range(300)], axis=1)
    expected = covariance[np.ix_(rows, rows)]
    units = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    assert_allclose(draws @ draws.T / draws.shape[1] / units, expected / units, atol=0.12)
