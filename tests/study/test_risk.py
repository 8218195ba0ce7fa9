"""Another risk for a single call."""

import math

import pytest

from safebo import Constraint, InputError, Objective, Range, Study
from safebo.study import RevokedWarning
from tests.study.problems import coarse, learning, parabola, read, run

pytestmark = pytest.mark.filterwarnings("error::safebo.study.RevokedWarning")


def table():
    candidates = [{"x": x} for x in (-3, -2.3, -1.7, -1.1, -0.5, 0, 0.7, 1.3, 1.9, 2.4, 3)]
    return Study(None, Objective("f"), [Constraint("g", at_least=0)], [{"x": 0}], candidates=candidates)


def repeated(study, readings=(1, 1, 1)):
    study.add([{"x": 0, "f": 0, "g": g} for g in readings])
    return study


@pytest.mark.parametrize(
    "make",
    [lambda: repeated(coarse()), lambda: repeated(table()), lambda: repeated(learning(), [0.3, 0.01, 0.02])],
    ids=["grid", "table", "box"],
)
def test_the_risk_that_status_names_takes_a_step_and_only_that_one(make):
    study = make()
    risk = study.status().risk_to_move
    step = study.ask(risk=risk)
    assert (step.risk, step.params["x"] != 0) == (risk, True)
    assert study.predict([step]).chance["g"][0] <= risk
    study.fail(step, retry=True)
    usual = study.ask()
    assert (usual.risk, usual.params["x"]) == (None, 0)


@pytest.mark.filterwarnings("ignore::safebo.study.ViolationWarning")
def test_the_log_keeps_the_risk_and_the_trial_is_judged_at_it(tmp_path):
    study = repeated(coarse(storage=tmp_path / "s.db"))
    steps = study.ask_batch(2, risk=0.3)
    assert sorted(trial.params["x"] for trial in steps) == [-0.6, 0.6]
    study.add({"x": 0, "f": 0, "g": 1})  # This checks the pending trials.
    study = Study.load(tmp_path / "s.db")
    assert study.history()[1].text == "the ask of trials 3 to 4 (at risk = 0.3)"
    assert study.predict(iter(study.pending)).safe.all()
    assert not study.predict([trial.params for trial in steps]).safe.any()
    waiting = study._service.status().json()["pending_trials"]
    assert [(each["risk"], each["safe"]) for each in waiting] == [(0.3, True)] * 2
    study.tell(steps[0], read(steps[0].params))
    assert study.correct(steps[0].id, {"f": 0.5}).risk == 0.3
    with pytest.warns(RevokedWarning, match=r"\[4\]"):
        study.add({"x": steps[1].params["x"], "f": 0, "g": -0.5})


def test_best_at_a_risk_is_that_of_a_study_with_that_risk():
    usual, bold = learning(), learning(risk=0.2)
    for study in (usual, bold):
        study.add([{"x": x} | read({"x": x}) for x in (0, 0.2, 0.4, 0.6, 0.8, 0.9)])
    before = usual.best()
    assert usual.best(risk=0.2) == bold.best() != before
    assert usual.best() == before


@pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
def test_a_risk_relaxes_neither_the_budget_bars_trips_nor_the_reach():
    assert repeated(coarse(max_violations=0)).ask(risk=0.49).params["x"] == 0
    study = repeated(coarse())
    for _ in range(2):
        study.fail(study.ask(risk=0.49))
    assert sorted(trial.params["x"] for trial in study.trials[3:]) == [-0.6, 0.6]
    assert all(abs(trial.params["x"]) != 0.6 for trial in study.ask_batch(4, risk=0.49))
    tripping = learning()
    tripping.add([{"x": x / 10, "f": x, "g": 1} for x in range(6)])
    for x in (0.7, 0.6):
        tripping.fail(tripping._service.enqueue({"x": x}).value)
    assert tripping.predict({"x": 0.8}).chance["g"][0] < 0.49
    assert max(trial.params["x"] for trial in tripping.ask_batch(3, risk=0.49)) < 0.6
    flat = learning(Range(-3, 30))
    flat.add([{"x": x / 10, "f": x, "g": 1} for x in range(12)])
    assert flat.predict({"x": 10}).chance["g"][0] < 0.49
    assert max(trial.params["x"] for trial in flat.ask_batch(3, risk=0.49)) < 10


@pytest.mark.parametrize("risk", [0, -0.1, 0.5, 7, math.nan, math.inf, "0.1", True, [0.1]])
def test_a_wrong_risk_is_named_and_changes_nothing(risk):
    study = coarse()
    for call in (study.ask, study.best, lambda risk: study.ask_batch(2, risk=risk)):
        with pytest.raises(InputError, match=r"^risk is .*above 0 and below 0\.5"):
            call(risk=risk)
    assert study.history() == []


def test_a_risk_needs_a_learned_constraint():
    study = parabola(objective={"scale": None})
    run(study, 1)
    for call in (study.ask, study.best):
        with pytest.raises(InputError, match="risk applies only to learned constraints"):
            call(risk=0.1)
    assert len(study.history()) == 2
