"""Small inputs, each the kind of fault that users of other libraries have reported."""

import gc
import logging
import math
import warnings

import jax
import numpy as np
import pytest

from safebo import Constraint, InputError, Objective, Range, SafeBOError, Study
from safebo.gp.fitting import log_marginal_likelihood
from safebo.kernels import Matern52
from safebo.rules.registry import RULES
from safebo.study import NoSafeSettingError, SurpriseWarning, ViolationWarning
from tests.study.problems import (
    GRID,
    NOISE,
    assert_same_beliefs,
    parabola,
    read,
    run,
    textbook,
    textbook_lower,
)


def test_a_wrong_model_flags_its_violation_and_never_repeats_it():
    study = Study(
        {"x": Range(0, 1, steps=101)},
        constraints=[Constraint("g", at_least=0, noise_std=0.01, scale=1, lengthscale=0.5, kernel="rbf")],
        safe_seeds=[{"x": 0.1}],
        beta=2,
    )
    broken, surprised = [], []
    for _ in range(30):
        trial = study.ask()
        x = trial.params["x"]
        assert x not in broken
        with warnings.catch_warnings(record=True) as raised:
            warnings.simplefilter("always")
            study.tell(trial, {"g": 1 if x < 0.5 else -1})
        kinds = {each.category for each in raised}
        assert (ViolationWarning in kinds) == (x >= 0.5)
        surprised += [trial.id] * (SurpriseWarning in kinds)
        broken += [x] * (x >= 0.5)
    status = study.status()
    assert len(status.violations) == len(broken) > 0
    assert list(status.surprises) == surprised
    assert "contradicted the model" in status.reason
    assert not study.predict({"x": broken}).safe.any()


@pytest.mark.parametrize("rule", [name for name, named in RULES.items() if named.gated])
def test_every_rule_suggests_only_certified_settings(rule):
    stated = {"lipschitz": 6.0} if RULES[rule].needs == "true" else {}
    study = parabola(rule=rule, constraint=stated, certificate="confidence")
    xs, lower = np.array([point["x"] for point in GRID]), -np.inf
    assert run(study, 1) == [{"x": 0.0}]
    for _ in range(8):
        lower = np.maximum(lower, textbook_lower(xs, study.trials))
        trial = study.ask()
        assert lower[np.abs(xs - trial.params["x"]).argmin()] >= -1e-9
        study.tell(trial, read(trial.params))
    assert len({trial.params["x"] for trial in study.trials}) > 1


def test_a_seed_that_breaks_its_limit_ends_the_suggestions():
    study = parabola(constraint={"at_least": None, "at_most": 80, "scale": 20, "noise_std": 1})
    with pytest.warns(ViolationWarning, match="g = 95"):
        study.tell(study.ask(), {"f": 1, "g": 95})
    assert study.trials[0].readings["g"] == 95
    for call in (study.ask, study.best):
        with pytest.raises(
            NoSafeSettingError, match=r"seed x = 0 read g = 95 \(limit: at most 80\).*Add a seed"
        ):
            call()
    assert study.status().state == "stuck"
    with pytest.raises(InputError, match="clearly broke a limit in trial 0"):
        study.add_seed({"x": 0})
    study.add_seed({"x": 1.5})
    assert study.ask().params == {"x": 1.5}


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        ({"f": math.nan, "g": 1}, "f is nan"),
        ({"f": 0, "g": np.inf}, "g is inf"),
        ({"f": 0, "g": 10**400}, "g is beyond"),
        ({"f": 0, "gg": 1}, "'gg'. Did you mean 'g'"),
        ({"f": 0}, "g is missing"),
        ({"f": "0.5", "g": 1}, "f is '0.5', which is not a number"),
        ({"f": 0, "g": np.ma.masked_invalid([np.nan]).max()}, "g is masked"),
        ({"f": True, "g": 1}, "f is True"),
        ({"f": np.zeros(2), "g": 1}, "not a number"),
        ({"f": None, "g": None}, "use fail"),
        ({"f": 0, "g": 1, "x": 300}, "x is 300, far outside"),
        (0.5, "readings is 0.5"),
    ],
)
def test_a_bad_reading_changes_nothing(readings, message):
    study, twin = parabola(), parabola()
    trial, _ = study.ask(), twin.ask()
    with pytest.raises(InputError, match=message):
        study.tell(trial, readings)
    assert study.trials == twin.trials
    assert_same_beliefs(study, twin)


def test_a_second_tell_changes_nothing():
    study = parabola()
    trial = study.ask()
    told = study.tell(trial, {"f": 0, "g": 1})
    with pytest.raises(InputError, match="already has its readings"):
        study.tell(trial, {"f": 5, "g": 5})
    assert study.trials == [told]


def test_nothing_is_invented_for_an_output_that_was_not_read():
    study = parabola()
    study.tell(study.ask(), {"f": None, "g": 1})
    seen = study.predict({"x": 0})
    assert seen.std["f"][0] == pytest.approx(2)
    assert seen.std["g"][0] < NOISE
    with pytest.raises(InputError, match="f has no reading"):
        study.best()
    study.add({"x": 0.06, "f": 1000.0, "g": None})
    assert study.predict({"x": 3}).mean["f"][0] == pytest.approx(1000)


@pytest.mark.parametrize("x", [Range(-3, 3, steps=101), Range(-3, 3)])
def test_a_failed_setting_is_not_offered_again_unless_retried(x):
    study = parabola(x)
    study.fail(study.ask(), retry=True)
    assert run(study, 3)[0] == {"x": 0.0}
    crashed = study.fail(study.ask()).params["x"]
    assert all(abs(params["x"] - crashed) > 0.05 for params in run(study, 12))
    assert study.status().failed == (0, 4)


@pytest.mark.parametrize("x", [Range(-3, 3, steps=101), Range(-3, 3)])
def test_a_resumed_study_suggests_the_same_and_keeps_its_pending_trial(x, tmp_path):
    """test_storage.py does the same with processes that are really killed."""
    first = parabola(x, storage=tmp_path / "s.db")
    run(first, 5)
    pending = first.ask()
    second = parabola(x, storage=tmp_path / "s.db")
    assert second.pending == [pending]
    second.tell(pending.id, read(pending.params))
    run(second, 4)
    assert [trial.params for trial in second.trials] == run(parabola(x), 10)


def test_pending_trials_are_distinct_informative_and_certified_without_each_other():
    study, batched = parabola(), parabola()
    for each in (study, batched):
        each.add([{"x": x} | read({"x": x}) for x in (0.0, -0.18, 0.18)])
    before = study.predict(GRID)
    trials = [study.ask() for _ in range(3)]
    xs = [trial.params["x"] for trial in trials]
    assert len(set(xs)) == 3
    assert xs[0] * xs[1] < 0, "the second should turn to the other edge"
    assert (textbook_lower(xs, study.trials) >= 0).all()
    np.testing.assert_array_equal(study.predict(GRID).safe, before.safe)
    assert batched.ask_batch(3) == trials
    for trial in reversed(trials):
        study.tell(trial, read(trial.params))
    assert [trial.readings["f"] for trial in study.trials[3:]] == xs


def test_a_reported_setting_is_matched_if_rounded_and_otherwise_used_as_it_is():
    suggested = 0.1 + 0.2
    candidates = [{"x": x} for x in [suggested, *np.linspace(-3, 3, 100)]]
    study = parabola(parameters=None, candidates=candidates, safe_seeds=[{"x": 0.3}])
    trial = study.ask()
    assert trial.params == {"x": 0.30000000000000004}
    assert study.tell(trial, {"f": 0, "g": 1}, params={"x": 0.3}).params == trial.params
    study.undo()
    told = study.tell(trial, {"f": 0, "g": 1, "x": 0.31})
    assert (told.params, told.suggested) == ({"x": 0.31}, trial.params)
    np.testing.assert_allclose(
        study.predict({"x": [0.3, 0.31]}).std["g"], textbook([0.3, 0.31], [0.31], [1])[1]
    )
    assert study.ask().params != trial.params, "the seed counts as read"


@pytest.mark.parametrize("steps", [101, None])
def test_a_step_limit_holds_at_the_end_of_a_range(steps):
    study = parabola(Range(0, 1, steps=steps, max_step=0.1), safe_seeds=[{"x": 0.98}])
    last = 0.98
    for _ in range(14):
        trial = study.ask()
        x = trial.params["x"]
        assert 0 <= x <= 1
        assert abs(x - last) <= 0.1 + 1e-12
        assert study.predict(trial.params).safe[0]
        study.tell(trial, {"f": -x, "g": 1})
        last = x
    assert min(trial.params["x"] for trial in study.trials) < 0.3


def test_nothing_is_certified_in_a_distant_context():
    study = parabola(contexts={"load": Range(0, 10)})
    study.optimize(read, 6, context={"load": 0.2})
    assert study.best({"load": 0.2}).certified
    assert study.best({"load": 0.25}).context == {"load": 0.25}
    with pytest.raises(
        NoSafeSettingError, match=r"Nothing is certified at load = 5: .*g is between .*at least 0"
    ):
        study.best(context={"load": 5})
    assert study.ask({"load": 5}).params == {"x": 0.0}, "only the seed is vouched for there"
    with pytest.raises(InputError, match="load has no value"):
        study.ask()


def test_a_study_without_an_objective_explores():
    constraint = Constraint("g", at_least=0, noise_std=NOISE, scale=2, lengthscale=2, kernel="rbf")
    study = Study({"x": Range(-3, 3, steps=101)}, constraints=[constraint], safe_seeds=[{"x": 0}])
    xs = [params["x"] for params in run(study, 25, lambda params: read(params)["g"])]
    assert -1 <= min(xs) < -0.9 < 0.9 < max(xs) <= 1
    assert study.status().state == "converged"
    with pytest.raises(SafeBOError, match="no objective"):
        study.best()


def test_results_are_right_when_the_caller_has_x64_off():
    xs = np.linspace(0, 5, 200)
    with jax.enable_x64(False):
        settings = dict(jax.config.values)
        constraint = Constraint(
            "g", at_least=-2, mean=0, noise_std=1e-4, scale=1, lengthscale=1, kernel="rbf"
        )
        study = Study({"x": Range(0, 5, steps=200)}, constraints=[constraint])
        study.add([{"x": x, "g": np.sin(x)} for x in xs[::2]])
        seen = study.predict({"x": xs})
        assert dict(jax.config.values) == settings
        assert jax.numpy.ones(1).dtype == np.float32
    kernel = np.exp(-0.5 * (xs[:, None] - xs[None]) ** 2)
    weights = np.linalg.solve(kernel[::2, ::2] + 1e-8 * np.eye(100), kernel[::2])
    np.testing.assert_allclose(seen.mean["g"], weights.T @ np.sin(xs[::2]), atol=1e-7)
    np.testing.assert_allclose(seen.std["g"], np.sqrt(1 - (weights * kernel[::2]).sum(axis=0)), rtol=1e-3)
    assert type(seen.mean["g"]) is np.ndarray


def test_thompson_samples_are_finite_on_many_close_points():
    def finite_samples_only(belief, key):
        return jax.numpy.where(jax.numpy.isfinite(belief.sample(key, 10)).all(), belief.uncertainty, np.nan)

    objective = Objective("f", noise_std=0.01, scale=1, lengthscale=2, kernel="rbf")
    study = Study({"x": Range(0, 1, steps=1000)}, objective, rule=finite_samples_only)
    assert len(run(study, 5, lambda params: params["x"])) == 5


def test_the_likelihood_has_a_gradient_at_duplicate_rows():
    points, readings = np.array([[0.0, 0], [0, 0], [0.3, 0.4], [0.3, 0.4]]), np.array([1, 1.1, 0.2, 0.3])

    def likelihood(lengthscale):
        return log_marginal_likelihood(Matern52(lengthscale), points, readings, noise_std=0.1)

    value = jax.jit(jax.value_and_grad(likelihood))
    np.testing.assert_allclose(value(0.7)[1], (value(0.7 + 1e-6)[0] - value(0.7 - 1e-6)[0]) / 2e-6, rtol=1e-6)


def test_reference_values_of_the_kernel_and_the_posterior():
    objective = Objective("f", noise_std=0.1, scale=1, lengthscale=1, mean=0)
    study = Study({"x": Range(0, 1), "y": Range(0, 1)}, objective)
    study.add({"x": 0, "y": 0, "f": 1})
    seen = study.predict({"x": [0, 0.3], "y": [0, 0.4]})
    assert seen.std["f"][0] == pytest.approx(0.099504, abs=1e-6)
    assert seen.mean["f"][1] / seen.mean["f"][0] == pytest.approx(0.828649, abs=1e-6)


def test_a_long_study_compiles_a_few_times_and_keeps_its_memory_flat(caplog):
    def held():
        gc.collect()
        return sum(array.nbytes for array in jax.live_arrays())

    study = parabola(Range(-3, 3, steps=2000))
    with jax.log_compiles(), caplog.at_level(logging.WARNING, logger="jax"):
        run(study, 150)
        halfway = held()
        run(study, 150)
    compilations = [record for record in caplog.records if record.getMessage().startswith("Compiling")]
    assert 0 < len(compilations) <= 8, "a few programs, at each of two capacities"
    assert held() <= halfway
    assert 0.97 < study.best().params["x"] <= 1
