"""Tasks that are written in jax, under the protocol of a real machine."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from safebo import Box, Limit, Model, Prior, Status, Task, World, grid, plotting
from safebo.experiments import Method, load_results, sweep
from safebo.kernels import Matern52
from tests.study.problems import NOISE, textbook

MODEL = Model([Prior(4 * Matern52(1.5), NOISE)] * 2, [Limit(1, at_least=0.0)])
WORLD = World(lambda x: jnp.array([x[0], 1 - x[0] ** 2]), [[0.0]], optimum=1.0)
METHODS = {"fixed": Method("safe-ucb", safeguards=True), "learned": Method("safe-ucb", learn=True)}


def metrics(belief, truth):
    safe = belief.safe & belief.valid
    return {"safe": safe.sum() * 1.0, "least margin": jnp.where(safe, truth[1], jnp.inf).min()}


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("domain", [grid([-3], [3], 301), Box([-3], [3])], ids=["grid", "box"])
def test_a_run_records_its_queries_metrics_and_picture(domain, batch, tmp_path):
    task = Task(domain, MODEL, WORLD, rounds=6, seed_readings=0, metrics=metrics, name="parabola")
    sweep(task, METHODS, seeds=1, batch=batch, out=tmp_path)
    results = load_results(tmp_path)
    for name in METHODS:
        run = results.run(name, 0)
        xs = run.queries[..., 0]
        assert (run.status, xs.shape) == (Status.OK, (6, batch))
        assert len(np.unique(xs[-1])) == batch
        assert_allclose(run.values, np.stack([xs, 1 - xs**2], axis=-1), atol=1e-12)
        assert 0 < np.abs(run.readings - run.values).max() < 5 * NOISE
        assert not run.violated.any()
        assert run.regret[-1] < 1
        assert_array_equal(run.metrics["safe"], run.safe_size)
        assert (run.metrics["least margin"] >= 0).all()
        if isinstance(domain, Box):
            assert run.picture is None
            continue
        picture = run.picture
        assert_array_equal(picture.truly_safe, 1 - domain.points[:, 0] ** 2 >= 0)
        assert picture.safe.sum() == run.safe_size[-1] > 1
        assert not (picture.safe & ~picture.truly_safe).any()
        if name == "fixed":
            mean, _ = textbook(domain.points, xs.ravel(), run.readings[..., 1].ravel())
            assert_allclose(picture.mean[1], mean, atol=1e-8)
    if not isinstance(domain, Box):
        assert len(plotting.plot_sets(results).axes) >= len(METHODS)
