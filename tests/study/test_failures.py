"""What a failed trial keeps, and what a correction may and may not change."""

import pytest

from safebo import Choice, Constraint, InputError, Objective, Range, Study
from safebo.cli import main
from safebo.constants import RISK
from safebo.problem.wording import changes_in_words
from tests.study.problems import assert_same_beliefs, parabola, run

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def test_a_failure_bars_the_setting_that_ran_and_its_readings_teach_nothing():
    study, twin = parabola(), parabola()
    for each, readings in ((study, {"f": 9.0, "g": 5.0}), (twin, None)):
        each.add([{"x": x, "f": x, "g": 1 - x**2} for x in (-0.3, 0.0, 0.3)])
        assert each.predict({"x": 0.12}).safe[0]
        each.fail(each.ask(), params={"x": 0.12}, readings=readings)
    assert not study.predict({"x": 0.12}).safe[0]
    assert (study.trials[-1].readings, study.trials[-1].unused_readings) == ({}, {"f": 9.0, "g": 5.0})
    assert_same_beliefs(study, twin)


@pytest.mark.parametrize("reading", [-0.1, "-inf"])
def test_a_reading_beyond_a_limit_cannot_be_filed_as_blameless(reading):
    study = parabola()
    trial = study.ask()
    with pytest.raises(InputError, match="cannot go without blame"):
        study.fail(trial, retry=True, readings={"g": reading})
    study.tell(trial, {"f": 0.0, "g": reading})
    with pytest.raises(InputError, match="cannot go without blame"):
        study.correct(trial, retry=True)
    assert study.correct(trial, {"g": None}, retry=True).unused_readings == {"f": 0.0}


def test_the_outcome_of_a_trial_can_be_corrected_either_way(tmp_path, monkeypatch):
    monkeypatch.setattr("safebo.cli._study.configure_jax", lambda *_, **__: None)
    path = str(tmp_path / "s.db")
    study = parabola(storage=path, max_violations=3)
    run(study, 3)
    told = study.trials[2]
    assert main(["correct", path, "2", "--tripped"]) == 0
    assert (study.trials[2].unused_readings, study.status().violations_left) == (told.readings, 2)
    assert not study.predict([told]).safe[0]
    assert main(["correct", path, "2", "--retry"]) == 0
    assert (study.trials[2].retry, study.status().violations_left) == (True, 3)
    assert study.correct(2, {"f": told.readings["f"]}) == told
    study.ask()
    assert main(["fail", path, "--ran", "x=0.42", "g=0.1"]) == 0
    assert (study.trials[3].params, study.trials[3].unused_readings) == ({"x": 0.42}, {"g": 0.1})


def test_a_correction_keeps_the_trial_s_time(tmp_path, monkeypatch):
    times = (f"2026-01-{day:02}T00:00:00+00:00" for day in range(1, 20))
    monkeypatch.setattr("safebo.study.storage._now", lambda: next(times))
    study = parabola(storage=tmp_path / "s.db")
    told, failed = study.tell(study.ask(), {"f": 0.0, "g": 1.0}), study.fail(study.ask())
    assert told.time == study.history()[1].time
    study.correct(told, {"f": 0.01})
    study.correct(failed, {"f": 0.1, "g": 0.9})
    assert [each.time for each in Study.load(tmp_path / "s.db").trials] == [told.time, failed.time]


@pytest.mark.parametrize("wrong", [{"x": 12.5}, {"x": -4.0}, {"load": 2.0}])
def test_a_correction_refuses_what_tell_refuses(wrong):
    study = parabola(contexts={"load": Range(0, 1)})
    trial = study.ask({"load": 0.5})
    with pytest.raises(InputError, match="far outside") as by_tell:
        study.tell(trial, {"f": 0.0, "g": 1.0} | wrong)
    study.tell(trial, {"f": 0.0, "g": 1.0})
    study.add({"x": 0.1, "load": 0.5, "f": 0.1, "g": 1.0})
    for number in (0, 1):
        with pytest.raises(InputError) as by_correct:
            study.correct(number, wrong)
        assert str(by_correct.value) == str(by_tell.value)


def test_an_experiment_from_a_wider_range_can_still_be_corrected():
    study = parabola()
    study.add({"x": 5.0, "f": 5.0, "g": None})
    assert study.correct(0, params={"x": 5.5}).params == {"x": 5.5}


def test_an_amendment_is_told_in_words():
    def stated(parameters, constraints, **more):
        return Study(parameters, Objective("f"), constraints, **more)._specification.to_json()

    old = stated({"kp": Range(0, 20)}, [Constraint("peak", at_most=0.1)])
    new = stated(
        {"kp": Range(0, 30, max_step=2), "mode": Choice(["a", "b"])},
        [Constraint("heat", at_most=80), Constraint("peak", at_most=0.125, noise_std=0.01)],
        risk=0.01,
    )
    assert sorted(changes_in_words(old, new)) == [
        "the constraints from peak to heat, peak",
        "the largest step of kp from none to 2",
        "the noise_std of peak from none to 0.01",
        "the parameters from kp to kp, mode",
        f"the risk from {RISK} to 0.01",
        "the upper end of kp from 20 to 30",
        "the upper limit of heat from none to 80",
        "the upper limit of peak from 0.1 to 0.125",
    ]
