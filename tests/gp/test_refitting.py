"""What the lattice of GPs learns, against importance sampling from the continuous prior."""

import numpy as np
import pytest
from scipy.special import softmax

from safebo import Limit, Model, Prior, constants
from safebo.gp.groups import Observations
from safebo.gp.hyperprior import Learned
from safebo.gp.surrogate import Surrogate
from safebo.kernels import Matern52
from tests.gp import dense


def learned(points, readings, lengthscale, own=np.nan):
    """The hyperparameters of an output whose guessed scale is 1."""
    model = Model([Prior(Matern52(lengthscale), constants.NOISE_RATIO)], [Limit(0, at_least=-5.0)])
    surrogate, times = Surrogate(model, [Learned()], points[0], None), np.arange(len(points))
    noise_std = np.broadcast_to(own, len(points))[:, None]
    surrogate.follow(
        Observations(points, times, 0 * times, readings[:, None], noise_std, np.zeros_like(noise_std)),
        (len(points), 0),
    )
    return surrogate.hyperparameters(0)


def importance_sampling(points, readings, lengthscale, own=np.nan, count=8000):
    """The posterior's median and deviation of the logarithms of the lengthscale, the scale and the noise."""
    random, freedom = np.random.default_rng(0), constants.SCALE_FREEDOM
    lengthscales = random.lognormal(np.log(lengthscale), constants.LENGTHSCALE_SPREAD, count)
    ratios = random.lognormal(np.log(constants.NOISE_RATIO), constants.NOISE_SPREAD, count)
    drifts = random.choice(list(constants.DRIFTS), count, p=list(constants.DRIFTS.values()))
    scales = np.sqrt(freedom / random.chisquare(freedom, count))
    read = dense.Places(points, np.arange(len(points)), np.zeros(len(points)))
    weights = softmax(
        [
            dense.GP(
                read, readings, length, np.where(np.isnan(own), ratio, own / scale), drift
            ).log_likelihood(scale)
            for length, ratio, drift, scale in zip(lengthscales, ratios, drifts, scales, strict=True)
        ]
    )
    assert 1 / (weights @ weights) > 50, "too few draws count"
    logs = np.log([lengthscales, scales, scales * ratios])
    medians = [np.sort(each)[np.searchsorted(np.cumsum(weights[np.argsort(each)]), 0.5)] for each in logs]
    return np.array(medians), np.sqrt((logs - (logs @ weights)[:, None]) ** 2 @ weights)


@pytest.mark.parametrize(("count", "has_own_noise"), [(12, False), (24, False), (24, True)])
def test_the_learned_hyperparameters_match_importance_sampling(count, has_own_noise):
    random = np.random.default_rng(count)
    points = random.uniform(-1, 1, (count, 1))
    readings = 1 + 0.8 * np.sin(4 * points[:, 0]) + random.normal(0, 0.06, count)
    own = np.where(has_own_noise & (np.arange(count) % 3 == 0), 0.1, np.nan)
    medians, deviations = importance_sampling(points, readings, 1.2, own)
    found = learned(points, readings, 1.2, own)
    logs = np.log([1.2 * found.stretch[0, 0], found.scale[0], found.noise_std[0]])
    assert deviations[0] < 0.6 * constants.LENGTHSCALE_SPREAD, (
        "the readings must say more than the prior does"
    )
    assert (np.abs(logs - medians) < 0.5 * deviations).all(), (logs - medians) / deviations


@pytest.mark.parametrize("irrelevant", range(3))
def test_an_irrelevant_parameter_gets_the_longest_lengthscale(irrelevant):
    random = np.random.default_rng(irrelevant)
    points = random.uniform(0, 1, (64, 3))
    readings = np.sin(5 * np.delete(points, irrelevant, axis=1)).sum(axis=1) + random.normal(0, 0.03, 64)
    stretch = learned(points, readings, 0.4).stretch[0]
    assert stretch[irrelevant] > 2 * np.delete(stretch, irrelevant).max()


def test_drift_is_learned_only_where_there_is_some():
    random = np.random.default_rng(0)
    points = random.uniform(-1, 1, (60, 1))
    steady = np.sin(2 * points[:, 0]) + random.normal(0, 0.02, 60)
    assert learned(points, steady, 1.0).drift[0] == 0
    assert learned(points, steady + np.linspace(0, 0.6, 60), 1.0).drift[1] > 0
