"""What 1b3715b stored opens whole, and fixed priors mean what they meant. See record_1b3715b.py."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from safebo import SafeBOError, Study
from safebo.bandit import PoolRanker
from tests.release.studies_1b3715b import CASES, FIXED, LEARNED, read

STORED = Path(__file__).with_name("stored") / "1b3715b"
STUDIES = json.loads((STORED / "studies.json").read_text())

# A later release may see other surprises in a learned study.
pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def copy_of(name, folder):
    return Path(shutil.copy(STORED / "studies" / f"{name}.db", folder))


def assert_holds(found, recorded):
    """Every recorded field is as it was, but for the wording of an event. A later release may add fields."""
    for entry, then in zip(found, recorded, strict=True):
        fields = json.loads(json.dumps(dataclasses.asdict(entry)))
        kept = then.keys() - {"text"}
        assert {field: fields[field] for field in kept} == {field: then[field] for field in kept}


def recorded_trials(name):
    """The release dated a corrected trial by its correction. Today it keeps the time of its own event."""
    times = {
        number: entry["time"]
        for entry in STUDIES[name]["history"]
        if entry["kind"] in ("ask", "tell", "add", "fail") and not entry["undone"]
        for number in entry["trials"]
    }
    return [trial | {"time": times[trial["id"]]} for trial in STUDIES[name]["trials"]]


def test_the_learned_studies_hold_every_kind_of_event():
    kinds = {entry["kind"] for name in LEARNED for entry in STUDIES[name]["history"]}
    assert " ".join(sorted(kinds)) == "add amend ask change correct discard fail fit seed tell undo"


@pytest.mark.parametrize("name", CASES)
def test_a_study_opens_whole_by_its_path_and_by_its_constructor(name, tmp_path):
    path, case = copy_of(name, tmp_path), CASES[name]
    amended = case.arguments | (case.amendment or {})
    for study in (Study.load(path), Study(**case.arguments, storage=path), Study(**amended, storage=path)):
        assert_holds(study.trials, recorded_trials(name))
        assert_holds(study.history(), STUDIES[name]["history"])
    # So it was by agreeing with the stored specification that the constructors succeeded.
    with pytest.raises(SafeBOError, match="seed"):
        Study(**amended | {"seed": 99}, storage=path)
    assert path.read_bytes() == (STORED / "studies" / path.name).read_bytes()


@pytest.mark.parametrize("name", FIXED)
def test_a_fixed_prior_predicts_and_certifies_what_it_did(name, tmp_path):
    case, recorded = FIXED[name], STUDIES[name]
    seen = Study(**case.arguments, storage=copy_of(name, tmp_path)).predict(case.points)
    # Readings without noise leave a variance that is mostly rounding, and its root magnifies that.
    tolerance = 1e-5 if case.arguments["objective"].noise_std == 0 else 1e-8
    for field in ("mean", "std", "lower", "upper", "chance"):
        for output, values in recorded[field].items():
            found = getattr(seen, field)[output]
            np.testing.assert_allclose(found, values, 1e-7, tolerance, err_msg=f"{field} of {output}")
    if not case.has_alarms:
        assert "".join(str(int(each)) for each in seen.safe) == recorded["safe"]


def test_a_learned_study_can_be_continued(tmp_path):
    path = copy_of("learned-events", tmp_path)
    study = Study.load(path)
    trial = study.ask()
    told = study.tell(trial, read(trial.params) | {"h": 2.0})
    reopened = Study.load(path)
    assert_holds(reopened.trials[:-1], recorded_trials("learned-events"))
    assert_holds(reopened.history()[:-2], STUDIES["learned-events"]["history"])
    assert reopened.trials[-1] == told


def test_a_pool_ranker_opens_whole_and_can_be_continued():
    ranker = PoolRanker.load(STORED / "pool-ranker.json")
    recorded = json.loads((STORED / "pool-ranker-state.json").read_text())
    truth = np.array(recorded.pop("truth"))
    np.testing.assert_allclose(ranker.score(recorded.pop("rows")), recorded.pop("scores"))
    for name, value in recorded.items():
        np.testing.assert_allclose(getattr(ranker, name), value, rtol=1e-9, err_msg=name)
    ranker.tell(ranker.pending, truth[ranker.pending])
    assert ranker.labels == recorded["labels"] + 3
    # Every row's stored label is the true one, or telling it again would be refused.
    ranker.tell(np.arange(len(truth)), truth)
    assert (ranker.positives.sum(), ranker.certificate) == (truth.sum(), 0)
