"""What the release stored opens whole, can be continued, and means what it meant. See record.py."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from safebo import Study
from safebo.bandit import Ranker
from safebo.experiments import load_results, sweep
from tests.release import sweeps
from tests.release.studies import CASES, read

STORED = Path(__file__).with_name("stored")
STUDIES, FOLDERS = (json.loads((STORED / name).read_text()) for name in ("studies.json", "folders.json"))
PREDICTED = [name for name, case in CASES.items() if case.points]


def copy_of(name, folder):
    return Path(shutil.copy(STORED / "studies" / f"{name}.db", folder))


def assert_has_recorded_trials(trials, name):
    for trial, recorded in zip(trials, STUDIES[name]["trials"], strict=True):
        fields = json.loads(json.dumps(dataclasses.asdict(trial)))
        assert {field: fields[field] for field in recorded} == recorded


@pytest.mark.parametrize("name", CASES)
def test_a_study_opens_whole_by_its_path_and_by_its_constructor(name, tmp_path):
    path = copy_of(name, tmp_path)
    assert_has_recorded_trials(Study.load(path).trials, name)
    assert_has_recorded_trials(Study(**CASES[name].arguments, storage=path).trials, name)
    assert path.read_bytes() == (STORED / "studies" / path.name).read_bytes()


@pytest.mark.parametrize("name", PREDICTED)
def test_a_study_predicts_certifies_and_recommends_what_it_did(name, tmp_path):
    study, case, recorded = Study.load(copy_of(name, tmp_path)), CASES[name], STUDIES[name]
    seen = study.predict(case.points)
    for field in ("mean", "std", "lower", "upper"):
        for output, values in recorded[field].items():
            found = getattr(seen, field)[output][::4]
            np.testing.assert_allclose(found, values, rtol=1e-7, atol=1e-8, err_msg=f"{field} of {output}")
    assert "".join(str(int(each)) for each in seen.safe) == recorded["safe"]

    best, then, objective = study.best(case.context), recorded["best"], case.arguments["objective"]
    sign, bound = (-1, "upper") if objective.minimize else (1, "lower")
    gain = sign * (getattr(best, bound)[objective.name] - then[bound][objective.name])
    if name.startswith(("grid", "objects")):
        assert (best.params, gain) == (pytest.approx(then["params"]), pytest.approx(0, abs=1e-8))
    else:
        # On a continuous space the search is random. It may find a better bound, but none that is worse by
        # more than a reading's noise.
        assert gain > -objective.noise_std
        assert study.predict(best.params | best.context).safe[0]
    assert best.certified == then["certified"]


@pytest.mark.parametrize("name", ["grid", "grid-fit", "box"])
def test_a_study_can_be_continued(name, tmp_path):
    path = copy_of(name, tmp_path)
    study = Study.load(path)
    trial = study.ask()
    told = study.tell(trial, read(trial.params))
    *earlier, last = Study.load(path).trials
    assert_has_recorded_trials(earlier, name)
    assert (last, last.violations) == (told, ())


def test_an_export_can_be_added():
    study = Study(**CASES["plant"].arguments)
    added = study.add(STORED / "plant-export.csv")
    for trial, recorded in zip(added, STUDIES["plant"]["trials"], strict=True):
        for field in ("params", "context", "readings"):
            assert getattr(trial, field) == recorded[field]


def assert_has_recorded_runs(results, name):
    for row, recorded in zip(results.summary(), FOLDERS[name]["summary"], strict=True):
        assert {field: row[field] for field in recorded} == pytest.approx(recorded, nan_ok=True)
    for rule, queries in FOLDERS[name]["queries"].items():
        np.testing.assert_array_equal(results[rule].queries, queries)


@pytest.mark.parametrize("name", sweeps.NAMES)
def test_a_result_folder_opens_whole_and_resumes_with_the_same_runs(name, tmp_path):
    folder = shutil.copytree(STORED / "folders" / name, tmp_path / name)
    assert_has_recorded_runs(load_results(folder), name)
    assert_has_recorded_runs(sweep(**sweeps.arguments(name), out=folder, progress=pytest.fail), name)


def test_a_result_folder_takes_more_seeds(tmp_path):
    folder = shutil.copytree(STORED / "folders" / "table", tmp_path / "table")
    sweep(**sweeps.arguments("table") | {"seeds": 3}, out=folder)
    results = load_results(folder)
    assert results.seeds["safe-ucb"].tolist() == [0, 1, 2]
    np.testing.assert_array_equal(results["safe-ucb"].queries[:2], FOLDERS["table"]["queries"]["safe-ucb"])


def test_a_ranker_opens_whole_and_can_be_continued():
    ranker, recorded = (
        Ranker.load(STORED / "ranker.json"),
        json.loads((STORED / "ranker-state.json").read_text()),
    )
    np.testing.assert_allclose(ranker.score(recorded.pop("rows")), recorded.pop("scores"))
    for name, value in recorded.items():
        np.testing.assert_allclose(getattr(ranker, name), value, rtol=1e-9, err_msg=name)
    counts = ranker.ask()
    ranker.tell(counts, counts // 2)
    assert ranker.labels == sum(recorded["counts"]) + counts.sum() > sum(recorded["counts"])
