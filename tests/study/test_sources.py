"""Simulators, tables and other studies as sources."""

import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safebo import Constraint, InputError, Objective, Range, Study
from safebo.constants import REACH
from safebo.problem.consulting import MOST_FAILURES, consult
from safebo.study import StudyWarning
from safebo.tuner import MOST_SOURCE_CALLS, MOST_SOURCE_ROWS
from tests.study.problems import GRID, assert_same_beliefs, learning, read, run

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
ROWS = [{"x": x} | read({"x": x}) for x in np.linspace(-1.5, 1.5, 13).tolist()]


class Counted:
    def __init__(self, function=read):
        self.function, self.calls = function, []

    def __call__(self, params):
        self.calls.append(params)
        return self.function(params)


def rows_of(study, name="sim"):
    with study._service.current() as replay:
        return np.hstack([replay.sources[name].rows, replay.sources[name].values])


def noisy(seed=0):
    random = np.random.default_rng(seed)
    return lambda params: {name: value + random.normal(0, 0.01) for name, value in read(params).items()}


@settings(max_examples=6)
@given(offset=st.floats(-1e3, 1e3), slope=st.floats(-50, 50), is_function=st.booleans())
def test_whatever_a_source_says_it_certifies_nothing_by_itself(offset, slope, is_function):
    def source(params):
        return {"f": slope * params["x"], "g": offset + abs(slope * params["x"])}

    study = learning(sources={"sim": source if is_function else [each | source(each) for each in GRID[::5]]})
    points = np.array([each["x"] for each in GRID])
    assert [trial.params for trial in study.ask_batch(2)] == [{"x": 0.0}] * 2
    assert points[study.predict(GRID).safe].tolist() == [0.0]
    for trial in study.pending:
        study.fail(trial, retry=True)
    for _ in range(5):
        run(study, 1)
        kept = np.array([each.params["x"] for each in study.trials if each.readings.get("g", -1) >= 0])
        assert np.abs(points[study.predict(GRID).safe, None] - kept).min(axis=1).max() <= 6 * REACH + 1e-5


def test_a_right_source_is_trusted_and_a_mirrored_one_is_found_wrong():
    def mirrored(params):
        return {"f": -params["x"]}

    study = learning(sources={"right": read, "mirrored": mirrored})
    run(study, 14, noisy())
    model, status = study.model(), study.status()
    assert model["f"].trust["right"] > 0.5 > model["f"].trust["mirrored"]
    assert list(model["g"].trust) == ["right"]
    assert (status.sources["right"].wrong, status.sources["mirrored"].wrong) == ((), ("f",))
    assert "The source mirrored has been found wrong." in status.reason
    assert "found wrong" in study._repr_html_()


def test_without_its_function_a_study_suggests_from_the_stored_rows(tmp_path):
    function, path = Counted(), tmp_path / "s.db"
    study = learning(sources={"sim": function}, storage=path)
    run(study, 4, noisy())
    assert 0 < len(function.calls) <= 4 * MOST_SOURCE_CALLS
    assert rows_of(study)[:, 0].tolist() == [each["x"] for each in function.calls]
    suggested, calls = study.ask().params, len(function.calls)
    assert study.undo().startswith("the ask")
    reopened = Study.load(path)
    assert_same_beliefs(study, reopened)
    assert (reopened.ask().params, len(function.calls)) == (suggested, calls)
    alone = learning()
    for trial in study.trials[:4]:
        alone.add(trial.params | trial.readings)
    assert not np.allclose(alone.predict(GRID).mean["g"], reopened.predict(GRID).mean["g"])
    events = len(study.history())
    again = Study.load(path, sources={"sim": function})
    assert len(again.history()) == len(learning(sources={"sim": function}, storage=path).history()) == events
    again.tell(again.pending[0], read(suggested))
    run(again, 3)
    assert len(function.calls) > calls


def test_a_simulator_that_is_run_by_hand_gives_the_same_suggestions():
    ours, theirs = learning(sources={"sim": read}), learning()
    for params in run(ours, 4):
        while settings := theirs.queries("sim"):
            theirs.add([each | read(each) for each in settings], source="sim")
        assert run(theirs, 1) == [params]


def test_every_kind_of_table_gives_the_same_rows(tmp_path):
    old = learning(storage=tmp_path / "old.db")
    old.add(ROWS)
    old.fail(old.ask())
    old.export(tmp_path / "old.csv")
    expected = [[each["x"], each["f"], each["g"]] for each in ROWS]
    for source in (ROWS, pd.DataFrame(ROWS), old, tmp_path / "old.db", str(tmp_path / "old.csv")):
        stated, added = learning(sources={"sim": source}), learning()
        assert added.add(source, source="sim") == added.trials == []
        for study in (stated, added):
            assert rows_of(study)[: len(ROWS)].tolist() == expected
            assert np.isnan(rows_of(study)[len(ROWS) :, 1:]).all()


def test_a_table_is_copied_and_replaced_when_it_changes(tmp_path):
    table, arguments = (
        tmp_path / "t.csv",
        {"sources": {"sim": tmp_path / "t.csv"}, "storage": tmp_path / "s.db"},
    )
    table.write_text("x,g,temperature\n0,1,20\n0.5,nan,21\n")
    with pytest.warns(StudyWarning, match="'temperature', which is no output"):
        learning(**arguments).add({"x": 1, "f": 1}, source="sim")
    assert len(learning(**arguments).history()) == 2
    table.write_text("x,g\n2,-3\n")
    assert rows_of(learning(**arguments))[:, 0].tolist() == [1, 2]
    table.unlink()
    study = learning(**arguments)
    assert study.undo() == "the source sim (1 row)"
    assert rows_of(study)[:, 0].tolist() == [0, 0.5, 1]


def test_sources_follow_amendments():
    study = learning(sources={"sim": ROWS, "other": ROWS[:2]})
    wider = {"x": Range(-3, 3), "y": Range(0, 1)}
    study.amend(
        parameters=wider, so_far={"y": 0.5}, observables=["h"], sources={"sim": ROWS[:0], "new": read}
    )
    assert list(study.status().sources) == ["sim", "new"]
    run(study, 2, lambda params: read(params) | {"h": 1.0})
    assert study.status().sources["new"].outputs == ("f", "g")
    while not study.undo().startswith("the amendment"):
        pass
    study.amend(parameters=wider, so_far={"y": 0.5})
    np.testing.assert_equal(rows_of(study, "other")[0], [-1.5, 0.5, -1.5, -1.25])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda params: 1 / 0, r"sim raised ZeroDivisionError: division by zero \(test_sources.py.*no trip"),
        (lambda params: math.nan, "gave no output, but nan"),
        (lambda params: {"f": math.nan, "g": math.inf}, "gave f = nan at x = "),
        (lambda params: {"f": "high"}, "nothing usable .f is 'high'"),
        (lambda params: [1, 2], "nothing usable .its result is"),
        (lambda params: {"heat": 1.0}, "gave 'heat', which is no output.*The outputs are: f, g"),
    ],
)
def test_a_failing_function_warns_and_is_no_trip(function, message, tmp_path):
    study = learning(sources={"sim": function}, max_violations=1, storage=tmp_path / "s.db")
    with pytest.warns(StudyWarning) as caught:
        run(study, 2)
    assert any(re.search(message, str(each.message)) for each in caught)
    status = study.status()
    assert (status.complete, status.failed, status.violations_left) == (2, (), 1)
    assert 0 < status.sources["sim"].failed == status.sources["sim"].rows <= 2 * MOST_FAILURES
    mended = Study.load(tmp_path / "s.db", sources={"sim": read})
    mended.ask()
    assert mended.status().sources["sim"].failed == 0 < mended.status().sources["sim"].rows


def test_an_interruption_keeps_the_finished_calls():
    @Counted
    def function(params):
        if len(function.calls) == 3:
            raise KeyboardInterrupt
        return read(params)

    study = learning(sources={"sim": function})
    with pytest.raises(KeyboardInterrupt, match="finished calls are stored"):
        run(study, 5)
    assert (len(rows_of(study)), study.pending) == (2, [])
    run(study, 1)
    assert len(rows_of(study)) == len(function.calls) - 1


def test_calls_are_bounded_however_many_are_wanted():
    kept = []
    assert consult(lambda: np.zeros((7, 1)), lambda row: row, lambda rows, _: kept.append(len(rows)), 17)
    assert kept == [7, 7, 3]


def test_a_list_is_stored_under_one_header():
    limits = [Constraint("loss", at_most=1, size=200)]
    rows = [{"x": at / 100, "loss": [0.5] * 200} for at in range(100)]
    study = Study({"x": Range(0, 1)}, Objective("f"), limits, [{"x": 0}], sources={"sim": rows})
    assert len(repr(study._service.log.read(0))) < 6 * 100 * 200
    assert len(pickle.loads(pickle.dumps(study)).status().sources["sim"].outputs) == 200


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        ([read], "sources is"),
        ({"": read}, "A source's name"),
        ({"sim": 3}, "The source sim: rows is 3"),
        ({"sim": "nowhere.csv"}, "nowhere.csv"),
        ({"sim": [{"f": 1}]}, "x has no value"),
        ({"sim": [{"x": 0, "F": 1}]}, "Unknown output or parameter 'F'"),
        ({"sim": pd.DataFrame({"x": [0.0], "h": [1.0]})}, "no column for an output"),
        ({"sim": ROWS[:1] * (MOST_SOURCE_ROWS + 1)}, "at most"),
        ({str(at): read for at in range(9)}, "at most 8 sources"),
    ],
)
def test_a_bad_source_is_refused_and_leaves_no_file(sources, message, tmp_path):
    with pytest.raises(InputError, match=message):
        learning(sources=sources, storage=tmp_path / "s.db")
    assert not list(tmp_path.iterdir())


def test_rows_that_do_not_fit_change_nothing():
    study = learning(sources={"sim": ROWS[:1] * MOST_SOURCE_ROWS})
    other = Study({"y": Range(0, 1)}, Objective("f"))
    for rows, extras, message in [
        (ROWS, {}, "at most"),
        (ROWS, {"notes": {}}, "describe trials"),
        (other, {}, "has no x"),
    ]:
        with pytest.raises(InputError, match=message):
            study.add(rows, source="sim", **extras)
    assert len(study.history()) == 1
