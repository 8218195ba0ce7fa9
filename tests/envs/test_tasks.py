"""The tasks against their stated figures, and the driver against the tasks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal

from safebo import Box, InputError, Limit, Model, Prior, Status, Task, World, grid
from safebo._pytrees import replace
from safebo.envs import make_task
from safebo.envs.large import FRONTS, PLANTS
from safebo.envs.registry import TASKS
from safebo.experiments import build_optimizer, simulate
from safebo.experiments.protocol import estimate_lipschitz
from safebo.experiments.randomness import world_of
from safebo.kernels import RBF


def truth_of(task, seed=0):
    return np.asarray(
        jax.jit(lambda: world_of(task, seed).outputs_at(task.domain.points, len(task.model.priors)))()
    )


def run(task, rule, seeds, rounds=None, batch=1, **settings):
    optimizer = build_optimizer(task, rule, rounds=rounds, batch=batch, **settings)
    runs = [jax.device_get(simulate(task, optimizer, seed, rounds=rounds, batch=batch)) for seed in seeds]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *runs)


@pytest.mark.parametrize(
    ("name", "safe", "optimum"), [("bumps-1d", 367, 1.440856), ("island-2d", 805, 13.502401)]
)
def test_safe_points_and_optimum(name, safe, optimum):
    truth = truth_of(make_task(name))
    assert (truth[:, -1] >= 0).sum() == safe
    assert truth[truth[:, -1] >= 0, 0].max() == pytest.approx(optimum, abs=1e-6)


def test_the_island_is_two_normal_densities():
    task = make_task("island-2d")
    points = task.domain.points
    reef, island = (
        multivariate_normal([2, 2], [[1, 0.5], [0.5, 1]]).pdf(points),
        multivariate_normal([0, 0]).pdf(points),
    )
    assert_allclose(points[:50, 1], -3 + 0.12 * np.arange(50), atol=1e-14)
    assert_allclose(truth_of(task), np.stack([100 * reef, 100 * island - 2.5], axis=1), atol=1e-12)


@pytest.mark.parametrize(
    "name", [name for name in TASKS if not name.startswith(("rig-", "quadcopter-cascade", *PLANTS, *FRONTS))]
)
def test_every_task_can_be_traced(name):
    task = make_task(name)
    shapes = simulate.eval_shape(task, build_optimizer(task, "random", rounds=3), 0, rounds=3)
    assert shapes.queries.shape == (3, 1, task.domain.dims)


def test_gp_samples_have_their_stated_norm_slope_and_a_safe_seed():
    task = make_task("gp-sample")
    draw = jax.jit(lambda seed: world_of(task, seed))
    for seed in range(20):
        truth, seeds = jax.device_get((draw(seed).truth, draw(seed).seeds))

        def kernel(points, centres=truth.centres):
            return np.exp(-0.5 * (points - centres.T) ** 2 / 0.15**2)

        assert_allclose(np.diag(truth.weights.T @ kernel(truth.centres) @ truth.weights), task.norm_bound**2)
        assert (kernel(seeds) @ truth.weights)[0, 1] > 0
        assert (
            np.abs(np.diff(kernel(task.domain.points) @ truth.weights, axis=0)).max() * 199
            <= task.lipschitz.constants
        )


def test_the_optimum_on_a_box_is_no_worse_than_a_fine_grid():
    task, points = make_task("gp-sample", dims=3), grid([0] * 3, [1] * 3, 30).points

    @jax.jit
    def both(seed):
        world = world_of(task, seed)
        return world.optimum, world.outputs_at(points, 2)

    for optimum, values in map(both, range(5)):
        best = np.max(values[:, 0], where=np.asarray(values[:, 1] >= 0), initial=-np.inf)
        assert best - 0.02 <= optimum <= best + 0.2


def test_vtl_crosses_the_valley_and_its_score_stays_exact_for_a_thousand_rounds():
    runs = run(make_task("bumps-1d"), "vtl", range(4))
    assert not runs.violated.any()
    assert runs.regret[:, -1].mean() < 0.05
    assert runs.regret.mean() == pytest.approx(0.144, rel=0.25)
    # The posterior covariance follows from the queries alone, so the last choice can be checked densely.
    points, last = runs.picture.points[0, :, 0], jax.tree.map(lambda array: array[0], runs)
    seen = np.concatenate([last.seeds[:, 0], last.queries[:-1, 0, 0]])
    prior, cross, among = (
        np.exp(-0.5 * np.subtract.outer(*pair) ** 2)
        for pair in [(points, points), (seen, points), (seen, seen)]
    )
    covariance = prior - cross.T @ np.linalg.solve(among + 0.01 * np.eye(len(seen)), cross)
    scores = (covariance[last.picture.targets] ** 2).sum(axis=0) / (covariance.diagonal() + 0.01)
    assert scores[points == last.queries[-1, 0, 0]] == pytest.approx(
        scores[last.picture.safe].max(), rel=1e-6
    )


def test_a_wrong_prior_causes_violations_that_are_counted_and_the_lipschitz_certificate_prevents():
    task = make_task("gp-sample-bounded")
    trusting, bounded = (
        run(task, "uncertainty", range(20), rounds=15, certificate=name) for name in ("default", "lipschitz")
    )
    margins = trusting.picture.truth[
        np.arange(20)[:, None], 1, np.rint(199 * trusting.queries[:, :, 0, 0]).clip(0).astype(int)
    ]
    assert trusting.violated.any()
    assert_array_equal(trusting.violated[:, :, 0], margins < 0)
    assert not bounded.violated.any()
    assert (bounded.safe_size[:, -1] > bounded.first_safe_size).mean() >= 0.8


def test_only_the_kernel_certifies_the_far_side_of_the_barrier():
    task = make_task("barrier-1d")
    assert run(task, "itl-expanders", [0], rounds=30).metrics["certified_left"][0, -1] > 0.8
    assert run(task, "oracle-safeopt", [0], rounds=30).metrics["certified_left"][0, -1] == 0


def test_extrapolation_reads_only_where_allowed_and_stays_above_the_irreducible():
    task = make_task("region-extrapolation")
    runs = run(task, "vtl", [0], rounds=4, batch=2)
    variance = runs.metrics["mean_variance"][0]
    assert (runs.queries >= -1).all()
    assert (np.diff(variance) < 0).all()
    assert variance[-1] > task.references["mean_variance"] > 0


def test_a_failure_ends_a_run_with_its_status():
    model = Model([Prior(RBF(0.3), 0.1)], [Limit(0, at_least=0.0)])
    task = Task(grid([0], [1], 11), model, World(np.ones((11, 1)), np.array([[0.5]])), rounds=4)
    hole = np.where(np.arange(11)[:, None] == 5, 3.0, np.nan)
    for truth, status, queries in (
        (np.ones((11, 1)), Status.OK, 4),
        (-np.ones((11, 1)), Status.NO_SAFE_POINT, 0),
        (hole, Status.BAD_READING, 1),
    ):
        runs = run(replace(task, world=replace(task.world, truth=truth)), "uncertainty", [0])
        assert (runs.status[0], np.isfinite(runs.queries).sum()) == (status, queries)


def test_the_estimated_lipschitz_constant_suits_the_prior():
    # The slope of a sample has deviation 1/lengthscale; the largest of hundreds is two to five times that.
    model = Model([Prior(RBF(0.1), 0.1)])
    for domain in (Box([0.0], [10.0]), grid([0], [10], 2000)):
        assert 20 < estimate_lipschitz(domain, model).constants[0] < 50


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: make_task("island"), "Did you mean 'island-2d'"),
        (lambda: make_task("island-2d", size=3), "Its options are: steps, kernel"),
        (lambda: make_task("math:pi"), "gives a float"),
        (lambda: build_optimizer(make_task("bumps-1d"), "vtl", beta="theory"), "RKHS norm"),
        (lambda: build_optimizer(make_task("bumps-1d"), "vtl", certificate="lipschitz"), "bounded noise"),
        (lambda: World(jnp.sin, [[np.nan]]), "seeds holds NaN"),
        (lambda: World(jnp.sin, [[0.0]]).outputs_at(np.zeros((3, 1)), 2), "must give 2 outputs"),
    ],
)
def test_bad_input(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()
