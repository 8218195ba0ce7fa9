"""The shortcuts of a factored prior: estimated masses and their bounds, room to imagine, and sharing."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.dense import DENSE_RULES, DenseGP
from safebo import Finite, Optimizer, Prior, rules
from safebo.envs import make_task
from safebo.experiments import build_optimizer, simulate
from safebo.experiments.randomness import seed_noise
from safebo.gp import factor
from safebo.gp.exact import ExactPosterior
from safebo.information import first_best
from safebo.kernels import RBF
from safebo.rules import mass
from safebo.rules.column_cache import ColumnCache, weighted_peaks
from tests.optimizer.oracle import best
from tests.optimizer.problems import POINTS, Twin, init

KEY = jax.random.key(0)


@pytest.mark.parametrize("name", ["vtl", "mm-itl", "ise"])
def test_a_run_on_the_island_chooses_what_the_dense_formulas_choose(name):
    task = make_task("island-2d", steps=36)  # So fine that ISE's cache of columns takes several chunks
    run = jax.device_get(simulate(task, build_optimizer(task, name, rounds=40), 0, rounds=40))
    points, dense = run.picture.points, DenseGP(run.picture.points, 2, 0.1, 15.0)

    def row(point):
        return np.abs(points - point).sum(axis=1).argmin()

    seed = row(run.seeds[0])
    dense.condition(seed, run.picture.truth[:, seed] + 0.1 * np.asarray(seed_noise(task, 0, 1, float))[0])
    for query, reading in zip(run.queries[:, 0], run.readings[:, 0], strict=True):
        dense.refresh()
        assert row(query) == dense.safe[first_best(DENSE_RULES[name](dense))]
        dense.condition(row(query), reading)


@jax.jit
def bounded_masses(memory, belief, targets):
    def first(masses, _):
        return masses[0]

    return mass.narrow(memory, belief, targets, [targets.astype(float)] * 2, first, first)


def test_estimated_masses_enclose_the_dense_ones_however_many_features_are_left_out(monkeypatch):
    monkeypatch.setattr(factor, "_ROUGH_TOLERANCE", 1e-2)
    twin = Twin("smooth")
    model, history = twin.optimizer.model, twin.state.history
    twin.optimizer = Optimizer(Finite(POINTS), model, twin.optimizer.rule, beta=2.5, capacity=40)
    twin.state = init(twin.optimizer, None, history.points[:6], history.readings[:6])
    memory, errors = mass.first_memory(twin.state.belief, exact=True), []
    for _ in range(25):
        safe, targets = twin.dense.safe, twin.dense.maximizers
        memory, lowest, highest = bounded_masses(memory, twin.state.belief, targets)
        expected = (twin.dense.cov[0][targets] ** 2).sum(axis=0)
        assert (lowest[safe] <= expected[safe]).all()
        assert (expected[safe] <= highest[safe]).all()
        choice = best(expected, safe)
        errors.append(abs(memory[0].bound[choice] / expected[choice] - 1))
        twin.tell(choice)
    assert max(errors) > 1e-2  # So the margins were needed.


@pytest.mark.parametrize(("rule", "formula"), [(rules.VTL(), "vtl"), (rules.MMITL(), "mm_itl")])
def test_fast_choices_match_the_oracle_with_room_for_more_readings_than_features(rule, formula):
    twin, step = Twin("smooth", capacity=1006), jax.jit(type(rule).step)
    memory = jax.jit(type(rule).init)(rule, twin.state.belief)
    for _ in range(30):
        memory, scores = step(rule, memory, twin.state.belief, KEY)
        expected, safe = getattr(twin.dense, formula)(twin.dense.maximizers), twin.dense.safe
        choice = best(scores, safe)
        assert [scores[choice], expected[choice]] == pytest.approx([expected[safe].max()] * 2, rel=1e-7)
        twin.tell(choice)


@pytest.mark.parametrize(("size", "dtype"), [(3, "float64"), (61, "float64"), (61, "float32")])
def test_weighted_peaks_see_every_entry(size, dtype):
    rows, weight = jnp.asarray(0.5 - 3 * np.eye(size), dtype), jnp.linspace(1, 2, size, dtype=dtype)
    assert_allclose(jax.jit(weighted_peaks)(rows, weight), 2.5**2 * weight, rtol=1e-6)


@pytest.mark.parametrize(("scale", "noise"), [(1.0, 0.1), (1e-25, 0.1), (1e25, 1e-4)])
def test_cached_columns_stay_within_their_error_bounds(scale, noise):
    random, points = np.random.default_rng(0), jnp.asarray(POINTS)
    posterior = ExactPosterior.from_prior((Prior(scale**2 * RBF(1.0), noise * scale),), points, 64)
    dense, cache, follow = (
        DenseGP(POINTS, 1, noise, 1.0),
        ColumnCache.empty(posterior),
        jax.jit(ColumnCache.follow),
    )
    wanted = np.zeros(len(POINTS), bool)
    for index in random.integers(len(POINTS), size=60):
        wanted[index], weight = True, random.uniform(size=len(POINTS)) ** 20
        dense.condition(index, np.zeros(1))
        posterior = posterior.observe(index, np.zeros(1))
        cache, peaks = follow(cache, posterior, wanted, weight / scale**4)
        held = np.flatnonzero(cache.held)
        expected = (weight[None] * dense.matrix[held] ** 2).max(axis=1)
        assert (expected <= np.asarray(peaks)[held]).all()
        assert_allclose(np.sqrt(peaks)[held], np.sqrt(expected), atol=1e-4)
        most = np.asarray(jax.jit(ColumnCache.most)(cache, posterior, np.arange(len(POINTS))))[held]
        assert (np.abs(dense.matrix[held]) <= most / scale**2).all()
    assert len(held) == wanted.sum()
