"""A table's unfinished rows certify nothing, and what a study learned the hard way survives its export."""

import numpy as np
import optuna
import pandas as pd
import pytest

from safebo import Choice, Constraint, InputError, Study
from safebo.study import StudyWarning
from safebo.study.files import import_trials
from tests.study.problems import GRID, assert_same_beliefs, parabola, read


@pytest.fixture
def imported(tmp_path):
    def imported(*lines):
        (tmp_path / "log.csv").write_text("\n".join([*lines, ""]))
        return import_trials(parabola()._specification, tmp_path / "log.csv")

    return imported


@pytest.mark.parametrize("as_file", [True, False])
def test_only_the_finished_trials_of_an_optuna_study_are_readings(tmp_path, as_file):
    other = optuna.create_study()
    for x, state in [(0.0, "COMPLETE"), (0.9, "PRUNED"), (-0.9, "RUNNING"), (1.8, "FAIL"), (None, "FAIL")]:
        other.enqueue_trial({} if x is None else {"x": x})
        trial = other.ask()
        if x is not None:
            trial.suggest_float("x", -3, 3)
            trial.set_user_attr("g", 1.0)
            trial.report(x, step=0)
        if state != "RUNNING":
            other.tell(trial, x if state == "COMPLETE" else None, optuna.trial.TrialState[state])
    other.enqueue_trial({"x": 0.3})
    frame = other.trials_dataframe().rename(columns={"params_x": "x", "value": "f", "user_attrs_g": "g"})
    frame.to_csv(tmp_path / "optuna.csv")
    study = parabola()
    with pytest.warns(StudyWarning) as caught:
        added = study.add(tmp_path / "optuna.csv" if as_file else frame)
    assert [(each.params["x"], each.state, each.readings) for each in added] == [
        (0.0, "complete", {"f": 0.0, "g": 1.0}),
        (1.8, "failed", {}),
    ]
    assert not study.predict([{"x": 0.9}, {"x": -0.9}]).safe.any()
    unfinished, trip, nowhere = (str(each.message) for each in caught)
    assert ("rows 3, 4, 7: left out" if as_file else "index 1, 2, 5: left out") in unfinished
    assert "added as a trip" in trip
    assert "lack of a whole setting" in nowhere


@pytest.mark.parametrize(
    ("heading", "finished", "unfinished"),
    [
        ("trial_status", "COMPLETED", "EARLY_STOPPED"),
        ("Status", "FINISHED", "KILLED"),
        ("STATE", "TrialState.COMPLETE", "TrialState.PRUNED"),
        ("state", "", "in progress"),
        ("status", "", "TIMEOUT"),
        ("status", "Done.", "Running..."),
        ("state", "complete", "pending"),
    ],
)
def test_other_words_for_an_unfinished_trial(imported, heading, finished, unfinished):
    rows, left_out, (warning,) = imported(f"{heading},x,f,g", f"{unfinished},0.6,0.6,1", f"{finished},0,0,1")
    assert ([row.values for row in rows], left_out) == ([{"x": 0, "f": 0, "g": 1}], 1)
    assert "row 2: left out" in warning


def test_an_unfinished_row_beyond_a_limit_is_pointed_out(imported):
    assert "beyond a limit" in imported("state,x,f,g", "PRUNED,1.5,1.5,-1")[2][0]


def test_an_unknown_state_is_refused_unless_the_column_is_about_something_else(imported):
    with pytest.raises(InputError, match="row 3, column 'state': 'LOST' does not say whether"):
        imported("state,x,f,g", "COMPLETE,0,0,1", "LOST,0.6,0.6,1")
    rows, left_out, warnings = imported("state,x,f,g", "warm,0,0,1", "cold,0.6,0.6,1")
    assert (len(rows), left_out) == (2, 0)
    assert "'state' is ignored, since it holds words such as 'warm'" in warnings[0]


def test_a_state_may_be_an_enumeration_or_give_its_cause(imported):
    states = [optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED]
    frame = pd.DataFrame({"state": pd.Series(states, dtype=object), "x": [0, 0.6], "f": 0, "g": 1})
    assert import_trials(parabola()._specification, frame).left_out == 1
    rows, *_ = imported("status,x,f,g", "failed: interlock,0.6,0,1", "Failed.,0.3,0,1")
    assert [row.is_trip for row in rows] == [True, True]


@pytest.mark.parametrize("flag", ["WAHR", "1", "yes"])
def test_a_flag_that_is_not_plainly_true_or_false_is_refused(imported, flag):
    with pytest.raises(InputError, match="neither true nor false"):
        imported("x,f,g,outdated", f"0,0,1,{flag}")


def test_a_failure_beyond_a_limit_is_a_trip_even_if_flagged_for_retry(imported):
    rows, *_ = imported("state,x,f,g,retry", "failed,1.5,0,-1,true", "failed,0.3,0,1,true")
    assert [(row.values, row.is_trip) for row in rows] == [({"x": 1.5}, True)]


def test_a_finished_row_still_needs_its_setting_and_a_reading(imported):
    with pytest.raises(InputError, match="row 2, column 'x': the cell has no value"):
        imported("state,x,f,g", "complete,,0,1")
    with pytest.raises(InputError, match="the row has no reading"):
        imported("state,x,f,g", "complete,0,,")


def carried_over(study, fresh, folder):
    study.export(folder / "export.csv")
    with pytest.warns(StudyWarning):
        fresh.add(folder / "export.csv")
    return fresh


@pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
@pytest.mark.parametrize(
    "trip", [Study.fail, lambda study, trial: study.tell(trial, {"f": 0, "g": -np.inf})], ids=["fail", "inf"]
)
def test_trips_carry_over_into_a_new_study(tmp_path, trip):
    study = parabola(max_violations=5)
    study.add([{"x": x} | read({"x": x}) for x in (0.0, 0.18, 0.3)])
    for x in (0.48, 0.42):
        trip(study, study._service.enqueue({"x": x}).value)
    fresh = carried_over(study, parabola(max_violations=5, storage=tmp_path / "new.db"), tmp_path)
    tripped = [each.params for each in study.trials if each.state == "failed"]
    assert [each.params for each in fresh.trials if each.state == "failed" and not each.retry] == tripped
    assert not fresh.predict(tripped).safe.any()
    assert fresh.status().violations_left == study.status().violations_left == 3
    assert_same_beliefs(Study.load(tmp_path / "new.db"), fresh)
    assert fresh.ask().params["x"] < min(each["x"] for each in tripped)


def test_a_failure_with_retry_bars_nothing_whatever_the_columns_are_called(tmp_path):
    def build():
        parameters = {"state": Choice(["running", "failed"]), "retry": Choice(["true", "no"])}
        return Study(parameters, constraints=[Constraint("g", at_least=0, noise_std=0.02, scale=1)])

    study = build()
    study.add({"state": "failed", "retry": "true", "g": 1.0})
    study.fail(study._service.enqueue({"state": "running", "retry": "no"}).value, retry=True)
    study.fail(study._service.enqueue({"state": "running", "retry": "true"}).value)
    trials = carried_over(study, build(), tmp_path).trials
    assert [(each.state, each.params["retry"]) for each in trials] == [
        ("complete", "true"),
        ("failed", "true"),
    ]


def test_a_failure_in_an_export_without_a_retry_column_is_a_trip(imported):
    rows, *_ = imported("trial,state,x,f,g,violations,time", "0,failed,0.6,,,,2026-12-26T09:46:14.054+00:00")
    assert [(row.values, row.is_trip) for row in rows] == [({"x": 0.6}, True)]


@pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
def test_readings_from_before_a_marked_change_certify_nothing_in_a_new_study(tmp_path):
    study = parabola()
    study.add([{"x": x} | read({"x": x}) for x in (0.0, 0.3, 0.6, 1.2)])
    study.mark_change()
    study.add({"x": 0.0, "f": 0.0, "g": 0.5})
    fresh = carried_over(study, parabola(), tmp_path)
    assert [(each.params["x"], each.state) for each in fresh.trials] == [(1.2, "failed"), (0.0, "complete")]
    assert not (fresh.predict(GRID).safe & ~study.predict(GRID).safe).any()
