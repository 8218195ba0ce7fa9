"""Alarms as things of their own: raised by any event, and kept as they were raised."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from safebo import Constraint, InputError, Range, StorageError, Study
from safebo.study import NoSafeSettingError
from safebo.study.replies import Request
from safebo.study.service import Service
from safebo.study.storage import FileLog
from tests.study.problems import NOISE, parabola, read, run

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def limit(at_least):
    return {"constraints": [Constraint("g", at_least=at_least, noise_std=NOISE, scale=2.0, lengthscale=1.5)]}


def kinds(service):
    return [alarm["kind"] for alarm in service.past_alarms().value]


@pytest.mark.parametrize("seed", range(3))
def test_a_watcher_has_every_alarm_that_any_call_raised_and_none_ever_changes(seed, tmp_path):
    random, service = (
        np.random.default_rng(seed),
        parabola(storage=tmp_path / "s.db", max_violations=4)._service,
    )
    watcher, before = Service.load(tmp_path / "s.db"), []

    def tell(shift):
        (trial,) = service.ask().value
        return service.tell(trial, read(trial.params) | {"g": read(trial.params)["g"] + shift})

    def some_trial():
        return int(random.integers(len(service.trials().value) + 1))

    calls = [
        *[lambda: tell(0)] * 4,
        lambda: tell(-3),
        lambda: tell(-np.inf),
        lambda: service.ask(),
        lambda: service.fail(some_trial()),
        lambda: service.correct(some_trial(), {"g": random.choice([-1.0, 1.0])}),
        lambda: service.correct(some_trial(), retry=bool(random.integers(2))),
        lambda: service.discard(some_trial()),
        lambda: service.amend(limit(random.choice([0.0, 0.95]))),
        lambda: service.add_seed({"x": random.uniform(-0.5, 0.5)}),
        service.mark_change,
        service.undo,
    ]

    def harm():
        trials = service.trials().value
        return {each.id for each in trials if each.violations or (each.state == "failed" and not each.retry)}

    for at in random.integers(len(calls), size=45):
        harmed, said = harm(), []
        with contextlib.suppress(InputError, NoSafeSettingError):
            said = [str(warning) for warning in calls[at]().alarms or ()]
        listed = watcher.past_alarms().value
        assert listed[: len(before)] == before
        new, before = listed[len(before) :], listed
        assert [
            each["message"] for each in new if each["kind"] not in ("trip", "marked", "unchanged")
        ] == said
        named = {trial for each in new if each["kind"] in ("violation", "trip") for trial in each["trials"]}
        assert harm() - harmed <= named
    assert len({alarm["id"] for alarm in before}) == len(before) > 3
    assert Service.load(tmp_path / "s.db").past_alarms().value == before


def test_a_note_or_a_looser_limit_raises_no_alarm_again():
    study = parabola()
    study.add({"x": 2.0, "f": 2.0, "g": -3.0})
    assert study._service.correct(0, notes={"by": "day shift"}).alarms == []
    assert study._service.amend(limit(-1.0)).alarms == []
    assert kinds(study._service) == ["violation"]


def test_a_correction_that_reveals_a_change_in_a_later_trial_raises_it_once():
    study = parabola()
    run(study, 6)
    rows = [{"x": 0.0, "f": 0.0, "g": 1.0}, {"x": 0.0, "f": 0.0, "g": 0.3}]
    first, second = (study.add(row)[0] for row in rows)
    assert "change" not in kinds(study._service)
    study.correct(first, {"g": 0.3})
    assert study.status().changes == (second.id,)
    study.correct(0, {"f": 0.001})
    assert kinds(study._service).count("change") == 1


def test_the_alarms_of_a_check_that_was_cut_short_are_worked_out(tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    study = parabola(storage=tmp_path / "s.db")
    run(study, 6)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            study._service.tell(study.ask(), {"f": 0.0, "g": -3.0}, request=Request(on_stored=interrupt))
    found = kinds(Service.load(tmp_path / "s.db"))
    assert (found.count("violation"), found.count("change")) == (2, 1)


def test_trouble_in_keeping_an_alarm_neither_fails_the_call_nor_loses_it(tmp_path, monkeypatch):
    def refuse(*_):
        raise StorageError("The disk is full.")

    service = parabola(storage=tmp_path / "s.db")._service
    service.add({"x": 2.0, "f": 2.0, "g": -3.0})
    kept = service.past_alarms().value
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as connection:
        connection.execute("UPDATE alarms SET data = replace(data, 'broken', 'kept')")
    assert Service.load(tmp_path / "s.db").past_alarms().value == kept
    monkeypatch.setattr(FileLog, "keep_alarms", refuse)
    assert service.add({"x": -2.0, "f": -2.0, "g": -3.0}).alarms
    assert kinds(service).count("violation") == 2


def test_an_older_file_shows_its_alarms_and_is_left_as_it_is(tmp_path):
    original = Path(__file__).with_name("format-2.db")
    path = Path(shutil.copy(original, tmp_path))
    listed = Study.load(path)._service.past_alarms().value
    assert [
        (each["kind"], list(each["trials"])) for each in listed if each["kind"] in ("violation", "marked")
    ][-2:] == [("violation", [3]), ("marked", [])]
    assert path.read_bytes() == original.read_bytes()


def test_readings_from_before_a_detected_change_certify_nothing_in_a_new_study(tmp_path):
    study, fresh = parabola(), parabola()
    run(study, 8)
    far = study.best().params
    run(study, 2, lambda params: read(params) | {"g": read(params)["g"] - 0.7})
    assert study.status().changes
    study.fail(study.ask(), readings={"f": 0.25, "g": "-inf"})
    study.export(tmp_path / "trials.csv")
    assert ",0.25,'-inf," in (tmp_path / "trials.csv").read_text(encoding="utf-8-sig")
    assert [each.state for each in fresh.add(tmp_path / "trials.csv")][-2:] == ["complete", "failed"]
    assert len(fresh.trials) <= 3
    assert not fresh.predict(far).safe[0]


def test_a_change_that_comes_back_is_raised_again():
    study = parabola()
    run(study, 8)
    run(study, 2, lambda params: read(params) | {"g": read(params)["g"] + 1.5})
    study.discard(9), study.undo()
    assert [kind for kind in kinds(study._service) if "change" in kind] == ["change", "unchanged", "change"]


def test_the_export_of_an_older_file_flags_what_was_read_before_a_detected_change(tmp_path):
    study = parabola(storage=tmp_path / "s.db")
    run(study, 8)
    run(study, 2, lambda params: read(params) | {"g": read(params)["g"] + 1.5})
    flagged = study._service.export_text().value
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as connection:
        connection.executescript("DROP TABLE alarms; PRAGMA user_version = 2")
    assert "outdated" in flagged
    assert Service.load(tmp_path / "s.db").export_text().value == flagged


def test_a_trip_s_alarm_names_only_the_limits_that_were_broken():
    prior = {"noise_std": NOISE, "scale": 2.0}
    limits = [Constraint("g", at_least=0, **prior), Constraint("h", at_most=1, **prior)]
    service = Study({"x": Range(0, 1)}, None, limits, [{"x": 0.0}, {"x": 1.0}])._service
    (alarm,) = service.tell(service.enqueue({"x": 0.3}).value, {"g": np.inf, "h": np.inf}).alarms
    assert "broken: trial 0 read h = inf. That" in str(alarm)
    (alarm,) = service.fail(service.enqueue({"x": 0.6}).value, readings={"g": -5, "h": 0}).alarms
    assert "broken: trial 1 read g = -5. That" in str(alarm)
