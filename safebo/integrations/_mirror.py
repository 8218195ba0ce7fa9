"""What the machine ran according to Optuna's storage, and a study in memory that follows it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from safebo.errors import InputError
from safebo.integrations._shared import readings_from, warn
from safebo.problem.specification import Specification
from safebo.problem.values import Setting, located
from safebo.study import Study, StudyWarning

# These are stored in users' databases, so they must keep their meaning. All but the last are a trial's
# system attributes, and one that is None counts as absent.
BEGUN = "safebo:begun"  # The trial's own number, which tells its marks from those that a retry inherits.
SUGGESTED = "safebo:suggested"  # The setting that the gate passed.
REFUSED = "safebo:refused"  # The parameter whose value the objective was refused.
SKIPPED = "safebo:skipped"  # The parameters that it ran without having drawn.
NOT_RUN = "safebo:not_run"  # It ended before the objective had the whole setting.
INTERRUPTED = "safebo:interrupted"  # It failed by Ctrl-C.
_CORRECTED = (
    "safebo:corrected:{}"  # The study's attribute, by trial number, since a finished trial is frozen.
)


class Run(NamedTuple):
    """One of Optuna's trials, as the gate counts it."""

    params: Setting
    outcome: Literal["pending", "read", "trip", "blameless"] = "pending"
    readings: Mapping[str, float | None] | None = None


def has_run(trial: FrozenTrial, state: TrialState) -> bool:
    """Whether a trial reported anything, which shows that the machine ran."""
    return state == TrialState.COMPLETE or bool(trial.constraints or trial.intermediate_values)


def observed(specification: Specification, trial: FrozenTrial, *, is_strict: bool = False) -> dict[str, Any]:
    """The observables among a trial's attributes. A finished trial is frozen, so a faulty one is left out."""
    found = {}
    for name in (each.name for each in specification.observables):
        try:
            if name not in trial.user_attrs:
                raise InputError(f"{name} is missing. Call trial.set_user_attr({name!r}, value).")
            readings_from(specification, {name: trial.user_attrs[name]})
            found[name] = trial.user_attrs[name]
        except InputError:
            if is_strict:
                raise
    return found


def blanks(names: Sequence[str]) -> str:
    """`{'ki': ...}`, for the user to fill in."""
    return "{" + ", ".join(f"{name!r}: ..." for name in names) + "}"


class Mirror:
    """A study in memory that follows the trials in Optuna's storage, whoever ran them."""

    def __init__(self, new_study: Callable[[], Study], followed: optuna.Study, so_far: Setting) -> None:
        self.storage, self.study_id = followed._storage, followed._study_id
        self._new_study, self._so_far = new_study, so_far
        self._start()
        self._specification = self.study._specification
        self._names = self._specification.parameters.keys()

    def _start(self) -> None:
        self.study = self._new_study()
        # By Optuna's number, what the study holds of each trial, and under which id.
        self._held: dict[int, Run] = {}
        self._ids: dict[int, int] = {}
        self._just_opened: int | None = None

    def catch_up(self) -> None:
        self._follow(self._runs())

    def open(self, trial: FrozenTrial, wanted: Setting | None = None) -> Setting:
        """Have the gate choose a trial's setting, or pass the `wanted` one, and tell the other workers."""

        def decide(others: dict[int, Run]) -> tuple[Setting, list[StudyWarning]]:
            self._follow(others)
            if wanted is None:
                reply = self.study._service.ask()
                pending, alarms = reply.value[0], reply.alarms or []
            else:
                pending, alarms = self.study._service.admit(wanted).value, []
            setting = wanted or pending.params
            self._held[trial.number], self._ids[trial.number] = Run(setting), pending.id
            self._just_opened = trial.number
            self.storage.set_trial_system_attr(trial._trial_id, SUGGESTED, dict(setting))
            return setting, alarms

        setting, alarms = decide(others := self._runs(without=trial.number))
        # Optuna's storage has no transactions. But each worker writes its claim and then looks again, so of
        # any two, at least one sees the other's claim and counts it against the budget.
        if (now := self._runs(without=trial.number)) != others:
            setting, alarms = decide(now)
        warn(alarms)  # Last of all, since the user may have made warnings into errors.
        return setting

    def close(
        self, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> tuple[list[StudyWarning], Run | None]:
        """Take in a trial that Optuna is about to store as finished. Returns its alarms, and what it ran."""
        run = self._run(trial, state, values, {})
        if run is None:
            return [], None  # If the study holds it as pending, the next catching up drops it.
        self._require_known({trial.number: trial}, {trial.number: run})
        return self._follow(self._runs(without=trial.number) | {trial.number: run})[trial.number], run

    def correct(self, numbers: Sequence[int], correction: dict[str, Any]) -> None:
        finished = {each.number: each for each in self._trials() if each.state.is_finished()}
        earlier, merged, runs = self.storage.get_study_system_attrs(self.study_id), {}, {}
        for number in numbers:
            if number not in finished:
                raise InputError(
                    f"There is no finished trial {number!r}. Close a running one with study.tell first."
                )
            key, trial = _CORRECTED.format(number), finished[number]
            old = earlier.get(key, {"params": {}})
            merged[key] = old | correction | {"params": old["params"] | correction["params"]}
            if run := self._run(trial, trial.state, trial.values, merged[key]):
                runs[number] = run
        self._require_known(finished, runs)
        for key, value in merged.items():
            self.storage.set_study_system_attr(self.study_id, key, value)

    def _trials(self) -> list[FrozenTrial]:
        # A pruner may show a sampler only some of the trials, and the gate has to know them all.
        return self.storage.get_all_trials(self.study_id, deepcopy=False)

    def _runs(self, without: int | None = None) -> dict[int, Run]:
        trials = {trial.number: trial for trial in self._trials() if trial.number != without}
        stored, runs = self.storage.get_study_system_attrs(self.study_id), {}
        for number, trial in trials.items():
            held = self._held.get(number)
            if held and held.outcome != "pending" and not trial.state.is_finished():
                runs[number] = held  # Another thread has closed it, and Optuna is about to.
            elif run := self._run(
                trial, trial.state, trial.values, stored.get(_CORRECTED.format(number), {})
            ):
                runs[number] = run
        self._require_known(trials, runs)
        return runs

    def _run(
        self,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
        correction: dict[str, Any],
    ) -> Run | None:
        """What a trial ran, as far as that is known, or None if it did not run."""
        marks, outputs = trial.system_attrs, self._specification.outputs
        suggested, skipped = marks.get(SUGGESTED) or {}, marks.get(SKIPPED) or ()
        # `so_far` is for trials from before a parameter was added, and not for those that ignored it.
        before = {name: each for name, each in self._so_far.items() if name not in (*suggested, *skipped)}
        if not state.is_finished():
            claim = suggested or (trial.params if trial.params.keys() == self._names else None)
            is_under_way = state == TrialState.RUNNING and not marks.get(REFUSED)
            return Run(before | claim) if claim and is_under_way else None
        # Optuna stores even a value that the objective was refused.
        drawn = {} if marks.get(REFUSED) else trial.params
        has_setting = drawn and (state == TrialState.FAIL or suggested.keys() <= drawn.keys())
        ran = not marks.get(NOT_RUN) and (skipped or has_run(trial, state) or has_setting)
        if not (ran or correction.get("tripped")):
            return None
        params = before | drawn | correction.get("params", {})
        # A pruned trial's value is that of an unfinished run.
        finished = values if values and state == TrialState.COMPLETE else ()
        listed = [output.name for output in outputs if output.sides or output.direction]
        results: dict[str, Any] = {key: each for key, each in trial.constraints.items() if key in listed}
        names = [each.name for each in self._specification.objectives]
        results |= dict.fromkeys(names) | dict(zip(names, finished, strict=False))
        results |= observed(self._specification, trial)
        readings = readings_from(self._specification, results)
        tripped = (
            (state == TrialState.FAIL and not marks.get(INTERRUPTED))
            or (
                readings is None and (state == TrialState.COMPLETE or bool(trial.constraints.keys() & listed))
            )
            # Or else renaming a limit would bring back the budget that was spent on it.
            or any(each > 0 for key, each in trial.constraints.items() if key not in listed)
        )
        if correction.get("tripped", tripped):
            return Run(params, "trip")
        if readings is not None:
            return Run(params, "read", readings)
        return Run(params, "blameless") if params.keys() == self._names else None

    def _require_known(self, trials: Mapping[int, FrozenTrial], runs: Mapping[int, Run]) -> None:
        """Without a trial's whole setting, its readings would be credited wrongly, or its harm forgotten."""
        unknown = {number: run for number, run in runs.items() if run.params.keys() != self._names}
        if not unknown:
            return
        number, run = next(iter(unknown.items()))
        alike = [each for each, other in unknown.items() if other.params.keys() == run.params.keys()]
        if extra := sorted(run.params.keys() - self._names):
            raise InputError(
                f"Optuna's trials {alike} ran with {', '.join(extra)}, which search_space lacks. Keep each "
                "parameter under its old name; to hold one still, give it a range of one value."
            )
        missing, marks = [name for name in self._names if name not in run.params], trials[number].system_attrs
        values = blanks(missing)
        if marks.get(SKIPPED) or marks.get(NOT_RUN) or (marks.get(SUGGESTED) or {}).keys() & missing:
            raise InputError(
                f"Optuna's trials {alike} ran without taking {', '.join(missing)} from the sampler, so the "
                "gate neither passed their setting nor knows it. Check the machine, make the objective "
                "suggest every parameter in every trial, and say what ran with sampler.correct(study, "
                f"{alike}, params={values}). For one that failed before it ran, give tripped=False instead."
            )
        raise InputError(
            f"Optuna's trials {alike} have no value of {', '.join(missing)}, and the gate must not forget "
            f"them. Give the value that they ran with, as SafeSampler(..., so_far={values})."
        )

    def _follow(self, runs: Mapping[int, Run]) -> dict[int, list[StudyWarning]]:
        """Make the study hold these runs. Returns the alarms that each has just raised."""
        if self._just_opened is not None and self._just_opened not in runs:
            self.study._service.undo()
            del self._held[self._just_opened], self._ids[self._just_opened]
        self._just_opened = None
        if any(
            (run := runs.get(number)) is None or held not in (run, Run(run.params))
            for number, held in self._held.items()
        ):
            self._start()  # The past has changed, which is rare.
        service = self.study._service
        alarms: dict[int, list[StudyWarning]] = {number: [] for number in runs}
        for number, run in sorted(runs.items()):
            if run == self._held.get(number):
                continue
            with located(f"Optuna's trial {number}"):
                if number not in self._ids:
                    self._ids[number] = service.enqueue(run.params).value.id
                    self._held[number] = Run(run.params)
                if run.outcome == "read":
                    alarms[number] = service.tell(self._ids[number], run.readings).alarms or []
                elif run.outcome != "pending":
                    reply = service.fail(self._ids[number], retry=run.outcome == "blameless")
                    alarms[number] = reply.alarms or []
            self._held[number] = run
        return alarms
