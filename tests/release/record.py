"""Record what a release does, into stored/. It was run with commit d99d241 checked out in RELEASE:

    PYTHONPATH=RELEASE python tests/release/record.py

What it wrote is the evidence for the tests beside it, so never run it with a later safebo.
"""

import dataclasses
import importlib
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import studies
import surface
import sweeps
from recording import STORED, rounded, write

import safebo
from safebo.bandit import Cells, Ranker
from safebo.experiments import sweep
from safebo.optimizer import learning

RELEASE = Path(safebo.__file__).parents[1]

# docs/api.md lists these beside the modules' __all__.
OTHER_NAMES = {
    "safebo.envs.ranking": ["scenario", "SCENARIOS"],
    "safebo.plotting.study": ["plot_study"],
    "safebo.plotting.ranking": ["plot_regret", "plot_roc", "plot_labels"],
    "safebo.plotting.selection": ["plot_gains", "plot_learning_curves"],
    "safebo.plotting.flight": ["plot_flight"],
}
# Programs receive these and never construct them.
RETURNED = {"State", "Proposal", "Report", "Belief", "Run", "Results"}
# Of these classes, docs/api.md makes only some members public. Of the others, those that the manual names.
ONLY = {
    "safebo.optimizer.state.State": {"belief", "history"},
    "safebo.optimizer.core.Optimizer": {"init", "ask", "ask_batch", "tell", "recommend", "move", "choose"},
}
WHOLLY_PUBLIC = ("safebo.study.results", "safebo.study.study", "safebo.bandit.ranker")


def watch_for_crossed_bounds():
    """A list that fills with whether each round's bounds crossed, which the release tells nobody."""
    crossings, tighten = [], learning.tighten

    def watched(*arguments):
        state, crossed = tighten(*arguments)
        jax.debug.callback(crossings.append, crossed)
        return state, crossed

    learning.tighten = watched
    return crossings


def record_studies():
    recorded, crossings = {}, watch_for_crossed_bounds()
    for name, case in studies.CASES.items():
        crossings.clear()
        path = STORED / "studies" / f"{name}.db"
        case.history(safebo.Study(**case.arguments, storage=path))
        study = safebo.Study(**case.arguments, storage=path)
        recorded[name] = {"trials": list(map(dataclasses.asdict, study.trials))}
        if case.points:
            assert not study.status(case.context).surprises, name
            assert crossings, name
            assert not any(crossings), name
            seen = study.predict(case.points)
            recorded[name]["safe"] = "".join(str(int(each)) for each in seen.safe)
            for field in ("mean", "std", "lower", "upper"):
                recorded[name][field] = {key: rounded(row[::4]) for key, row in getattr(seen, field).items()}
            recorded[name]["best"] = dataclasses.asdict(study.best(case.context))
    safebo.Study.load(STORED / "studies" / "plant.db").export(STORED / "plant-export.csv")
    write("studies.json", recorded)


def record_folders():
    recorded = {"python": list(sys.version_info[:2])}
    for name in sweeps.NAMES:
        results = sweep(**sweeps.arguments(name), out=STORED / "folders" / name)
        queries = {rule: results[rule].queries for rule in results.rules}
        recorded[name] = {"summary": results.summary(), "queries": queries}
    write("folders.json", recorded)


def record_ranker():
    rows = np.random.default_rng(0).uniform(size=(120, 2)).round(2)
    ranker = Ranker(Cells(rows, 6), 0.1, 0.05, budget=20_000, available=[4000] * 6, seed=3)
    for _ in range(25):
        counts = ranker.ask()
        ranker.tell(counts, np.round(counts * np.array([0.3, 0.8, 0.05, 0.6, 0.15, 0.45])))
    ranker.save(STORED / "ranker.json")
    names = ("counts", "positives", "weights", "ranking", "certificate", "budget", "epsilon", "delta")
    recorded = {name: getattr(ranker, name) for name in names}
    write("ranker-state.json", recorded | {"rows": rows[:12], "scores": ranker.score(rows[:12])})


def record_surface():
    manual = "".join(page.read_text() for page in (RELEASE / "docs").glob("*.md"))
    documented = set(re.findall(r"[`.](\w+)", manual))
    modules = ["safebo", *(f"safebo.{name}" for name in safebo._SUBMODULES)]
    names = {name: importlib.import_module(name).__all__ for name in modules} | OTHER_NAMES
    recorded = {}
    for module, exported in names.items():
        recorded[module] = {}
        for name in exported:
            value = getattr(importlib.import_module(module), name)
            entry = recorded[module][name] = {
                "signature": None if name in RETURNED else surface.signature(value)
            }
            if isinstance(value, type):
                found = surface.members(value)
                usual = found if value.__module__ in WHOLLY_PUBLIC else documented
                public = ONLY.get(f"{value.__module__}.{name}", usual)
                entry["members"] = {member: found[member] for member in found if member in public}
    write("names.json", recorded)
    write("flags.json", surface.command_arguments())
    with tempfile.TemporaryDirectory() as folder:
        found = surface.json_fields(Path(folder))
    write("json-fields.json", {command: sorted(fields) for command, fields in found.items()})
    listed = {"tasks": safebo.envs.registry.TASKS, "rules": safebo.rules.registry.RULES}
    write("registered.json", {kind: list(table) for kind, table in listed.items()})


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", safebo.study.StudyWarning)
    for made in ("studies", "folders"):
        shutil.rmtree(STORED / made, ignore_errors=True)
        (STORED / made).mkdir()
    record_studies()
    record_folders()
    record_ranker()
    record_surface()
