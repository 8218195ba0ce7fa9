"""Every formula, and every fast path, against the dense oracle along whole trajectories."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

from safebo import Finite, Model, Optimizer, Prior, rules
from safebo._pytrees import replace
from safebo.kernels import Matern52
from safebo.rules.ise import _gain_per_correlation, _safety_gain
from safebo.targets import FixedRegion, PotentialExpanders, Targets
from tests.optimizer.oracle import best
from tests.optimizer.problems import POINTS, Twin, init

KEY = jax.random.key(0)
FEW = np.isin(np.arange(len(POINTS)), [3, 40, 77, 120])


class Few(Targets):
    at_most = 6

    def __call__(self, belief, key):
        return jnp.asarray(FEW)


def wandering(belief, key):
    """Targets that come and go, which no carried bound may survive."""
    return (jnp.arange(len(POINTS)) + belief.round // 2) % 3 == 0


def wandered(dense):
    return (np.arange(len(POINTS)) + (len(dense.indices) - 6) // 2) % 3 == 0


CASES = {
    "vtl": (rules.VTL(), lambda dense: dense.vtl(dense.maximizers)),
    "vtl-expanders": (
        rules.VTL(PotentialExpanders()),
        lambda dense: dense.vtl(dense.maybe_safe & ~dense.safe),
    ),
    "vtl-wandering": (rules.VTL(wandering), lambda dense: dense.vtl(wandered(dense))),
    "vtl-few": (rules.VTL(Few()), lambda dense: dense.vtl(FEW)),
    "itl": (rules.ITL(), lambda dense: dense.itl(dense.maximizers)),
    "itl-expanders": (
        rules.ITL(PotentialExpanders()),
        lambda dense: dense.itl(dense.maybe_safe & ~dense.safe),
    ),
    "itl-small": (rules.ITL(lambda belief, key: jnp.asarray(FEW)), lambda dense: dense.itl(FEW)),
    "itl-few": (rules.ITL(Few()), lambda dense: dense.itl(FEW)),
    "mm-itl": (rules.MMITL(), lambda dense: dense.mm_itl(dense.maximizers)),
    "ctl": (rules.CTL(), lambda dense: dense.ctl(dense.maximizers)),
    "ise": (rules.ISE(), lambda dense: dense.ise()),
    "heuristic-safeopt": (rules.HeuristicSafeOpt(), lambda dense: dense.heuristic_safeopt()),
    "widest-safeopt": (rules.WidestSafeOpt(), lambda dense: dense.widest_safeopt()),
    "safeopt": (rules.SafeOpt(3.0), lambda dense: dense.safeopt(3.0)),
    "eic": (rules.EIC(), lambda dense: dense.eic()),
    "local-uncertainty": (
        rules.LocalUncertainty(),
        lambda dense: np.where(dense.maximizers, dense.width, -np.inf),
    ),
}


@jax.jit
def both_paths(rule, memory, belief):
    return rule(belief, KEY), *rule.step(memory, belief, KEY)


def first_memory(rule, belief):
    return jax.jit(type(rule).init)(rule, belief)


@pytest.mark.parametrize("kind", ["smooth", "rough"])
@pytest.mark.parametrize("name", CASES)
def test_scores_and_fast_choices_match_the_oracle(name, kind):
    (rule, formula), twin = CASES[name], Twin(kind)
    memory = first_memory(rule, twin.state.belief)
    for round in range(30):
        scores, memory, pruned = both_paths(rule, memory, twin.state.belief)
        expected, safe = formula(twin.dense), twin.dense.safe
        assert_allclose(
            np.asarray(scores)[safe], expected[safe], atol=2e-6 if "itl" in name else 1e-9, rtol=1e-6
        )
        choice = best(pruned, safe)
        assert expected[choice] == pytest.approx(expected[safe].max(), rel=1e-6)
        twin.tell(choice)
        if round == 12:  # Two readings between steps
            twin.tell(choice)
    assert len(set(twin.dense.indices)) > 8


def test_the_fast_path_of_vtl_scores_few_points():
    twin, rule, shares = Twin("smooth"), rules.VTL(), []
    memory = first_memory(rule, twin.state.belief)
    for _ in range(30):
        _, memory, pruned = both_paths(rule, memory, twin.state.belief)
        shares.append(np.isfinite(pruned).sum() / twin.dense.safe.sum())
        twin.tell(best(pruned, twin.dense.safe))
    assert np.mean(shares[10:]) < 0.3


@pytest.mark.parametrize("lipschitz", [2.0, 6.0])
def test_goose_follows_the_oracle(lipschitz):
    twin, rule, goal, goals = Twin("smooth"), rules.GoOSE(lipschitz), None, set()
    memory = rule.init(twin.state.belief)
    for _ in range(30):
        _, memory, scores = both_paths(rule, memory, twin.state.belief)
        goal, expected = twin.dense.goose(lipschitz, goal)
        assert (best(scores, twin.dense.safe), int(memory)) == (expected, -1 if goal is None else goal)
        goals.add(goal)
        twin.tell(expected)
    assert len(goals) > 1


@pytest.mark.parametrize(("lipschitz", "rounds", "epsilon"), [(None, 12, 0.1), (3.0, 99, 1.0)])
def test_stageopt_expands_until_its_rounds_or_its_width_run_out_and_then_optimizes(
    lipschitz, rounds, epsilon
):
    twin, rule, stages = Twin("smooth"), rules.StageOpt(lipschitz, rounds, epsilon), []
    for round in range(30):
        scores, _, pruned = both_paths(rule, None, twin.state.belief)
        dense = twin.dense
        expanding = dense.stageopt(lipschitz, epsilon) if round < rounds else None
        expected = dense.upper[0] if expanding is None else expanding
        assert_allclose(np.asarray(scores)[dense.safe], expected[dense.safe], atol=1e-9)
        assert expected[best(pruned, dense.safe)] == pytest.approx(expected[dense.safe].max())
        stages.append(expanding is None)
        twin.tell(best(pruned, dense.safe))
    assert (stages[0], stages[-1]) == (False, True)


def test_truvar_follows_the_oracle_as_its_threshold_shrinks():
    twin, rule, eta = Twin("smooth"), rules.TruVar(), 1.0
    memory = rule.init(twin.state.belief)
    for _ in range(20):
        dense = twin.dense
        targets = dense.maximizers & dense.safe
        while (dense.beta * np.sqrt(dense.var.T / dense.unit))[targets].max() <= eta:
            eta /= 10
        _, memory, scores = both_paths(rule, memory, twin.state.belief)
        assert memory == pytest.approx(eta)
        assert_allclose(np.asarray(scores)[dense.safe], dense.truvar(targets, eta)[dense.safe], atol=1e-8)
        twin.tell(best(scores, dense.safe))
    assert eta < 1


def test_mes_matches_a_monte_carlo_estimate_and_ise_bo_is_the_larger():
    twin = Twin("smooth")
    dense, safe, mes = twin.dense, twin.dense.safe, rules.MES(4000)
    draws = np.random.default_rng(0).multivariate_normal(
        dense.mean[0, safe], dense.cov[0][np.ix_(safe, safe)], 4000
    )
    gap = (draws.max(axis=1)[:, None] - dense.mean[0, safe]) / np.sqrt(dense.var[0, safe])
    expected = (gap * norm.pdf(gap) / (2 * norm.cdf(gap)) - norm.logcdf(gap)).mean(axis=0)
    scores = np.asarray(both_paths(mes, None, twin.state.belief)[0])
    assert_allclose(scores[safe], expected, atol=0.03)
    larger, _, pruned = both_paths(
        rules.ISEBO(mes), first_memory(rules.ISEBO(mes), twin.state.belief), twin.state.belief
    )
    assert_allclose(np.asarray(larger)[safe], np.maximum(scores, dense.ise())[safe], atol=1e-9)
    assert best(pruned, safe) == best(larger, safe)


def test_the_screening_slope_bounds_the_gain_of_ise():
    m, highest, share = np.random.default_rng(0).uniform(size=(3, 5000)) * np.array([[40.0], [0.9999], [1.0]])
    assert (
        _safety_gain(m, share * highest) <= _gain_per_correlation(m, highest) * share * highest + 1e-15
    ).all()


def test_thinned_itl_is_a_close_lower_bound():
    points = np.linspace(0, 10, 600)[:, None]
    optimizer = Optimizer(Finite(points), Model([Prior(Matern52(0.5), 0.1)]), rules.Random(), capacity=3)
    belief = init(optimizer, None, points[[260, 280, 300]], np.zeros((3, 1))).belief
    belief = replace(belief, allowed=np.abs(points[:, 0] - 5) < 0.5)
    outside = FixedRegion(lambda point: jnp.abs(point[0] - 5) >= 0.5)
    exact, thinned = (
        np.asarray(jax.jit(rules.ITL(outside, budget))(belief, KEY))[belief.allowed] for budget in (600, 100)
    )
    assert (thinned <= exact + 1e-6).all()
    assert_allclose(thinned, exact, atol=0.02 * exact.max())


class Far(Targets):
    at_most = 1

    def __call__(self, belief, key):
        return jnp.arange(4) == 3


@pytest.mark.parametrize("rule", [rules.ITL, rules.VTL])
def test_a_far_target_draws_the_nearest_point_and_one_out_of_sight_the_least_known(rule):
    model = Model([Prior(Matern52(1.0), 0.1)])
    for distance, expected in ((30.0, 2), (1e4, 1)):
        points = np.array([[0.0], [-3.0], [1.0], [distance]])
        optimizer = Optimizer(Finite(points), model, rules.Random(), capacity=1, representation="exact")
        belief = replace(init(optimizer, None, points[:1], np.zeros((1, 1))).belief, allowed=np.arange(4) < 3)
        assert best(both_paths(rule(Far()), None, belief)[0], belief.allowed) == expected
