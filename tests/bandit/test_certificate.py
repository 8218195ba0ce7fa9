import itertools
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

from safebo import InputError
from safebo.bandit import certificate, regret

CELLS = 6
seeds = st.integers(0, 10**6)


def intervals(seed):
    """Narrow or wide, in order or not, with ties and with bounds at and next to 0 and 1."""
    generator = np.random.default_rng(seed)
    centres = np.sort(generator.random(CELLS))[::-1] if seed % 4 else generator.random(CELLS)
    reach = 10 ** generator.uniform(-2.5, -0.5) * generator.random((2, CELLS))
    lower, upper = np.clip([centres - reach[0], centres + reach[1]], 0, 1).round(1 if seed % 3 == 0 else 12)
    if seed % 5 == 0:
        lower[:3], upper[:3] = np.sort(1 - 10 ** generator.uniform(-17, -10, (2, 3)), axis=0)
    return lower, upper, generator.dirichlet(np.ones(CELLS))


def test_worked_example():
    result = certificate([0.6, 0.4, 0.35, 0.05], [0.8, 0.65, 0.5, 0.2], [0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose(result.risks, [0.0142857, 0.04, 0], atol=5e-8)
    assert result.bound == pytest.approx(0.150943, abs=5e-7)


@settings(max_examples=50)
@given(seeds)
def test_sweep_matches_the_definition_in_exact_arithmetic(seed):
    result = certificate(*intervals(seed))
    lower, upper, weights = ([Fraction(x) for x in array] for array in intervals(seed))

    def bracket(cut, theta):
        above = sum(weights[i] * max(theta - lower[i], 0) for i in range(cut))
        return (above + sum(weights[i] * max(upper[i] - theta, 0) for i in range(cut, CELLS))) / (1 - theta)

    for cut, risk, theta in zip(range(1, CELLS), result.risks, result.thresholds, strict=True):
        least = float(min(bracket(cut, theta) for theta in {0, *lower, *upper} - {1}))
        assert risk == pytest.approx(least, abs=1e-12)
        assert float(bracket(cut, Fraction(theta))) == pytest.approx(least, abs=1e-12)
    assert (np.diff(result.thresholds) <= 0).all()


@settings(max_examples=40)
@given(seeds)
def test_bounds_the_regret_for_rates_anywhere_in_the_intervals_and_at_every_corner(seed):
    lower, upper, weights = intervals(seed)
    bound = certificate(lower, upper, weights).bound
    corners = itertools.product(*zip(lower, upper, strict=True))
    inside = np.random.default_rng(seed).uniform(lower, upper, (10, CELLS))
    assert max(regret(-np.arange(CELLS), rates, weights) for rates in [*corners, *inside]) <= bound + 1e-12


@given(seeds)
def test_known_rates_give_the_regret_itself_and_the_linear_program_agrees(seed):
    generator = np.random.default_rng(seed)
    rates, weights = generator.random(CELLS), generator.dirichlet(np.ones(CELLS))
    ranking = generator.permutation(CELLS)
    result = certificate(rates, rates, weights, ranking)
    assert result.bound == pytest.approx(regret(-np.argsort(ranking), rates, weights))
    positives, negatives, top = weights * rates, weights * (1 - rates), ranking[:3]
    best = -linprog(-positives, [negatives], [negatives[top].sum()], bounds=(0, 1)).fun
    assert result.risks[2] == pytest.approx(best - positives[top].sum(), abs=1e-9)


def test_works_under_jit_and_vmap():
    problems = [intervals(seed) for seed in range(3)]
    batched = jax.jit(jax.vmap(certificate))(*np.stack(problems, axis=1))
    np.testing.assert_allclose(batched.bound, [certificate(*problem).bound for problem in problems])


def test_knowing_nothing_certifies_nothing():
    assert certificate(np.zeros(CELLS), np.ones(CELLS)).bound == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.5, 0.1], [0.4, 0.2]), "Cell 0 has lower"),
        (([0.1, 0.1], [0.4, 1.2]), r"upper\[1\] is 1.2"),
        (([0.1, 0.1], [0.4]), "each of the 2 cells"),
        (([0.1, 0.1], [0.4, 0.2], None, [1, 1]), "each cell from 0 to 1 once"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(InputError, match=message):
        certificate(*arguments)
