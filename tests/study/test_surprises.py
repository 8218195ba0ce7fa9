"""A machine that glitches, changes or trips, and the budget of violations."""

import contextlib
import warnings

import numpy as np
import pytest

from safebo import Constraint, Objective, Range, Study
from safebo.safety import KnownRegion
from safebo.study import (
    ChangeWarning,
    NoSafeSettingError,
    RevokedWarning,
    StudyWarning,
    SurpriseWarning,
    ViolationWarning,
)
from tests.study.problems import GRID, NOISE, learning, parabola, read, run

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
FINE = {"x": np.linspace(0, 10, 1001)}


def alarms(call, *arguments):
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        call(*arguments)
    return {each.category: str(each.message) for each in raised}


def below_one(seeds=(1.0,), **changes):
    prior = {"noise_std": 0.02, "scale": 1.0}
    return Study(
        {"x": Range(0, 10)},
        Objective("f", **prior),
        [Constraint("g", at_most=1, **prior)],
        [{"x": x} for x in seeds],
        rule="vtl",
        **changes,
    )


def test_bad_news_certifies_nothing_far_away():
    study = below_one()
    study.add([{"x": 1, "f": 0, "g": 0.5}, {"x": 2, "f": 0, "g": 0.5}])
    before = study.predict(FINE).safe
    assert FINE["x"][before].max() == pytest.approx(2.33)
    raised = alarms(study.add, {"x": 1.5, "f": 0, "g": 20})
    assert "certifies nothing unless another confirms it" in raised[SurpriseWarning]
    assert "barred" in raised[ViolationWarning]
    assert not (study.predict(FINE).safe & ~before).any()
    assert not study.predict({"x": [1.3, 1.5, 1.7]}).safe.any()

    check = study.ask()
    assert check.params == {"x": 1.0}
    assert alarms(study.tell, check, {"f": 0, "g": 0.5}) == {}
    seen = study.predict({"x": [1.5, 2.2, 8.38]})
    assert seen.safe.tolist() == [False, True, False]
    assert seen.mean["g"][1] == pytest.approx(0.53, abs=0.03), "the glitch must not distort the model"


@pytest.mark.parametrize(
    "build",
    [
        lambda: parabola(),
        lambda: parabola(Range(-3, 3)),
        lambda: parabola(constraint={"lipschitz": 8.0}),
        lambda: parabola(Range(-3, 3), constraint={"lipschitz": 8.0}),
        lambda: learning(),
    ],
    ids=["grid", "box", "lipschitz-grid", "lipschitz-box", "learned"],
)
def test_one_wild_reading_certifies_nothing(build):
    points = {"x": np.concatenate([np.linspace(-3, 3, 101), np.linspace(-1.5, 1.5, 150)])}
    for seed in range(12):
        random = np.random.default_rng(seed)

        def rows(count, random=random):
            xs = random.uniform(-0.8, 0.8, count)
            return [{"x": x, "f": x, "g": 1 - x**2 + random.normal(0, NOISE)} for x in xs]

        past, batch = [{"x": 0.0, "f": 0, "g": 1}, *rows(random.integers(2, 7))], rows(random.integers(0, 5))
        clean, spoiled = build(), build()
        clean.add(past), spoiled.add(past), clean.add(batch)
        x = random.uniform(-2, 2)
        seen = clean.predict({"x": x})
        # A learned output's tails are heavier than its deviation says, so it takes more to surprise it.
        least = 40 if clean.model()["g"].learned else 5.5
        size = random.choice([-1, 1]) * least * random.choice([1, 2, 1e3, 1e8])
        wild = {
            "x": x,
            "f": seen.mean["f"][0],
            "g": seen.mean["g"][0] + size * np.hypot(seen.std["g"][0], NOISE),
        }
        batch.insert(random.integers(len(batch) + 1), wild)
        assert SurpriseWarning in alarms(spoiled.add, batch)
        assert clean.predict(points).safe.sum() > 1
        assert not (spoiled.predict(points).safe & ~clean.predict(points).safe).any(), seed


def test_a_repeat_confirms_a_reading_that_was_too_good():
    study = below_one()
    study.add({"x": 1, "f": 0, "g": 0.5})
    study.add({"x": 7, "f": 0, "g": -7})
    assert not study.predict({"x": 7}).safe[0]
    study.add({"x": 7, "f": 0, "g": -7.01})
    seen = study.predict({"x": 7})
    assert (seen.safe[0], seen.mean["g"][0]) == (True, pytest.approx(-7, abs=0.02))


def test_a_seeds_first_reading_is_not_in_doubt():
    study = below_one()
    study.tell(study.ask(), {"f": 0, "g": -7})
    assert study.predict({"x": 2}).safe[0]


@pytest.mark.parametrize("build", [parabola, learning])
def test_a_check_that_is_surprising_too_is_a_change(build, tmp_path):
    study = build(storage=tmp_path / "s.db")
    run(study, trials := 14 if build is parabola else 11)  # By then the pending trials are at new settings.
    assert study.best().params["x"] > 0.3
    first, waiting = study.ask_batch(2)
    assert ChangeWarning not in alarms(study.tell, first, {"f": first.params["x"], "g": -6})
    check = study.ask()
    assert check.params["x"] in [trial.params["x"] for trial in study.trials[:trials]]
    raised = alarms(study.tell, check, {"f": 5, "g": 0.3})
    assert "Earlier readings no longer certify anything" in raised[ChangeWarning]
    assert str(waiting.id) in raised[RevokedWarning]
    for each in (study, Study.load(tmp_path / "s.db")):
        assert [point["x"] for point, safe in zip(GRID, each.predict(GRID).safe, strict=True) if safe] == [0]
        assert (each.best().params, each.best().certified) == ({"x": 0}, False)
        assert each.status().changes == (check.id,)
    assert run(study, 4, lambda params: {"f": 5 + params["x"], "g": 0.3})[0] == {"x": 0}
    assert study.best().certified


def test_a_marked_change_keeps_what_was_learned_about_the_prior():
    study = learning()
    run(study, 12)
    model, safe = study.model(), study.predict(GRID).safe
    study.mark_change()
    assert (study.predict(GRID).safe.sum(), study.best().certified) == (1, False)
    assert study.model() == model
    study.undo()
    np.testing.assert_array_equal(study.predict(GRID).safe, safe)


def test_a_check_stays_within_a_step():
    study = parabola(Range(-3, 3, steps=101, max_step=0.2))
    study.add([{"x": x} | read({"x": x}) for x in (0, 0.18, 0.36, 0.54)])
    study.add({"x": 0.72, "f": 30, "g": 0.48})
    assert study.ask().params == {"x": 0.54}


@pytest.mark.parametrize(("build", "at"), [(parabola, 12), (learning, 1), (learning, 14)])
def test_a_penalty_value_does_not_spoil_the_best(build, at):
    study = build()

    def machine(params):
        return {
            "f": -1e9 if len(study.trials) == at + 1 else -((params["x"] - 0.4) ** 2),
            "g": read(params)["g"],
        }

    run(study, 30, machine)
    best = study.best()
    assert (best.params["x"], best.value) == (pytest.approx(0.4, abs=0.11), pytest.approx(0, abs=0.03))


def test_crossed_bounds_are_an_alarm():
    study = parabola(beta=0.5)
    study.add({"x": 0, "f": 0, "g": 1})
    assert "bounds crossed" in alarms(study.add, {"x": 0, "f": 0, "g": 1.1})[StudyWarning]


@pytest.mark.parametrize("reading", [3.0, 9.0])
def test_a_seed_that_the_readings_contradict_is_not_tried(reading):
    study = below_one(seeds=(5.0, 1.0))
    study.add([{"x": x, "f": 0, "g": reading} for x in (4.8, 5.2)])
    assert run(study, 3, lambda params: {"f": 0, "g": 0.5})[0] == {"x": 1.0}
    assert not study.predict({"x": 5}).safe[0]


def test_a_known_region_does_not_switch_off_the_constraints():
    study = below_one(certificate=KnownRegion(lambda point: point[0] < 9))
    assert study.predict({"x": [5, 9.5]}).safe.tolist() == [True, False]
    study.add([{"x": x, "f": x, "g": 0.5 * x} for x in (1, 1.5, 2.5, 4, 6)])
    best = study.best()
    assert (best.certified, best.upper["g"] <= 1, best.params["x"] > 1.5) == (True, True, True)
    assert not study.predict({"x": [3, 5]}).safe.any()


@pytest.mark.parametrize("steps", [101, None])
def test_a_study_does_not_walk_back_into_an_interlock(steps):
    def machine(params):
        if params["x"] > 0.4:
            raise RuntimeError("tripped")
        return read(params)

    study = parabola(Range(-3, 3, steps=steps))
    trials = study.optimize(machine, 30, catch=RuntimeError, progress=False)
    assert 1 <= sum(trial.state == "failed" for trial in trials) <= 3
    assert 0.2 < study.best().params["x"] <= 0.4


def test_a_seed_that_has_worked_survives_one_failure_but_not_two():
    study = parabola(constraint={"lengthscale": 0.1})
    run(study, 1)
    for _ in range(2):
        assert study.fail(study.ask()).params == {"x": 0}
    with pytest.raises(NoSafeSettingError, match="seed x = 0 failed"):
        study.ask()


@pytest.mark.parametrize("failed", [0.0, 0.02])
def test_a_failure_bars_only_halfway_to_a_seed_and_at_the_seed_only_until_that_works_again(failed):
    study, around = parabola(Range(-3, 3)), [{"x": -0.02}, {"x": 0.04}]
    run(study, 1)
    assert study.predict(around).safe.all()
    study.tell(study.ask(), {"f": 0.0, "g": -np.inf}, params={"x": failed})
    assert study.predict(around).safe.tolist() == [failed > 0, False]
    study.add({"x": 0.0, **read({"x": 0.0})})
    assert study.predict(around).safe.tolist() == [True, failed == 0]
    assert study.predict({"x": failed}).safe[0] == (failed == 0)


@pytest.mark.parametrize("steps", [101, None])
@pytest.mark.parametrize("budget", [0, 1, 3])
def test_no_adversary_exceeds_the_budget(budget, steps):
    spent = []
    for seed in range(4):
        study, random = (
            parabola(Range(-3, 3, steps=steps), max_violations=budget, seed=seed),
            np.random.default_rng(seed),
        )
        # The machine is steady and exact. It is harmless for a while, and then harms all that is new.
        margins, patience, harmed = {0.0: 1.0}, random.integers(0, 6), 0
        for _ in range(14):
            with contextlib.suppress(NoSafeSettingError):
                study.ask_batch(random.integers(1, 4))
            for trial in study.pending[: random.integers(1, 4)]:
                harm = random.choice([-1e-3, -1.0, -np.inf]) if len(margins) > patience else 1.0
                margin = margins.setdefault(trial.params["x"], harm)
                harmed += margin < 0
                study.tell(trial, {"f": trial.params["x"], "g": margin})
        at_stake = sum(margins.get(trial.params["x"], -1) < 0 for trial in study.pending)
        assert harmed + at_stake <= budget
        spent.append(harmed)
        if harmed == budget:
            status = study.status()
            assert (status.violations_left, status.state) == (0, "stuck")
            assert "budget" in status.reason
    assert max(spent) == budget


def test_spending_the_budget_is_an_alarm_and_makes_the_study_careful():
    study = parabola(max_violations=2)
    study.add([{"x": x} | read({"x": x}) for x in (0, 0.3, -0.3)])
    assert StudyWarning not in alarms(study.add, {"x": -1.2} | read({"x": -1.2}))
    trial = study.ask()
    assert study.predict(trial.params).chance["g"][0] <= 0.000135
    assert "is spent" in alarms(study.fail, trial)[StudyWarning]
    assert {params["x"] for params in run(study, 4)} <= {0, 0.3, -0.3}
