"""Where the rays on a box start, lead and end."""

import numpy as np
import pytest

from safebo import Constraint, Objective, Range, Study, constants
from safebo._devices import own_settings
from safebo.searches import RaySearch
from safebo.tuner.core import _KNOWN
from safebo.tuner.explorer import Explorer
from safebo.tuner.goals import Goal
from safebo.tuner.precedence import Situation
from safebo.tuner.rays import _RAYS, propose

EDGE = RaySearch().inside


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
    return study._service._engine.tuner


def rays(tuner, draw):
    explorer = Explorer(
        tuner.knowledge,
        Situation(np.zeros(0), *[tuner.trials.points[:0]] * 2),
        _KNOWN,
        Goal(tuner.tuning.model.objective),
    )
    with own_settings():
        points = propose(explorer, np.random.RandomState(draw))
    return points.reshape(_RAYS, -1, points.shape[1])


def test_half_of_the_rays_start_at_the_best_and_some_lean_uphill():
    dims, from_best, lean = constants.FEW_PARAMETERS, _RAYS // 2, 0.85
    slope = np.arange(1.0, dims + 1) / np.linalg.norm(np.arange(1.0, dims + 1))
    tuner = plane(dims, slope, noise_std=1e-3, scale=1.0)
    found = np.array([rays(tuner, draw) for draw in range(30)])
    directions = found[:, :, EDGE] - found[:, :, 0]
    # The points inside a ray are evenly spaced, and the edge lies as many steps from its start.
    starts = found[:, :, EDGE] - EDGE * (found[:, :, 1] - found[:, :, 0])
    shared = np.isclose(starts, 0.1 * np.eye(dims)[-1]).all(axis=2).all(axis=0)
    assert shared.tolist() == [ray < from_best for ray in range(_RAYS)]
    cosines = directions @ slope / np.linalg.norm(directions, axis=2)
    assert cosines[:, :4].mean() == pytest.approx(0, abs=1e-6)
    assert cosines[:, 4:8].mean() == pytest.approx(lean, abs=0.08)


def test_the_search_aims_at_a_share_of_the_risk():
    tuner = plane(constants.FEW_PARAMETERS, np.ones(constants.FEW_PARAMETERS))
    edges = np.concatenate([rays(tuner, draw)[:8, EDGE] for draw in range(10)])
    assert 0.5 < tuner.view(edges).chance[1].max() / (constants.SEARCH_AIM * constants.RISK) <= 1
