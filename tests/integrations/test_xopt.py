"""The gate's record inside Xopt's loop: the real one if it is installed, and otherwise a stand-in."""

import importlib.util
import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from gest_api.vocs import VOCS

from safebo import InputError, Range
from safebo.integrations.gest import SafeGenerator
from safebo.study import StudyWarning

if importlib.util.find_spec("xopt"):
    from xopt import Evaluator, Xopt
    from xopt.errors import XoptError
    from yaml import safe_load as parse_dump
else:
    from tests.integrations.xopt_stand_in import Evaluator, Xopt, XoptError

    parse_dump = json.loads

SEED = {"x": 0.0, "y": 0.0}


def read(setting):
    return {"f": (setting["x"] - 2) ** 2, "g": setting["x"] + 0.1}


def xopt_for(function=read, limit=0.9, constants=None, workers=1, strict=True, data=None, **arguments):
    vocs = VOCS(
        variables={"x": [-3, 3], "y": [-1, 1]},
        objectives={"f": "MINIMIZE"},
        constraints={"g": ["LESS_THAN", limit]},
        constants=constants or {},
    )
    return Xopt(
        generator=SafeGenerator(vocs, [SEED], **arguments),
        evaluator=Evaluator(function=function, max_workers=workers, executor=ThreadPoolExecutor(1)),
        strict=strict,
        **{} if data is None else {"data": data},
    )


def stepped(xopt, steps):
    for _ in range(steps):
        xopt.step()
    return xopt


def record(xopt):
    return [(trial.params, trial.state, trial.readings) for trial in xopt.generator.study.trials]


def states(xopt):
    return [trial.state for trial in xopt.generator.study.trials]


def at(*xs):
    return [{"x": x, "y": 0.0} for x in xs]


@pytest.mark.parametrize(("workers", "resumes"), [(1, False), (3, False), (1, True)])
def test_after_the_evaluator_raises_nothing_runs_until_the_user_says_what_happened(
    workers, resumes, tmp_path
):
    ran = []

    def machine(setting):
        ran.append(setting)
        if len(ran) == 2 * workers + 1:
            raise RuntimeError("The interlock tripped.")
        return read(setting)

    xopt = stepped(xopt_for(machine, workers=workers, storage=tmp_path / "s.db"), 2)
    with pytest.raises(XoptError):
        xopt.step()
    if resumes:
        xopt = xopt_for(machine, storage=tmp_path / "s.db", data=xopt.data)
    with pytest.raises(InputError, match=rf"Xopt gave no result.*study\.fail\({2 * workers}\)"):
        xopt.step()
    assert len(ran) == 3 * workers
    tripped, *others = xopt.generator.study.pending
    xopt.generator.study.fail(tripped)
    for trial in others:
        xopt.generator.study.fail(trial, retry=True)
    xopt.step()
    assert tripped.params not in ran[3 * workers :]
    assert len(ran) == 4 * workers


def test_another_host_may_ask_while_runs_are_under_way():
    generator = xopt_for().generator
    generator.suggest(1)
    generator.suggest(1)
    assert len(generator.study.pending) == 2


@pytest.mark.parametrize("workers", [1, 2])
def test_a_trace_does_not_multiply_a_run(workers):
    traced = stepped(xopt_for(lambda setting: read(setting) | {"trace": [*range(12)]}, workers=workers), 2)
    assert len(traced.data) == 24 * workers
    assert len(record(traced)) == 2 * workers
    assert record(traced) == record(stepped(xopt_for(workers=workers), 2))
    assert record(xopt_for(data=traced.data)) == record(traced)


def test_a_trip_with_a_trace_counts_once():
    xopt = stepped(xopt_for(max_violations=3), 1)
    xopt.evaluator.function = lambda setting: {"f": math.nan, "g": math.inf, "trace": [*range(12)]}
    xopt.step()
    assert xopt.generator.study.status().violations_left == 2


def test_one_reading_beside_several_shots_of_another_counts_once():
    xopt = stepped(xopt_for(lambda setting: {"f": [4.0, 4.1, 3.9], "g": 0.1}), 1)
    assert [readings for *_, readings in record(xopt)] == [
        {"f": 4.0, "g": 0.1},
        {"f": 4.1, "g": None},
        {"f": 3.9, "g": None},
    ]


@pytest.mark.parametrize("blank", [0, 2])
def test_a_blank_shot_beside_good_ones_was_not_read(blank):
    shots = {"f": [4.0, 4.1, 3.9], "g": [0.1, 0.11, 0.09]}
    for values in shots.values():
        values.insert(blank, math.nan)
    xopt = stepped(xopt_for(lambda setting: shots), 1)
    assert states(xopt) == states(xopt_for(data=xopt.data)) == ["complete"] * 3


def test_a_blank_run_is_excused_beside_good_ones_and_is_a_trip_alone():
    results = iter([read(SEED), {"f": math.nan, "g": math.nan}] * 3)
    xopt = stepped(xopt_for(lambda setting: next(results), workers=3, max_violations=2), 1)
    assert [trial.retry for trial in xopt.generator.study.trials] == [False, True, False]
    xopt.remove_data([0])
    assert xopt.generator.study.status().violations_left == 2
    xopt.evaluate_data(at(0.5))
    assert xopt.generator.study.status().violations_left == 1


@pytest.mark.parametrize("failure", [{"f": 1.0, "g": math.inf}, {"xopt_error": True}])
def test_a_failure_beside_good_shots_is_still_a_trip(failure):
    generator = xopt_for().generator
    generator.ingest([SEED | read(SEED), SEED | failure])
    assert [(each.state, each.retry) for each in generator.study.trials][1] == ("failed", False)


@pytest.mark.parametrize(
    "lower",
    [
        lambda vocs: vocs.constraints.update(g=["LESS_THAN", 0.4]),
        lambda vocs: setattr(vocs.constraints["g"], "value", 0.4),
        lambda vocs: vocs.variables.update(x=[-3, 0.3]),
    ],
)
def test_a_tightened_limit_or_range_is_followed(lower):
    xopt = stepped(xopt_for(), 12)
    assert xopt.generator.study.best().params["x"] > 0.4
    lower(xopt.vocs)
    assert xopt.generator.study.best().params["x"] <= 0.3
    assert stepped(xopt, 4).data["x"][-4:].max() <= 0.3


def test_a_change_of_the_vocs_that_cannot_be_followed_is_refused_and_loses_no_result():
    xopt = stepped(xopt_for(parameters={"x": Range(-2, 2, max_step=0.5)}), 1)
    xopt.vocs.variables["x"] = [-1, 1]
    with pytest.raises(InputError, match=r"cannot follow: parameters\.x must be"):
        xopt.step()
    xopt.vocs.variables["x"] = [-2, 2]
    xopt.vocs.objectives["f"] = "MAXIMIZE"
    xopt.evaluate_data([SEED])
    with pytest.raises(InputError, match="another objective"):
        xopt.step()
    xopt.vocs.objectives["f"] = "MINIMIZE"
    assert states(stepped(xopt, 1)) == ["complete"] * 3


def test_a_stored_study_does_not_resume_under_a_looser_limit_than_the_vocs_has(tmp_path):
    xopt = xopt_for(limit=0.4, storage=tmp_path / "s.db")
    xopt.vocs.constraints["g"] = ["LESS_THAN", 0.9]
    xopt.step()
    with pytest.raises(InputError, match=r"limits g at 0\.4, but the stored study was amended to 0\.9"):
        xopt_for(limit=0.4, storage=tmp_path / "s.db")
    assert record(xopt_for(limit=0.9, storage=tmp_path / "s.db")) == record(xopt)


def test_removed_rows_certify_nothing_but_their_harm_is_remembered(tmp_path):
    stepped(xopt_for(storage=tmp_path / "s.db"), 1)  # Xopt is not handed this row, so it cannot remove it.
    xopt = xopt_for(storage=tmp_path / "s.db")
    with pytest.warns(StudyWarning):
        xopt.evaluate_data(at(0.0, 0.2, 0.4, 2.0))
    xopt.remove_data([2])
    assert [params for params, *_ in record(xopt)] == at(0.0, 0.0, 0.2, 2.0)
    with pytest.warns(StudyWarning, match=r"trials \[4\] were removed, but those tripped or broke a limit"):
        xopt.reset_data()
    assert [trial.id for trial in xopt.generator.study.trials] == [0, 4]


def tripping(setting):
    return {"f": 1.0, "g": math.inf} if setting["x"] == 2.5 else read(setting) | {"trace": [1, 2]}


def test_a_dump_says_that_it_will_not_resume_and_its_advice_works(tmp_path):
    xopt, path = stepped(xopt_for(tripping, storage=tmp_path / "s.db"), 4), str(tmp_path / "dump.yaml")
    with pytest.warns(StudyWarning, match="cannot resume"):
        xopt.dump(path)
    with pytest.raises(XoptError, match=r"cannot resume.*same storage="):
        Xopt.from_file(path)
    resumed = xopt_for(data=parse_dump(Path(path).read_text())["data"])
    assert [params for params, *_ in record(resumed)] == [
        pytest.approx(each, abs=1e-9) for each, *_ in record(xopt)
    ]
    xopt.evaluate_data(at(2.5))
    with pytest.warns(StudyWarning, match="cannot resume"):
        xopt.dump(path)
    resumed = xopt_for(data=parse_dump(Path(path).read_text())["data"], storage=tmp_path / "s.db")
    assert states(resumed) == ["complete"] * 4 + ["failed"]


@pytest.mark.parametrize("later", [False, True])
def test_stored_trials_and_old_data_count_once(later, tmp_path):
    xopt = stepped(xopt_for(tripping, storage=tmp_path / "s.db"), 3)
    xopt.evaluate_data(at(2.5))
    xopt.evaluate_data([SEED])
    xopt.generator.study.correct(1, {"f": 3.0})
    xopt.generator.study.discard(2)
    before, (own,) = record(xopt), at(0.05)
    data = pd.concat([xopt.data, pd.DataFrame([own | read(own)])], ignore_index=True)
    resumed = xopt_for(storage=tmp_path / "s.db", data=None if later else data)
    if later:
        resumed.add_data(data)
    assert record(resumed) == [*before, (own, "complete", read(own))]
    resumed.evaluate_data([SEED])
    assert len(record(resumed)) == len(before) + 2


@pytest.mark.parametrize(("old", "new"), [(50, 60), ("argon", "neon")])
def test_readings_under_another_constant_are_no_evidence(old, new, tmp_path):
    xopt = stepped(xopt_for(constants={"gas": old}, storage=tmp_path / "s.db"), 3)
    assert len(record(xopt_for(constants={"gas": old}, data=xopt.data))) == 3
    with pytest.warns(StudyWarning, match="3 of the rows ran under another value of a constant"):
        assert record(xopt_for(constants={"gas": new}, data=xopt.data)) == []
    xopt.vocs.constants["gas"] = new
    for changed in (xopt, xopt_for(constants={"gas": new}, storage=tmp_path / "s.db")):
        with pytest.raises(InputError, match=f"gas is {new!r}, but trial 0 ran with {old!r}"):
            changed.step()


@pytest.mark.parametrize("method", ["random_evaluate", "grid_evaluate"])
def test_sampling_past_the_gate_is_refused_before_the_machine_moves(method):
    ran = []
    with pytest.raises(InputError, match=f"{method} would run settings that the gate has not passed"):
        getattr(xopt_for(ran.append), method)(2)
    assert ran == []


def test_an_experiment_of_the_user_s_own_does_not_close_a_trial_that_crashed():
    def machine(setting):
        if setting["x"] == 0:
            raise RuntimeError("The interlock tripped.")
        return read(setting)

    xopt = xopt_for(machine)
    with pytest.raises(XoptError):
        xopt.step()
    xopt.evaluate_data(at(0.02))
    assert states(xopt) == ["pending", "complete"]
    with pytest.raises(InputError, match="Xopt gave no result"):
        xopt.step()


def test_a_trip_is_recorded_at_the_setting_that_ran():
    generator = xopt_for().generator
    generator.suggest(1)
    generator.ingest([{"x": 0.04, "y": 0.0, "f": 1.0, "g": math.inf}])
    assert [(each.params["x"], each.state) for each in generator.study.trials] == [(0.04, "failed")]
