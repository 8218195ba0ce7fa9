"""Record what commit 1b3715b does, into stored/1b3715b/. It was run with that commit checked out in RELEASE:

    PYTHONPATH=RELEASE python tests/release/record_1b3715b.py

What it wrote is the evidence for the tests beside it, so never run it with a later safebo.
"""

import dataclasses
import shutil
import warnings

import numpy as np
import studies_1b3715b as studies
import sweeps_1b3715b as sweeps
from recording import STORED, rounded, write

import safebo
from safebo.bandit import PoolRanker
from safebo.experiments import sweep

RELEASE = "1b3715b"


def predictions(study, case):
    status, seen = study.status(), study.predict(case.points)
    assert not status.surprises
    assert case.has_alarms == bool(status.violations)
    assert 0 < seen.safe.sum() < len(case.points)
    recorded = {"safe": "".join(str(int(each)) for each in seen.safe)}
    for field in ("mean", "std", "lower", "upper", "chance"):
        recorded[field] = {output: rounded(row) for output, row in getattr(seen, field).items()}
    return recorded


def record_studies():
    recorded = {}
    for name, case in studies.CASES.items():
        path = STORED / RELEASE / "studies" / f"{name}.db"
        with warnings.catch_warnings():
            # An alarm in a predicted study, such as crossed bounds, would restart its intervals unseen.
            is_calm = case.points and not case.has_alarms
            warnings.simplefilter("error" if is_calm else "ignore", safebo.study.StudyWarning)
            case.history(safebo.Study(**case.arguments, storage=path))
        study = safebo.Study(**case.arguments, storage=path)
        recorded[name] = {
            "trials": list(map(dataclasses.asdict, study.trials)),
            "history": list(map(dataclasses.asdict, study.history())),
            **(predictions(study, case) if case.points else {}),
        }
    write(f"{RELEASE}/studies.json", recorded)


def record_folders():
    recorded = {}
    for name, arguments in sweeps.SWEEPS.items():
        results = sweep(**arguments, out=STORED / RELEASE / "folders" / name, pictures=0)
        queries = {rule: results[rule].queries for rule in results.rules}
        recorded[name] = {"summary": results.summary(), "queries": queries}
    write(f"{RELEASE}/folders.json", recorded)


def record_pool_ranker():
    generator = np.random.default_rng(0)
    rows = generator.uniform(size=(120, 2)).round(2)
    labels = (generator.uniform(size=120) < rows[:, 0]).astype(int)
    ranker = PoolRanker(rows, 4, 0.1, 0.05, budget=110, seed=3)
    ranker.tell([5, 50], labels[[5, 50]])
    for _ in range(8):
        asked = ranker.ask()
        ranker.tell(asked, labels[asked])
    ranker.ask(3)
    ranker.save(STORED / RELEASE / "pool-ranker.json")
    names = ("counts", "positives", "weights", "ranking", "certificate", "budget", "epsilon", "delta")
    recorded = {name: getattr(ranker, name) for name in (*names, "labels", "pending")}
    recorded |= {"rows": rows[:12], "scores": ranker.score(rows[:12]), "truth": labels}
    write(f"{RELEASE}/pool-ranker-state.json", recorded)


if __name__ == "__main__":
    shutil.rmtree(STORED / RELEASE, ignore_errors=True)
    (STORED / RELEASE / "studies").mkdir(parents=True)
    record_pool_ranker()
    record_folders()
    record_studies()
