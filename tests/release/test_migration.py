"""Result folders of format 1 load as they are, resume with unchanged code, and refuse changed code."""

import csv
import dataclasses
import itertools
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

from safebo import InputError, Limit, Model, Prior, TheoryWidth, World
from safebo.experiments import Method, load_results, sweep
from safebo.kernels import Matern52
from safebo.optimizer import Safeguards
from safebo.rules import SafeUCB
from tests.release import sweeps
from tests.release.sweeps_1b3715b import METHODS, SWEEPS, model, named_task, reactor, simulated_task

STORED = Path(__file__).with_name("stored")
RECORDED = json.loads((STORED / "1b3715b" / "folders.json").read_text())


@pytest.fixture
def copy(tmp_path):
    def copy(name):
        source = STORED / "1b3715b" if name in SWEEPS else STORED
        return shutil.copytree(source / "folders" / name, tmp_path / name)

    return copy


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_has_recorded_runs(results, name):
    for row, recorded in zip(results.summary(), RECORDED[name]["summary"], strict=True):
        assert {field: row[field] for field in recorded} == pytest.approx(recorded, nan_ok=True)
    for rule, queries in RECORDED[name]["queries"].items():
        np.testing.assert_array_equal(results[rule].queries, queries)


def assert_refused(folder, arguments, match):
    before = contents(folder)
    with pytest.raises(InputError, match=match):
        sweep(**arguments | {"seeds": 3}, out=folder)
    assert contents(folder) == before


@pytest.mark.parametrize("name", SWEEPS)
def test_loading_gives_every_run_and_writes_nothing(name, copy):
    folder = copy(name)
    before = contents(folder)
    assert_has_recorded_runs(load_results(folder), name)
    assert contents(folder) == before


@pytest.mark.parametrize("name", SWEEPS)
def test_resuming_keeps_every_run_and_says_once_what_it_could_not_check(name, copy):
    folder = copy(name)
    runs = {path: content for path, content in contents(folder).items() if path.suffix == ".npz"}
    with pytest.warns(RuntimeWarning, match="only in part.*that release's safeguards"):
        assert_has_recorded_runs(sweep(**SWEEPS[name], out=folder, progress=pytest.fail), name)
    with warnings.catch_warnings(action="error"):
        assert_has_recorded_runs(sweep(**SWEEPS[name], out=folder, progress=pytest.fail), name)
    assert_has_recorded_runs(load_results(folder), name)
    assert runs.items() <= contents(folder).items()


def test_rules_migrate_one_by_one_and_then_go_by_their_digests(copy):
    folder, arguments = copy("methods"), SWEEPS["methods"] | {"rules": {"narrow": METHODS["narrow"]}}
    with warnings.catch_warnings(action="error"):
        sweep(**arguments | {"seeds": 3}, out=folder)
    results = load_results(folder)
    assert {rule: len(seeds) for rule, seeds in results.seeds.items()} == {
        "narrow": 3,
        "guarded": 2,
        "learned": 2,
    }
    assert_refused(folder, arguments | {"task": named_task(norm_bound=1.0)}, "task or its data has changed")
    assert_refused(
        folder, arguments | {"rules": {"learned": Method("vtl", learn=True)}}, "'learned' has changed"
    )
    guarded = arguments | {"rules": {"guarded": METHODS["guarded"]}}
    with pytest.warns(RuntimeWarning, match="so rule 'guarded' could be checked"):
        sweep(**guarded, out=folder)
    other = {"guarded": Method("safe-ucb", safeguards=Safeguards(max_violations=3))}
    assert_refused(folder, arguments | {"rules": other}, "'guarded' has changed")


def with_prior(prior):
    return Model([model().priors[0], prior], limits=model().limits, objective=0)


WORLD = named_task().world
OTHER_PRIOR = with_prior(Prior(20**2 * Matern52(1.01), 0.5, mean=80.0))


@pytest.mark.parametrize(
    "change",
    [
        {"world": World(WORLD.truth + np.array([0.01, 0]), WORLD.seeds)},
        {"world": World(WORLD.truth, [[0.0625]])},
        {"world": World(WORLD.truth, WORLD.seeds, optimum=2.0)},
        {"model": Model(model().priors, limits=[Limit(1, at_most=81.0)], objective=0)},
        {"harm_from": 2},
    ],
)
def test_a_changed_task_is_refused_though_no_run_can_be_repeated(change, copy):
    arguments = {"task": named_task(**change), "rules": {"guarded": METHODS["guarded"]}}
    assert_refused(copy("methods"), SWEEPS["methods"] | arguments, "task or its data has changed")


@pytest.mark.parametrize(
    ("name", "change", "named"),
    [
        ("methods", {"rounds": 4}, "rounds = 3, not 4"),
        ("methods", {"rules": {"narrow": Method("safe-ucb", beta=2.001)}}, "'narrow' has changed"),
        ("methods", {"rules": {"guarded": Method(safeguards=Safeguards(), beta=2)}}, "'guarded' has changed"),
        ("own-task", {"beta": TheoryWidth(2.01), "rules": {"ucb": SafeUCB()}}, "no longer gives"),
        ("own-task", {"rules": {"ucb": lambda belief, key: -belief.objective.mean}}, "no longer gives"),
        ("own-code", {"task": dataclasses.replace(sweeps.own_task(), model=OTHER_PRIOR)}, "no longer gives"),
        ("built-in", {"rules": {"safe-ucb": "vtl"}}, "'safe-ucb' has changed"),
    ],
)
def test_other_changes_are_refused(name, change, named, copy):
    assert_refused(copy(name), (SWEEPS.get(name) or sweeps.arguments(name)) | change, named)


def test_a_stored_built_in_rule_vouches_for_the_task_when_only_a_new_rule_is_named(copy):
    folder = copy("table")
    with warnings.catch_warnings(action="error"):
        sweep(**sweeps.arguments("table") | {"rules": "random"}, out=folder)
    assert load_results(folder).rules == ("safe-ucb", "random")


def test_a_stored_folder_of_format_2_opens_whole_and_resumes(tmp_path):
    """It is the table's folder of format 1, migrated and given a third seed."""
    folder = shutil.copytree(STORED / "format-2", tmp_path / "out")
    resumed = sweep(**sweeps.arguments("table") | {"seeds": 3}, out=folder, progress=pytest.fail)
    for results in (load_results(STORED / "format-2"), resumed):
        results.write_summary(tmp_path / "summary.csv")
        with (tmp_path / "summary.csv").open() as now, (STORED / "format-2/summary.csv").open() as then:
            for row, stored in zip(csv.DictReader(now), csv.DictReader(then), strict=True):
                assert stored.items() <= row.items()


def counted(function):
    calls = []
    return calls, simulated_task(lambda point: calls.append(point) or function(point))


@pytest.mark.filterwarnings("ignore:An earlier safebo")
def test_a_simulator_is_called_once_and_again_only_if_it_differs(copy):
    folder = copy("simulator")
    calls, task = counted(lambda point: np.add(reactor(point), [0.01, 0]))
    assert_refused(folder, SWEEPS["simulator"] | {"task": task}, "task or its data has changed")
    assert len(calls) == 2
    calls, task = counted(reactor)
    sweep(**SWEEPS["simulator"] | {"task": task}, out=folder)
    assert len(calls) == 1


def test_a_simulator_with_noise_of_its_own_is_not_taken_for_a_changed_one(copy):
    noise = itertools.count(1)
    task = simulated_task(lambda point: np.add(reactor(point), 0.01 * next(noise)))
    with pytest.warns(RuntimeWarning, match="so the task and rule 'rays' could be checked"):
        sweep(**SWEEPS["simulator"] | {"task": task}, out=copy("simulator"))


def test_the_calls_of_an_interrupted_run_are_checked_too(copy):
    folder = copy("simulator")
    for file in folder.glob("runs/rays/*.npz"):
        file.unlink()
    trial = {
        "format": "safebo-results",
        "version": 1,
        "trial": 0,
        "point": [0.0],
        "values": [0, 61],
        "trip": None,
    }
    (folder / "runs/rays/trials/0").mkdir(parents=True)
    (folder / "runs/rays/trials/0/000000.json").write_text(json.dumps(trial))
    assert_refused(folder, SWEEPS["simulator"], "task or its data has changed")
