"""`safe` means that the gate would pass a setting."""

import warnings

import numpy as np
import pytest

from safebo.study import NoSafeSettingError, RevokedWarning
from tests.study.problems import GRID, parabola, read

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def started(**changes):
    study = parabola(**changes)
    study.add([{"x": x} | read({"x": x}) for x in (-0.3, -0.15, 0, 0.15, 0.3)])
    return study


def admitted(study, setting):
    try:
        study._service.admit(setting)
    except NoSafeSettingError:
        return False
    study.undo()
    return True


def trip_twice(study):
    for x in (0.42, 0.36):
        study.fail(study._service.enqueue({"x": x}).value)


@pytest.mark.parametrize(("budget", "hinder"), [(None, trip_twice), (0, lambda study: None), (2, trip_twice)])
def test_safe_is_what_the_gate_admits(budget, hinder):
    study = started(max_violations=budget)
    hinder(study)
    safe, near = study.predict(GRID).safe, slice(38, 63)
    assert safe[near].tolist() == [admitted(study, setting) for setting in GRID[near]]
    assert np.array_equal(study._service.safe(GRID), safe)
    assert study.status().safe_settings == safe.sum() > 0
    beyond = study.predict({"x": 0.48})
    assert (beyond.lower["g"][0] > 0, beyond.safe[0]) == (True, False)


def test_pending_trials_spend_the_budget_of_others_but_not_their_own():
    study = started(max_violations=2)
    batch = study.ask_batch(3)
    with warnings.catch_warnings(action="error", category=RevokedWarning):
        study.add({"x": 0.0} | read({"x": 0.0}))
    assert study.predict(batch).safe.all()
    assert study.predict([trial.params for trial in batch]).safe.all()
    assert not study.predict({"x": 0.06}).safe[0]
    with pytest.warns(RevokedWarning, match=rf"\[{batch[1].id}\]"):
        study.amend(max_violations=1)
    assert [each["safe"] for each in study._service.status().json()["pending_trials"]] == [True, False, True]


def test_trips_revoke_a_pending_trial_that_lies_beyond_them():
    study = started()
    beyond = study._service.admit({"x": 0.48}).value
    with pytest.warns(RevokedWarning, match=rf"\[{beyond.id}\]"):
        trip_twice(study)
