"""The search among many parameters: it slides along limits, and works with whatever else a study states."""

import numpy as np
import pytest
from scipy.optimize import linprog, minimize

from safebo import Constraint, Inequality, Objective, Range, Study
from safebo.tuner.explorer import Explorer
from safebo.tuner.goals import Goal
from safebo.tuner.polytope import Polytope

DIMS = 6
NAMES = [f"x{dim}" for dim in range(DIMS)]
WALLS = np.random.default_rng(0).normal(size=(9, DIMS)) / DIMS**0.5
SLOPE = np.random.default_rng(1).uniform(0.3, 1, DIMS)
ROOM = 0.2

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def point_of(params):
    return np.array([params[name] for name in NAMES]) - 0.5


def new_study(each=None, **options):
    ranges, seed = dict.fromkeys(NAMES, each or Range(0, 1)), dict.fromkeys(NAMES, 0.5)
    return Study(ranges, Objective("f"), [Constraint("g", at_most=ROOM, size=len(WALLS))], [seed], **options)


def read(point, random):
    noise = 0.002 * random.normal(size=1 + len(WALLS))
    return {"f": SLOPE @ point + noise[0], "g": list(WALLS @ point + noise[1:])}


def run(study, trials, size=1, trips=lambda point: False, **options):
    random, points = np.random.default_rng(0), []
    for _ in range(trials // size):
        for trial in study.ask_batch(size, **options):
            points.append(point_of(trial.params))
            study.fail(trial) if trips(points[-1]) else study.tell(trial, read(points[-1], random))
    return np.array(points)


def gain(study, bounds=(-0.5, 0.5), **limits):
    optimum = linprog(-SLOPE, WALLS, np.full(len(WALLS), ROOM), bounds=bounds, **limits)
    return SLOPE @ point_of(study.best().params) / -optimum.fun


def test_it_reaches_a_corner_of_many_limits_without_breaking_one():
    study = new_study()
    points = run(study, 40)
    assert (points @ WALLS.T).max() <= ROOM
    assert gain(study) > 0.85


def test_a_step_is_the_nearest_one_inside_the_limits():
    study, random = new_study(), np.random.default_rng(2)
    points = np.vstack([np.zeros(DIMS), random.uniform(-0.06, 0.06, (30, DIMS))])
    study.add([dict(zip(NAMES, each + 0.5, strict=True)) | read(each, random) for each in points])
    tuner = study._service._engine.tuner
    explorer = Explorer(tuner.knowledge, tuner._situation((), (), None), 8, Goal(0))
    polytope = Polytope(explorer, np.full(DIMS, 0.5), 0.5)
    for wish in random.normal(0, 0.3, (5, DIMS)):
        inside = {"type": "ineq", "fun": lambda step: ROOM - WALLS @ step}
        nearest = minimize(
            lambda step, wish=wish: ((step - wish) ** 2).sum(),
            np.zeros(DIMS),
            bounds=[(-0.5, 0.5)] * DIMS,
            constraints=inside,
        )
        np.testing.assert_allclose(polytope.nearest(wish), nearest.x, atol=0.04)


def test_it_keeps_to_step_limits_in_batches():
    study = new_study(Range(0, 1, max_step=0.03))
    points = run(study, 30, size=2)
    assert np.abs(np.diff(points, axis=0)).max() <= 0.03 + 1e-12
    assert gain(study) > 0.3


def test_it_moves_on_whole_levels():
    study = new_study(Range(0, 1, steps=21))
    points = run(study, 30)
    np.testing.assert_allclose(20 * points, (20 * points).round(), atol=1e-9)
    assert gain(study) > 0.4


def test_it_moves_within_an_equality():
    study = new_study(inequalities=[Inequality("x0 + x1 + x2", equal_to=1.5)])
    points = run(study, 30)
    assert np.abs(points[:, :3].sum(axis=1)).max() < 1e-8
    assert gain(study, A_eq=[[1, 1, 1, 0, 0, 0]], b_eq=[0]) > 0.7


def test_it_goes_on_past_a_trip():
    study = new_study()
    points = run(study, 40, trips=lambda point: point[3] > 0.08)
    assert 0 < (points[:, 3] > 0.08).sum() <= 5
    assert point_of(study.best().params)[3] <= 0.08
    assert gain(study, [(-0.5, 0.08 if dim == 3 else 0.5) for dim in range(DIMS)]) > 0.4


def test_it_follows_a_context():
    study, random = new_study(contexts={"load": Range(0, 1)}), np.random.default_rng(0)
    for number in range(30):
        trial = study.ask({"load": 0.5 + 0.02 * (number % 2)})
        study.tell(trial, read(point_of(trial.params), random))
    assert SLOPE @ point_of(study.best({"load": 0.5}).params) > 0.3
