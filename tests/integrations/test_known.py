"""Lists, observables, formulas and known limits through both adapters."""

import numpy as np
import optuna
import pytest
from gest_api.vocs import VOCS, LessThanConstraint

from safebo import Constraint, Inequality, InputError, Objective, Range
from safebo.integrations.gest import SafeGenerator
from safebo.integrations.optuna import SafeSampler

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
SEEDS = [{"a": 0.5, "b": 0.5, "t": 0.5}]
KNOWN = {
    "objective": Objective("gain", formula="a - heat"),
    "observables": ["heat"],
    "inequalities": [Inequality("a + b", equal_to=1)],
}


def machine(a, b, t):
    return {"v": np.array([0.1 * a - 1, 0.1 * b - 2]), "heat": t**2}


def assert_followed(study, count):
    assert len(study.trials) == count
    for trial in study.trials:
        read = machine(**trial.params)
        gain = trial.params["a"] - read["heat"]
        assert trial.readings == {"gain": gain, "v": read["v"].tolist(), "heat": read["heat"]}
        assert trial.params["a"] + trial.params["b"] == pytest.approx(1, abs=2e-9)


def test_a_generator():
    vocs = VOCS(
        variables={name: [0, 1] for name in "abt"},
        objectives={"gain": "MAXIMIZE"},
        constraints={"v": LessThanConstraint(value=0, dtype=(float, (2,)))},
        observables=["heat"],
    )
    generator = SafeGenerator(vocs, SEEDS, same=["t"], **KNOWN)
    for _ in range(3):
        settings = generator.suggest(2)
        assert settings[0]["t"] == settings[1]["t"]
        generator.ingest([each | machine(**each) for each in settings])
    with pytest.raises(InputError, match="v has 3 values"):
        generator.ingest([SEEDS[0] | {"v": np.zeros(3), "heat": 0}])
    assert_followed(generator.study, 6)


def test_a_sampler():
    def objective(trial, reports_heat=True):
        read = machine(*(trial.suggest_float(name, 0, 1) for name in "abt"))
        for at, value in enumerate(read["v"]):
            trial.set_constraint(f"v[{at}]", value)
        if reports_heat:
            trial.set_user_attr("heat", read["heat"])
        return 0.0

    sampler = SafeSampler(
        dict.fromkeys("abt", Range(0, 1)), [Constraint("v", at_most=0, size=2)], SEEDS, **KNOWN
    )
    study = optuna.create_study(sampler=sampler, direction="maximize")
    study.optimize(objective, 5)
    assert_followed(sampler.safe_study(study), 5)
    with pytest.raises(InputError, match="heat is missing"):
        study.optimize(lambda trial: objective(trial, reports_heat=False), 1)
    assert sampler.safe_study(study).trials[-1].readings["heat"] is None
