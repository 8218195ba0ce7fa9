"""Outputs with a size, observables, and objectives with a formula."""

import pickle

import numpy as np
import pandas as pd
import pytest

from safebo import Constraint, InputError, Objective, Observable, Range, Study
from safebo.study import ViolationWarning
from safebo.web.views import Views

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.SurpriseWarning")
BOX, SEED = {"p": Range(0, 2), "q": Range(-1, 1)}, {"p": 0.2, "q": 0.0}
VOLTAGE = Constraint("voltage", at_least=0.9, at_most=[1.2, 1.2, 1.1], size=3)
READING = {"voltage": [1.0, 1.01, 1.02], "losses": 0.05}


def feeder(formula="p - losses", **settings):
    random = np.random.default_rng(0)

    def machine(params):
        p, q = params["p"], params["q"]
        voltage = 1 + np.array([0.02, 0.04, 0.06]) * p + 0.02 * q + random.normal(0, 1e-3, 3)
        return {"voltage": voltage, "losses": 0.5 * p**2 + q**2 + random.normal(0, 0.01)}

    objective = Objective("infeed", formula=formula)
    return Study(BOX, objective, [VOLTAGE], [SEED], observables=["losses"], **settings), machine


@pytest.fixture(scope="module")
def tuned():
    study, machine = feeder()
    study.optimize(machine, 20)
    return study


def test_a_list_is_modelled_as_its_elements_would_be():
    apart = [Constraint(f"v{at}", at_least=0.9, at_most=high) for at, high in enumerate(VOLTAGE.at_most)]
    whole, parts = (Study(BOX, Objective("losses"), each, [SEED]) for each in ([VOLTAGE], apart))
    for trial in whole.optimize(feeder()[1], 6):
        twin = parts.ask()
        assert twin.params == trial.params
        voltages = dict(zip(("v0", "v1", "v2"), trial.readings["voltage"], strict=True))
        parts.tell(twin, voltages | {"losses": trial.readings["losses"]})
    best, seen, twin = whole.best(), whole.predict([SEED] * 2), parts.predict([SEED] * 2)
    assert best.upper["voltage"] == [parts.best().upper[f"v{at}"] for at in range(3)]
    assert best.mean["voltage[2]"] == best.mean["voltage"][2]
    assert (list(best.mean), seen.chance["voltage"].shape) == (["losses", "voltage"], (2, 3))
    assert seen.mean["voltage[1]"].tolist() == twin.mean["v1"].tolist()
    assert whole.model()["voltage"] == [parts.model()[f"v{at}"] for at in range(3)]


def test_an_alarm_names_the_element():
    study, _ = feeder()
    with pytest.warns(
        ViolationWarning, match=r"read voltage\[2\] = 1.15 \(limit: at least 0.9 and at most 1.1\)"
    ):
        trial = study.tell(study.ask(), READING | {"voltage": [1.15, None, 1.15]})
    assert [(name, trial.readings[name]) for name in trial.violations] == [("voltage[2]", 1.15)]
    mended = study.correct(trial, {"voltage[2]": 1.05}, noise_std={"voltage": 0.1})
    assert (mended.readings["voltage"], mended.violations) == ([1.15, None, 1.05], ())
    assert mended.noise_std == {"voltage": [0.1, None, 0.1]}


@pytest.mark.parametrize(
    ("readings", "message"),
    [
        (READING | {"voltage": [1, 1]}, "voltage has 2 values, but its size is 3"),
        (READING | {"voltage": 1.0}, "voltage is 1.0. Give a list of 3 numbers"),
        (READING | {"voltage": [1, "high", 1]}, r"voltage\[1\] is 'high'"),
        (READING | {"voltage[0]": 1}, r"voltage\[0\] is given twice"),
        (READING | {"volts": 1}, "Unknown .* 'volts'.* Choose from: p, q, infeed, voltage, losses"),
        (READING | {"infeed": 3}, "infeed is given as 3, but is not read: its formula makes it 0.15"),
        ({"losses": 0.1}, "voltage is missing"),
        ({"voltage": [1, 1, 1]}, "losses is missing"),
    ],
)
def test_a_wrong_reading_is_named_and_changes_nothing(readings, message):
    study, _ = feeder()
    trial = study.ask()
    with pytest.raises(InputError, match=message):
        study.tell(trial, readings)
    assert study.pending == [trial]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Constraint("v", at_most=[1, 2], size=3), "at_most of v has 2 values"),
        (lambda: Constraint("v", at_most=[1, 2]), "state its size"),
        (lambda: Constraint("v", at_least=1, at_most=[2, 1], size=2), r"v\[1\] has at_least 1"),
        (lambda: Observable("v", size=0), "size of v"),
        (lambda: Objective("f", formula="p", noise_std=1), "no noise_std of its own"),
        (lambda: feeder("p - loses"), "formula of infeed: Unknown .* 'loses'. Did you mean 'losses'"),
        (lambda: feeder("infeed + 1"), "Unknown .* 'infeed'"),
        (lambda: feeder("voltage"), "gives 3 numbers"),
        (lambda: Study(BOX, Objective("voltage"), [VOLTAGE]), "voltage names two"),
        (lambda: Study(BOX, Objective("f"), observables=["f"]), "f is an output already"),
        (lambda: Study(BOX, Objective("f", formula="p")), "nothing would be read"),
        (lambda: Study(BOX, Objective("f", formula="p"), [Constraint("f", at_most=1)]), "cannot also be"),
    ],
)
def test_a_wrong_statement_is_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_an_observable_is_modelled_and_limits_nothing(tuned):
    seen = tuned.predict({"p": 0.8, "q": 0.0})
    assert seen.mean["losses"][0] == pytest.approx(0.32, abs=0.03)
    assert list(seen.chance) == ["voltage"]
    assert not any(trial.violations for trial in tuned.trials)


def test_the_belief_of_a_linear_formula_is_exact(tuned):
    p = np.linspace(0, 2, 5)
    seen = tuned.predict({"p": p, "q": 0.1})
    assert seen.mean["infeed"] == pytest.approx(p - seen.mean["losses"], abs=1e-12)
    assert seen.std["infeed"] == pytest.approx(seen.std["losses"], rel=1e-9)
    assert tuned.best().value == pytest.approx(0.5, abs=0.03)
    assert all(each.readings["infeed"] == each.params["p"] - each.readings["losses"] for each in tuned.trials)


def test_the_belief_of_an_rms_agrees_with_sampling_even_at_its_minimum():
    size, random = 40, np.random.default_rng(0)
    monitors = Constraint("x", at_most=2.9, size=size, noise_std=0.1, scale=1, mean=0)
    study = Study(BOX, Objective("rms", minimize=True, formula="sqrt(mean(x**2))"), [monitors], [SEED])
    study.add([SEED | {"x": np.zeros(size)}, {"p": 1.5, "q": 0, "x": random.normal(size=size)}])
    seen = study.predict({"p": [0.2, 0.7, 1.5], "q": 0})
    draws = np.sqrt((random.normal(seen.mean["x"], seen.std["x"], (4000, 3, size)) ** 2).mean(axis=2))
    assert seen.mean["rms"] == pytest.approx(draws.mean(axis=0), rel=0.02)
    assert seen.std["rms"] == pytest.approx(draws.std(axis=0), rel=0.4)
    assert study.best().params["p"] == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("steps", [None, 41])
def test_a_formula_of_the_parameters_alone_is_known_exactly(steps):
    limit = Constraint("g", at_most=1, noise_std=0.01, scale=1, lengthscale=1.5)
    study = Study({"p": Range(0, 2, steps=steps)}, Objective("f", formula="log(p)"), [limit], [{"p": 0.2}])
    trials = study.optimize(lambda params: params["p"], 40, until="converged")
    best = study.best()
    assert (len(trials) < 40, study.status().state) == (True, "converged")
    assert 0.9 < best.params["p"] <= 1
    assert best.lower["f"] == best.upper["f"] == pytest.approx(np.log(best.params["p"]), abs=1e-12)
    assert np.isnan(study.predict({"p": 0}).mean["f"][0])
    assert study.optimize(lambda params: params["p"], 5, until="converged") == []
    with pytest.raises(InputError, match="until is 'stuck'"):
        study.optimize(print, 1, until="stuck")


def test_trials_come_back_through_tables_and_dicts(tuned, tmp_path):
    tuned.export(tmp_path / "trials.csv")
    header = (tmp_path / "trials.csv").read_text(encoding="utf-8-sig").partition("\n")[0]
    assert "p,q,infeed,voltage[0],voltage[1],voltage[2],losses" in header
    rows = [trial.params | trial.readings for trial in tuned.trials]
    for source in (tmp_path / "trials.csv", rows, pd.DataFrame(rows)):
        assert [trial.params | trial.readings for trial in feeder()[0].add(source)] == rows


def test_a_reopened_study_equals_the_live_one(tmp_path):
    study, machine = feeder("p - 50 * mean((voltage - 1)**2)", storage=tmp_path / "study.db")
    study.optimize(machine, 6)
    study.tell(study.ask(), {"voltage": None, "losses": 0.3})
    reopened, _ = feeder("p - 50 * mean((voltage - 1)**2)", storage=tmp_path / "study.db")
    assert (reopened.trials, reopened.best()) == (study.trials, study.best())
    assert study.trials[-1].readings == {"infeed": None, "voltage": [None] * 3, "losses": 0.3}


def test_amendments_change_a_formula_and_single_elements(tuned):
    study = pickle.loads(pickle.dumps(tuned))
    study.amend(objective=Objective("infeed", formula="p - 2 * losses"))
    assert study.best().params["p"] == pytest.approx(0.5, abs=0.15)
    study._service.amend_fields({"voltage[0]": {"at_most": 1.3}, "voltage": {"at_least": 0.8}})
    assert study._specification.constraints == [
        Constraint("voltage", at_least=0.8, at_most=[1.3, 1.2, 1.1], size=3)
    ]
    study.amend(observables=["losses", Observable("heat", size=2)])
    assert study.trials[0].readings["heat"] == [None, None]


def test_the_page_has_every_element(tuned):
    views = Views(tuned)
    overview, names = views.overview(), ["infeed", "voltage[0]", "voltage[1]", "voltage[2]", "losses"]
    assert list(overview["trials"][0]["readings"]) == list(overview["status"]["best"]["mean"]) == names
    assert list(views.slice(0, 0)["outputs"]) == [each["name"] for each in overview["model"]] == names
    fields = dict(overview["amendable"]["fields"])
    assert (fields["voltage"]["at_least"], fields["voltage[2]"]) == (0.9, {"at_most": 1.1})
