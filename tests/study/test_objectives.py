"""Several objectives: the front, a choice from it, and what is refused."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from safebo import Choice, Constraint, InputError, Objective, Observable, Range, Study
from safebo.gp.mixture import Mixture
from safebo.problem.hypervolume import hypervolume
from safebo.study import NoSafeSettingError
from safebo.tuner import fronts
from tests.study.problems import textbook
from tests.study.trade_offs import NOISE, PRIOR, beaten, gains_of, informed, read, readings, trading

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")

STEPS = 15
POINTS = np.array(list(itertools.product(np.linspace(0, 1, STEPS), repeat=2)))
BOTH = [Objective("output", worst=0.3, **PRIOR), Objective("heat", minimize=True, worst=0.6, **PRIOR)]


def by_textbook(rows, points=POINTS):
    """Each output's mean, lower bound and upper bound."""
    read_at, found = [(row["x"], row["y"]) for row in rows], {}
    for name in ("output", "heat", "room"):
        values = [row[name] for row in rows]
        mean, std = textbook(points, read_at, values, scale=1.0, lengthscale=1.0, noise=NOISE)
        found[name] = mean, mean - 3 * std, mean + 3 * std
    return found


def on_grid(seed, **changes):
    study = trading(steps=STEPS, prior=PRIOR, safe_seeds=[], **{"objective": BOTH} | changes)
    study.add(rows := readings(count=10 + 3 * seed, seed=seed))
    return study, by_textbook(rows)


def places(front):
    return np.array([list(each.params.values()) for each in front])


def area(gains, reference):
    """The hypervolume in two dimensions, as a staircase."""
    gains = (np.array(sorted(map(tuple, gains), reverse=True)) - reference).clip(0)
    return gains[:, 0] @ np.diff(np.maximum.accumulate(gains[:, 1]), prepend=0)


@pytest.mark.parametrize("seed", range(5))
def test_the_front_of_a_grid_is_the_textbooks(seed):
    study, known = on_grid(seed)
    gains = np.column_stack([known["output"][0], -known["heat"][0]])
    rows = np.flatnonzero((known["room"][1] >= 0) & (gains > [0.3, -0.6]).all(axis=1))
    rows = rows[~beaten(gains[rows])]
    rows, front = rows[np.argsort(-gains[rows, 0])], study.front()
    assert len(rows) > 5
    assert_allclose(places(front), POINTS[rows])
    for at, table in enumerate(("mean", "lower", "upper")):
        assert_allclose([getattr(each, table)["heat"] for each in front], known["heat"][at][rows], atol=1e-7)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_traded", [True, False], ids=["two objectives", "one"])
def test_subject_to_on_a_grid_is_a_search_of_every_setting(seed, is_traded):
    one = {"objective": BOTH[0], "observables": [Observable("heat", **PRIOR)]}
    study, known = on_grid(seed, **{} if is_traded else one)
    events, random = len(study.history()), np.random.default_rng(seed)
    for most, least in random.uniform([0.1, 0.0], [0.6, 0.3], (5, 2)):
        wishes = [Constraint("heat", at_most=most), Constraint("room", at_least=least)]
        rows = np.flatnonzero((known["heat"][2] <= most) & (known["room"][1] >= least))
        if not len(rows):
            with pytest.raises(NoSafeSettingError, match="No certified setting is known to meet subject_to"):
                study.best(subject_to=wishes)
            continue
        assert_allclose(
            places([study.best(subject_to=wishes)])[0], POINTS[rows[known["output"][1][rows].argmax()]]
        )
    assert len(study.history()) == events


def test_a_search_of_a_box_finds_what_a_fine_grid_holds():
    study = informed(prior=PRIOR, objective=BOTH)
    known = by_textbook(readings(), np.array(list(itertools.product(np.linspace(0, 1, 151), repeat=2))))
    is_safe, front = known["room"][1] >= 0, study.front()
    whole = area(np.column_stack([known["output"][0], -known["heat"][0]])[is_safe], [0.3, -0.6])
    assert 0.97 * whole < area(gains_of(front), [0.3, -0.6]) < 1.005 * whole
    assert (by_textbook(readings(), places(front))["room"][1] >= 0).all()

    coolest = study.best(subject_to=[Constraint("output", at_least=0.7)])
    assert by_textbook(readings(), places([coolest]))["output"][1] >= 0.7
    assert coolest.value == coolest.mean["heat"]
    least = known["heat"][2][is_safe & (known["output"][1] >= 0.7)].min()
    assert coolest.upper["heat"] == pytest.approx(least, abs=0.01)


@pytest.mark.parametrize("size", [2, 5], ids=["few parameters", "many"])
def test_a_learned_front_is_certified_undominated_and_as_good_as_a_random_search(size):
    study = informed(
        size, objective=[Objective("output", worst=0.3), Objective("heat", minimize=True, worst=0.6)]
    )
    front = study.front()
    assert len(front) > 10
    assert not beaten(gains_of(front)).any()
    assert study.predict([each.params for each in front]).safe.all()
    assert min(read(each.params)["room"] for each in front) >= 0
    near = np.repeat([*places(study.trials), *places(front)], 20, axis=0)
    near = (near + np.random.default_rng(0).normal(0, 0.04, near.shape)).clip(0, 1)
    seen = study.predict(dict(zip(front[0].params, near.T, strict=True)))
    scattered = np.column_stack([seen.mean["output"], -seen.mean["heat"]])[seen.safe]
    assert area(gains_of(front), [0.3, -0.6]) > 0.97 * area(scattered, [0.3, -0.6])

    chosen = study.best(subject_to=[Constraint("heat", at_most=0.3)])
    assert chosen.upper["heat"] <= 0.3
    rivals = [each.lower["output"] for each in front if each.upper["heat"] <= 0.3]
    assert chosen.lower["output"] >= max(rivals) - 1e-8


@pytest.mark.parametrize("most", [0.1, 0.3, 0.5])
def test_subject_to_with_one_objective_is_as_good_as_a_fine_grid(most):
    study = informed(objective=Objective("output"), observables=["heat"])
    seen = study.predict(dict(zip("xy", np.mgrid[0:1:41j, 0:1:41j].reshape(2, -1), strict=True)))
    chosen = study.best(subject_to=[Constraint("heat", at_most=most)])
    assert chosen.upper["heat"] <= most
    assert (
        chosen.lower["output"] >= seen.lower["output"][seen.safe & (seen.upper["heat"] <= most)].max() - 0.005
    )


@pytest.mark.parametrize(
    ("size", "is_stated", "has_worst"), [(2, False, False), (2, True, True), (5, False, True)]
)
def test_no_decision_depends_on_an_objectives_unit_or_sign(size, is_stated, has_worst):
    def decisions(factors):
        def objective(name, minimize, worst):
            factor = factors[name]
            prior = {"noise_std": NOISE * abs(factor), "scale": abs(factor), "lengthscale": 1.0, "mean": 0.0}
            worst = worst * factor if has_worst else None
            return Objective(
                name, minimize=minimize != (factor < 0), worst=worst, **prior if is_stated else {}
            )

        objectives, random = (
            [objective("output", False, 0.1), objective("heat", True, 0.8)],
            np.random.default_rng(1),
        )
        study = trading(size, prior=PRIOR if is_stated else None, objective=objectives)
        for _ in range(9):
            trial = study.ask()
            noisy = {name: value + random.normal(0, NOISE) for name, value in read(trial.params).items()}
            study.tell(trial, {name: value * factors.get(name, 1) for name, value in noisy.items()})
        return places(study.trials), places(study.front()), study.status().front_left

    usual = decisions({"output": 1, "heat": 1})
    assert len(np.unique(usual[0], axis=0)) > 4
    for ours, theirs in zip(decisions({"output": -3e-4, "heat": -7e3}), usual, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def test_the_hypervolume_is_that_of_counting_cells():
    values = np.random.default_rng(0).integers(-2, 9, (12, 3)) * 1.0
    cells = np.array(list(itertools.product(range(1, 9), repeat=3)))
    assert (
        hypervolume([*values, [np.nan, 20, 20]], np.zeros(3))
        == (cells[:, None] <= values).all(2).any(1).sum()
    )


def test_status_says_how_much_is_left_and_a_front_is_searched_once(monkeypatch):
    searches, search = [], fronts.search
    monkeypatch.setattr(fronts, "search", lambda *given: searches.append(1) or search(*given))
    study, rows = trading(prior=PRIOR, objective=BOTH), readings(count=60)
    study.add(rows[:3])
    early = study.status()
    study.add(rows[3:])
    late, front = study.status(), study.front()
    assert late.front_left < 0.1 < early.front_left
    assert f"About {late.front_left:.0%} of the front's hypervolume may be left" in late.reason
    assert (late.best, late.front_size) == (None, len(front))
    study.ask()
    assert study.front() == front
    assert len(searches) == 2


def test_a_front_that_may_grow_longer_is_not_called_complete():
    study = trading(safe_seeds=[])
    study.add([row for row in readings(count=150) if row["x"] < 0.4 and row["y"] > 0.3])
    assert study.status().front_left > 0.1


def test_status_says_when_no_setting_is_of_interest():
    status = on_grid(0, objective=[Objective("output", worst=5, **PRIOR), BOTH[1]])[0].status()
    assert (status.front_left, "within every objective's worst" in status.reason) == (1, True)


def test_each_context_and_risk_has_its_own_front():
    study, rows = trading(contexts={"load": Range(0, 1)}), readings(count=30)
    for load in (0, 1):
        study.add(
            [
                row | {"load": load, "heat": row["heat"] + 0.8 * load, "room": row["room"] - 0.3}
                for row in rows
            ]
        )
    light, heavy = study.front({"load": 0}), study.front({"load": 1})
    assert {each.context["load"] for each in heavy} == {1}
    # The load adds heat everywhere, so the front must move as a whole and lose neither end.
    assert_allclose(
        np.array(gains_of(heavy))[[0, -1]], np.array(gains_of(light))[[0, -1]] - [0, 0.8], atol=0.1
    )
    assert study.status().front_size == len(heavy)
    assert places(study.front({"load": 1}, risk=0.4))[0].sum() > places(heavy)[0].sum()


def test_objectives_may_be_formulas_and_four_of_them():
    objectives = [
        Objective("heat", minimize=True),
        Objective("effort", formula="sqrt(y - 0.1)", minimize=True),
        Objective("net", formula="output - heat"),
        Objective("room"),
    ]
    study = informed(objective=objectives, observables=["output"])
    front = study.front()
    assert not beaten(
        [np.array([each.mean[o.name] for o in objectives]) * [-1, -1, 1, 1] for each in front]
    ).any()
    assert_allclose([each.mean["effort"] for each in front], np.sqrt(places(front)[:, 1] - 0.1), atol=1e-6)
    assert 0 <= study.status().front_left < 1
    wishes = [
        Constraint("effort", at_most=0.5),
        Constraint("heat", at_most=0.4),
        Constraint("room", at_least=0.1),
    ]
    assert study.best(subject_to=wishes).params["y"] == pytest.approx(0.35, abs=0.02)


def test_a_front_spans_the_names_of_a_choice():
    parameters = {"x": Range(0, 1), "y": Range(0, 1), "gear": Choice(["low", "high"])}
    study = trading(parameters=parameters, safe_seeds=[{"x": 0.2, "y": 0.2, "gear": "low"}])
    for gear, more in (("low", 0), ("high", 0.5)):
        study.add(
            [
                row | {"gear": gear, "output": row["output"] + more, "heat": row["heat"] + more}
                for row in readings()
            ]
        )
    front = study.front()
    assert (front[0].params["gear"], front[-1].params["gear"]) == ("high", "low")


def test_subject_to_takes_a_list_of_outputs_or_one_element():
    study = trading(objective=Objective("output"), constraints=[Constraint("room", at_least=0, size=2)])
    study.add(
        [
            {"x": r["x"], "y": r["y"], "output": r["output"], "room": [r["room"], 2 * r["room"]]}
            for r in readings()
        ]
    )
    whole = study.best(subject_to=[Constraint("room", at_least=0.4)])
    assert min(whole.lower["room"]) == pytest.approx(0.41, abs=0.01)
    assert study.best(subject_to=[Constraint("room[1]", at_least=0.4)]).lower["room"][1] == pytest.approx(
        0.41, abs=0.01
    )


@pytest.mark.parametrize("has_limit", [True, False])
def test_a_stored_study_is_amended_to_several_objectives_and_back(has_limit, tmp_path):
    arguments = {"storage": tmp_path / "s.db", "objective": Objective("output"), "observables": ["heat"]}
    arguments |= {} if has_limit else {"constraints": [], "observables": ["heat", "room"]}
    study = informed(**arguments)
    best, both = study.best(), [Objective("output"), Objective("heat", minimize=True)]
    study.amend(objective=both)
    fresh = informed(
        **arguments | {"storage": None, "objective": both, "observables": arguments["observables"][1:]}
    )
    assert Study.load(tmp_path / "s.db").front() == trading(**arguments).front() == fresh.front()
    assert study._specification.rule == "vtl-ts"
    study.undo()
    assert study.best() == best


def test_a_new_objective_has_no_front_until_it_is_read():
    study = trading(objective=Objective("output"))
    study.add([{name: value for name, value in row.items() if name != "heat"} for row in readings()])
    study.amend(objective=[Objective("output"), Objective("heat", minimize=True)])
    with pytest.raises(InputError, match="heat has no reading yet"):
        study.front()
    assert (study.status().front_size, study.status().front_left) == (0, None)
    study.optimize(read, 4, progress=False)
    assert not beaten(gains_of(study.front())).any()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (
            {"objective": [Objective("heat"), Objective("heat", minimize=True)]},
            "Two objectives are named heat",
        ),
        ({"objective": [Objective(name) for name in "abcde"]}, "There are 5 objectives. Give at most 4"),
        ({"objective": ["output", "heat"]}, r"Objective\(name"),
        ({"rule": "safe-ucb"}, "takes one objective, and there are several. Use vtl-ts or itl-ts"),
        ({"rule": "vtl"}, "takes one objective"),
    ],
)
def test_what_cannot_be_honoured_is_refused_at_once_and_changes_nothing(changes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        trading(storage=tmp_path / "s.db", **changes)
    assert not list(tmp_path.iterdir())
    study = trading()
    with pytest.raises(InputError, match=words):
        study.amend(**changes)
    assert study.history() == trading().history()


@pytest.mark.parametrize(
    ("subject_to", "error", "words"),
    [
        ([], InputError, "trades output against heat.*Choose one from front"),
        ([Constraint("heat", at_most=1), Constraint("output", at_least=0)], InputError, "none are free"),
        ([Constraint("haet", at_most=1)], InputError, "subject_to.*haet.*heat"),
        ([Constraint("x", at_most=1)], InputError, "subject_to.*output"),
        (["heat"], InputError, r"Give Constraint\(name, at_most"),
        ([Constraint("heat", at_most=-1)], NoSafeSettingError, r"meet subject_to \(heat at most -1\)"),
    ],
)
def test_a_choice_that_cannot_be_made_says_why(subject_to, error, words):
    with pytest.raises(error, match=words):
        on_grid(0)[0].best(subject_to=subject_to)


def test_a_status_bounds_no_setting_but_the_best(monkeypatch):
    sizes, quantile = [], Mixture.quantile
    study = informed(objective=Objective("output"), observables=["heat"])
    monkeypatch.setattr(
        Mixture, "quantile", lambda self, *given: sizes.append(self.means.shape[1]) or quantile(self, *given)
    )
    study.best()
    for_best = sum(sizes)
    study.status()
    assert sum(sizes) == 2 * for_best > 0
