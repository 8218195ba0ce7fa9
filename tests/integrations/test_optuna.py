"""The gate's record inside Optuna's loop. The oracle is a machine that notes every setting that it runs."""

import collections
import contextlib
import copy
import math
import pickle
import random
import warnings

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.samplers import PartialFixedSampler
from optuna.storages import RetryHeartbeatStaleTrialCallback
from optuna.trial import TrialState

from safebo import Constraint, InputError, Objective, SafeBOError
from safebo.integrations.optuna import SafeSampler
from safebo.study import StudyWarning

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
optuna.logging.set_verbosity(optuna.logging.ERROR)

SPACE, SEED = {"x": FloatDistribution(-3, 3), "y": FloatDistribution(-1, 1)}, {"x": 0.0, "y": 0.0}
DRAW = {
    "x": lambda trial: trial.suggest_float("x", -3, 3),
    "y": lambda trial: trial.suggest_float("y", -1, 1),
}


class Trip(Exception):
    pass


class Machine:
    def __init__(self, cliff=math.inf):
        self.cliff, self.ran = cliff, []

    def run(self, trial, x, y):
        self.ran.append({"x": x, "y": y})
        if x > self.cliff:
            raise Trip
        trial.set_constraint("g", x**2 - 1)
        return (x - 2) ** 2

    def objective(self, **changes):
        """Each change is a value to use, or a function that draws one."""
        draws = DRAW | changes
        return lambda trial: self.run(
            trial, **{name: draw(trial) if callable(draw) else draw for name, draw in draws.items()}
        )


def study_for(storage=None, space=SPACE, seeds=(SEED,), limits=("g",), pruner=None, **arguments):
    prior = {"noise_std": 0.02, "scale": 2.0}  # Stated priors compile several times faster.
    limits = [Constraint(name, at_most=0, **prior) for name in limits]
    arguments["objective"] = Objective("objective value", **prior)
    sampler = SafeSampler(space, limits, seeds, **arguments)
    return optuna.create_study(
        storage=storage, sampler=sampler, pruner=pruner, study_name="rig", load_if_exists=True
    )


def gate(study):
    return study.sampler.safe_study(study)


def record(study):
    return [(each.params, "retry" if each.retry else each.state) for each in gate(study).trials]


def left(study):
    return gate(study).status().violations_left


@pytest.fixture(params=["memory", "sqlite", "journal"])
def storage(request, tmp_path):
    if request.param == "journal":
        return optuna.storages.JournalStorage(
            optuna.storages.journal.JournalFileBackend(str(tmp_path / "log"))
        )
    return optuna.storages.InMemoryStorage() if request.param == "memory" else f"sqlite:///{tmp_path}/o.db"


@pytest.mark.parametrize(
    "changes",
    [
        {"x": lambda trial: trial.suggest_float("x", 3, 3)},
        {"y": lambda trial: trial.suggest_float("y", 1, 1)},
        {"y": lambda trial: trial.suggest_categorical("Y", [1.0])},
    ],
)
def test_a_range_of_one_value_is_refused_before_the_machine_moves(changes, storage):
    machine, study = Machine(), study_for(storage, max_violations=1)
    with pytest.raises(InputError, match=r"leaves out the safe setting|Y is not in"):
        study.optimize(machine.objective(**changes), 1)
    assert machine.ran == record(study) == []
    study_for(storage).optimize(machine.objective(), 1)
    assert record(study) == [(SEED, "complete")]
    assert pickle.loads(pickle.dumps(study.trials)) == study.trials


def test_a_parameter_may_be_held_still_in_the_search_space():
    space = SPACE | {"y": CategoricalDistribution([0.5])}
    machine, study = Machine(), study_for(space=space, seeds=[{"x": 0.0, "y": 0.5}])
    study.optimize(machine.objective(y=lambda trial: trial.suggest_categorical("y", [0.5])), 2)
    assert record(study) == [(setting, "complete") for setting in machine.ran]


def test_a_draw_that_escapes_the_check_is_recorded_as_it_ran_and_stops_the_study(tmp_path):
    machine, study = Machine(), study_for(f"sqlite:///{tmp_path}/o.db")
    objective = machine.objective(x=lambda trial: trial.suggest_float("x", 3, 3))
    with pytest.warns(StudyWarning), pytest.raises(InputError, match=r"ran at .*x = 3.* had not passed"):
        study.optimize(lambda trial: objective(copy.deepcopy(trial)), 5, catch=Exception)
    assert record(study) == [({"x": 3.0, "y": 0.0}, "complete")]


def test_an_objective_that_swallows_a_refusal_is_not_credited_with_the_refused_value():
    def draw(trial):
        with contextlib.suppress(InputError):
            return trial.suggest_float("y", 1, 1)
        return 0.5

    with pytest.raises(InputError, match="ran without taking x, y"):
        study_for().optimize(Machine().objective(y=draw), 5)


@pytest.mark.parametrize(
    ("setting", "budget", "words"),
    [
        ({"x": 2.5, "y": 0.0}, None, "neither a seed nor certified"),
        ({"x": 2.5, "y": 0.0}, 0, "neither a seed nor certified"),
        ({"x": 0.05, "y": 0.0}, 0, "max_violations allows no more risk"),
        ({"x": 3.2, "y": 0.0}, None, "outside the ranges"),
        (SEED | {"z": 1.0}, None, "Unknown parameter 'z'"),
    ],
)
def test_an_enqueued_trial_is_refused_unless_the_gate_passes_it(setting, budget, words):
    machine, study = Machine(), study_for(storage := optuna.storages.InMemoryStorage())
    study.optimize(machine.objective(), 8)
    study = study_for(storage, max_violations=budget)
    study.enqueue_trial(setting)
    with pytest.raises(InputError, match=f"trial 8 is refused: .*{words}"):
        study.optimize(machine.objective(), 1, catch=Exception)
    assert study.trials[8].state == TrialState.FAIL
    allowed = SEED if budget == 0 else {"x": 0.05, "y": 0.0}
    study.enqueue_trial(allowed)
    study.optimize(machine.objective(), 1)
    assert machine.ran[8:] == [allowed]
    assert record(study) == [(each, "complete") for each in machine.ran]


def test_a_retry_passes_the_gate_too(storage):
    machine, study, retry = Machine(), study_for(storage), RetryHeartbeatStaleTrialCallback()

    def interrupted(trial):
        for draw in DRAW.values():
            draw(trial)
        raise KeyboardInterrupt

    with pytest.warns(StudyWarning), pytest.raises(KeyboardInterrupt):
        study.optimize(interrupted, 1)
    retry(study, study.trials[0])
    machine.cliff = -1
    study.optimize(machine.objective(), 1, catch=Trip)
    assert record(study) == [(SEED, "retry"), (SEED, "failed")]
    retry(study, study.trials[1])
    with pytest.raises(InputError, match="bars it"):
        study.optimize(machine.objective(), 1)
    assert len(machine.ran) == 1


def test_a_retry_is_not_credited_with_the_readings_that_it_inherits():
    machine, study = Machine(), study_for()
    with pytest.raises(InputError, match="inherits the constraints' values"):
        study.optimize(machine.objective(), 2, callbacks=[RetryHeartbeatStaleTrialCallback()])
    assert record(study) == [(SEED, "complete")]


@pytest.mark.parametrize("ending", [None, math.nan, optuna.TrialPruned, Trip])
def test_a_value_that_the_objective_did_not_take_is_never_credited(ending, storage):
    machine, study = Machine(), study_for(storage)

    def objective(trial):
        value = machine.objective(y=0.1)(trial) if ending is not math.nan else DRAW["x"](trial) * ending
        if isinstance(ending, type):
            raise ending
        return value

    advice = r"ran without taking y.*correct\(study, \[0\], params=\{'y': \.\.\.\}\)"
    expect, kind = (pytest.warns, StudyWarning) if ending is math.nan else (pytest.raises, InputError)
    with expect(kind, match=advice):
        study.optimize(objective, 5, catch=Exception)
    assert len(study.trials) == 1
    study = study_for(storage, so_far={"y": 0.7})
    for blocked in (gate, lambda study: study.optimize(machine.objective(), 1)):
        with pytest.raises(InputError, match=advice):
            blocked(study)
    assert len(machine.ran) <= 1
    study.sampler.correct(study, [0], params={"y": 0.1})
    assert [params for params, _ in record(study_for(storage))] == [{"x": 0.0, "y": 0.1}]


@pytest.mark.parametrize(
    ("trials", "correction", "words"),
    [
        (0, {}, "names nothing"),
        (7, {"tripped": True}, "no finished trial 7"),
        (0, {"params": {"z": 1}}, "Unknown parameter 'z'"),
        ([0, 1], {"tripped": True}, r"trials \[1\] ran without taking x, y"),
    ],
)
def test_a_bad_correction_changes_nothing(trials, correction, words):
    study = study_for()
    study.optimize(Machine().objective(), 1)
    study.tell(study.ask(), state=TrialState.FAIL)
    with pytest.raises(InputError, match=words):
        study.sampler.correct(study, trials, **correction)
    assert record(study) == [(SEED, "complete")]


def test_trials_from_before_a_parameter_was_added_are_kept_given_its_value(tmp_path):
    machine, storage = Machine(cliff=0.3), f"sqlite:///{tmp_path}/o.db"
    study = study_for(storage, {"x": SPACE["x"]}, [{"x": 0.0}], max_violations=1)
    study.optimize(machine.objective(y=0.0), 12, catch=Trip)
    assert left(study) == 0
    with pytest.raises(InputError, match=r"have no value of y.*so_far=\{'y': \.\.\.\}"):
        study_for(storage, max_violations=1).optimize(machine.objective(), 1)
    study = study_for(storage, max_violations=1, so_far={"y": 0.0})
    study.optimize(machine.objective(), 3)
    assert [params for params, _ in record(study)] == machine.ran
    assert all(setting in machine.ran[:12] for setting in machine.ran[12:])
    assert left(study) == 0


@pytest.mark.parametrize("names", [["x"], ["x", "Y"]])
def test_dropping_or_renaming_a_parameter_is_refused(names):
    study_for(storage := optuna.storages.InMemoryStorage()).optimize(Machine().objective(), 2)
    study = study_for(storage, dict.fromkeys(names, SPACE["x"]), [dict.fromkeys(names, 0.0)])
    with pytest.raises(InputError, match=r"trials \[0, 1\] ran with y, which search_space lacks"):
        study.optimize(DRAW["x"], 1)


def test_renaming_a_limit_does_not_bring_the_budget_back():
    study = study_for(storage := optuna.storages.InMemoryStorage(), max_violations=1)
    study.add_trial(
        optuna.create_trial(
            params={"x": 2.0, "y": 0.0}, distributions=SPACE, value=0, system_attrs={"constraints:g": 3.0}
        )
    )
    assert left(study) == left(study_for(storage, limits=["h"], max_violations=1)) == 0


@pytest.mark.parametrize(
    "typo",
    [
        lambda trial: trial.suggest_float("x", 1e-3, 3, log=True),
        lambda trial: trial.suggest_float("x", -3, 3, log=True),
        lambda trial: trial.suggest_int("x", -3, 3),
        lambda trial: trial.sugest_float("x", -3, 3),
    ],
)
def test_a_typo_before_the_first_draw_is_blameless(typo):
    machine, study = Machine(), study_for(max_violations=1)
    with pytest.raises((ValueError, AttributeError)):
        study.optimize(machine.objective(x=typo), 1)
    study.optimize(machine.objective(), 1)
    assert record(study) == [(SEED, "complete")]


@pytest.mark.parametrize("y", [lambda trial: trial.suggest_float("y", 1e-3, 1, log=True), 0.1])
def test_a_failure_between_draws_is_no_trip_but_stops_the_loop_since_it_may_be_one(y):
    study = study_for(max_violations=1)
    with pytest.warns(StudyWarning, match=r"before it had suggested y.*tripped=True, params="):
        study.optimize(Machine(cliff=-1).objective(y=y), 5, catch=Exception)
    assert (len(study.trials), record(study)) == (1, [])
    study.sampler.correct(study, 0, tripped=True, params={"y": 0.1})
    assert record(study) == [({"x": 0.0, "y": 0.1}, "failed")]


def test_pruning_between_draws_stops_the_loop_since_the_machine_may_have_run():
    def objective(trial):
        DRAW["x"](trial)
        raise optuna.TrialPruned

    with pytest.warns(StudyWarning, match="before it had suggested y"):
        (study := study_for()).optimize(objective, 5)
    assert (len(study.trials), record(study)) == (1, [])


@pytest.mark.parametrize("by_hand", [False, True])
def test_ctrl_c_is_no_trip_unless_the_operator_says_so(by_hand, storage):
    machine, study = Machine(), study_for(storage, pruner=optuna.pruners.HyperbandPruner(), max_violations=1)

    def objective(trial):
        for draw in DRAW.values():
            draw(trial)
        raise KeyboardInterrupt

    def run_until_interrupted():
        try:
            objective(study.ask()) if by_hand else study.optimize(objective, 1)
        except KeyboardInterrupt:
            study.tell(0, state=TrialState.FAIL, skip_if_finished=True)

    with pytest.warns(StudyWarning, match=r"misbehaving.*sampler\.correct\(study, 0, tripped=True\)"):
        run_until_interrupted()
    study = study_for(storage, max_violations=1)
    study.optimize(machine.objective(), 1)
    assert (machine.ran, left(study)) == ([SEED], 1)
    study.sampler.correct(study, 0, tripped=True)
    assert left(study) == left(study_for(storage, max_violations=1)) == 0


def test_a_violation_before_ctrl_c_counts_and_a_trip_can_be_taken_back():
    study = study_for(max_violations=2)
    with pytest.raises(Trip, match=r"correct\(study, 0, tripped=False\)"):
        study.optimize(Machine(cliff=-1).objective(), 1)
    study.sampler.correct(study, 0, tripped=False)

    def objective(trial):
        trial.set_constraint("g", DRAW["x"](trial) + DRAW["y"](trial) + 5)
        raise KeyboardInterrupt

    with pytest.warns(StudyWarning), pytest.raises(KeyboardInterrupt):
        study.optimize(objective, 1)
    assert (record(study), left(study)) == ([(SEED, "retry"), (SEED, "complete")], 1)


@pytest.mark.parametrize("fixed", [{"x": 2.0}, {"y": 0.0}, {"x": 2.0, "y": 0.0}])
def test_a_partial_fixed_sampler_is_refused_with_no_trip(fixed):
    machine, study = Machine(), study_for()
    ours, study.sampler = study.sampler, PartialFixedSampler(fixed, study.sampler)
    with pytest.raises(InputError, match="PartialFixedSampler, chooses"):
        study.optimize(machine.objective(), 1)
    study.sampler = ours
    study.optimize(machine.objective(), 1)
    assert record(study) == [(SEED, "complete")]
    assert machine.ran == [SEED]


@pytest.mark.parametrize("enqueued", [False, True])
def test_the_budget_holds_when_two_workers_ask_at_one_instant(enqueued, tmp_path, monkeypatch):
    path, machine = f"sqlite:///{tmp_path}/o.db", Machine()
    first, second = (study_for(path, max_violations=1) for _ in range(2))
    first.optimize(machine.objective(), 8)
    write, asked = first._storage.set_trial_system_attr, []

    def late_write(trial_id, key, value):
        """The second worker asks after the first has decided, and before it has said so."""
        if key == "safebo:suggested" and not asked:
            asked.append(second.ask(SPACE).params)
        write(trial_id, key, value)

    monkeypatch.setattr(first._storage, "set_trial_system_attr", late_write)
    if enqueued:
        first.enqueue_trial({"x": 0.05, "y": 0.0})
    with pytest.raises(InputError, match="no more risk") if enqueued else contextlib.nullcontext():
        asked.append(first.ask(SPACE).params)
    assert [setting in machine.ran for setting in asked] == [False, True][: len(asked)]
    for study in (first, second):
        assert sorted(each.params["x"] for each in gate(study).pending) == sorted(each["x"] for each in asked)


def test_threads_share_a_sampler():
    machine, study = Machine(cliff=0.3), study_for(max_violations=1)
    study.optimize(machine.objective(), 16, n_jobs=3, catch=Trip)
    assert sorted(params["x"] for params, _ in record(study)) == sorted(each["x"] for each in machine.ran)
    assert sum(setting["x"] > 0.3 for setting in machine.ran) <= 1


def test_a_database_of_the_first_release_opens():
    study = study_for(max_violations=2)
    for state, params, marks in (
        (TrialState.COMPLETE, SEED, {"constraints:g": -1.0}),
        (TrialState.FAIL, {"x": 0.1}, {"safebo:suggested": {"x": 0.1, "y": 0.0}, "safebo:refused": "y"}),
        (TrialState.FAIL, {"x": 0.2, "y": 0.0}, {}),
        (TrialState.RUNNING, {}, {"safebo:suggested": {"x": -0.1, "y": 0.0}}),
    ):
        study.add_trial(
            optuna.create_trial(
                state=state,
                params=params,
                distributions={name: SPACE[name] for name in params},
                value=4.0 if state == TrialState.COMPLETE else None,
                system_attrs={"safebo:suggested": params} | marks,
            )
        )
    assert [(params["x"], state) for params, state in record(study)] == [
        (0.0, "complete"),
        (0.2, "failed"),
        (-0.1, "pending"),
    ]


ACTS = ["run"] * 6 + [
    "skip",
    "fix",
    "rename",
    "enqueue",
    "prune early",
    "prune",
    "typo",
    "raise",
    "interrupt",
]


def objective_that_does(act, machine, draw):
    """`draw` is a source of randomness. The machine's list gets the trial's true outcome, too."""
    name, value = draw.choice("xy"), round(draw.uniform(-1, 1), 2)

    def fail(kind):
        raise kind

    odd_draw = {
        "skip": value,
        "fix": lambda trial: trial.suggest_float(name, value, value),
        "rename": lambda trial: trial.suggest_float(name.upper(), -1, value if name == "x" else -1),
        "prune early": lambda trial: fail(optuna.TrialPruned),
        "typo": lambda trial: trial.suggest_float(name, 0.1, 1, log=True),
    }
    ending = {"prune": optuna.TrialPruned, "raise": Trip, "interrupt": KeyboardInterrupt}

    def objective(trial):
        draws = DRAW | ({name: odd_draw[act]} if act in odd_draw else {})
        setting = {key: each(trial) if callable(each) else each for key, each in draws.items()}
        machine.was_certified = gate(trial.study).predict(setting).safe[0]
        # Beyond a cliff that no model could foresee, the limit is broken.
        margin = setting["x"] ** 2 - 1 + 2 * (setting["x"] > machine.cliff)
        is_read = act not in ending or (act != "raise" and draw.random() < 0.5)
        is_harm = act == "raise" or (is_read and margin > 0)
        machine.ran.append((setting, is_harm, margin if is_read else None))
        if is_read:
            trial.set_constraint("g", margin)
        return fail(ending[act]) if act in ending else (setting["x"] - 2) ** 2

    return objective, name


def play(seed, storage, rounds=20):
    """Check every promise after every trial. Returns how often each act ran, or was stopped."""
    draw, counts = random.Random(seed), collections.Counter()
    machine, budget = Machine(cliff=draw.uniform(0.05, 0.5)), draw.choice([0, 1, 2, 3])
    study = study_for(storage, max_violations=budget, seed=seed)
    study.optimize(objective_that_does("run", machine, draw)[0], 1)
    for _ in range(rounds):
        act, before = draw.choice(ACTS), list(machine.ran)
        if draw.random() < 0.1:
            study = study_for(storage, max_violations=budget, seed=seed)
        if act == "enqueue":
            near = draw.choice(before)[0]
            study.enqueue_trial(near | {"x": near["x"] + draw.choice([0, 0.01, 1.5])})
        objective, name = objective_that_does(act, machine, draw)
        first = len(study.trials) - (act == "enqueue")
        with contextlib.suppress(SafeBOError, KeyboardInterrupt):
            study.optimize(objective, 5 if act == "skip" else 1, catch=Exception)
        has_run = len(machine.ran) > len(before)
        counts[act, has_run] += 1
        assert len(machine.ran) <= len(before) + 1
        assert not (has_run and act in ("fix", "rename", "prune early", "typo"))
        if has_run and act == "skip":
            assert len(study.trials) == first + 1
            with pytest.raises(InputError, match="ran without taking"):
                study_for(storage).optimize(objective, 1)
            assert len(machine.ran) == len(before) + 1
            study.sampler.correct(study, first, params={name: machine.ran[-1][0][name]})
        elif has_run:
            setting, is_spent = machine.ran[-1][0], sum(is_harm for _, is_harm, _ in before) >= budget
            assert machine.was_certified
            read_inside = [each for each, _, margin in before if margin is not None and margin <= 0]
            assert not is_spent or setting in [SEED, *read_inside]
            counts["with the budget spent", True] += is_spent
        assert [
            (
                each.params,
                bool(each.violations) or (each.state == "failed" and not each.retry),
                each.readings.get("g"),
            )
            for each in gate(study).trials
        ] == machine.ran
    assert left(study) == max(0, budget - sum(is_harm for _, is_harm, _ in machine.ran))
    return counts


def test_the_gates_record_is_what_ran_whatever_the_objective_does(tmp_path):
    counts = collections.Counter()
    with warnings.catch_warnings(action="ignore", category=StudyWarning):
        for seed in range(16):
            counts += play(
                seed, optuna.storages.InMemoryStorage() if seed else f"sqlite:///{tmp_path}/{seed}.db"
            )
    for act in ("run", "skip", "enqueue", "prune", "raise", "interrupt", "with the budget spent"):
        assert counts[act, True] >= 2, act
    for act in ("fix", "rename", "enqueue", "prune early", "typo"):
        assert counts[act, False] >= 2, act
