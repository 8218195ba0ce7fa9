"""Limits on the parameters that are known beforehand, and batches that share values."""

import itertools

import numpy as np
import pytest

from safebo import Choice, Constraint, Inequality, InputError, Objective, Range, Study
from safebo.tuner import placement
from safebo.tuner.precedence import Situation

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
UNIT = dict.fromkeys("abc", Range(0, 1))


def bowl(parameters, start, target, inequalities=(), **settings):
    """A study that heads for `target`, well inside its one measured limit, and its machine."""
    random, spans = (
        np.random.default_rng(0),
        {name: each.high - each.low for name, each in parameters.items()},
    )

    def machine(params):
        distance = sum(
            ((params[name] - value) / spans[name]) ** 2
            for name, value in zip(parameters, target, strict=True)
        )
        return {"f": -distance + random.normal(0, 1e-3), "g": 2 + distance + random.normal(0, 1e-3)}

    seeds, limits = [dict(zip(parameters, start, strict=True))], [Constraint("g", at_least=0)]
    return Study(parameters, Objective("f"), limits, seeds, inequalities=inequalities, **settings), machine


CASES = {
    "disc": (
        dict.fromkeys("pq", Range(-4, 4)), (0, 0), (4, 4),
        [Inequality("p**2 + q**2", at_most=9)],
        lambda p, q: p**2 + q**2 <= 9 + 1e-12, (2.121, 2.121),
    ),
    "fractions": (
        UNIT, (0.6, 0.2, 0.2), (0.2, 0.5, 0.6),
        [Inequality("a + b + c", equal_to=1)],
        lambda a, b, c: abs(a + b + c - 1) <= 3e-9, (0.1, 0.4, 0.5),
    ),
    "arc in a wedge": (
        UNIT, (0.6, 0.8, 0.5), (1, 0.2, 0.3),
        [Inequality("a**2 + b**2", equal_to=1), Inequality({"a": 1, "b": -1}, at_most=0)],
        lambda a, b, c: abs(a**2 + b**2 - 1) <= 3e-9 and a <= b + 1e-12, (0.707, 0.707, 0.3),
    ),
    "whole numbers": (
        dict.fromkeys("abc", Range(0, 100, integer=True)), (60, 20, 20), (20, 50, 60),
        [Inequality(dict.fromkeys("abc", 1), equal_to=100)],
        lambda a, b, c: a + b + c == 100 and {type(a), type(b), type(c)} == {int}, (10, 40, 50),
    ),
    "a grid of steps": (
        dict.fromkeys("abc", Range(0, 1, steps=26)), (0.6, 0.2, 0.2), (0.2, 0.5, 0.6),
        [Inequality("a + b + c", equal_to=1)],
        lambda a, b, c: round(25 * a) + round(25 * b) + round(25 * c) == 25, (0.1, 0.4, 0.5),
    ),
    "mixed and logarithmic": (
        {"n": Range(1, 40, integer=True), "x": Range(0.1, 10, log=True), "c": Range(0, 1, max_step=0.1)},
        (10, 2, 0.5), (20, 1, 0.8),
        [Inequality("n * x", equal_to=20)],
        lambda n, x, c: abs(n * x - 20) <= 1e-7 and type(n) is int, (20, 1, 0.8),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_every_suggestion_keeps_the_known_limits_and_the_search_moves_within_them(case):
    parameters, seed, target, inequalities, keeps, optimum = CASES[case]
    study, machine = bowl(parameters, seed, target, inequalities)
    spans = np.array([each.high - each.low for each in parameters.values()])

    def left(values):
        return np.linalg.norm((np.array(values) - optimum) / spans)

    for _ in range(6):
        assert all(keeps(**trial.params) for trial in study.optimize(machine, 5))
        status = study.status()
        assert keeps(**status.best.params)
        distance = left(list(status.best.params.values()))
        assert status.state != "converged" or distance < 0.1
    assert distance < 0.3 * left(seed)


@pytest.mark.parametrize("seed", range(8))
def test_batches_keep_random_limits_and_share_their_values(seed):
    random = np.random.default_rng(seed)
    kinds = [Range(1, 9), Range(1, 9, integer=True), Range(1, 9, steps=33), Range(1, 9, log=True)]
    parameters = {name: kinds[random.integers(4)] for name in "abcde"}
    start, weights = random.integers(3, 8, 5), random.integers(1, 4, 4)
    total, product = int(weights @ start[:4]), float(start[0] * start[4] + 2)
    limits = [
        Inequality(dict(zip("abcd", weights, strict=True)), equal_to=total),
        Inequality("a * e", at_most=product),
    ]
    study, machine = bowl(parameters, start.tolist(), random.uniform(1, 9, 5), limits, seed=seed)
    same = list(random.choice(list("abcde"), 1 + seed % 2, replace=False))
    for _ in range(4):
        batch = study.ask_batch(3, same=same)
        assert len({tuple(trial.params[name] for name in same) for trial in batch}) == 1
        for trial in batch:
            study.tell(trial, machine(trial.params))
    settings = np.array([list(each.params.values()) for each in (*study.trials, study.best())])
    assert np.abs(settings[:, :4] @ weights - total).max() <= 1e-9 * 8 * weights.sum()
    assert (settings[:, 0] * settings[:, 4]).max() <= product + 1e-11
    assert len(np.unique(settings, axis=0)) > 2


def test_reach_allows_for_the_levels_that_must_step_together():
    parameters, seed = dict.fromkeys("abcde", Range(0, 8, integer=True)), dict.fromkeys("abcde", 2)
    study = Study(
        parameters,
        Objective("f"),
        [Constraint("g", at_least=0, lengthscale=100, scale=1)],
        [seed],
        inequalities=[Inequality("a + b + c + d + 2*e", equal_to=12)],
    )
    study.optimize(lambda params: {"f": params["e"], "g": 5 + 0.01 * params["a"]}, 20)
    assert study.best().params["e"] >= 5


def test_a_known_limit_certifies_nothing():
    study, machine = bowl(UNIT, (0.1, 0.1, 0.1), (1, 1, 1), [Inequality("a**2 + b**2", at_most=1)])
    study.optimize(machine, 1)
    assert study.predict({"a": [0.1, 0.7], "b": [0.1, 0.7], "c": 0.1}).safe.tolist() == [True, False]


def test_the_search_goes_on_from_settings_that_the_rig_missed():
    study, machine = bowl(*CASES["fractions"][:4])
    for _ in range(20):
        trial = study.ask()
        assert sum(trial.params.values()) == pytest.approx(1, abs=3e-9)
        ran = {name: value * 0.999 for name, value in trial.params.items()}
        study.tell(trial, machine(ran), params=ran)
    assert study.best().params["a"] < 0.3


def test_the_wells_of_a_plate_share_one_temperature():
    parameters = {"temperature": Range(20, 80, log=True), "dose": Range(0, 1), "salt": Range(0, 1)}
    study, machine = bowl(parameters, (30, 0.3, 0.3), (60, 0.7, 0.6))
    temperatures = []
    for _ in range(5):
        plate = study.ask_batch(6, same=["temperature"])
        (temperature,) = {trial.params["temperature"] for trial in plate}
        temperatures.append(temperature)
        assert study.predict(plate).safe.all()
        for trial in plate:
            study.tell(trial, machine(trial.params))
    assert len({(trial.params["dose"], trial.params["salt"]) for trial in plate}) == 6
    # Only a plate's first well can change the temperature, and by no more than the reach.
    assert (np.diff(temperatures[1:]) > 0.5).all()
    assert study.history()[0].text == "the ask of trials 0 to 5 with the same temperature"
    with pytest.raises(InputError, match="same: Unknown parameter 'temp'"):
        study.ask_batch(2, same=["temp"])
    assert not study.pending


def test_a_batch_that_outruns_the_budget_shares_a_setting_that_risks_none():
    study, machine = bowl(UNIT, (0.3, 0.3, 0.3), (1, 1, 1), max_violations=1)
    read = [trial.params for trial in study.optimize(machine, 6)]
    batch = study.ask_batch(3, same=["a"])
    assert len({trial.params["a"] for trial in batch}) == 1
    assert all(trial.params in read for trial in batch[1:])


@pytest.mark.parametrize("seeds", [[], [{"a": 0, "b": 0, "c": 0}]])
@pytest.mark.parametrize(
    ("axis", "limits", "message"),
    [
        (
            Range(0, 1),
            [Inequality("a**2 + b**2", at_least=3)],
            r"keeps inequalities\[0\] \(a\*\*2 \+ b\*\*2 is at least 3",
        ),
        (
            Range(0, 1),
            [
                Inequality("a + b", equal_to=1),
                Inequality("c", at_most=0.5),
                Inequality("a * b", at_least=0.3),
            ],
            r"keeps inequalities\[0\] .* together with inequalities\[2\] \(a \* b is at least 0.3\)\.",
        ),
        (Range(0, 5, integer=True), [Inequality("a + b", equal_to=2.5)], "No setting .* equal to 2.5"),
        (Range(0, 500, integer=True), [Inequality("2*a + 4*b", equal_to=301)], "No setting .* equal to 301"),
        (Range(0, 1), [Inequality("a + f", at_most=1)], r"inequalities\[0\]: Unknown numeric parameter 'f'"),
    ],
)
def test_limits_that_no_setting_can_keep_are_named(axis, limits, message, seeds, tmp_path):
    parameters = dict.fromkeys("abc", axis)
    with pytest.raises(InputError, match=message):
        Study(parameters, Objective("f"), [], seeds, inequalities=limits, storage=tmp_path / "study.db")
    assert not list(tmp_path.iterdir())
    study = Study(parameters, Objective("f"), [], seeds)
    with pytest.raises(InputError, match=message):
        study.amend(inequalities=limits)
    assert not study.history()


def test_a_seed_off_an_equality_is_told_which():
    with pytest.raises(InputError, match=r"breaks an inequality \(a \+ b \+ c is equal to 1\)"):
        bowl(UNIT, (0.333, 0.333, 0.333), (1, 1, 1), [Inequality("a + b + c", equal_to=1)])
    with pytest.raises(InputError, match="equal_to and another limit"):
        Inequality("a", equal_to=1, at_most=2)
    with pytest.raises(InputError, match="Unknown numeric parameter 'mode'"):
        Study({"mode": Choice(["eco", "fast"])}, Objective("f"), inequalities=[Inequality("mode", at_most=0)])


def tuning_of(parameters, seed, inequalities):
    study, _ = bowl(parameters, seed, seed, inequalities)
    study.predict(dict(zip(parameters, seed, strict=True)))
    return study._service._engine.tuner.tuning


def test_placing_finds_the_nearest_whole_numbers():
    tuning = tuning_of(
        dict.fromkeys("abcd", Range(0, 15, integer=True)), (5, 5, 5, 5), [Inequality("a+b+c+d", equal_to=20)]
    )
    points = np.random.default_rng(0).integers(0, 16, (50, 4)).astype(float)
    placed = placement.placed(tuning, Situation(np.zeros(0), points[:0], points[:0]), points)
    every = np.array([each for each in itertools.product(range(16), repeat=4) if sum(each) == 20])
    assert (placed.sum(axis=1) == 20).all()
    least = ((points[:, None] - every) ** 2).sum(axis=2).min(axis=1)
    assert ((placed - points) ** 2).sum(axis=1) == pytest.approx(least)


def test_the_linearized_limits_foretell_small_steps():
    parameters = {"a": Range(0.1, 10, log=True), "b": Range(0, 4), "c": Range(0, 4), "d": Range(0, 1)}
    limits = [Inequality("a * b", equal_to=2), Inequality("b**2 + c**2", at_most=2.0001)]
    tuning, point = tuning_of(parameters, (2, 1, 1, 0.5), limits), np.array([np.log10(2), 1, 1, 0.5])
    situation = Situation(np.zeros(0), point[None], point[None], np.array([np.nan, np.nan, np.nan, 0.5]))
    rows, room, fixed = placement.linearized(tuning, situation, point)
    steps = 1e-4 * np.random.default_rng(0).normal(size=(50, 4))
    steps -= steps @ np.linalg.pinv(fixed) @ fixed
    a, b, c, d = (point + steps).T
    assert 10**a * b == pytest.approx(2, abs=1e-6)
    assert d == pytest.approx(0.5, abs=1e-15)
    keeps = b**2 + c**2 <= 2.0001
    assert 10 < keeps.sum() < 40
    assert ((steps @ rows.T <= room)[:, 0] == keeps).all()
