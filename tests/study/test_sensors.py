"""Ordinary sensors through a Study with nothing stated. Each test follows the advice that it is given."""

import warnings

import numpy as np
import pytest

from benchmarks.rig_study import tune
from safebo import Constraint, Objective, Range, Study
from safebo.envs.rigs import RIGS
from safebo.study import ChangeWarning, FrozenWarning, NoSafeSettingError, SurpriseWarning

SEED = {"x": 0.15, "y": 0.2}


def plant(params, random):
    x, y = params["x"], params["y"]
    return {"f": random.normal(x + y, 0.005), "g": random.normal(0.7 * x + 0.3 * y, 0.005)}


def new_study(steps=None, seeds=(SEED,), **stated):
    ranges = dict.fromkeys("xy", Range(0, 1, steps=steps))
    return Study(ranges, Objective("f", **stated), [Constraint("g", at_most=0.55, **stated)], seeds)


def run(study, trials, sensor=lambda readings: {}):
    """The warnings that some more trials raise."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(trials):
            trial = study.ask()
            readings = plant(trial.params, np.random.default_rng(trial.id))
            study.tell(trial, readings | sensor(readings))
    return [each.message for each in caught]


@pytest.mark.parametrize(
    ("name", "least_gain", "most_harmed"),
    [
        ("floor", 0.85, 0),
        ("count", 0.7, 0),
        ("pass-fail", 0.9, 3),
        ("wide-100", 0.7, 3),
        ("hole", 0.9, 4),
        ("steps", 0.85, 0),
    ],
)
def test_a_run_of_each_rig_gets_on_with_no_false_alarm(name, least_gain, most_harmed):
    found = tune(RIGS[f"rig-{name}"], 1)
    assert found.gain > least_gain
    assert found.harmed.sum() <= most_harmed
    assert not found.best_is_unsafe
    assert not {ChangeWarning, FrozenWarning} & set(found.alarms)


def test_random_counts_get_on_in_most_runs_with_no_false_alarm():
    runs = [tune(RIGS["rig-poisson"], seed) for seed in range(3)]
    assert np.median([each.gain for each in runs]) > 0.7
    assert sum(each.harmed.sum() for each in runs) <= 1
    assert not any({ChangeWarning, FrozenWarning} & set(each.alarms) for each in runs)


def test_a_frozen_sensor_is_named_certifies_nothing_and_counts_again_once_repaired():
    study, probes = new_study(), {"x": np.linspace(0, 1, 50), "y": np.linspace(0, 1, 50)}
    assert not run(study, 8)
    held, safe = study.trials[-1].readings["g"], study.predict(probes).safe
    (alarm,) = run(study, 4, lambda _: {"g": held})
    assert isinstance(alarm, FrozenWarning)
    assert "frozen: trial 7 (" in str(alarm)
    assert not run(study, 8, lambda _: {"g": held})
    assert not (study.predict(probes).safe & ~safe).any()
    assert "sensor of g has frozen" in study.status().reason
    assert not run(study, 12)
    assert study.predict(probes).safe.sum() > safe.sum()
    assert "frozen" not in study.status().reason


def test_a_sensor_that_freezes_at_its_floor_is_found_where_it_once_read_otherwise():
    study = new_study()
    alarms = run(study, 14, lambda readings: {"g": max(readings["g"], 0.2)})
    assert [trial.readings["g"] for trial in study.trials].count(0.2) > 3
    assert study.trials[-1].readings["g"] > 0.25
    assert not alarms
    assert FrozenWarning in map(type, run(study, 4, lambda _: {"g": 0.2}))


def test_a_sensor_that_saturates_beyond_its_limit_is_believed():
    study = new_study()
    run(study, 12)
    kinds = set(map(type, run(study, 2, lambda _: {"g": 9.0})))
    assert ChangeWarning in kinds
    assert FrozenWarning not in kinds


def test_an_exact_output_that_ignores_a_parameter_is_not_frozen():
    study, random = new_study(), np.random.default_rng(0)
    settings = [{"x": x, "y": y} for x in (0.15, 0.1873, 0.2291) for y in np.linspace(0.2, 0.3, 6)]
    study.add([each | plant(each, random) | {"g": each["x"] ** 2} for each in settings])
    for _ in range(6):
        trial = study.ask()
        with warnings.catch_warnings(action="error"):
            study.tell(trial, plant(trial.params, random) | {"g": trial.params["x"] ** 2})
    assert study.best().params["x"] > 0.23


@pytest.mark.parametrize("stated", [{}, {"scale": 1.0, "noise_std": 0.005}], ids=["learned", "fixed"])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_slip_in_the_first_reading_is_the_one_that_is_doubted(stated, at_once):
    study, random = new_study(**stated), np.random.default_rng(0)
    if at_once:
        settings = [SEED] + [{"x": x, "y": y} for x, y in random.uniform(0.1, 0.4, (79, 2))]
        rows = [each | plant(each, random) for each in settings]
        with pytest.warns(SurpriseWarning) as caught:
            study.add([rows[0] | {"f": 35.0}, *rows[1:]])
        alarms = [each.message for each in caught]
    else:
        alarms = run(study, 1, lambda _: {"f": 35.0}) + run(study, 11)
    assert "trial 0 (x = 0.15, y = 0.2) read f = 35" in str(alarms[-1])
    assert (study.status().surprises, study.status().changes) == ((0,), ())
    assert study.predict(SEED).mean["f"][0] == pytest.approx(0.35, abs=0.02)
    study.correct(0, {"f": 0.35})
    assert not study.status().surprises


def test_a_seed_is_refuted_only_by_its_own_readings_and_the_error_names_the_one():
    study = new_study()
    (first,) = run(study, 1, lambda _: {"g": 1.65})
    assert "noise is still being learned" in str(first)
    assert "barred" in str(run(study, 1, lambda _: {"g": 1.66})[0])
    with pytest.raises(NoSafeSettingError, match=r"read g = 1\.66 .* in trial 1;.*correct it"):
        study.ask()
    study.correct(1, {"g": 0.166})
    study.correct(0, {"g": 0.165})
    run(study, 8)
    assert study.best().value > 0.38


def test_a_breach_beside_a_seed_does_not_take_it_away():
    study = new_study(scale=1.0, noise_std=0.005)
    with pytest.warns(UserWarning, match="barred"):
        study.add({"x": 0.155, "y": 0.2, "f": 0.0, "g": 2.0})
    assert study.ask().params == SEED


def test_noise_explains_a_violation_only_if_it_can():
    for seed in range(8):
        study, random = new_study(), np.random.default_rng(seed)
        with warnings.catch_warnings(record=True, action="always") as caught:
            for x in np.linspace(0.15, 0.7, 3 + seed):
                study.add({"x": x, "y": 0.2, "f": x, "g": random.normal(0.625 * (x / 0.7) ** 4, 0.005)})
        (text,) = [str(each.message) for each in caught if "limit was broken" in str(each.message)]
        assert "noise may explain" not in text
    study = new_study(scale=1.0, noise_std=0.005)
    assert "noise may explain" in str(run(study, 1, lambda _: {"g": 0.555})[0])


def test_the_noise_of_six_repeats_is_learned():
    for seed in range(10):
        readings = np.random.default_rng(seed).normal(0, 0.2, 6)
        study = new_study()
        with warnings.catch_warnings(action="ignore"):
            study.add([SEED | {"f": each, "g": each} for each in readings])
        for found in study.model().values():
            assert 0.5 < found.noise_std.value / readings.std(ddof=1) < 2


@pytest.mark.parametrize("steps", [21, 31, 61])
@pytest.mark.parametrize("noise_std", [0.005, 0.05])
def test_a_grid_moves(steps, noise_std):
    ranges, random = dict.fromkeys("xy", Range(0, 1, steps=steps)), np.random.default_rng(steps)
    study = Study(ranges, Objective("f"), [Constraint("g", at_most=1.8)], [{"x": 0.1, "y": 0.1}])

    def linear(params):
        return dict(
            zip("fg", random.normal([params["x"], 1 + sum(params.values()) / 2], noise_std), strict=True)
        )

    study.optimize(linear, 20, progress=False)
    assert study.best().params["x"] > 0.2


@pytest.mark.parametrize("broken", [1.0, np.inf], ids=["fails", "trips"])
def test_a_machine_that_fails_everywhere_is_checked_and_stopped(broken):
    study = new_study()
    assert not run(study, 10, lambda _: {"g": 0.0})
    assert ChangeWarning not in map(type, run(study, 3, lambda _: {"g": broken}))
    assert ChangeWarning in map(type, run(study, 1, lambda _: {"g": broken}))
    with pytest.raises(NoSafeSettingError):
        run(study, 3, lambda _: {"g": broken})


def test_a_sensor_that_never_varied_is_told_from_a_floor_by_its_digits():
    (alarm,) = run(new_study(), 10, lambda _: {"g": 0.16412})
    assert isinstance(alarm, FrozenWarning)
    assert not run(new_study(), 10, lambda _: {"g": 0.16})


def test_a_floor_that_a_context_has_brought_is_not_frozen():
    ranges, random = dict.fromkeys("xy", Range(0, 1)), np.random.default_rng(0)
    study = Study(
        ranges, Objective("f"), [Constraint("g", at_most=2)], [SEED], contexts={"load": Range(0, 1)}
    )
    with warnings.catch_warnings(action="error", category=FrozenWarning):
        for load in [0.52] * 10 + [0.35] * 14:
            trial = study.ask({"load": load})
            readings = plant(trial.params, random)
            study.tell(trial, readings | {"g": max(0, 10 * (readings["g"] + load - 0.66))})
    assert [trial.readings["g"] for trial in study.trials].count(0) > 3


def test_with_step_limits_the_study_walks_to_its_check():
    ranges = dict.fromkeys("xy", Range(0, 1, max_step=0.02))
    study = Study(ranges, Objective("f"), [Constraint("g", at_most=0.55)], [SEED])
    run(study, 14)
    held = study.trials[-1].readings["g"]
    assert FrozenWarning in map(type, run(study, 5, lambda _: {"g": held}))


def test_a_baseline_is_not_doubted_for_a_sweep_that_says_nothing_of_it():
    study, random = new_study(), np.random.default_rng(0)
    with warnings.catch_warnings(action="error"):
        for x, y in [(0.15, 0.2), *((0.3, y) for y in np.linspace(0, 1, 6))]:
            study.add({"x": x, "y": y, "f": y, "g": random.normal(x, 0.001)})
    assert study.predict(SEED).mean["g"][0] == pytest.approx(0.15, abs=0.01)


def test_a_reading_on_one_of_two_limits_gets_advice_that_works():
    ranges = dict.fromkeys("xy", Range(0, 1))
    study = Study(ranges, Objective("f"), [Constraint("g", at_least=0, at_most=5)], [SEED])
    run(study, 4, lambda _: {"g": 0})
    assert "its other limit alone" in study.status().reason
    study.amend(constraints=[Constraint("g", at_most=5)])
    run(study, 8, lambda _: {"g": 0})
    assert study.best().value > 0.4
