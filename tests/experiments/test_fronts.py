"""Sweeps on tasks with several objectives."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from safebo import InputError, Limit, Model, Optimizer, Prior, Task, World, grid, plotting
from safebo.envs.large import draw_plant
from safebo.experiments import load_results, sweep
from safebo.kernels import Matern52
from safebo.rules import Random

PRIORS, LIMITS = [Prior(4 * Matern52(1.5), 0.02)] * 3, [Limit(2, at_least=0.0)]
WORLD = World(lambda x: jnp.array([x[0], -x[0], 1 - x[0] ** 2]), [[0.0]])
TASK = Task(
    grid([-2], [2], 41), Model(PRIORS, LIMITS, (0, 1), worst=(-1.0, -1.0)), WORLD, rounds=8, name="line"
)


def test_regret_is_that_of_the_hypervolume(tmp_path):
    sweep(TASK, ["vtl-ts", "itl-ts"], seeds=1, out=tmp_path)
    results = load_results(tmp_path)
    for rule in results.rules:
        run = results.run(rule, 0)
        # Every safe x is on the front, and the steps of 0.1 lie under a triangle with sides of 2.
        xs = np.asarray(TASK.domain.points)[run.picture.safe & (np.abs(run.picture.mean[0]) < 1), 0]
        assert_allclose(run.regret[-1], 1.9 - (1 - xs) @ np.diff(xs, prepend=-1), atol=1e-9)
        assert_allclose(run.first_regret, 0.9)
        assert run.regret[-1] < 0.2
        assert not run.violated.any()
    assert plotting.plot_regret(results).axes[0].get_ylabel() == "hypervolume regret"
    assert len(plotting.plot_sets(results).axes) >= 2


def test_without_a_worst_there_is_no_regret_to_plot():
    results = sweep(
        dataclasses.replace(TASK, model=Model(PRIORS, LIMITS, (0, 1))), ["random"], seeds=1, rounds=2
    )
    with pytest.raises(InputError, match="State the worst value"):
        plotting.plot_regret(results)


def test_what_takes_one_objective_says_so_before_anything_runs(tmp_path):
    with pytest.raises(InputError, match="safe-ucb: This rule takes one objective"):
        sweep(TASK, ["random", "safe-ucb"], seeds=1, out=tmp_path)
    assert not list(tmp_path.rglob("*.npz"))
    with pytest.raises(InputError, match="An Optimizer takes one objective"):
        Optimizer(TASK.domain, TASK.model, Random())


@pytest.mark.parametrize(
    ("name", "corner", "share"), [("bowls", 1, 0.75), ("pid-front", [0.5, 0.3, 0.6], 0.9)]
)
def test_random_settings_come_near_a_tasks_optimum_and_never_beat_it(name, corner, share):
    plant = draw_plant(name, 0)
    points = np.random.default_rng(0).uniform(size=(3000, len(plant.start))) * corner
    values = np.array([plant.truth(point) for point in points])
    assert share < plant.hypervolume(values) / plant.optimum < 1
    safe = values[[plant.keeps_limits(each) for each in values], : len(plant.worst)]
    assert (safe[(safe > plant.worst).all(axis=1)] <= np.add(plant.ideal, 1e-3)).all()
