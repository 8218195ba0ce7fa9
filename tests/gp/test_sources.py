"""What a source does to the surrogate's predictions."""

import numpy as np
import pytest
from scipy.stats import norm

from safebo.constants import FIRST_TRUST
from safebo.domains import Box
from safebo.gp.hyperprior import Learned
from safebo.gp.mixture import Mixture, blend
from safebo.kernels import Matern52
from safebo.model import Limit, Model, Prior
from safebo.rules import VTL
from safebo.tuner import Batch, SourceRows, Tuner, Tuning

LINE, TRIED = np.linspace(0, 1, 41)[:, None], np.linspace(0.1, 0.5, 16)[:, None]


def truth(points):
    return np.hstack([np.sin(14 * points), 2 + np.cos(17 * points)])


def tuner_after(says=None, *, learned=True, rows=LINE):
    priors = [Prior(Matern52(0.2), 0.01, None), Prior(Matern52(0.2), 0.01, 0.0)]
    surrogates = [Learned(scale_stated=False, noise_stated=False) if learned else None] * 2
    model = Model(priors, [Limit(1, at_least=0.0)])
    tuner = Tuner(Tuning(Box(np.zeros(1), np.ones(1)), model, VTL(), surrogates=surrogates), TRIED[:1])
    readings = truth(TRIED) + np.random.default_rng(0).normal(0, 0.01, (len(TRIED), 2))
    tuner.tell([Batch(point[None], each[None]) for point, each in zip(TRIED, readings, strict=True)])
    tuner.inform({"sim": SourceRows(rows, says(rows))} if says else {})
    return tuner


@pytest.mark.parametrize("factor", [1, 3, 1 / 3])
def test_a_biased_and_wrongly_scaled_source_predicts_beyond_the_readings(factor):
    tuner, ahead = tuner_after(lambda points: 5 + factor * truth(points)), np.array([[0.6], [0.7], [0.8]])
    assert (tuner.trust()["sim"] > 0.99).all()
    assert np.abs(tuner.view(ahead).mean.T - truth(ahead)).max() < 0.3
    assert np.abs(tuner_after().view(ahead).mean.T - truth(ahead)).max() > 1
    assert not tuner.safe(ahead).any()


def test_where_a_trusted_source_has_no_rows_its_doubt_counts():
    far = np.array([[0.95]])
    whole, half = (tuner_after(truth, rows=rows).view(far) for rows in (LINE, LINE[:24]))
    assert (half.std > 2 * whole.std).all()
    assert (truth(far) > half.lower.T).all()


@pytest.mark.parametrize(
    ("says", "most_trust"),
    [
        (lambda points: -truth(points), 0.01),
        # The emulator smooths noise away, so that such a source says nothing, and is not refuted either.
        (lambda points: np.random.default_rng(1).normal(size=(len(points), 2)), FIRST_TRUST),
    ],
)
def test_a_wrong_source_changes_next_to_nothing(says, most_trust):
    tuner, alone = tuner_after(says), tuner_after().view(LINE)
    assert (tuner.trust()["sim"] < most_trust).all()
    assert np.array_equal(tuner.safe(LINE), alone.safe)
    assert (np.abs(tuner.view(LINE).mean - alone.mean) < 0.2 * alone.std).all()


def test_a_flat_source_changes_nothing():
    informed, alone = (
        tuner_after(lambda points: np.ones((len(points), 2))).view(LINE),
        tuner_after().view(LINE),
    )
    np.testing.assert_allclose(informed.chance, alone.chance, atol=1e-4)
    np.testing.assert_allclose(informed.mean, alone.mean, atol=1e-3)


def test_stated_priors_keep_their_bounds_and_only_the_objective_is_steered():
    tuner, alone = tuner_after(truth, learned=False), tuner_after(learned=False)
    np.testing.assert_array_equal(tuner.view(LINE).lower, alone.view(LINE).lower)
    objective, limit = (tuner.surrogate.single_gp(output, LINE).mean for output in (0, 1))
    assert np.abs(objective - truth(LINE)[:, 0]).max() < 0.1
    np.testing.assert_array_equal(limit, alone.surrogate.single_gp(1, LINE).mean)


def test_a_blend_has_the_weighted_tails_of_its_parts():
    random = np.random.default_rng(0)

    def part(outputs, weights):
        means, ones = random.normal(size=(2 * len(outputs), 3)), np.ones((2 * len(outputs), 1))
        mixture = Mixture(np.full(len(outputs), 2), ones / 2, means, 1 + means**2, ones, ones, np.inf * ones)
        tails = np.zeros((3, 3))
        tails[outputs] = norm.cdf(0, means, 1 + means**2).reshape(-1, 2, 3).mean(axis=1)
        return (np.array(weights), np.array(outputs), mixture), np.array(weights)[:, None] * tails

    parts, tails = zip(
        part([0, 1, 2], [0.2, 1, 0]), part([2], [0.8, 0, 1]), part([0, 1], [0.8, 0, 1]), strict=True
    )
    found = blend(np.array([0, 2]), parts).chance_beyond(np.zeros((2, 1)), 1)
    np.testing.assert_allclose(found, sum(tails)[[0, 2]])
