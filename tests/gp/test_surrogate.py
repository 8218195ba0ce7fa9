"""The model of several outputs: each is its own dense mixture, whichever others it shares a bank with."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from safebo import Limit, Model, Prior, constants
from safebo.gp.groups import Observations
from safebo.gp.hyperprior import Learned
from safebo.gp.surrogate import Surrogate
from safebo.kernels import Matern52
from tests.gp import dense

POINTS = np.random.default_rng(1).uniform(-1, 1, (9, 2))
LENGTHSCALE, SCALE, NOISE, MEANS = 0.8, 2.0, 0.1, (0.0, 0.5, -1.0, 0.0, None)
MODEL = Model(
    [Prior(SCALE**2 * Matern52(LENGTHSCALE), NOISE, mean) for mean in MEANS],
    [Limit(output, at_least=-3.0) for output in range(5)],
    None,
)
# A tuner turns these warnings off, since NaN stands for what is missing.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def surrogate_of(how, grid=None):
    return Surrogate(MODEL, [how] * 5, np.zeros(2), grid)


def observations_of(count=26):
    """The machine changes once. Later on, output 2 has gaps, and output 3 some noise of its own."""
    random, times = np.random.default_rng(0), np.arange(count)
    points = random.uniform(-1, 1, (count, 2))
    values = 2 * np.sin(points @ random.normal(0, 1.5, (2, 5))) + random.normal(0, NOISE, (count, 5))
    own = np.full(values.shape, np.nan)
    values[[9, 14, 15], 2], own[[11, 19], 3] = np.nan, (0.5, 0.02)
    return Observations(
        points, times, 1 * (times >= 6), values + 0.02 * times[:, None], own, np.zeros_like(own)
    )


def part(observations, rows):
    return Observations(*(each[rows] for each in observations))


def residuals_of(observations, output):
    """The trials that read an output, their residuals, and its present mean."""
    read = part(observations, ~np.isnan(observations.values[:, output]))
    values = read.values[:, output]
    firsts = np.array([values[read.epochs == epoch][0] for epoch in read.epochs])
    means = firsts if MEANS[output] is None else np.full(len(values), MEANS[output])
    return read, values - means, means[-1]


def test_learned_outputs_with_gaps_own_noise_and_a_change_match_the_dense_mixture(monkeypatch):
    monkeypatch.setattr(constants, "NEGLIGIBLE_WEIGHT", 0.0)
    surrogate, observations, now = surrogate_of(Learned()), observations_of(), (26, 1)
    surrogate.follow(observations, now)
    assert sorted(group.outputs.tolist() for group in surrogate.groups) == [[0, 1, 4], [2], [3]]
    prediction = surrogate.predict(POINTS)
    chance = prediction.chance_outside(*MODEL.ranges)
    for output in range(5):
        (group, member), (read, residuals, mean) = (
            surrogate.locate(output),
            residuals_of(observations, output),
        )
        hypotheses, own = group.bank.hypotheses, read.noise_std[:, output]
        # After a change the tails start heavy again.
        expected = dense.Mixture(
            hypotheses,
            member,
            read,
            residuals,
            own,
            LENGTHSCALE,
            dense.at(POINTS, now),
            (read.epochs == 1).sum(),
        )
        assert_allclose(group.bank.weights[:, member], expected.weights, atol=1e-6)
        assert_allclose(prediction.table("mean")[output], mean + expected.mean, atol=1e-6)
        assert_allclose(prediction.table("std")[output], expected.std, rtol=1e-5)
        assert_allclose(chance[output], expected.weights @ expected.components.cdf(-3 - mean), 1e-3, 1e-7)


@pytest.mark.parametrize("grid", [None, POINTS], ids=["anywhere", "on its grid"])
def test_fixed_outputs_match_the_dense_gp_of_the_present_epoch(grid):
    surrogate, observations = surrogate_of(None, grid), observations_of(150)
    for count in (5, 8, 22, 23, 140, 30, 150):
        told = part(observations, slice(count))
        now = (count, told.epochs[-1])
        surrogate.follow(told, now)
        prediction = surrogate.predict(POINTS)
        for output in range(5):
            read, residuals, mean = residuals_of(told, output)
            ratios = np.nan_to_num(read.noise_std[:, output], nan=NOISE) / SCALE
            means, covariance = dense.GP(read, residuals, LENGTHSCALE, ratios).posterior(
                dense.at(POINTS, now)
            )
            assert_allclose(prediction.table("mean")[output], mean + means, atol=1e-8)
            assert_allclose(prediction.table("std")[output], SCALE * np.diag(covariance) ** 0.5, atol=1e-8)


def test_the_gps_that_are_left_out_change_a_chance_by_no_more_than_their_weight(monkeypatch):
    def chances():
        surrogate = surrogate_of(Learned())
        surrogate.follow(observations_of(), (26, 1))
        return surrogate.predict(2 * POINTS).chance_outside(*MODEL.ranges)

    usual, negligible = chances(), constants.NEGLIGIBLE_WEIGHT
    monkeypatch.setattr(constants, "NEGLIGIBLE_WEIGHT", 0.0)
    assert 0 < np.abs(usual - chances()).max() <= negligible


@pytest.mark.parametrize(
    "how", [None, Learned(), Learned(False, False)], ids=["fixed", "guessed", "unstated"]
)
def test_a_forecast_of_a_block_is_that_of_one_trial_at_a_time(how):
    observations = observations_of(45)._replace(epochs=np.zeros(45, int))

    def forecasts(most):
        surrogate, tables, done = surrogate_of(how), [], 0
        while done < 45:
            surrogate.follow(part(observations, slice(done)), (done, 0))
            tables.append(np.array(surrogate.forecast(part(observations, slice(done, done + most)))))
            done += tables[-1].shape[1]
        return len(tables), np.concatenate(tables, axis=1)

    (calls, in_blocks), (_, singly) = forecasts(45), forecasts(1)
    assert calls < 35, "some trials were forecast together"
    assert_allclose(in_blocks, singly, rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(np.isnan(in_blocks[1]), np.isnan(observations.values))
