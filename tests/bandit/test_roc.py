import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from safebo import InputError
from safebo.bandit import auc, complexity, regret, roc_curve, scores_of
from safebo.envs.ranking import SCENARIOS, scenario

seeds = st.integers(0, 10**6)


def problem(seed):
    generator = np.random.default_rng(seed)
    rates = np.append(generator.choice([0, 1, *generator.random(4)], 6), 0.5)
    return generator.integers(5, size=7), rates, generator.uniform(0.1, 2, 7)


def sklearn_arguments(scores, rates, weights):
    weight = np.concatenate([weights * rates, weights * (1 - rates)])
    return {"y_true": np.repeat([1, 0], len(rates)), "y_score": np.tile(scores, 2), "sample_weight": weight}


@pytest.mark.parametrize(
    ("scores", "expected"),
    [((0, 1, 1), 0.370370), ((0, 2, 1), 0.555556), ((2, 1, 0), 0.694444), ((0, 1, 2), 0)],
)
def test_worked_regrets(scores, expected):
    assert regret(scores, [0.1, 0.2, 0.6]) == pytest.approx(expected, abs=5e-7)


@given(seeds)
def test_curve_and_area_match_scikit_learn(seed):
    arguments = sklearn_arguments(*problem(seed))
    expected = metrics.roc_curve(**arguments, drop_intermediate=False)[:2]
    np.testing.assert_allclose(roc_curve(*problem(seed)), expected, atol=1e-12)
    assert auc(*problem(seed)) == pytest.approx(metrics.roc_auc_score(**arguments))


@given(seeds)
def test_regret_matches_the_gap_on_either_side_of_every_corner(seed):
    scores, rates, weights = problem(seed)
    own, best = (metrics.roc_curve(**sklearn_arguments(s, rates, weights))[:2] for s in (scores, rates))
    corners = np.concatenate([own[0], best[0]])
    at = np.clip([*corners - 1e-11, *corners + 1e-11, *np.linspace(0, 1, 500)], 1e-11, 1 - 1e-11)
    expected = np.max(np.interp(at, *best) - np.interp(at, *own))
    assert regret(scores, rates, weights) == pytest.approx(expected, abs=1e-7)


def test_rates_of_one_and_single_classes():
    assert regret([2, 1, 0], [1, 1, 0]) == regret([1, 2, 0], [1, 1, 0]) == 0
    assert regret([1, 0], [0.5, 1]) == pytest.approx(2 / 3)
    assert regret([1, 0], [0, 0]) == regret([1, 0], [1, 1]) == 0
    with pytest.raises(InputError, match="both classes"):
        roc_curve([1, 0], [0, 0])


def test_scores_of_a_ranking():
    np.testing.assert_allclose(scores_of([2, 0, 3, 1]), [0.75, 0.25, 1, 0.5])
    with pytest.raises(InputError, match="each cell from 0 to 2 once"):
        scores_of([0, 0, 1])


def test_worked_complexities():
    gaps, hardness = complexity(scenario(1), 0.05)
    np.testing.assert_allclose(gaps, np.repeat([0.064, 0.02, 0.02, 0.03968], 4))
    np.testing.assert_allclose(hardness, np.repeat([15.12, 1036.24, 1075.59, 306.32], 4), atol=5e-3)


@given(seeds)
def test_gaps_match_a_search_over_the_definition(seed):
    _, rates, weights = problem(seed)
    weights /= weights.sum()
    gaps, hardness = complexity(rates, 0.3, weights)
    x = np.linspace(0, 1, 10001)
    for cell, rate in enumerate(rates):
        crowd = (np.abs(np.delete(rates, cell) - rate) <= x[:, None]) @ np.delete(weights, cell)
        widest = x[x * crowd < 0.3 * (weights @ rates) * (1 - rate)].max(initial=0)
        assert gaps[cell] == pytest.approx(min(widest, 1 - rate), abs=1.01e-4)
    np.testing.assert_array_equal(np.isinf(hardness), rates == 1)


def test_scenarios():
    assert [len(scenario(name)) for name in SCENARIOS] == [16, 64, 64, 16, 256]
    np.testing.assert_allclose(scenario(2)[[0, 32]], [0.1, 0.15])
    np.testing.assert_allclose(scenario("4")[5:9], [0.35, 0.6, 0.25, 0.5])
    np.testing.assert_allclose(scenario(5)[[239, 240, 255]], [0.002, 0.98, 0.998])
    np.testing.assert_allclose(scenario(3)[:3] ** 0.25, [0.44, 0.47, 0.64])
    assert not np.array_equal(scenario(3), scenario(3, seed=1))
    with pytest.raises(InputError, match="Did you mean 'needle'"):
        scenario("nedle")
