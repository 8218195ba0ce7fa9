"""Several objectives through the adapters. Their oracle is a plain Study that is given the same readings."""

import functools

import optuna
import pytest
from gest_api.vocs import VOCS

from safebo import Constraint, InputError, Objective, Range
from safebo.integrations.gest import SafeGenerator
from safebo.integrations.optuna import SafeSampler
from tests.study.trade_offs import read, trading

SPACE, SEEDS, TRIALS = dict.fromkeys("xy", Range(0, 1)), [{"x": 0.2, "y": 0.2}], 6


def machine(params):
    found = read({name: params[name] for name in "xy"})
    return {"output": found["output"], "heat": found["heat"], "excess": -found["room"]}


@functools.cache
def plain():
    objectives = [Objective("output"), Objective("heat", minimize=True, worst=0.6)]
    study = trading(objective=objectives, constraints=[Constraint("excess", at_most=0)])
    assert len({trial.params["x"] for trial in study.optimize(machine, TRIALS, progress=False)}) > 2
    return outcome(study)


def outcome(study):
    return [trial.params for trial in study.trials], study.front()


def objective(trial):
    found = machine({name: trial.suggest_float(name, 0, 1) for name in "xy"})
    trial.set_constraint("excess", found["excess"])
    return found["output"], found["heat"]


def test_a_generator_finds_a_studys_front():
    vocs = VOCS(
        variables={"x": [0, 1], "y": [0, 1]},
        objectives={"output": "MAXIMIZE", "heat": "MINIMIZE"},
        constraints={"excess": ["LESS_THAN", 0]},
    )
    generator = SafeGenerator(vocs, SEEDS, objective=Objective("heat", worst=0.6))
    for _ in range(TRIALS):
        generator.ingest([each | machine(each) for each in generator.suggest(1)])
    assert outcome(generator.study) == plain()


def test_a_sampler_finds_a_studys_front():
    sampler = SafeSampler(
        SPACE, ["excess"], SEEDS, objective=[Objective("output"), Objective("heat", worst=0.6)]
    )
    study = optuna.create_study(sampler=sampler, directions=["maximize", "minimize"])
    study.optimize(objective, TRIALS)
    assert outcome(sampler.safe_study(study)) == plain()


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_a_samplers_objectives_take_optunas_names():
    study = optuna.create_study(
        sampler=SafeSampler(SPACE, ["excess"], SEEDS), directions=["maximize", "minimize"]
    )
    study.set_metric_names(["output", "heat"])
    study.optimize(objective, 1)
    assert study.sampler.safe_study(study).trials[0].readings == machine(SEEDS[0])


@pytest.mark.parametrize(
    ("count", "arguments", "words"),
    [
        (5, {}, "at most 4"),
        (2, {"objective": Objective("output")}, "2 directions, but SafeSampler's objective lists 1"),
        (2, {"rule": "safe-ucb"}, "takes one objective"),
    ],
)
def test_a_sampler_refuses_objectives_before_any_trial_runs(count, arguments, words):
    sampler = SafeSampler(SPACE, ["excess"], SEEDS, **arguments)
    study = optuna.create_study(sampler=sampler, directions=["maximize"] * count)
    with pytest.raises(InputError, match=words):
        study.optimize(objective, 1)
    assert not any(trial.params for trial in study.trials)
