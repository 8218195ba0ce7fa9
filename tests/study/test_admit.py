"""The gate, asked about a setting that another tool chose."""

import pytest

from safebo import Range
from safebo.study import NoSafeSettingError
from tests.study.problems import parabola, read, textbook_lower


def admits(study, x):
    try:
        study._service.admit({"x": x})
    except NoSafeSettingError:
        return False
    study.undo()
    return True


@pytest.mark.parametrize("x", [Range(-3, 3, steps=101), Range(-3, 3)])
def test_only_seeds_and_certified_settings_are_admitted(x):
    study, points = parabola(x), [step * 0.06 for step in range(-20, 21)]
    assert [point for point in points if admits(study, point)] == [0.0]
    study.add([{"x": 0.0} | read({"x": 0.0})])
    certified = list(textbook_lower(points, study.trials) >= 0)
    assert [admits(study, point) for point in points] == certified
    assert 1 < sum(certified) < len(points)


def test_a_refusal_names_its_cause_and_stores_nothing():
    study = parabola(Range(-3, 3, steps=101, max_step=0.3), max_violations=2)
    study.add([{"x": x} | read({"x": x}) for x in (-0.6, -0.3, 0.0, 0.3)])

    def assert_refused(x, words):
        before = len(study.history())
        with pytest.raises(NoSafeSettingError, match=words):
            study._service.admit({"x": x})
        assert len(study.history()) == before

    assert_refused(3.3, "outside the ranges")
    assert_refused(1.2, "neither a seed nor certified")
    assert_refused(-0.42, "further than max_step")
    study.fail(study._service.admit({"x": 0.42}).value)
    assert_refused(0.42, r"the trial at x = 0\.42 bars it")
    study._service.admit({"x": 0.3})
    assert_refused(0.18, "max_violations allows no more risk")
    assert admits(study, 0.0)
