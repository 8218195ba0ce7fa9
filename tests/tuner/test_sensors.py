"""What a tuner makes of steps, floors, and outputs that only pass or fail."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safebo.gp.hyperprior import Learned
from safebo.rules import SafeUCB
from safebo.tuner import Batch, Tuner, Tuning
from safebo.tuner.sensors import step_of
from tests.tuner.problems import BOX, MODEL, SEEDS, truth


def told(readings):
    """A tuner whose first limit has had these readings, at settings along a line."""
    tuner = Tuner(Tuning(BOX, MODEL, SafeUCB(), surrogates=[Learned(False, False)] * 3), SEEDS)
    points = np.outer(np.arange(len(readings)), [0.03, 0.01])
    values = truth(points) + np.random.default_rng(0).normal(0, 0.01, (len(points), 3))
    values[:, 1] = readings
    tuner.tell(Batch(*each) for each in zip(points[:, None], values[:, None], strict=True))
    return tuner


@given(st.integers(0, 1000), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_a_step_is_found_in_any_unit_and_none_in_plain_numbers(seed, step, zero):
    random = np.random.default_rng(seed)
    multiples = np.unique([0, 7, 10, *random.integers(0, 500, 9)])
    assert step_of((multiples + zero) * step) == pytest.approx(step)
    assert step_of((np.sort(random.normal(size=12)) + zero) * step) == 0


@pytest.mark.parametrize(
    ("readings", "step", "ceiling", "constant"),
    [
        ([2.0, 2.0, 2.0], 0, np.nan, 2),
        ([2.0, 2.0, 2.0, 1.5, 1.5, 1.0], 0.5, np.nan, np.nan),
        ([2.0, 2.0, 2.0, 1.91347, 1.80261, 1.68893], 0, 2, np.nan),
        ([2.0, 1.9, 1.8, 1.7], 0, np.nan, np.nan),
    ],
)
def test_ties_tell_what_kind_of_sensor_it_is(readings, step, ceiling, constant):
    trials = told(readings).trials
    sensors = trials.sensors
    np.testing.assert_equal(
        [sensors.step[1], sensors.ends[1, 1], sensors.constant[1]], [step, ceiling, constant]
    )
    assert trials.taken.all()


def test_noise_is_not_learned_below_the_rounding_however_long_a_level_lasts():
    tuner = told([3.0] * 20 + [2.0] * 20)
    assert tuner.view(np.zeros((1, 2))).noise_std[1, 0] > 0.75 / np.sqrt(12)


@pytest.mark.parametrize(("passes", "fails"), [(0.0, -1.0), (0.5, -0.5)])
def test_a_fail_counts_as_a_trip_does(passes, fails):
    tuner = told([passes] * 8 + [fails] * 2)
    view = tuner.view(np.outer([3.5, 8, 12], [0.03, 0.01]))
    assert tuner.trials.hazard.tolist() == [False] * 8 + [True] * 2
    assert not tuner.trials.unchecked.any()
    assert tuner.trials.taken[-1].tolist() == [True, False, True]
    assert (view.safe[0], view.barred[1], view.suspect[2]) == (True, True, True)
    assert view.mean[1, 0] == pytest.approx(passes, abs=1e-3)


def test_an_output_that_fails_by_different_amounts_is_no_test_and_can_show_a_change():
    tuner = told([0.5] * 8 + [-3.0, -3.7])
    assert tuner.trials.fails[:, 1].sum() == 1
    assert tuner.trials.unchecked[-1]
