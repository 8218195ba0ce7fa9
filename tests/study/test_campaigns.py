"""Seeded random campaigns that mix every kind of change, checked against a plain list of what was done."""

import contextlib
import shutil

import numpy as np
import pytest

from safebo import Constraint, Inequality, Range, Study
from safebo.constants import RISK
from safebo.study import NoSafeSettingError
from tests.study.problems import GRID, NOISE, assert_same_beliefs, parabola, read, textbook

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
CALLS = (
    ["ask"] * 7
    + ["tell"] * 8
    + ["amend", "correct"] * 2
    + ["fail", "add", "discard", "change", "undo", "reopen"]
)
SEEDS = [0.0, -0.3]
FIRST = {"limit": 0.0, "beta": 3.0, "risk": RISK, "half_range": 3.0, "ceiling": 9.0, "max_step": 1.0}
AMENDMENTS = {
    "limit": [-0.3, 0.0, 0.5],
    "beta": [2.5, 3.0, 5.0],
    "risk": [1e-4, RISK, 0.02],
    "half_range": [0.5, 3.0, 5.0],
    "ceiling": [0.2, 9.0],
    "max_step": [0.2, 1.0],
}


class Campaign:
    """Drives a stored study. `done` lists the calls that stand, as (name, trial id, details)."""

    def __init__(self, seed, steps, learn, folder):
        self.random, self.steps, self.learn, self.folder = np.random.default_rng(seed), steps, learn, folder
        self.study, self.done, self.truths = self.build(storage=folder / "live.db"), [], {}
        self.certified_asks = 0

    def arguments(self, limit, beta, risk, half_range, ceiling, max_step):
        return {
            "parameters": {"x": Range(-half_range, half_range, steps=self.steps, max_step=max_step)},
            "constraints": [Constraint("g", at_least=limit, noise_std=NOISE, scale=2.0, lengthscale=1.5)],
            "inequalities": [Inequality({"x": 1}, at_most=ceiling)],
            "beta": beta,
            "risk": risk,
        }

    def build(self, **changes):
        arguments = self.arguments(**FIRST) | {"safe_seeds": [{"x": x} for x in SEEDS], "learn": self.learn}
        return parabola(**arguments | changes)

    @property
    def stated(self):
        return next((details for name, _, details in reversed(self.done) if name == "amend"), FIRST)

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def measure(self, number, x):
        """One reading in eight is mistyped."""
        self.truths[number] = {
            name: value + self.random.normal(0, NOISE) for name, value in read({"x": x}).items()
        }
        return self.truths[number] | ({"g": self.pick([-4.0, 9.0])} if self.random.uniform() < 1 / 8 else {})

    def call(self, name):
        study, number, details = self.study, None, None
        trials, pending = study.trials, study.pending
        complete = [trial for trial in trials if trial.state == "complete"]
        if name == "ask" and len(pending) < 3:
            trial = study.ask()
            self.check_gate(trial.params["x"], trials)
            number, details = trial.id, trial.params
        elif name == "tell" and pending:
            trial = self.pick(pending)
            number, details = trial.id, self.measure(trial.id, trial.params["x"])
            study.tell(trial, details)
        elif name == "fail" and pending:
            number, details = self.pick(pending).id, bool(self.random.integers(2))
            study.fail(number, retry=details)
        elif name == "add":
            x = self.random.uniform(-0.7, 0.7)
            details = {"x": x} | self.measure("added", x)
            number = study.add(details)[0].id
            self.truths[number] = self.truths["added"]
        elif name == "amend":
            key = self.pick(list(AMENDMENTS))
            details = self.stated | {
                key: self.pick([each for each in AMENDMENTS[key] if each != self.stated[key]])
            }
            study.amend(**self.arguments(**details))
        elif name == "correct" and complete:
            number = self.pick(
                [each for each in complete if each.readings != self.truths[each.id]] or complete
            ).id
            details = {"g": self.truths[number]["g"]}
            study.correct(number, details)
        elif name == "discard" and trials:
            number = self.pick(trials).id
            study.discard(number)
        elif name == "change":
            study.mark_change()
        else:
            if name == "undo" and self.done:
                study.undo()
                self.done.pop()
            elif name == "reopen":
                self.study = self.pick([self.build, lambda storage: Study.load(storage)])(
                    storage=self.folder / "live.db"
                )
            return
        self.done.append((name, number, details))

    def check_gate(self, x, before):
        stated = self.stated
        assert -stated["half_range"] <= x <= min(stated["half_range"], stated["ceiling"] + 1e-12)
        for trial in before:
            # A seed that has worked before is forgiven one failure.
            if trial.state == "failed" and not trial.retry and x not in SEEDS:
                assert x != trial.params["x"]
            if (trial.readings.get("g") or 0) == -4:
                assert x != trial.params["x"]
        if x in SEEDS:
            return
        self.certified_asks += 1
        assert not before or abs(x - before[-1].params["x"]) <= stated["max_step"] + 1e-12
        assert self.study.predict({"x": x}).safe[0]
        if not self.learn:
            assert max(self.textbook_margins(x, before)) >= -1e-9

    def textbook_margins(self, x, trials):
        """The lower bound's margin after each reading, counting only those since the last marked change."""
        by_id, stated, told = {trial.id: trial for trial in trials}, self.stated, []
        for name, number, _ in self.done:
            if name == "change":
                told = []
            elif name in ("tell", "add") and number in by_id:
                told.append(by_id[number])
        for count in range(1 if self.steps else len(told), len(told) + 1):
            at, readings = zip(
                *((each.params["x"], each.readings["g"]) for each in told[:count]), strict=True
            )
            mean, std = textbook([x], at, readings, mean=stated["limit"])
            yield mean[0] - stated["beta"] * std[0] - stated["limit"]

    def without_typos(self):
        """A study that was told the corrected values in the first place, and never saw a discarded trial."""
        twin, ids = self.build(), {}
        mended = {number: details for name, number, details in self.done if name == "correct"}
        gone = {number for name, number, _ in self.done if name == "discard"}
        for name, number, details in (each for each in self.done if each[1] not in gone):
            if name == "ask":
                ids[number] = twin._service.enqueue(details).value.id
            elif name == "tell":
                twin.tell(ids[number], details | mended.get(number, {}))
            elif name == "fail":
                twin.fail(ids[number], retry=details)
            elif name == "add":
                twin.add(details | mended.get(number, {}))
            elif name == "amend":
                twin.amend(**self.arguments(**details))
            elif name == "change":
                twin.mark_change()
        return twin


def outline(study):
    return [(each.params, each.state, each.readings, each.violations, each.retry) for each in study.trials]


@pytest.mark.parametrize(("seed", "steps", "learn"), [(0, 101, False), (1, 101, False), (0, None, True)])
def test_a_campaign_keeps_its_gate_its_replay_and_its_corrections(seed, steps, learn, tmp_path):
    campaign = Campaign([seed, steps or 0, learn], steps, learn, tmp_path)
    for _ in range(3):
        for name in campaign.random.choice(CALLS, 25):
            with contextlib.suppress(NoSafeSettingError):
                campaign.call(name)
        live, replayed = campaign.study, Study.load(shutil.copy(tmp_path / "live.db", tmp_path / "copy.db"))
        assert replayed.trials == live.trials
        assert_same_beliefs(replayed, live)
        with contextlib.suppress(NoSafeSettingError):
            expected = replayed.ask()
            assert live.ask() == expected
            live.undo()

        twin = campaign.without_typos()
        assert outline(live) == outline(twin)
        half_range = campaign.stated["half_range"]
        points = [*GRID, *({"x": x} for x in np.linspace(-half_range, half_range, 101))]
        ours, theirs = live.predict(points), twin.predict(points)
        np.testing.assert_allclose(ours.mean["g"], theirs.mean["g"], atol=1e-7)
        # On a grid, a fixed prior's bounds are intersected over time, and a correction restarts them.
        assert (ours.safe <= theirs.safe if steps and not learn else ours.safe == theirs.safe).all()
    assert campaign.certified_asks
