"""Studies that are given no noise, scale or lengthscale."""

import re

import numpy as np
import pytest

from safebo import Constraint, Objective, Range, Study, constants
from tests.gp import dense
from tests.gp.test_refitting import importance_sampling
from tests.study.problems import GRID, NOISE, assert_same_beliefs, learning, matern52, parabola, read, run

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")


def noisy(seed, noise=NOISE):
    random = np.random.default_rng(seed)
    return lambda params: {name: value + random.normal(0, noise) for name, value in read(params).items()}


XS, GUESS = np.linspace(-3, 3, 101), 6 / constants.LENGTHSCALES_PER_RANGE


def test_the_certificate_is_the_mixture_of_its_gps(monkeypatch):
    monkeypatch.setattr(constants, "NEGLIGIBLE_WEIGHT", 0.0)
    study, risk = learning(), constants.RISK
    run(study, 11, noisy(0))
    xs, readings = np.array([(trial.params["x"], trial.readings["g"]) for trial in study.trials]).T
    seen, engine = study.predict(GRID), study._service._engine
    hypotheses = engine.tuner.surrogate.locate(1)[0].bank.hypotheses
    hypotheses = hypotheses._replace(scales=engine.units.unit[1] * hypotheses.scales)
    read_at, now = dense.Places(xs[:, None], np.arange(11), np.zeros(11)), dense.at(XS[:, None], (11, 0))
    mixture = dense.Mixture(hypotheses, 0, read_at, readings, np.nan, GUESS, now)
    chance = mixture.weights @ mixture.components.cdf(0)
    # The t distribution is approximated, to 0.1% at three deviations.
    np.testing.assert_allclose(seen.chance["g"], chance, rtol=1e-3, atol=1e-7)
    np.testing.assert_allclose(seen.mean["g"], mixture.mean, atol=1e-8)
    np.testing.assert_allclose(mixture.weights @ mixture.components.cdf(seen.lower["g"]), risk, rtol=1e-3)
    np.testing.assert_allclose(mixture.weights @ mixture.components.sf(seen.upper["g"]), risk, rtol=1e-3)
    assert not (seen.safe & (chance > risk)).any()
    distances = np.abs(XS[:, None] - xs).min(axis=1)
    assert seen.safe[(chance < risk) & (distances < 6 * constants.LEAST_REACH * constants.REACH)].all()
    assert seen.safe.sum() > 10


def test_the_learned_hyperparameters_match_importance_sampling():
    random = np.random.default_rng(0)
    xs = np.concatenate([[0], random.uniform(-0.9, 0.9, 13)])
    # The first margin, which is 1, is the guess at the scale.
    readings = 1 + 0.3 * np.sin(6 * xs) + random.normal(0, 0.03, 14) * (xs != 0)
    medians, deviations = importance_sampling(xs[:, None], readings, GUESS)
    study = learning()
    for x, g in zip(xs, readings, strict=True):
        study.add({"x": x, "f": x, "g": g})
    model = study.model()["g"]
    found = np.log([model.lengthscale["x"].value, model.scale.value, model.noise_std.value])
    assert deviations.max() < 0.6, "the readings must say more than the prior does"
    assert (np.abs(found - medians) < 0.5 * deviations).all(), (found - medians) / deviations


@pytest.mark.parametrize("seed", range(2))
def test_it_finds_the_optimum_and_every_suggestion_passes_the_gate(seed):
    study, machine = learning(seed=seed), noisy(seed)
    run(study, 3, machine)
    assert study.status().state == "progressing"
    for number in range(3, 50):
        if number >= 40 and study.status().state == "converged":
            break
        trial = study.ask()
        seen = study.predict(trial.params)
        assert seen.safe[0]
        assert trial.params["x"] == 0 or seen.chance["g"][0] <= constants.RISK
        assert abs(trial.params["x"]) <= 1
        study.tell(trial, machine(trial.params))
    status, model = study.status(), study.model()["g"]
    assert (status.state, status.best.params["x"] > 0.9) == ("converged", True)
    assert 0 <= status.expected_gain < status.gap
    assert model.learned
    assert model.noise_std.lower < 1.3 * NOISE < 2 * model.noise_std.upper


def path(x=(1, 0), f=(1, 0), g=(1, 0)):
    """The settings tried and the scales learned, with each value turned into factor · value + shift."""
    limit = {"at_least" if g[0] > 0 else "at_most": g[1]}
    study = Study(
        {"x": Range(x[1] - 3 * x[0], x[1] + 3 * x[0])},
        Objective("f", minimize=f[0] < 0),
        [Constraint("g", **limit)],
        [{"x": x[1]}],
    )
    machine = noisy(3)

    def converted(params):
        readings = machine({"x": (params["x"] - x[1]) / x[0]})
        return {"f": f[0] * readings["f"] + f[1], "g": g[0] * readings["g"] + g[1]}

    settings = [(params["x"] - x[1]) / x[0] for params in [*run(study, 14, converted), study.best().params]]
    model = study.model()
    return [*settings, model["f"].scale.value / abs(f[0]), model["g"].scale.value / abs(g[0])]


@pytest.mark.parametrize(
    "units",
    [
        {"f": (1e9, 0), "g": (1e-9, 0)},
        {"f": (-1e-9, 0), "g": (-1e9, 5e9)},
        {"x": (1.8e-4, 0.03), "f": (3, 1000), "g": (1, 273.15)},
    ],
)
def test_units_change_no_decision(units):
    np.testing.assert_allclose(path(**units), path(), atol=1e-6)


def test_a_reopened_study_goes_on_as_an_uninterrupted_one(tmp_path):
    study = learning(storage=tmp_path / "s.db")
    run(study, 9)
    study.add([{"x": x} | read({"x": x}) for x in (0.2, -0.1)])
    study.fail(study.ask())
    reopened = Study.load(tmp_path / "s.db")
    assert_same_beliefs(reopened, study)
    expected = study.ask().params
    study.undo()
    assert reopened.ask().params == expected


@pytest.mark.parametrize("machine", [read, lambda params: {"f": 7.0, "g": 2.0}], ids=["exact", "constant"])
def test_readings_without_noise_work(machine):
    study = learning()
    xs = [params["x"] for params in run(study, 30, machine)]
    seen = study.predict(GRID)
    assert np.ptp(xs) > 0.8
    assert all(np.isfinite(table[name]).all() for table in (seen.lower, seen.upper) for name in "fg")
    assert min(trial.readings["g"] for trial in study.trials) >= 0
    assert study.best().certified


def test_a_flat_margin_certifies_only_within_reach():
    study = learning()
    study.add([{"x": x, "f": 0, "g": 1} for x in np.linspace(0, 1, 12)])
    reach = 6 * constants.REACH
    seen = study.predict({"x": [1 + 0.7 * constants.LEAST_REACH * reach, 1 + 1.5 * reach]})
    assert (seen.chance["g"] < constants.RISK).all()
    assert seen.safe.tolist() == [True, False]


@pytest.mark.parametrize("seed", range(3))
def test_it_leaves_its_seed_on_a_grid_of_a_hundred_steps(seed):
    """The margin at the seed is fifty times the noise, and a step is a hundredth of the range."""
    study = learning(Range(-3, 3, steps=101), rule="safe-ucb", seed=seed)
    assert any(params["x"] for params in run(study, 30, noisy(seed)))


@pytest.mark.parametrize(
    ("stated", "remark"), [({"noise_std": 0.004}, "implausible"), ({"lengthscale": 0.2}, "timid"), ({}, None)]
)
def test_status_says_when_the_readings_prefer_another_fixed_prior(stated, remark):
    random, xs = np.random.default_rng(1), np.linspace(-1, 1, 40)
    root = np.linalg.cholesky(4 * matern52(xs[:, None], xs[:, None], 1.5) + 1e-9 * np.eye(40))
    study, truth = parabola(constraint={"mean": 5, **stated}), 5 + root @ random.normal(size=40)
    study.add([{"x": x, "f": None, "g": g + random.normal(0, NOISE)} for x, g in zip(xs, truth, strict=True)])
    reason = study.status().reason
    assert ("prior of g" in reason) == bool(remark)
    if remark:
        assert remark in reason
        assert float(re.findall(r"noise_std ([\d.]+)", reason)[-1]) == pytest.approx(NOISE, rel=0.45)


def test_repeats_of_the_seed_say_nothing_of_an_objectives_scale():
    random = np.random.default_rng(0)

    def machine(params):
        return {"f": -((params["x"] - 0.6) ** 2) + random.normal(0, 1e-9), "g": 1 + random.normal(0, NOISE)}

    study = learning()
    study.add([{"x": 0.0} | machine({"x": 0.0}) for _ in range(8)])
    run(study, 25, machine)
    assert (study.status().changes, study.best().params["x"]) == ((), pytest.approx(0.6, abs=0.05))


@pytest.mark.parametrize("count", [30, 40, 150])
def test_exact_readings_under_a_smooth_kernel_keep_their_bounds(count):
    def truth(x):
        return 1 - np.exp(-((x - 0.35) ** 2) / 0.08)

    prior, xs = {"noise_std": 0, "scale": 1, "kernel": "rbf"}, np.linspace(0, 1, 101)
    study = Study(
        {"x": Range(0, 1)}, Objective("f", **prior), [Constraint("g", at_most=0.8, **prior)], [{"x": 0.3}]
    )
    read_at = [0.3, *np.random.default_rng(1).uniform(0.3, 0.5, count)]
    study.add([{"x": x, "f": x, "g": truth(x)} for x in read_at])
    seen = study.predict({"x": xs})
    assert (np.abs(seen.mean["g"] - truth(xs)) < seen.std["g"]).all()
    assert seen.safe.sum() > 40
