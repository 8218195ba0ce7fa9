"""The layer under `Study`: acknowledgements, repeated requests, the history, notes and copies."""

import copy
import csv
import dataclasses
import datetime
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from safebo import InputError, Study
from safebo.study import StudyWarning, ViolationWarning
from safebo.study.errors import ClosedTrialError, ReusedKeyError, UnknownTrialError
from safebo.study.events import KINDS, Kind
from safebo.study.replies import Request
from safebo.study.service import Service
from tests.study.problems import assert_same_beliefs, parabola, read, run

pytestmark = pytest.mark.filterwarnings("error::safebo.study.StudyWarning")


def test_the_service_returns_alarms_and_raises_none():
    service = parabola()._service
    reply = service.tell(service.ask().json()["id"], {"f": 0, "g": -1})
    assert ViolationWarning in map(type, reply.alarms)
    assert json.loads(json.dumps(reply.json(), allow_nan=False))["warnings"][0]["kind"] == "violation"
    assert service.past_alarms().json()[0].items() >= {"kind": "violation", "trials": [0], "event": 2}.items()


def test_a_change_is_acknowledged_before_the_model_works(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def note_what_is_on_the_disk(reply):
        seen.append((reply.json()["ids"], len(Study.load(tmp_path / "s.db").trials)))

    service, seen = parabola(storage=tmp_path / "s.db")._service, []
    monkeypatch.setattr("safebo.study.engine.Engine.follow", interrupt)
    with pytest.raises(KeyboardInterrupt, match="has stored the add of trials 0 to 1"):
        service.add([{"x": 0, "f": 0, "g": 1}] * 2, request=Request(on_stored=note_what_is_on_the_disk))
    assert seen == [([0, 1], 2)]


def test_a_repeated_request_gets_its_first_reply_and_does_nothing(tmp_path):
    service = parabola(storage=tmp_path / "s.db")._service
    calls = [
        lambda service, request: service.ask(request=request),
        lambda service, request: service.tell(0, {"f": 0, "g": -1}, request=request),
        lambda service, request: service.correct(0, {"g": 1}, request=request),
        lambda service, request: service.amend_from({"beta": 4}, request=request),
        lambda service, request: service.undo(request=request),
        lambda service, request: service.discard(0, request=request),
    ]
    first = [call(service, Request(f"key {at}", "body")).json() for at, call in enumerate(calls)]
    assert first[1]["warnings"]
    for each in (service, Service.load(tmp_path / "s.db")):
        assert [call(each, Request(f"key {at}", "body")).json() for at, call in enumerate(calls)] == first
    with pytest.raises(ReusedKeyError):
        service.ask(request=Request("key 0", "another body"))
    assert service.revision() == len(calls)


def test_a_request_that_another_process_has_just_stored_is_not_stored_again(tmp_path):
    ours, theirs = (parabola(storage=tmp_path / "s.db")._service for _ in range(2))
    with ours.current():
        expected = theirs.ask(request=Request("key")).json()
        assert ours.trials().value == [], "a block sees one revision"
        assert ours.ask(request=Request("key")).json() == expected
    assert ours.revision() == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"rule": "os:getcwd"}, "names code"),
        ({"candidates": "settings.csv"}, "names a file"),
        ({"rule": {"custom": "mine"}}, "cannot build"),
        ({"rule": {"class": "AnytimeKLWidth"}}, "cannot be used"),
    ],
)
def test_a_request_can_name_neither_code_nor_a_file(content, message):
    with pytest.raises(InputError, match=message):
        parabola()._service.amend_from(content)


def test_errors_say_which_field_or_trial_is_wrong():
    study = parabola()
    study.ask()
    for readings, field in [({"f": 0}, "g"), ({"f": "a", "g": 1}, "f"), ({"f": 0, "g": 1, "x": 9}, "x")]:
        with pytest.raises(InputError) as caught:
            study.tell(0, readings)
        assert caught.value.field == field
    with pytest.raises(UnknownTrialError):
        study.fail(1)
    study.fail(0)
    with pytest.raises(ClosedTrialError):
        study.fail(0)


def test_the_history_lists_every_event_and_marks_the_undone(tmp_path):
    study = parabola(storage=tmp_path / "s.db")
    run(study, 1)
    study.mark_change()
    assert study.undo() == "the marked change of the machine"
    assert [
        (each.number, each.kind, each.trials, each.undone) for each in Study.load(tmp_path / "s.db").history()
    ] == [
        (1, "ask", (0,), False),
        (2, "tell", (0,), False),
        (3, "change", (), True),
        (4, "undo", (), False),
    ]


def test_a_kind_of_event_is_one_registration(monkeypatch):
    def vouch_for_both_signs(replay, event):
        for sign in (1, -1):
            replay.add_seed({"x": sign * event.data["x"]})

    monkeypatch.setitem(KINDS, "pair", Kind(vouch_for_both_signs, lambda event: "the pair"))
    study = parabola(safe_seeds=[])
    with study._service.current():
        study._service._shared.append(lambda: ("pair", {"x": 0.6}))
    assert study.predict({"x": [-0.6, 0, 0.6]}).safe.tolist() == [True, False, True]
    assert study.undo() == "the pair"


@pytest.mark.parametrize(
    "readings", [{"f": 0.3, "g": -np.inf}, {"g": np.float32("-inf")}, {"f": np.nan, "g": "-inf"}]
)
def test_an_infinite_reading_beyond_a_limit_is_a_trip(readings, tmp_path):
    study, twin = parabola(storage=tmp_path / "s.db"), parabola()
    run(study, 2), run(twin, 2)
    with pytest.warns(ViolationWarning, match="trial 2 read g = -inf"):
        tripped = study.tell(study.ask(), readings)
    assert tripped.unused_readings["g"] == "-inf"
    assert dataclasses.replace(tripped, unused_readings={}) == twin.fail(twin.ask())
    assert_same_beliefs(Study.load(tmp_path / "s.db"), twin)
    assert study.ask() == twin.ask()
    study.discard(3)
    mended = study.correct(2, {"g": read(tripped.params)["g"]})
    assert (mended.state, mended.readings["f"]) == ("complete", 0.3 if readings.get("f") == 0.3 else None)


def test_added_rows_may_hold_a_trip_and_an_infinite_objective_is_refused():
    study = parabola()
    with pytest.warns(ViolationWarning):
        added = study.add([{"x": 0, "f": 0, "g": 1}, {"x": 2, "f": np.inf, "g": -np.inf}])
    assert [trial.state for trial in added] == ["complete", "failed"]
    with pytest.raises(InputError, match=r"f is -inf, which is beyond no limit.* fail"):
        study.add({"x": 0, "f": -np.inf, "g": 1})


def test_notes_and_own_noise_are_kept_and_come_back_from_an_export(tmp_path):
    notes = {"=who": "=1+1", "plus": "+x", "minus": "-3", "at": "@a", "trace": np.arange(2), "none": None}
    notes |= {"day": datetime.date(2020, 1, 2), "file": Path("a.csv")}
    study, plain = parabola(storage=tmp_path / "s.db"), parabola()
    study.tell(study.ask(), {"f": 0, "g": 1}, notes=notes)
    run(plain, 1)
    assert_same_beliefs(study, plain)
    study.add({"x": 0.1, "f": 0.1, "g": 1, "noise_std": {"g": 0.5}, "notes": {"b": 2}}, notes={"a": 1})
    study.correct(1, notes={"a": None, "c": 3})
    first, second = Study.load(tmp_path / "s.db").trials
    assert first.notes == {"=who": "=1+1", "plus": "+x", "minus": "-3", "at": "@a", "trace": [0, 1]} | {
        "day": "2020-01-02",
        "file": "a.csv",
    }
    assert (second.noise_std, second.notes) == ({"g": 0.5}, {"b": 2, "c": 3})
    study.export(tmp_path / "out.csv")
    cells = [cell for row in csv.reader((tmp_path / "out.csv").read_text().splitlines()) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    again = parabola().add(tmp_path / "out.csv")
    assert [(each.readings, each.noise_std, each.notes) for each in again] == [
        (each.readings, each.noise_std, each.notes) for each in (first, second)
    ]


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"noise_std": {"g": -1}}, "noise_std of g is -1"),
        ({"noise_std": {"h": 1}}, "Unknown output"),
        ({"noise_std": 0.1}, "noise_std is 0.1"),
        ({"notes": "cold start"}, "notes is 'cold start'"),
        ({"notes": {"rig": object()}}, "note rig"),
        ({"notes": {"trace": "x" * 200_000}}, "exceed"),
    ],
)
def test_bad_notes_or_noise_leave_the_trial_pending(extras, message):
    study = parabola()
    with pytest.raises(InputError, match=message):
        study.tell(study.ask(), {"f": 0, "g": 1}, **extras)
    assert len(study.pending) == 1


def test_a_table_that_was_added_before_draws_a_warning_that_names_undo(tmp_path):
    study, path = parabola(), tmp_path / "log.csv"
    path.write_text("x,f,g\n0,0,1\n0.3,0.3,0.91\n0.5,PENDING,PENDING\n")
    assert study._service.add_table(path).json() == {"added": 2, "ids": [0, 1], "left_out": 1, "warnings": []}
    with pytest.warns(StudyWarning, match="Every row .* undo"):
        study.add(path)
    study.undo()
    path.write_text("x;f;g\n0;0;1\n0,3;0,3;0,91\n0,5;0,5;0,75\n")
    with pytest.warns(StudyWarning, match="2 of the 3 rows .* undo"):
        study.add(path)
    study.undo(), study.undo()
    assert len(study.add(path)) == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda study: pickle.loads(pickle.dumps(study))])
def test_a_copy_is_independent_unless_it_shares_the_file(duplicate, tmp_path):
    for storage in (None, tmp_path / "s.db"):
        study = parabola(storage=storage)
        run(study, 2)
        study.amend(beta=4)
        other = duplicate(study)
        assert_same_beliefs(other, study)
        asked = other.ask()
        assert study.pending == ([asked] if storage else [])
        assert storage or study.ask() == asked
