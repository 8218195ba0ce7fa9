"""Chances and quantiles of mixtures, against SciPy's t distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from safebo import constants
from safebo.gp.mixture import Mixture, Prediction, normal_scores

COUNTS, POINTS = np.array([1, 4, 2]), 6
ROWS = np.split(np.arange(COUNTS.sum()), np.cumsum(COUNTS)[:-1])
# How far the approximation of the t distribution may be off in its tail, by degrees of freedom.
TOLERANCES = [(3.0, 0.06), (10.0, 1e-3), (200.0, 1e-6), (np.inf, 1e-6)]
# A tuner turns these warnings off, since NaN stands for what is missing.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def mixture_of(freedom):
    random = np.random.default_rng(0)
    weights = np.concatenate([random.dirichlet(np.ones(count)) for count in COUNTS])[:, None]
    means, logs = random.normal(size=(2, COUNTS.sum(), POINTS))
    ones = np.ones_like(weights)
    return Mixture(COUNTS, weights, 3 * means, np.exp(logs), 0.3 * ones, 5 * ones, np.array([[freedom]]))


def tail(mixture, values, sign):
    scores = sign * (np.repeat(values, COUNTS, axis=0) - mixture.means) / mixture.scales
    each = mixture.weights * stats.t.cdf(scores, mixture.freedom)
    return np.array([each[rows].sum(axis=0) for rows in ROWS])


@pytest.mark.parametrize(("freedom", "tolerance"), TOLERANCES)
def test_normal_scores_have_the_tails_of_a_t(freedom, tolerance):
    chances = stats.norm.cdf(np.linspace(-3, 3, 25))
    scores = normal_scores(stats.t.ppf(chances, freedom), np.array(freedom))
    assert_allclose(stats.norm.cdf(scores), chances, rtol=tolerance)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("chance", [0.00135, 0.05, 0.49])
@pytest.mark.parametrize(("freedom", "tolerance"), TOLERANCES)
def test_a_quantile_has_its_chance_beyond_it(freedom, tolerance, chance, sign):
    mixture = mixture_of(freedom)
    quantiles = mixture.quantile(chance, sign)
    assert_allclose(mixture.chance_beyond(quantiles, sign), chance, rtol=1e-6)
    assert_allclose(tail(mixture, quantiles, sign), chance, rtol=tolerance)


@pytest.mark.parametrize("readings", [1, 3, 8])
def test_the_small_chances_that_decide_are_not_understated(readings):
    """A budget of violations shrinks the risk, and many limits share it."""
    freedom = constants.SCALE_FREEDOM + readings
    chances = constants.RISK * np.geomspace(constants.RISK_AT_END_OF_BUDGET, 1, 30)
    scores = normal_scores(stats.t.ppf(chances, freedom), np.array(freedom))
    assert (stats.norm.cdf(scores) > 0.9 * chances).all()


def test_the_chance_outside_adds_both_sides_of_each_outputs_own_limits():
    mixture, outputs = mixture_of(np.inf), np.array([3, 0, 2])
    low, high = np.array([-1.0, 0.0, -np.inf, -np.inf]), np.array([2.0, 1.0, 0.5, np.inf])
    prediction = Prediction([(outputs, mixture)], (4, POINTS))
    expected = tail(mixture, low[outputs, None], 1) + tail(mixture, high[outputs, None], -1)
    assert_allclose(prediction.chance_outside(low, high)[outputs], expected, atol=1e-12)
    assert np.isnan(prediction.table("mean")[1]).all()


@pytest.mark.parametrize("own", [np.nan, 2.0])
def test_a_deviation_counts_the_usual_noise_or_the_readings_own(own):
    mixture, readings = mixture_of(30.0), np.tile(np.linspace(-4, 4, POINTS), (3, 1))
    scores = (readings[0] - mixture.means[0]) / np.hypot(mixture.scales[0], 0.3 if np.isnan(own) else own)
    expected = np.sign(scores) * stats.norm.isf(stats.t.sf(np.abs(scores), 30))
    assert_allclose(mixture.deviation(readings, np.full_like(readings, own))[0], expected, rtol=1e-3)
