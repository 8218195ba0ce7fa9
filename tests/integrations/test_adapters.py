"""Studies in other people's loops: a generator, a sampler and a shell script.

The adapters' oracle is a plain Study that is given the same readings. All three learn their priors over two
parameters, and share a file so that they share the code for that, which is slow to compile.
"""

import copy
import functools
import importlib
import json
import math
import pickle
import shutil
import subprocess
import sys

import optuna
import pytest
from gest_api.generator import Generator
from gest_api.vocs import VOCS, ContextualVariable, ContinuousVariable
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from safebo import Choice, Constraint, InputError, Objective, Range, Study
from safebo.integrations.gest import SafeGenerator
from safebo.integrations.optuna import SafeSampler
from safebo.study import NoSafeSettingError, StudyWarning, ViolationWarning
from tests.test_docs import BLOCK, ROOT
from tests.web.servers import serving

SEEDS, ROUNDS, TRIP = [{"x": 0.0, "y": 0.0}], 10, 5
optuna.logging.set_verbosity(optuna.logging.ERROR)


def at(x):
    return {"x": x, "y": 0.0}


def read(x):
    return {"f": (x - 2) ** 2, "g": x**2 - 1}


@functools.cache
def plain_settings():
    study = Study(
        {"x": Range(-3, 3), "y": Range(-1, 1)},
        Objective("f", minimize=True),
        [Constraint("g", at_most=0)],
        SEEDS,
        seed=7,
    )
    for number in range(ROUNDS):
        trial = study.ask()
        study.fail(trial) if number == TRIP else study.tell(trial, read(trial.params["x"]))
    settings = [trial.params["x"] for trial in study.trials]
    assert len(set(settings)) > 4
    return settings


def generator_for(seeds=SEEDS, arguments=None, **changes):
    stated = {
        "variables": {"x": [-3, 3], "y": [-1, 1]},
        "objectives": {"f": "MINIMIZE"},
        "constraints": {"g": ["LESS_THAN", 0]},
    }
    return SafeGenerator(VOCS(**stated | changes), safe_seeds=seeds, seed=7, **arguments or {})


def test_a_generator_suggests_what_a_study_does_also_after_a_copy():
    generator, settings = generator_for(constants={"rate": 50}, observables={"hour"}), []
    assert isinstance(generator, Generator)
    for number in range(ROUNDS):
        original, generator = generator, copy.deepcopy(generator) if number in (0, 7) else generator
        (setting,) = generator.suggest(1)
        assert setting.keys() == {"x", "y", "rate"}
        assert original is generator or len(original.study.trials) == number
        settings.append(setting["x"])
        readings = {"f": math.nan, "g": math.nan} if number == TRIP else read(setting["x"])
        generator.ingest([setting | readings | {"hour": number, "xopt_runtime": 0.1}])
    assert settings == plain_settings()
    assert [trial.notes for trial in generator.study.trials] == [
        {"hour": number, "rate": 50} for number in range(ROUNDS)
    ]


def test_results_may_be_rounded_reordered_partial_or_never_suggested():
    seeds = [at(0.0), at(0.3), at(-0.3)]
    generator = generator_for(seeds)
    assert generator.suggest(3) == seeds
    for bad, words in ((at(0.3) | {"F": 1, "G": 1}, "f is missing"), (read(0), "x has no value")):
        with pytest.raises(ValueError, match=rf"results\[1\]: {words}"):
            generator.ingest([at(0.0) | read(0), bad])
    assert len(generator.study.pending) == 3
    generator.ingest([
        at(-0.3) | {"xopt_error": True},
        at(0.301) | read(0.301),
        at(0.0) | {"f": math.nan, "g": -1.0},
        at(2.0) | {"f": 0.0, "g": math.inf},
        at(0.15) | read(0.15),
    ])  # fmt: skip
    assert [
        (trial.params["x"], trial.state, trial.readings.get("f")) for trial in generator.study.trials
    ] == [
        (0.0, "complete", None),
        (0.301, "complete", read(0.301)["f"]),
        (-0.3, "failed", None),
        (2.0, "failed", None),
        (0.15, "complete", read(0.15)["f"]),
    ]


def test_a_generator_with_no_safe_setting_raises_a_value_error():
    generator = generator_for()
    for _ in range(2):  # One reading cannot show that noise is not to blame.
        with pytest.warns(ViolationWarning):
            generator.ingest([generator.suggest()[0] | {"f": 1.0, "g": 5.0}])
    with pytest.raises(ValueError, match="No setting is known to be safe") as raised:
        generator.suggest(1)
    assert isinstance(raised.value, NoSafeSettingError)


def test_every_part_of_a_vocs_is_translated():
    variables = {
        "x": [0, 1],
        "taps": ContinuousVariable(domain=[1, 30], dtype=int),
        "mode": {"fast", "eco"},
        "size": {10, 2},
        "load": ContextualVariable(domain=[0, 40]),
    }
    generator = generator_for(
        [{"x": 0.5, "taps": 8, "mode": "eco", "size": 2}],
        {"parameters": {"x": Range(0, 0.8, max_step=0.1)}, "max_violations": 2},
        variables=variables,
        objectives={"f": "EXPLORE"},
        constraints={"g": ["GREATER_THAN", 1], "h": ["BOUNDS", -1, 2]},
    )
    stated = generator.study._specification
    assert stated.parameters == {
        "x": Range(0, 0.8, max_step=0.1),
        "taps": Range(1, 30, integer=True),
        "mode": Choice(["eco", "fast"]),
        "size": Choice([2, 10]),
    }
    assert stated.contexts == {"load": Range(0, 40)}
    assert stated.constraints == [Constraint("g", at_least=1), Constraint("h", at_least=-1, at_most=2)]
    assert (stated.rule, stated.max_violations) == ("uncertainty", 2)
    assert not generator_for(objectives={"f": "MAXIMIZE"}).study._specification.objective.minimize


def test_suggestions_are_for_the_context_that_was_read_last(monkeypatch):
    for kind in (Objective, Constraint):  # Stated priors compile sooner.
        stated = functools.partial(kind, noise_std=0.02, scale=2.0)
        monkeypatch.setattr(f"safebo.integrations._vocs.{kind.__name__}", stated)
    variables, contexts = {"x": [-3, 3], "load": "CONTEXTUAL"}, {"contexts": {"load": Range(0, 40)}}
    generator = generator_for([{"x": 0.0}], contexts | {"rule": "safe-ucb"}, variables=variables)
    assert generator.suggest(1) == [{"x": 0.0}]
    generator.ingest([{"x": 0.0, "load": 25.0} | read(0)])
    generator.suggest(1)
    assert [trial.context for trial in generator.study.trials] == [{"load": 25.0}] * 2


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"objectives": dict.fromkeys("abcde", "MINIMIZE")}, "There are 5 objectives"),
        ({"variables": {"x": [-3, 3], "load": "CONTEXTUAL"}}, "load has no bounds"),
        ({"variables": {"x": ContinuousVariable(domain=[0, 1], dtype=(float, (3,)))}}, "its own variable"),
        ({"arguments": {"parameters": {"x": Range(-9, 9)}}}, "within what the VOCS allows"),
        ({"arguments": {"constraints": []}}, "takes no constraints"),
    ],
)
def test_a_vocs_that_cannot_be_honoured_is_refused(changes, words):
    with pytest.raises(ValueError, match=words):
        generator_for(**changes)


def new_sampler():
    return SafeSampler({"x": FloatDistribution(-3, 3), "y": FloatDistribution(-1, 1)}, ["g"], SEEDS, seed=7)


def suggest(trial):
    trial.suggest_float("y", -1, 1)
    return trial.suggest_float("x", -3, 3)


def objective(trial):
    readings = read(suggest(trial))
    if trial.number == TRIP:
        raise RuntimeError("The interlock tripped.")
    trial.set_constraint("g", readings["g"])
    return readings["f"]


def test_a_sampler_suggests_what_a_study_does_and_resumes_from_optunas_storage(tmp_path):
    stored = {"storage": f"sqlite:///{tmp_path}/optuna.db", "study_name": "rig", "load_if_exists": True}
    sampler = new_sampler()
    optuna.create_study(sampler=sampler, **stored).optimize(objective, 7, catch=RuntimeError)
    for resumed, trials in ((new_sampler(), 2), (pickle.loads(pickle.dumps(sampler)), ROUNDS - 9)):
        study = optuna.create_study(sampler=resumed, **stored)
        study.optimize(objective, trials)
    assert [trial.params["x"] for trial in study.trials] == plain_settings()
    tripped = resumed.safe_study(study).trials[TRIP]
    assert (tripped.state, tripped.retry) == ("failed", False)
    assert not resumed.safe_study(study).predict(tripped.params).safe[0]


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda trial: trial.suggest_float("z", 0, 1), "z is not in SafeSampler's search_space"),
        (lambda trial: trial.suggest_float("x", 1, 3), "leaves out the safe setting"),
    ],
)
def test_no_parameter_is_sampled_past_the_gate_and_the_seed_is_not_blamed(function, words):
    study = optuna.create_study(sampler=new_sampler())
    with pytest.raises(InputError, match=words):
        study.optimize(function, 1)
    study.optimize(objective, 1)
    assert [trial.params for trial in study.trials] == [{}, at(0.0)]


def test_running_pruned_and_enqueued_trials_reach_the_study():
    study = optuna.create_study(sampler=new_sampler())
    study.enqueue_trial(at(0.0))
    study.optimize(objective, 1)
    pruned, running = study.ask(), study.ask()
    pruned.set_constraint("g", read(suggest(pruned))["g"])
    suggest(running)
    pruned.report(99.0, step=1)
    study.tell(pruned, state=TrialState.PRUNED)
    for sampler in (study.sampler, new_sampler()):  # The second stands for another worker.
        trials = sampler.safe_study(study).trials
        assert [trial.params for trial in trials] == [trial.params for trial in study.trials]
        assert [trial.state for trial in trials] == ["complete", "complete", "pending"]
        assert trials[1].readings == {"objective value": None, "g": read(pruned.params["x"])["g"]}
    running.set_constraint("g", 5.0)
    with pytest.warns() as raised:
        study.tell(running, 1.0)
    assert ViolationWarning in {each.category for each in raised}


def test_a_search_space_is_translated_and_a_partly_enqueued_trial_is_refused():
    space = {
        "x": FloatDistribution(0, 1, step=0.1),
        "rate": FloatDistribution(1e-3, 1, log=True),
        "taps": IntDistribution(2, 10, step=2),
        "mode": CategoricalDistribution(["eco", "fast"]),
    }
    sampler = SafeSampler(space, ["g"], [{"x": 0.3, "rate": 0.1, "taps": 4, "mode": "eco"}])
    study = optuna.create_study(sampler=sampler, direction="maximize")
    stated = sampler.safe_study(study)._specification
    assert list(stated.parameters.values()) == [
        Range(0, 1, steps=11),
        Range(1e-3, 1, log=True),
        Range(2, 10, steps=5, integer=True),
        Choice(["eco", "fast"]),
    ]
    assert not stated.objective.minimize
    study.enqueue_trial({"x": 0.9})
    with pytest.raises(InputError, match="fixes only x"):
        study.ask(space)


def test_a_sampler_refuses_what_it_could_not_guard():
    space = {"x": Range(-3, 3), "y": Range(-1, 1)}
    with pytest.raises(InputError, match="needs at_most=0"):
        SafeSampler(space, [Constraint("g", at_most=0.1)], SEEDS)
    with pytest.raises(InputError, match="takes no storage"):
        SafeSampler(space, ["g"], SEEDS, storage="s.db")
    with pytest.raises(InputError, match=r"set the constraints \[\], but limits lists \['g'\]"):
        optuna.create_study(sampler=new_sampler()).optimize(suggest, 1)


@pytest.mark.parametrize(("extra", "module"), [("gest", "gest_api"), ("optuna", "optuna")])
def test_a_missing_extra_is_named(extra, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"safebo.integrations.{extra}")
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(f"safebo.integrations.{extra}")


def files_in(page):
    blocks = BLOCK.findall((ROOT / "docs" / page).read_text(encoding="utf-8"))
    return [(name, text) for _, name, text in blocks if name]


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for _, text in files_in("integrations.md"):
        exec(text, names)
    assert len(names["generator"].study.trials) == len(names["study"].trials) == 5


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="It needs curl and jq.")
def test_the_manuals_shell_rig_tunes_its_plant(tmp_path):
    path = tmp_path / "rig.db"
    for name, text in files_in("serve.md"):
        (tmp_path / name).write_text(text)
    study = Study.from_toml(tmp_path / "spec.toml", storage=path)
    with serving(path) as client:
        command = ["env", "no_proxy=127.0.0.1", "sh", "rig.sh", str(client.base_url)]
        rig = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert rig.returncode == 0, rig.stderr
    kp, kd = json.loads(rig.stdout)["params"].values()
    # The seed's error is 0.84, and that of the best safe setting 0.01.
    assert (kp - 12) ** 2 / 100 + (kd - 2) ** 2 / 5 < 0.2
    assert kp - kd <= 9
    assert [(trial.state, trial.violations) for trial in study.trials] == [("complete", ())] * 25


def test_both_adapters_pass_on_the_warning_of_a_stuck_study():
    generator = generator_for([{"x": 0}], variables={"x": {-2, 0, 2}})
    space = {"x": IntDistribution(-2, 2, step=2)}
    sampler = SafeSampler(space, ["g"], [{"x": 0}])

    def objective(trial):
        readings = read(trial.suggest_int("x", -2, 2, step=2))
        trial.set_constraint("g", readings["g"])
        return readings["f"]

    def generate():
        for _ in range(7):
            (setting,) = generator.suggest(1)
            generator.ingest([setting | read(setting["x"])])

    for loop in (generate, lambda: optuna.create_study(sampler=sampler).optimize(objective, n_trials=7)):
        with pytest.warns(StudyWarning, match="only repeat") as caught:
            loop()
        assert sum("only repeat" in str(each.message) for each in caught) == 1
