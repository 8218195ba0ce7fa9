import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as reference

from safebo import Finite, Limit, Model, Optimizer, Prior
from safebo.gp.exact import ExactPosterior
from safebo.gp.factor import factor_prior
from safebo.gp.low_rank import FewReadingsPosterior, LowRankPosterior
from safebo.kernels import RBF, Kernel, Matern12, Matern32
from safebo.rules import ITL, MMITL, VTL
from safebo.targets import PotentialExpanders, PotentialLevelSet, PotentialMaximizers
from tests.optimizer.problems import POINTS, Twin, init, tell

KEY = jax.random.key(0)
PUBLISHED = Path(__file__).parents[3] / "shared" / "data" / "scores.json"


@pytest.mark.parametrize(
    ("kind", "capacity", "representation"),
    [("smooth", 40, FewReadingsPosterior), ("smooth", 1006, LowRankPosterior), ("rough", 40, ExactPosterior)],
)
def test_posteriors_bounds_and_sets_match_the_oracle(kind, capacity, representation):
    twin = Twin(kind, capacity=capacity)
    for index in np.random.default_rng(1).integers(len(POINTS), size=6):
        twin.tell(index)
    belief, dense = twin.state.belief, twin.dense
    rows, vector = np.arange(0, 150, 7), np.cos(np.arange(150.0))
    assert belief.model.groups == ((0, 1), (2,))
    for number, output in enumerate(belief.outputs):
        assert isinstance(output.posterior, representation)
        assert_allclose(output.mean, dense.mean[number], atol=1e-9)
        assert_allclose(output.variance, dense.var[number], atol=1e-10)
        assert_allclose(output.lower, dense.lower[number], atol=1e-8)
        assert_allclose(output.upper, dense.upper[number], atol=1e-8)
        assert_allclose(
            output.covariance(rows, rows[:5]), dense.cov[number][np.ix_(rows, rows[:5])], atol=1e-10
        )
        assert_allclose(
            jax.jit(representation.rows)(output.posterior, rows), dense.cov[number][rows], atol=1e-10
        )
        assert_allclose(output.multiply(vector), dense.cov[number] @ vector, atol=1e-9)
        assert_allclose(output.posterior.log_det, dense.log_det[number], atol=1e-8)
    assert 0 < dense.safe.sum() < dense.maybe_safe.sum() < len(POINTS)
    assert_array_equal(belief.safe, dense.safe)
    assert_array_equal(belief.maybe_safe, dense.maybe_safe)
    assert_array_equal(PotentialMaximizers()(belief, KEY), dense.maximizers)
    assert_array_equal(PotentialExpanders()(belief, KEY), dense.maybe_safe & ~dense.safe)
    straddles = (dense.lower[0] <= 0.4) & (dense.upper[0] >= 0.4)
    assert_array_equal(PotentialLevelSet(0.4)(belief, KEY), dense.maybe_safe & straddles)
    assert (
        twin.optimizer.recommend(twin.state).index == np.where(dense.safe, dense.lower[0], -np.inf).argmax()
    )


@pytest.mark.parametrize("kind", ["smooth", "rough"])
def test_a_thousand_updates_do_not_drift(kind):
    twin = Twin(kind, capacity=1006)
    indices = np.random.default_rng(2).integers(100, size=1000)
    readings = twin.read(indices)
    state, report = tell(twin.optimizer, twin.state, POINTS[indices], readings)
    twin.dense.tell(indices, readings)
    assert report.status == 0
    for number, output in enumerate(state.belief.outputs):
        assert_allclose(output.mean, twin.dense.mean[number], atol=1e-8)
        assert_allclose(output.std, np.sqrt(twin.dense.var[number]), atol=1e-8)


def test_readings_anywhere_and_predictions_elsewhere_match_scikit_learn():
    generator = np.random.default_rng(3)
    seen, elsewhere = generator.uniform(-2, 2, (12, 2)), generator.uniform(-2, 2, (9, 2))
    values = np.stack([np.sin(seen.sum(axis=1)), seen[:, 0]], axis=1)
    values[::3, 0] = np.nan
    model = Model([Prior(Matern32([1.0, 2.0]), 0.2)] * 2, partial_readings=True)
    optimizer = Optimizer(Finite(POINTS), model, VTL(), capacity=12, representation="exact")
    belief = jax.jit(Optimizer.move)(optimizer, init(optimizer, None, seen, values), elsewhere).belief
    for output, column in zip(belief.outputs, values.T, strict=True):
        read = ~np.isnan(column)
        fitted = GaussianProcessRegressor(reference.Matern([1.0, 2.0], nu=1.5), alpha=0.04, optimizer=None)
        mean, std = fitted.fit(seen[read], column[read]).predict(elsewhere, return_std=True)
        assert_allclose(output.mean, mean, atol=1e-10)
        assert_allclose(output.std, std, atol=1e-10)


def test_a_smooth_prior_is_factored_and_a_rough_one_is_not():
    points = np.linspace(0, 10, 700)[:, None]
    features = np.asarray(factor_prior(RBF(1.0), points).features)
    assert features.shape[1] < 40
    assert_allclose(features @ features.T, reference.RBF(1.0)(points), atol=2e-13)
    assert factor_prior(Matern12(1.0), points, max_rank=100) is None


class Featureless(Kernel):
    def evaluate(self, x, y):
        return Matern32(1.0).evaluate(x, y)


@pytest.mark.parametrize(
    ("kernel", "size", "low_rank"),
    [
        (RBF(1.0), 400, True),
        (Matern32(1.0), 60, False),
        (Matern32(1.0), 400, False),
        (Featureless(), 400, False),
    ],
    ids=["weights", "exact", "pathwise", "landmarks"],
)
def test_joint_samples_have_the_posterior_covariance(kernel, size, low_rank):
    points, priors = jax.numpy.linspace(0, 6, size)[:, None], (Prior(kernel, 0.3),)
    factor = factor_prior(kernel, np.asarray(points)) if low_rank else None
    rows = np.arange(0, size, size // 12)

    @jax.jit
    def draw(keys):
        posterior = (
            LowRankPosterior.from_prior(priors, points, factor)
            if low_rank
            else ExactPosterior.from_prior(priors, points, 3)
        )
        for index in rows[[2, 7]]:
            posterior = posterior.observe(jax.numpy.int32(index), np.ones(1))
        return posterior.covariance(rows, rows), jax.lax.map(
            lambda key: posterior.sample_deviations(key, 150)[rows], keys
        )

    exact, draws = draw(jax.random.split(KEY, 40))
    draws, std = np.concatenate(draws, axis=1), np.sqrt(np.diag(exact))
    assert_allclose(
        draws @ draws.T / draws.shape[1] / np.outer(std, std), exact / np.outer(std, std), atol=0.08
    )


@pytest.mark.skipif(not PUBLISHED.exists(), reason="needs the figures computed by the paper's code")
@pytest.mark.parametrize("representation", ["auto", "exact"])
@pytest.mark.parametrize("name", ["one_output_1d", "two_outputs_2d"])
def test_figures_of_the_papers_code(name, representation):
    case = json.loads(PUBLISHED.read_text())[name]
    points, expected, outputs = np.array(case["points"]), case["expected"], len(case["readings"][0])
    model = Model(
        [Prior(RBF(case["lengthscale"]), case["noise_std"])] * outputs, [Limit(outputs - 1, at_least=0)]
    )
    optimizer = Optimizer(
        Finite(points), model, VTL(), beta=case["beta"], capacity=22, representation=representation
    )
    state = init(optimizer, None, points[case["first_indices"]], np.array(case["first_readings"]))
    for index, reading in zip(case["indices"], case["readings"], strict=True):
        state, _ = tell(optimizer, state, points[index], np.array(reading))
    for field in ("mean", "std", "lower", "upper"):
        assert_allclose(
            [getattr(each, field) for each in state.belief.outputs], expected[field], atol=1e-8, rtol=0
        )

    @jax.jit
    def measure(belief):
        sets = {
            "safe": belief.safe,
            "optimistic": belief.maybe_safe,
            "maximizers": PotentialMaximizers()(belief, KEY),
        }
        return sets, {"vtl": VTL()(belief, KEY), "itl": ITL()(belief, KEY), "mm_itl": MMITL()(belief, KEY)}

    sets, scores = measure(state.belief)
    for field, mask in sets.items():
        assert np.flatnonzero(mask).tolist() == expected[field]
    for field, values in scores.items():
        assert_allclose(np.asarray(values)[expected["safe"]], expected[field], atol=1e-6, rtol=0)
