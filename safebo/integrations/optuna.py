"""A study as an Optuna sampler."""

from safebo._extras import require_extra

require_extra("optuna", "safebo.integrations.optuna", "optuna")

import contextlib
import dataclasses
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from safebo.errors import InputError, SafeBOError
from safebo.integrations._mirror import (
    BEGUN,
    INTERRUPTED,
    NOT_RUN,
    REFUSED,
    SKIPPED,
    SUGGESTED,
    Mirror,
    blanks,
    has_run,
    observed,
)
from safebo.integrations._shared import host_call, refuse_arguments, warn
from safebo.problem.values import Setting, by_name, describe, flag, listed, located, mapping, plain
from safebo.study import Choice, Constraint, NoSafeSettingError, Objective, Range, Study, StudyWarning

__all__ = ["SafeSampler"]

_NOT_TAKEN = {
    "storage": "Optuna's own storage holds the trials",
    "contexts": "Optuna has none",
    "parameters": "search_space states them",
    "candidates": "search_space states the parameters",
    "constraints": "limits states them",
}
_UNSTATED = Objective("objective value")
_TO_HOLD_STILL = "To hold a parameter still, give it a range of one value in search_space and in the seeds."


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
    if not all(isinstance(each.at_most, float) and each.at_most <= 0 for each in limit.elements()):
        raise InputError(
            f"Optuna's constraints hold at 0 or below, so {limit.name} needs at_most=0. Subtract the limit "
            "from the value that you give to set_constraint."
        )
    return limit


def _mark(study: optuna.Study, trial: FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


class _CheckedParams(dict[str, Any]):
    """A running trial's `params`, where Optuna puts each value just before the objective gets it.

    Optuna draws from a range of one value without asking the sampler, so this is the only place to refuse.
    """

    def __init__(self, params: Setting, check: Callable[[str, Any], None]) -> None:
        super().__init__(params)
        self._check = check

    def __setitem__(self, name: str, value: Any) -> None:
        self._check(name, value)
        super().__setitem__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class SafeSampler(optuna.samplers.BaseSampler):
    """Lets a trial run only at a seed, or at a setting that is certified for every constraint.

    The objective suggests every parameter before it moves the machine, and reports each constraint with
    `trial.set_constraint(key, value)`, which holds at 0 or below. A trial that then fails counts as a trip.
    The sampler keeps no state, so it resumes from Optuna's storage.

    Args:
        search_space: Every parameter, as one of Optuna's distributions, a `Range` or a `Choice`.
        limits: The constraints' keys; or, to state a prior, `Constraint(key, at_most=0, ...)`. One with a
            size has the keys `key[0]`, `key[1]`, ...
        safe_seeds: Settings that you vouch for.
        so_far: For each parameter that was added to `search_space`, the value that it had before.
        **study_arguments: As for `Study`: `risk`, `max_violations`, `rule`, `seed` and so on. An `objective`
            may state a prior or a formula; its direction is Optuna's. With several directions, it is a list
            in their order, and by default their names are Optuna's metric names. The objective reports each
            of the `observables` with `trial.set_user_attr(name, value)`.
    """

    def __init__(
        self,
        search_space: Mapping[str, BaseDistribution | Range | Choice],
        limits: Sequence[str | Constraint],
        safe_seeds: Sequence[Setting],
        *,
        so_far: Setting | None = None,
        **study_arguments: Any,
    ) -> None:
        refuse_arguments("SafeSampler", study_arguments, _NOT_TAKEN)
        stated = mapping("search_space", search_space, '{"kp": FloatDistribution(0, 20)}')
        self._parameters = {name: _axis(name, each) for name, each in stated.items()}
        self._constraints = list(map(_constraint, listed("limits", limits, "set_constraint's keys")))
        self._objective: Objective | Sequence[Objective] = study_arguments.pop("objective", None) or _UNSTATED
        self._seeds, self._arguments = safe_seeds, study_arguments
        self._so_far = self._checked_values("so_far", so_far)  # It builds a study, so any mistake shows now.
        self._mirror: Mirror | None = None
        self._lock = threading.RLock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_mirror": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Optuna's manual saves samplers with pickle, and one from an earlier release has no `so_far`.
        vars(self).update({"_so_far": {}} | state, _lock=threading.RLock())

    def safe_study(self, study: optuna.Study) -> Study:
        """The `Study` that mirrors Optuna's, for `best`, `front`, `status` and `predict`. Only read from it.

        Prefer its `best()` to Optuna's `best_trial`, which is the luckiest reading and is not certified.
        """
        with self._mirror_of(study) as mirror:
            mirror.catch_up()
            return mirror.study

    def correct(
        self,
        study: optuna.Study,
        trials: int | Sequence[int],
        *,
        params: Setting | None = None,
        tripped: bool | None = None,
    ) -> None:
        """Say what really happened in finished trials. It is kept in Optuna's storage, beside them.

        Args:
            trials: A trial's number, or several.
            params: The values that the machine ran with, where the objective did not suggest them.
            tripped: Whether the machine tripped. A trip bars its setting, and counts in `max_violations`.
        """
        correction: dict[str, Any] = {"params": self._checked_values("params", params)}
        if tripped is not None:
            correction["tripped"] = flag("tripped", tripped)
        elif not params:
            raise InputError("The correction names nothing. Give params, or tripped=True or False.")
        numbers = [trials] if isinstance(plain(trials), int) else listed("trials", trials, "trials' numbers")
        with self._mirror_of(study) as mirror:
            mirror.correct(list(map(plain, numbers)), correction)

    def _new_study(self, objective: Objective | Sequence[Objective]) -> Study:
        return Study(self._parameters, objective, self._constraints, self._seeds, **self._arguments)

    def _objectives_of(self, study: optuna.Study) -> list[Objective]:
        count, stated = len(study.directions), self._objective
        if count > 1 and stated == _UNSTATED:
            stated = list(map(Objective, study.metric_names or [f"objective {at}" for at in range(count)]))
        stated = [stated] if isinstance(stated, Objective) else stated
        if len(stated) != count:
            raise InputError(
                f"Optuna's study has {count} directions, but SafeSampler's objective lists {len(stated)}. "
                "Give one for each, or leave it out."
            )
        minimized = (each == optuna.study.StudyDirection.MINIMIZE for each in study.directions)
        return [
            dataclasses.replace(each, minimize=flag) for each, flag in zip(stated, minimized, strict=True)
        ]

    def _checked_values(self, field: str, given: Any) -> Setting:
        axes = {axis.name: axis for axis in self._new_study(self._objective)._specification.space.axes}
        stated = mapping(field, {} if given is None else given, '{"ki": 0.1}')
        with located(field):
            named = by_name("parameter", stated, axes)
            return {name: axes[name].decode(axes[name].encode(value)) for name, value in named.items()}

    @contextlib.contextmanager
    def _mirror_of(self, study: optuna.Study) -> Iterator[Mirror]:
        with self._lock:
            mirror = self._mirror
            if mirror is None or mirror.storage is not study._storage or mirror.study_id != study._study_id:
                new_study = functools.partial(self._new_study, self._objectives_of(study))
                mirror = Mirror(new_study, study, self._so_far)
            self._mirror = mirror
            try:
                yield mirror
            except BaseException as error:
                if not isinstance(error, SafeBOError):  # An interruption may leave it half up to date.
                    self._mirror = None
                raise

    def before_trial(self, study: optuna.Study, trial: FrozenTrial) -> None:
        """Put an enqueued or retried trial to the gate, and have every value checked as it is drawn."""
        if trial.system_attrs.get(BEGUN) != trial.number:
            # After this write, `trial` is no longer the object that a storage in memory holds.
            _mark(study, trial, BEGUN, trial.number)
            # A retry inherits the marks of the trial that it repeats.
            for key in trial.system_attrs.keys() & {SUGGESTED, REFUSED, SKIPPED, INTERRUPTED, NOT_RUN}:
                _mark(study, trial, key, None)
            try:
                self._admit_enqueued(study, trial)
            except BaseException:
                # Optuna would leave it running for ever.
                _mark(study, trial, NOT_RUN, True)
                study._storage.set_trial_state_values(trial._trial_id, TrialState.FAIL)
                raise
        trial.params = _CheckedParams(trial.params, functools.partial(self._check_draw, study, trial))

    def _admit_enqueued(self, study: optuna.Study, trial: FrozenTrial) -> None:
        fixed = trial.system_attrs.get("fixed_params", {}) | trial.params
        if not fixed:
            return
        with located(f"The enqueued trial {trial.number} is refused"):
            fixed = {
                name: plain(each) for name, each in by_name("parameter", fixed, self._parameters).items()
            }
            if len(fixed) < len(self._parameters):
                raise InputError(
                    f"It fixes only {', '.join(sorted(fixed))}, and a mix of your values and the sampler's "
                    "is not certified. Enqueue every parameter, or none."
                )
            if trial.constraints:
                raise InputError(
                    "It inherits the constraints' values of the trial that it retries, and Optuna would keep "
                    "those in place of new readings. Use enqueue_trial to repeat the setting."
                )
            try:
                with self._mirror_of(study) as mirror:
                    mirror.open(trial, fixed)
            except NoSafeSettingError as error:
                raise InputError(f"{error} If you vouch for it, list it in safe_seeds.") from None

    def _passed_setting(self, study: optuna.Study, trial: FrozenTrial) -> Setting:
        """The setting that the gate has passed for a trial. It is chosen when it is first needed."""
        with self._mirror_of(study) as mirror:
            return study._storage.get_trial_system_attrs(trial._trial_id).get(SUGGESTED) or mirror.open(trial)

    def _check_draw(self, study: optuna.Study, trial: FrozenTrial, name: str, value: Any) -> None:
        distribution = trial.distributions[name]
        drawn = distribution.to_external_repr(distribution.to_internal_repr(value))
        try:
            if name not in self._parameters or drawn != self._passed_setting(study, trial)[name]:
                raise self._refusal(name, distribution)
        except BaseException:
            _mark(study, trial, REFUSED, name)  # Optuna has stored the value already.
            raise

    def _refusal(self, name: str, distribution: BaseDistribution) -> InputError:
        if name in self._parameters:
            return InputError(
                f"The objective asks for {name} from {distribution}, which leaves out the safe setting. Use "
                f"the same range and step in the objective and in search_space. {_TO_HOLD_STILL}"
            )
        return InputError(
            f"{name} is not in SafeSampler's search_space, so no value of it is certified. Add it there and "
            "to the seeds."
        )

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {name: _distribution(axis) for name, axis in self._parameters.items()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if held := [name for name in self._parameters if name not in search_space]:
            _mark(study, trial, REFUSED, held[0])
            raise InputError(
                f"A sampler around SafeSampler, such as PartialFixedSampler, chooses {', '.join(held)} past "
                f"the gate. Use SafeSampler alone. {_TO_HOLD_STILL}"
            )
        return dict(self._passed_setting(study, trial))

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        """Raises, since whatever it returned would bypass the gate."""
        _mark(study, trial, REFUSED, param_name)
        raise self._refusal(param_name, param_distribution)

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        """Record how the trial ended. What is raised here stops `optimize`, whatever its `catch` is."""
        try:
            with self._mirror_of(study):
                pass
        except InputError:
            return  # The objectives do not fit, and sampling has already said so.
        frame = host_call("optuna.study._optimize", "_run_trial")
        loop = frame.f_locals if frame else {}
        is_in_loop = "func_err" in loop and getattr(loop.get("trial"), "number", None) == trial.number
        error = loop["func_err"] if is_in_loop else sys.exception()
        warn(_mark_ending(study, trial, state, self._parameters, error, is_in_loop))
        try:
            self._record(study, trial, state, values)
        except InputError as refusal:
            if not (is_in_loop and state == TrialState.FAIL and error is None):
                raise
            # After an objective that returned NaN, Optuna would turn the error into an AssertionError.
            study.stop()
            warn([StudyWarning(str(refusal))])

    def _record(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        ended = study._storage.get_trial(trial._trial_id)
        with self._mirror_of(study) as mirror:
            alarms, run = mirror.close(ended, state, values)
        warn(alarms)
        if run is not None and run.params != trial.system_attrs.get(SUGGESTED):
            raise InputError(
                f"Trial {trial.number} ran at {describe(run.params)}, which the gate had not passed. It is "
                "recorded as it ran. Check the machine. Then suggest each parameter over its range in "
                "search_space, from the very trial that Optuna hands to the objective."
            )
        keys = {each.name for constraint in self._constraints for each in constraint.elements()}
        if state == TrialState.COMPLETE and keys != trial.constraints.keys():
            raise InputError(
                f"Trial {trial.number} set the constraints {sorted(trial.constraints)}, but limits lists "
                f"{sorted(keys)}. Call trial.set_constraint for each limit, and list each constraint."
            )
        if state == TrialState.COMPLETE:
            with located(f"Trial {trial.number} is recorded without an observable"):
                observed(mirror.study._specification, ended, is_strict=True)


def _mark_ending(
    study: optuna.Study,
    trial: FrozenTrial,
    state: TrialState,
    names: Iterable[str],
    error: BaseException | None,
    is_in_loop: bool,
) -> list[StudyWarning]:
    """Store what only this worker knows, since Optuna's state says FAIL for a trip, a typo and Ctrl-C.

    Args:
        error: What the objective raised, if that is known.
        is_in_loop: Whether `optimize` ran the trial. Then no error means that the objective returned.
    """
    has_failed, is_refused = state == TrialState.FAIL, trial.system_attrs.get(REFUSED)
    undrawn = [name for name in trial.system_attrs.get(SUGGESTED) or names if name not in trial.params]
    correct = f"sampler.correct(study, {trial.number}"

    if undrawn or is_refused:
        # An objective that returns NaN fails its trial, but it has run to its end.
        if has_run(trial, state) or (is_in_loop and error is None):
            _mark(study, trial, SKIPPED, undrawn or list(trial.params))
        else:
            _mark(study, trial, NOT_RUN, True)
            if is_refused or not trial.params:
                return []
            if is_in_loop:  # Or else pruning or `catch` could repeat a run that is never counted.
                study.stop()
            text = (
                f"Trial {trial.number} ended before it had suggested {', '.join(undrawn)}, so it counts as "
                f"not run. If the machine did run and trip, record that with {correct}, tripped=True, "
                f"params={blanks(undrawn)})."
            )
            return [StudyWarning(text)]
    if has_failed and isinstance(error, KeyboardInterrupt):
        _mark(study, trial, INTERRUPTED, True)
        text = (
            f"Trial {trial.number} was interrupted, which does not count as a trip, so its setting may run "
            f"again. If you stopped a misbehaving machine, record that with {correct}, tripped=True)."
        )
        return [StudyWarning(text)]
    if has_failed and error is not None:
        error.add_note(
            f"Trial {trial.number} counts as a trip. If its setting is not to blame, say so with {correct}, "
            "tripped=False)."
        )
    return []
