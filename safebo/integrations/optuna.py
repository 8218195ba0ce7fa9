"""A study as an Optuna sampler."""

from safebo._extras import require_extra

require_extra("optuna", "safebo.integrations.optuna", "optuna")

import dataclasses
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from safebo.errors import InputError
from safebo.integrations._shared import readings_from, refuse_arguments, warn
from safebo.problem.values import Setting, listed, located, mapping
from safebo.study import Choice, Constraint, Objective, Range, Study, StudyWarning

__all__ = ["SafeSampler"]

# These two are stored in Optuna's trials, so they must keep their meaning.
_SUGGESTED, _REFUSED = "safebo:suggested", "safebo:refused"
_NOT_TAKEN = {
    "storage": "Optuna's own storage holds the trials",
    "contexts": "Optuna has none",
    "parameters": "search_space states them",
    "candidates": "search_space states the parameters",
    "constraints": "limits states them",
}


def _axis(name: str, stated: Any) -> Range | Choice:
    if isinstance(stated, Range | Choice):
        return stated
    with located(f"search_space.{name}"):
        if isinstance(stated, CategoricalDistribution):
            return Choice(stated.choices)  # type: ignore[arg-type]
        if not isinstance(stated, FloatDistribution | IntDistribution):
            raise InputError(
                f"It is {stated!r:.60}. Give one of Optuna's distributions, a Range or a Choice."
            )
        integer = isinstance(stated, IntDistribution)
        is_stepped = stated.step is not None and not stated.single() and not (integer and stated.step == 1)
        steps = round((stated.high - stated.low) / (stated.step or 1)) + 1 if is_stepped else None
        return Range(stated.low, stated.high, steps=steps, log=stated.log, integer=integer)


def _distribution(axis: Range | Choice) -> BaseDistribution:
    if isinstance(axis, Choice):
        return CategoricalDistribution(axis.values)
    if axis.integer:
        return IntDistribution(int(axis.low), int(axis.high), log=axis.log)
    return FloatDistribution(axis.low, axis.high, log=axis.log)


def _constraint(limit: Any) -> Constraint:
    if not isinstance(limit, Constraint):
        return Constraint(limit, at_most=0)
    # With value - 0.1 reported and a limit of 0.1 stated here, the true limit would silently be 0.2.
    if limit.at_most is None or limit.at_most > 0:
        raise InputError(
            f"Optuna's constraints hold at 0 or below, so {limit.name} needs at_most=0. Subtract the limit "
            "from the value that you give to set_constraint."
        )
    return limit


class _Mirror:
    """A study in memory that follows the trials in Optuna's storage, whoever ran them."""

    def __init__(self, study: Study, followed: optuna.Study) -> None:
        self.study, self.storage, self.study_id = study, followed._storage, followed._study_id
        self.pending: dict[int, int] = {}  # The study's id for each of Optuna's running trials.
        self._closed: set[int] = set()

    def catch_up(self) -> None:
        # A pruner may show a sampler only some of the trials, and the gate has to know them all.
        for trial in self.storage.get_all_trials(self.study_id, deepcopy=False):
            self.follow(trial, trial.state, trial.values)

    def follow(
        self, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> list[StudyWarning]:
        if trial.number in self._closed:
            return []
        service, specification = self.study._service, self.study._specification
        known = trial.system_attrs.get(_SUGGESTED, {}) | trial.params
        if not all(name in known for name in specification.parameters):
            return []
        params = {name: known[name] for name in specification.parameters}
        with located(f"Optuna's trial {trial.number}"):
            if trial.number not in self.pending:
                self.pending[trial.number] = service.enqueue(params).value.id
            if not state.is_finished():
                return []
            # A pruned trial's value is that of an unfinished run.
            value = values[0] if values and state == TrialState.COMPLETE else None
            readings = readings_from(
                specification, trial.constraints | {specification.outputs[0].name: value}
            )
            if readings is None or state == TrialState.FAIL:
                is_blameless = _REFUSED in trial.system_attrs or (
                    state == TrialState.PRUNED and not trial.constraints
                )
                reply = service.fail(self.pending[trial.number], retry=is_blameless)
            else:
                reply = service.tell(self.pending[trial.number], readings, params=params)
        self._closed.add(trial.number)
        del self.pending[trial.number]
        return reply.alarms or []


class SafeSampler(optuna.samplers.BaseSampler):
    """Samples only seeds and settings that are certified for every constraint.

    The objective reports each constraint with `trial.set_constraint(key, value)`, and it holds at 0 or below.
    A failed trial counts as a trip. The sampler keeps no state, so it resumes from Optuna's storage.

    Args:
        search_space: Every parameter, as one of Optuna's distributions, a `Range` or a `Choice`.
        limits: The constraints' keys; or, to state a prior, `Constraint(key, at_most=0, ...)`.
        safe_seeds: Settings that you vouch for.
        **study_arguments: As for `Study`: `risk`, `max_violations`, `rule`, `seed` and so on. An `objective`
            may state a prior; its direction is Optuna's.
    """

    def __init__(
        self,
        search_space: Mapping[str, BaseDistribution | Range | Choice],
        limits: Sequence[str | Constraint],
        safe_seeds: Sequence[Setting],
        **study_arguments: Any,
    ) -> None:
        refuse_arguments("SafeSampler", study_arguments, _NOT_TAKEN)
        stated = mapping("search_space", search_space, '{"kp": FloatDistribution(0, 20)}')
        self._parameters = {name: _axis(name, each) for name, each in stated.items()}
        self._constraints = list(map(_constraint, listed("limits", limits, "set_constraint's keys")))
        self._objective: Objective = study_arguments.pop("objective", None) or Objective("objective value")
        self._seeds, self._arguments = safe_seeds, study_arguments
        self._new_study(self._objective)  # So that a mistake shows at once.
        self._mirror: _Mirror | None = None
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_mirror": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def safe_study(self, study: optuna.Study) -> Study:
        """The `Study` that mirrors Optuna's, for `best`, `status` and `predict`. Only read from it.

        Prefer its `best()` to Optuna's `best_trial`, which is the luckiest reading and is not certified.
        """
        with self._lock:
            return self._mirror_of(study).study

    def _new_study(self, objective: Objective) -> Study:
        return Study(self._parameters, objective, self._constraints, self._seeds, **self._arguments)

    def _mirror_of(self, study: optuna.Study) -> _Mirror:
        mirror = self._mirror
        if mirror is None or mirror.storage is not study._storage or mirror.study_id != study._study_id:
            if len(study.directions) > 1:
                raise InputError("SafeSampler takes one objective. Report the others with set_constraint.")
            minimize = study.direction == optuna.study.StudyDirection.MINIMIZE
            objective = dataclasses.replace(self._objective, minimize=minimize)
            mirror = self._mirror = _Mirror(self._new_study(objective), study)
        mirror.catch_up()
        return mirror

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {name: _distribution(axis) for name, axis in self._parameters.items()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if fixed := trial.system_attrs.get("fixed_params", {}).keys() & self._parameters.keys():
            if len(fixed) == len(self._parameters):
                return {}
            raise InputError(
                f"The enqueued trial fixes only {', '.join(sorted(fixed))}, and a mix of your values and the "
                "sampler's is not certified. Enqueue every parameter, or none."
            )
        with self._lock:
            mirror = self._mirror_of(study)
            asked = mirror.study.ask()
            mirror.pending[trial.number] = asked.id
            study._storage.set_trial_system_attr(trial._trial_id, _SUGGESTED, asked.params)
        return asked.params

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Raises, since whatever it returned would bypass the gate."""
        study._storage.set_trial_system_attr(trial._trial_id, _REFUSED, param_name)
        if param_name in self._parameters:
            raise InputError(
                f"The objective asks for {param_name} from {param_distribution}, which leaves out the safe "
                "setting. Use the same range and step in the objective and in search_space."
            )
        raise InputError(
            f"{param_name} is not in SafeSampler's search_space, so no value of it is certified. Add it "
            "there and to the seeds."
        )

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if len(study.directions) > 1:
            return  # Sampling has already said so.
        with self._lock:
            alarms = self._mirror_of(study).follow(trial, state, values)
        keys = {constraint.name for constraint in self._constraints}
        if state == TrialState.COMPLETE and keys != trial.constraints.keys():
            raise InputError(
                f"Trial {trial.number} set the constraints {sorted(trial.constraints)}, but limits lists "
                f"{sorted(keys)}. Call trial.set_constraint for each limit, and list each constraint."
            )
        warn(alarms)
