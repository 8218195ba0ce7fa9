"""A bank whose GPs are chosen by hand, against dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import softmax

from safebo import Prior
from safebo.gp.bank import Bank, Hypotheses, Readings
from safebo.gp.numpy_prior import NumpyPrior, Stretches
from safebo.kernels import RBF, Matern52
from tests.gp import dense

LENGTHSCALE, VARIANCE = np.array([0.5, 0.8]), 9.0
POINTS = np.random.default_rng(1).uniform(-1, 1, (7, 2))
HYPOTHESES = Hypotheses(
    stretches=Stretches(np.array([0.1, 0.7, 1.0, 1.5]), np.array([0.8, 1.25])),
    variance=VARIANCE,
    freedom=2.5,
    least_ratio=1e-6,
    kernels=np.array([1, 2, 2, 3, 3]),
    ratios=np.array([0.1, 0.05, 0.2, 0.1, 0.3]),
    drifts=np.array([0.0, 0.02, 0.0, 0.05, 0.02]),
    scales=np.tile([1.0, 30.0], (5, 1)),
    log_prior=np.random.default_rng(2).normal(size=(5, 2)),
)
KNOWN_SCALES = HYPOTHESES.at(slice(None), [0])._replace(
    freedom=np.inf, scales=np.array([[0.7], [1.0], [0.8], [1.5], [1.2]])
)


def empty(hypotheses=HYPOTHESES, kernel=Matern52):
    return Bank(NumpyPrior(Prior(VARIANCE * kernel(LENGTHSCALE), 0.1), 2), hypotheses, 2)


def readings_of(count, *, own_noise=False):
    """Some trials are left out, and the machine changes after the first third."""
    random = np.random.default_rng(count)
    points, times = random.uniform(-1, 1, (count, 2)), np.cumsum(random.integers(1, 4, count))
    values = np.sin(points @ [[2.0, 1.0], [1.0, -3.0]]) + random.normal(0, 0.1, (count, 2))
    own = np.where(own_noise & (np.arange(count) % 3 == 1), random.uniform(0.01, 0.5, count), np.nan)
    residuals = values[:, :1] if own_noise else values * [1, 20]
    return Readings(points, times, 1 * (np.arange(count) >= count // 3), residuals, own, 0 * residuals)


def predicted(bank, points, now):
    return bank.predict(points, now, np.ones(bank.weights.shape, bool))


def oracle(bank, readings, member, now):
    residuals, places = readings.residuals[:, member], dense.at(POINTS, now)
    return dense.Mixture(
        bank.hypotheses, member, readings, residuals, readings.noise_std, LENGTHSCALE, places
    )


@pytest.mark.parametrize("own_noise", [False, True])
@pytest.mark.parametrize("count", [1, 9, 16, 17, 140, 530])
def test_weights_scales_means_and_variances_match_the_dense_formulas(count, own_noise):
    readings = readings_of(count, own_noise=own_noise)
    bank, now = empty(KNOWN_SCALES if own_noise else HYPOTHESES).given(readings), (readings.times[-1] + 2, 1)
    mixture = predicted(bank, POINTS, now)
    for member in range(readings.residuals.shape[1]):
        expected, rows = oracle(bank, readings, member, now), slice(5 * member, 5 * member + 5)
        assert_allclose(bank.weights[:, member], expected.weights, rtol=1e-7, atol=1e-200)
        assert_allclose(bank.scales[:, member], expected.scales, rtol=1e-9)
        assert_allclose(mixture.means[rows], expected.means, atol=1e-8)
        assert_allclose(mixture.scales[rows], expected.spreads, rtol=1e-8)
        assert_allclose(mixture.noise_stds[rows, 0], expected.scales * bank.hypotheses.ratios, rtol=1e-9)
        assert_allclose(mixture.mean[member], expected.mean, atol=1e-8)
        assert_allclose(mixture.std[member], expected.std, rtol=1e-8)


def test_the_closed_form_is_the_integral_over_the_scale():
    readings, scales = readings_of(9), np.geomspace(1e-2, 1e4, 4000)
    bank, now = empty().given(readings), (readings.times[-1] + 1, 1)
    mixture, half = predicted(bank, POINTS, now), HYPOTHESES.freedom / 2
    limits = mixture.mean - 2.5 * mixture.std
    for member, guess in enumerate(HYPOTHESES.scales[0]):
        gps = oracle(bank, readings, member, now).gps
        # The nodes are even in the logarithm, so each stands for a width in proportion to the variance.
        log_prior = stats.invgamma(half, scale=half * guess**2).logpdf(scales**2) + np.log(scales**2)
        logs = np.array([gp.log_likelihood(scales) + log_prior for gp in gps])
        weights = softmax(logs + HYPOTHESES.log_prior[:, member, None])
        means, covariances = map(
            np.array, zip(*(gp.posterior(dense.at(POINTS, now)) for gp in gps), strict=True)
        )
        stds = scales[:, None] * np.sqrt(np.einsum("gpp->gp", covariances))[:, None]
        mean = weights.sum(axis=1) @ means
        variance = np.einsum("gs,gsp->p", weights, stds**2 + (means[:, None] - mean) ** 2)
        chance = np.einsum("gs,gsp->p", weights, stats.norm.cdf(limits[member], means[:, None], stds))
        assert_allclose(bank.weights[:, member], weights.sum(axis=1), rtol=1e-8)
        assert_allclose(mixture.mean[member], mean, atol=1e-8)
        assert_allclose(mixture.std[member], np.sqrt(variance), rtol=1e-8)
        assert_allclose(mixture.chance_beyond(limits, 1)[member], chance, rtol=1e-3)


def test_a_rounded_reading_counts_as_its_whole_step_and_a_censored_one_not_at_all():
    """The evidence is a product of forecasts, each averaged in the logarithm over its reading's step."""
    readings, within = readings_of(20, own_noise=True), (np.arange(200) + 0.5) / 200 - 0.5
    widths = np.resize([0, 0.7, np.inf], (20, 1))
    logs = KNOWN_SCALES.log_prior[:, 0].copy()
    for row in np.flatnonzero(np.isfinite(widths)):
        forecast = empty(KNOWN_SCALES).given(readings.at(slice(row))).forecast(readings.at([row]))
        noise_std = forecast.noise_stds if np.isnan(readings.noise_std[row]) else readings.noise_std[row]
        values = readings.residuals[row] + widths[row] * within
        logs += stats.norm.logpdf(values, forecast.means, np.hypot(forecast.scales, noise_std)).mean(axis=1)
    bank = empty(KNOWN_SCALES).given(readings).given(readings._replace(widths=widths))
    assert_allclose(bank.weights[:, 0], softmax(logs), rtol=1e-2)
    assert empty().given(
        readings_of(20)._replace(widths=np.hstack([widths, 0 * readings.residuals]))
    ).freedom.tolist() == [16.5, 22.5]


def test_after_a_change_the_readings_teach_the_scale_and_predict_nothing():
    bank = empty().given(readings_of(20))
    mixture = predicted(bank, POINTS, (100, 2))
    assert not mixture.means.any()
    assert_allclose(mixture.scales, np.repeat(bank.scales.T.reshape(-1, 1), len(POINTS), axis=1))
    assert np.abs(np.log(bank.scales / HYPOTHESES.scales)).max() > 0.2


def test_the_same_readings_give_the_same_bits_however_they_arrived():
    readings, bank = readings_of(530), empty(HYPOTHESES.at([0, 3]))
    whole = bank.given(readings)
    for count in (1, 15, 16, 17, 127, 128, 129, 300, 256, 511, 512, 513):
        bank = bank.given(readings.at(slice(count)))
    # One reading is held back for a while, as one in doubt is.
    bank = bank.given(readings.at(np.arange(530) != 200)).given(readings)
    assert_array_equal(bank.innovations, whole.innovations)
    assert_array_equal(bank.log_weights, whole.log_weights)
    np.testing.assert_equal(*(predicted(each, POINTS, (2000, 1)) for each in (bank, whole)))


def test_a_bank_is_unchanged_by_those_made_from_it():
    readings = readings_of(40)
    bank = empty().given(readings.at(slice(20)))
    before = predicted(bank, POINTS, (200, 1))
    bank.given(readings), bank.given(readings.at(slice(3, 30))), bank.forecast(readings.at(slice(20, 30)))
    np.testing.assert_equal(predicted(bank, POINTS, (200, 1)), before)


@pytest.mark.parametrize("own_noise", [False, True])
@pytest.mark.parametrize(("known", "ahead"), [(0, 5), (7, 30), (16, 1), (120, 20)])
def test_a_forecast_of_a_block_is_that_of_one_reading_at_a_time(known, ahead, own_noise):
    readings = readings_of(known + ahead, own_noise=own_noise)
    bank = empty(KNOWN_SCALES if own_noise else HYPOTHESES).given(readings.at(slice(known)))
    block = bank.forecast(readings.at(slice(known, None)))
    for column, row in enumerate(range(known, known + ahead)):
        bank, now = bank.given(readings.at(slice(row))), (readings.times[row], readings.epochs[row])
        for single in (bank.forecast(readings.at([row])), predicted(bank, readings.points[[row]], now)):
            for field in ("weights", "means", "scales", "noise_stds", "prior_stds", "freedom"):
                found = np.broadcast_to(getattr(block, field), block.means.shape)[:, column]
                expected = np.broadcast_to(getattr(single, field), single.means.shape)[:, 0]
                assert_allclose(found, expected, rtol=1e-7, atol=1e-10, err_msg=field)


@pytest.mark.parametrize("kernel", [Matern52, RBF])
@pytest.mark.parametrize("count", [30, 150, 530])
def test_readings_without_noise_may_repeat(count, kernel):
    def truth(points):
        return np.sin(points @ [2.0, 1.0])

    random = np.random.default_rng(0)
    distinct = random.uniform(-1, 1, (count // 3, 2))
    points = distinct[random.integers(len(distinct), size=count)]
    exact = KNOWN_SCALES.at([2])._replace(ratios=np.zeros(1))
    bank = empty(exact, kernel).given(
        Readings(
            points,
            np.arange(count),
            np.zeros(count, int),
            truth(points)[:, None],
            np.zeros(count),
            np.zeros((count, 1)),
        )
    )
    read, elsewhere = (predicted(bank, each, (count, 0)) for each in (points, POINTS))
    assert_allclose(read.mean[0], truth(points), atol=1e-5)
    assert 0 < read.std.min() <= read.std.max() < 1e-5
    assert (np.abs(elsewhere.mean - truth(POINTS)) < 3 * elsewhere.std).all()
    if kernel is Matern52:
        once = np.unique(points, axis=0)
        gp = dense.GP(dense.at(once, (0, 0)), truth(once), LENGTHSCALE * exact.stretches.relevance, 0.0)
        mean, covariance = gp.posterior(dense.at(POINTS, (0, 0)))
        assert_allclose(elsewhere.mean[0], mean, atol=1e-6)
        assert_allclose(elsewhere.std[0], exact.scales[0] * np.sqrt(np.diag(covariance)), atol=1e-6)
