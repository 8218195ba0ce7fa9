"""Slices through a study, and which of their cells are called safe."""

import itertools
import warnings

import numpy as np
import pytest

from benchmarks.map_audit import green_sample
from safebo import Constraint, Objective, Range, Study
from safebo.problem.space import Axis
from safebo.study import StudyWarning, slices
from tests.study.problems import parabola, run


@pytest.mark.parametrize("stated", [Range(1, 1000), Range(1, 1000, log=True), Range(1, 1000, steps=1000)])
def test_ticks_span_the_range_pass_through_the_centre_and_gather_at_the_trials(stated):
    ticks = slices.ticks_along(Axis("x", stated), 30, [{"x": 20.0}, {"x": 40.0}], {"x": 33.0})
    np.testing.assert_allclose(ticks[[0, -1]], [1, 1000])
    assert 33.0 in ticks
    assert ((ticks > 8) & (ticks < 150)).sum() >= 18


def test_a_slice_calls_safe_only_what_is_and_unsafe_only_what_is():
    study = parabola()
    run(study, 8)
    with pytest.warns(StudyWarning):
        study.add({"x": 1.5, "f": 1.5, "g": -1.25})
    (axis,) = study._specification.space.axes
    regions = slices.slice_through(study, {"x": 0.0}, [(axis, axis.levels)]).regions
    assert set(regions) == {0, 1, 2}
    assert (np.abs(axis.levels[regions == 2]) <= 1).all()
    assert (np.abs(axis.levels[regions == 0]) > 1).all()


@pytest.mark.parametrize("prior", [{}, {"noise_std": 0.02, "scale": 1.0}], ids=["learned", "fixed"])
def test_no_point_of_a_green_area_on_nine_parameters_is_uncertified(prior):
    names, random = [f"p{number}" for number in range(9)], np.random.default_rng(0)
    study = Study(
        dict.fromkeys(names, Range(0, 1)),
        Objective("f", **prior),
        [Constraint("g", at_least=0, **prior)],
        [dict.fromkeys(names, 0.5)],
    )
    points = 0.5 + random.normal(0, 0.03, (30, 9))
    with warnings.catch_warnings(action="ignore"):
        study.add(
            [
                dict(zip(names, point, strict=True))
                | {
                    "f": -np.sum((point - 0.52) ** 2),
                    "g": 1.5 - 9 * np.sum((point - 0.5) ** 2) + random.normal(0, 0.02),
                }
                for point in points
            ]
        )
    axes = study._specification.space.axes
    for pair in [*itertools.islice(itertools.combinations(axes, 2), 0, None, 7), axes[:1]]:
        sample, share = green_sample(study, pair, 32, 3000)
        assert study.predict(sample).safe.all()
        assert share > 0.5, "the map should not be safe by showing nothing"


@pytest.mark.parametrize("stated", [Range(0, 1), Range(0, 1, steps=101), Range(0.01, 1, log=True)])
def test_a_bar_smaller_than_a_cell_is_never_green(stated):
    prior = {"noise_std": 0.02, "scale": 1.0, "lengthscale": 9.0}
    study = Study(
        dict.fromkeys("xy", stated), Objective("f", **prior), [Constraint("g", at_least=0, **prior)]
    )
    study.add([{"x": x, "y": y, "f": 0.0, "g": 1.0} for x in (0.01, 1) for y in (0.01, 1)])
    study.fail(study._service.enqueue({"x": 0.37, "y": 0.61}).value)
    sample, share = green_sample(study, study._specification.space.axes, 10, 20_000)
    assert study.predict(sample).safe.all()
    assert 0.7 < share <= 1


def test_only_candidates_are_green():
    listed = [{"x": x, "y": y} for x in range(4) for y in range(4) if x + y != 3]
    prior = {"noise_std": 0.02, "scale": 1.0, "lengthscale": 30.0}
    study = Study(None, Objective("f", **prior), [Constraint("g", at_least=0, **prior)], candidates=listed)
    study.add({"x": 1, "y": 1, "f": 0.0, "g": 1.0})
    grid = [(axis, axis.levels) for axis in study._specification.space.axes]
    seen, regions = slices.slice_through(study, {"x": 1, "y": 1}, grid)
    assert seen.safe.all()
    assert (regions == 2).tolist() == [x + y != 3 for y in range(4) for x in range(4)]


def test_the_notch_between_two_lipschitz_diamonds_does_not_reach_into_a_thin_green_cell():
    limit = Constraint("g", at_least=0, noise_std=0.01, scale=1.0, lipschitz=1.0, noise_bound=0.0)
    study = Study(dict.fromkeys("xy", Range(0, 1)), None, [limit])
    study.add([{"x": 0.5, "y": y, "g": 0.3} for y in (0.325, 0.725)])
    x, y = study._specification.space.axes
    across, up = np.linspace(0.305, 0.705, 21), np.linspace(0, 1, 11)
    green = (
        slices.slice_through(study, {"x": 0.5, "y": 0.5}, [(x, across), (y, up)]).regions.reshape(11, 21) == 2
    )
    # The notch ends at x = 0.4 and y = 0.525, midway between a tick and an edge of the row at y = 0.5.
    assert not study.predict({"x": 0.398, "y": 0.525}).safe[0]
    assert green[5, 5:8].tolist() == [False, True, True], "the first of these cells starts at x = 0.395"
