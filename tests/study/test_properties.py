"""Seeded random sequences of calls."""

import contextlib
import itertools

import numpy as np
import pytest

from safebo import Choice, Constraint, Objective, Range, Study
from safebo.study import NoSafeSettingError
from tests.study.problems import GRID, NOISE, assert_same_beliefs, parabola, read, textbook_lower

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
CALLS = ["ask"] * 6 + ["tell"] * 6 + ["fail", "add", "undo", "batch"]


def play(study, seed, length=45, after_ask=None, after_call=None):
    """Readings are noisy, and are sometimes partial, off the setting or far beyond the limit."""
    random = np.random.default_rng(seed)

    def readings(x):
        values = {name: value + random.normal(0, NOISE) for name, value in read({"x": x}).items()}
        odd = [{"f": None}, {"g": None}, {"g": -1.0}, {"x": x + 0.013}]
        return values | (odd[random.integers(4)] if random.uniform() < 0.2 else {})

    for call in random.choice(CALLS, length):
        pending, before = study.pending, study.trials
        if call in ("ask", "batch"):
            with contextlib.suppress(NoSafeSettingError):
                for trial in study.ask_batch(1 if call == "ask" else 2):
                    if after_ask:
                        after_ask(trial, before)
                    before = [*before, trial]
        elif call == "add":
            study.add([{"x": x} | readings(x) for x in random.uniform(-1.2, 1.2, 2)])
        elif call == "undo" and before:
            study.undo()
        elif pending:
            trial = pending[random.integers(len(pending))]
            if call == "fail":
                study.fail(trial, retry=random.uniform() < 0.5)
            else:
                study.tell(trial, readings(trial.params["x"]))
        if after_call:
            after_call()


@pytest.mark.parametrize("steps", [101, None])
@pytest.mark.parametrize("seed", range(5))
def test_every_suggestion_passes_the_gate(seed, steps):
    seeds = [0.0, 0.6]
    study = parabola(Range(-3, 3, steps=steps, max_step=0.5), safe_seeds=[{"x": x} for x in seeds], seed=seed)
    stages, checked = [], []

    def note_readings():
        """The completed trials after each batch that still stands. A grid keeps the bounds of them all."""
        told = [trial for trial in study.trials if trial.state == "complete"]
        stages[:] = [stage for stage in stages if stage != told and all(each in told for each in stage)]
        stages.append(told)

    def is_certified(x):
        """By the textbook, from the readings since the last change, with any of the surprises left out."""
        status, forgotten = study.status(), set()
        for change in status.changes:
            told = next(ids for stage in stages if change in (ids := {each.id for each in stage}))
            forgotten |= told - {change}
        doubted = set(status.surprises) - forgotten
        return any(
            textbook_lower([x], [each for each in stage if each.id not in {*omitted, *forgotten}])[0] >= -1e-9
            for size in range(len(doubted) + 1)
            for omitted in itertools.combinations(doubted, size)
            for stage in (stages if steps else stages[-1:])
        )

    def check(trial, before):
        x = trial.params["x"]
        assert -3 <= x <= 3
        # A seed that has worked survives a failure.
        survives = x in seeds and any(
            each.state == "complete" and trial.params in (each.params, each.suggested) for each in before
        )
        for other in before:
            margin = other.readings.get("g")
            if (other.state == "failed" and not other.retry and not survives) or (margin or 0) < -3 * NOISE:
                assert trial.params not in (other.params, other.suggested)
        if x not in seeds:
            assert abs(x - before[-1].params["x"]) <= 0.5 + 1e-12
            assert is_certified(x)
            checked.append(x)

    play(study, seed, after_ask=check, after_call=note_readings)
    assert checked


@pytest.mark.parametrize(("steps", "rule"), [(101, "vtl"), (101, "vtl-ts"), (101, "goose"), (None, "vtl")])
@pytest.mark.parametrize("seed", range(2))
def test_replay_equals_the_live_state(seed, steps, rule, tmp_path):
    live = parabola(Range(-3, 3, steps=steps), rule=rule, storage=tmp_path / "live.db")

    def reopen():
        (tmp_path / "copy.db").write_bytes((tmp_path / "live.db").read_bytes())
        return Study.load(tmp_path / "copy.db")

    for part in range(4):
        play(live, [seed, part], length=12)
        replayed = reopen()
        assert replayed.trials == live.trials
        assert_same_beliefs(replayed, live, [*GRID, {"x": 0.123}])
        with contextlib.suppress(NoSafeSettingError):
            assert replayed.ask() == live.ask()
    assert reopen().status() == live.status()


def oven(seed, rule, steps, *, speed=(1, 0), dose=1, cost=(1, 0), heat=(1, 0), band=(1, 0)):
    """The same experiment in other units: each value becomes factor · value + shift."""

    def convert(value, unit):
        return unit[0] * value + unit[1]

    def limits(unit, **stated):
        swap = {"at_least": "at_most", "at_most": "at_least"} if unit[0] < 0 else {}
        return {swap.get(side, side): convert(value, unit) for side, value in stated.items()}

    def prior(unit, noise, scale):
        return {"noise_std": noise * abs(unit[0]), "scale": scale * abs(unit[0])}

    study = Study(
        {
            "speed": Range(convert(0, speed), convert(4, speed), steps=steps, max_step=speed[0]),
            "dose": Range(dose, 100 * dose, steps=21, log=True),
            "mode": Choice(["eco", "fast"]),
        },
        Objective("cost", minimize=cost[0] > 0, **prior(cost, 0.05, 2)),
        [
            Constraint("heat", **limits(heat, at_most=80), **prior(heat, 0.2, 10), lengthscale={"mode": 8}),
            Constraint("band", **limits(band, at_least=-3, at_most=3), **prior(band, 0.05, 2)),
        ],
        [{"speed": convert(2, speed), "dose": 10 * dose, "mode": mode} for mode in ("eco", "fast")],
        rule=rule,
        seed=seed,
    )
    random, path = np.random.default_rng(seed), []
    for _ in range(10):
        trial = study.ask()
        x, y = (trial.params["speed"] - speed[1]) / speed[0], np.log10(trial.params["dose"] / dose)
        fast, noise = trial.params["mode"] == "fast", random.normal(0, 0.05, 3)
        readings = {
            "cost": convert((x - 3) ** 2 / 3 + y - fast + noise[0], cost),
            "heat": convert(60 + 4 * x + 2 * y + fast + noise[1], heat),
            "band": convert(x - 2 * y + 0.2 + noise[2], band),
        }
        study.tell(trial, readings)
        path.append((x, y, fast))
    best = study.best().params
    return [
        *path,
        ((best["speed"] - speed[1]) / speed[0], np.log10(best["dose"] / dose), best["mode"] == "fast"),
    ]


@pytest.mark.parametrize(("steps", "rule"), [(21, "vtl-ts"), (None, "vtl")])
@pytest.mark.parametrize("seed", range(2))
def test_units_change_no_decision(seed, steps, rule):
    expected = oven(seed, rule, steps)
    assert len(set(expected)) > 5
    factors = 10 ** np.random.default_rng(seed).uniform(-6, 6, 5)
    for units in (
        {"heat": (-1, 80), "cost": (-1, 0), "band": (-1, 0)},
        {"speed": (1.8, 32), "heat": (1, 273.15), "cost": (100, 5000)},
        {name: (factor, 0) for name, factor in zip(("speed", "cost", "heat", "band"), factors, strict=False)}
        | {"dose": factors[4]},
    ):
        np.testing.assert_allclose(oven(seed, rule, steps, **units), expected, atol=1e-7)
