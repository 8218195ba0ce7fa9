"""What the search on a box does differently from five parameters on."""

import numpy as np
import pytest
from safebo.optimizer.search.base import KNOWN

from safebo import Constraint, Objective, Range, Study

RAYS, ON_EACH, EDGE = 16, 11, 4


def plane(dims, slope, **prior):
    """A study that has read a plane around the middle of its box, and a limit that varies gently."""
    names = [f"x{dim}" for dim in range(dims)]
    study = Study(
        dict.fromkeys(names, Range(-10, 10)),
        Objective("f", **prior),
        [Constraint("g", at_least=0, **prior)],
        [dict.fromkeys(names, 0.0)],
    )
    points = np.concatenate([np.zeros((1, dims)), 0.1 * np.eye(dims), -0.1 * np.eye(dims)])
    study.add([dict(zip(names, x, strict=True)) | {"f": slope @ x, "g": 1 - 0.7 * x[0]} for x in points])
    return study._service._engine.runner


def rays(runner, draw):
    return runner.candidates(draw)[0][KNOWN:].reshape(RAYS, ON_EACH, -1)


@pytest.mark.parametrize(("dims", "from_best", "lean"), [(4, 8, 0.0), (5, 14, 0.4)])
def test_among_many_parameters_most_rays_start_at_the_best_and_some_lean_uphill(dims, from_best, lean):
    slope = np.arange(1.0, dims + 1) / np.linalg.norm(np.arange(1.0, dims + 1))
    runner = plane(dims, slope, noise_std=1e-3, scale=1.0)
    found = np.array([rays(runner, draw) for draw in range(30)])
    directions = found[:, :, EDGE] - found[:, :, 0]
    # The points inside a ray are evenly spaced, and the edge lies as many steps from its start.
    starts = found[:, :, EDGE] - EDGE * (found[:, :, 1] - found[:, :, 0])
    shared = np.isclose(starts, 0.1 * np.eye(dims)[-1]).all(axis=2).all(axis=0)
    assert shared.tolist() == [ray < from_best for ray in range(RAYS)]
    cosines = directions @ slope / np.linalg.norm(directions, axis=2)
    assert cosines[:, :4].mean() == pytest.approx(0, abs=1e-6)
    assert cosines[:, 4:8].mean() == pytest.approx(lean, abs=0.08)


@pytest.mark.parametrize(("dims", "share"), [(4, 1.0), (5, 0.1)])
def test_among_many_parameters_the_search_aims_at_a_tenth_of_the_risk(dims, share):
    runner = plane(dims, np.ones(dims))
    edges = np.concatenate([rays(runner, draw)[:8, EDGE] for draw in range(10)])
    assert 0.5 < runner.view(edges).chance[1].max() / (share * 0.00135) <= 1
