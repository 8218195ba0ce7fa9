"""A tuner says the same whether told its steps one by one, as in a run, or at once, as on reopening."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from safebo.rules import SafeUCB
from safebo.tuner import Batch, Trials
from tests.tuner.problems import BOX, GRID, NOISE, SEEDS, truth, tuner_on

EVENTS = ("plain", "stretch", "batch", "check", "glitch", "confirmed", "shift", "change", "trip", "gap")
EVENTS += ("own noise", "penalty", "breach", "missed", "frozen", "floor")
TUNERS = {
    "fixed box": (BOX, False),
    "fixed grid": (GRID, False),
    "learned box": (BOX, True),
    "mixed grid": (GRID, [True, False, True]),
}
POINTS = np.asarray(GRID.points)
INSIDE = POINTS[(POINTS**2).sum(axis=1) < 0.5]


def history(events, seed):
    random, offset = np.random.default_rng(seed), np.zeros(3)

    def trials(points):
        return Batch(points, truth(points) + offset + random.normal(0, NOISE, (len(points), 3)))

    def somewhere(count=1):
        return INSIDE[random.integers(len(INSIDE), size=count)]

    yield trials(SEEDS)
    for event in events:
        step, output = trials(somewhere(5 if event == "batch" else 1)), random.integers(3)
        match event:
            case "stretch":
                yield from (trials(somewhere()) for _ in range(9))
            case "batch":
                step.readings[random.integers(5), output] += random.choice([0, 30])
            case "check":
                step = trials(SEEDS)
            case "glitch" | "confirmed":
                step.readings[0, output] += 30
                if event == "confirmed":
                    yield from (step, trials(SEEDS))
            case "shift":
                offset[1] += 20
                yield step
                step = trials(SEEDS)
            case "change":
                step = None
            case "trip":
                step.readings[:] = np.nan
            case "gap":
                step.readings[0, output] = np.nan
            case "own noise":
                step = step._replace(noise_std=np.where(np.arange(3) == output, 0.1, np.nan))
            case "penalty":
                step.readings[0, 0] = -1e9
            case "breach":
                step = trials(np.array([[0.9, 0.8]]))
            case "frozen" | "floor":
                for each in (trials(somewhere()), trials(somewhere()), trials(SEEDS)):
                    each.readings[0, output] = step.readings[0, output] if event == "frozen" else 1.2
                    yield each
            case "missed":
                step = trials(step.points + 0.003)._replace(asked=step.points)
        yield step


def told_both_ways(kind, steps):
    domain, learned = TUNERS[kind]
    live, reopened = (tuner_on(domain, SafeUCB(), learned=learned) for _ in range(2))
    for step in steps:
        live.tell([step])
        live.view(POINTS[:3])  # Looking must leave no trace.
    reopened.tell(steps)
    for name in Trials.__annotations__:
        ours, theirs = getattr(live.trials, name), getattr(reopened.trials, name)
        if name == "deviations":  # A block of forecasts rounds differently.
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5)
        elif name != "crossed":  # A replay skips the bounds from before the last restart.
            np.testing.assert_array_equal(ours, theirs, err_msg=name)
    np.testing.assert_equal(live.view(POINTS)._asdict(), reopened.view(POINTS)._asdict())
    np.testing.assert_equal(live.ask(), reopened.ask())
    return live.trials


@pytest.mark.parametrize("kind", TUNERS)
@settings(max_examples=20)
@given(events=st.lists(st.sampled_from(EVENTS), min_size=4, max_size=14), seed=st.integers(0, 1000))
def test_verdicts_and_predictions_do_not_depend_on_how_the_steps_arrived(kind, events, seed):
    told_both_ways(kind, list(history(events, seed)))


@pytest.mark.parametrize("kind", TUNERS)
def test_the_same_holds_for_a_history_with_every_verdict(kind):
    events = [
        "stretch",
        "stretch",
        "gap",
        "glitch",
        "check",
        "penalty",
        "check",
        "trip",
        "own noise",
        "breach",
    ]
    events += [
        "check",
        "shift",
        "check",
        "stretch",
        "batch",
        "check",
        "confirmed",
        "change",
        "stretch",
        "missed",
        "frozen",
        "floor",
    ]
    trials = told_both_ways(kind, list(history(events, 0)))
    for verdict in ("in_doubt", "penalty", "tripped", "violated", "barred", "changed", "frozen"):
        assert getattr(trials, verdict).any(), verdict
    assert trials.changes >= 2


@pytest.mark.parametrize(
    "sensor",
    [
        lambda values: np.round(4 * values) / 4,
        lambda values: np.minimum(values, 0.8),
        lambda values: 1.0 * (values > 0.6) - 1,
    ],
    ids=["steps", "floor", "pass or fail"],
)
def test_the_same_holds_for_sensors_that_tie(sensor):
    steps = list(history(["check", "stretch", "batch", "stretch", "check", "stretch"], 0))
    for step in steps:
        step.readings[:, 1] = sensor(step.readings[:, 1])
    assert told_both_ways("learned box", steps).tied[:, 1].sum() > 3
