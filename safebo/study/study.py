"""Ask and tell on a real machine, in its own units."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias, TypeVar

from safebo._terminal import progress_bar
from safebo.confidence import Width
from safebo.errors import InputError, SafeBOError
from safebo.kernels import Kernel
from safebo.problem import values
from safebo.problem.outputs import Constraint, Objective, Observable
from safebo.problem.parameters import Choice, Inequality, Range
from safebo.problem.specification import ARGUMENTS, DEFAULT_RISK, Specification
from safebo.rules.base import RuleFunction
from safebo.safety import Certificate
from safebo.study.errors import StudyWarning
from safebo.study.files import is_table
from safebo.study.replies import Reply
from safebo.study.results import Best, Fitted, HistoryEntry, OutputModel, Prediction, StudyStatus, Trial
from safebo.study.service import Service
from safebo.study.summary import summary_html

_Value = TypeVar("_Value")
Path = str | os.PathLike[str]
Values = Mapping[str, Any]
Source: TypeAlias = "Callable[[dict[str, Any]], Values] | Iterable[Values] | Path | Study"


class Study:
    """Safe optimization of a real machine. Every suggestion is a seed, or is certified for every constraint.

    Args:
        parameters: A `Range` or a `Choice` for each name.
        objective: What to improve, or a list of two to four to trade against each other. Without one,
            the study explores the safe set.
        constraints: What must hold.
        safe_seeds: Settings that you vouch for. One that names no context is vouched for in all of them.
        candidates: In place of `parameters`, a list of all the settings.
        contexts: Inputs that the world sets, described as parameters are.
        storage: A file that keeps every event. The same call again resumes from it.
        rule: A name or an object. If none is given, a stored study keeps the one that it has.
        beta: The confidence bounds' width in standard deviations, or a `Width`.
        certificate: "confidence", "lipschitz" or "bounded-noise", or an object from `safebo.safety`. By
            default, the last of those for which the constraints state something.
        seed: Fixes every random choice.
        learn: Learn every output's prior, taking what it states as a first guess. Otherwise only those of
            outputs that leave out `noise_std` or `scale` are learned.
        risk: The accepted chance that one trial breaks a limit of a learned output.
        max_violations: After this many violations and failures, only settings known to be safe are suggested.
        inequalities: Limits on the parameters that are known beforehand, equalities among them.
        observables: Outputs that are modelled and shown, but have no limit: names, or `Observable` objects.
        sources: Simulators and earlier machines, by name. They steer the search as far as the readings bear
            them out, and certify nothing by themselves. Each is a function from a dict of the parameters and
            contexts to a dict of some outputs; or rows as for `add`; or another study, or its file. Rows
            are copied into the log, and so is whatever a function returns.
    """

    def __init__(
        self,
        parameters: Mapping[str, Range | Choice] | None = None,
        objective: Objective | Sequence[Objective] | None = None,
        constraints: Sequence[Constraint] = (),
        safe_seeds: Sequence[Values] = (),
        *,
        candidates: Sequence[Values] | None = None,
        contexts: Mapping[str, Range | Choice] | None = None,
        storage: Path | None = None,
        rule: str | RuleFunction | None = None,
        beta: float | Width = 3.0,
        certificate: str | Certificate | None = None,
        seed: int = 0,
        learn: bool = False,
        risk: float = DEFAULT_RISK,
        max_violations: int | None = None,
        inequalities: Sequence[Inequality] = (),
        observables: Sequence[str | Observable] = (),
        sources: Mapping[str, Source] | None = None,
    ) -> None:
        given = locals()
        arguments = {name: given[name] for name in ARGUMENTS} | {"sources": _plain_sources(sources)}
        self._service = Service.begin(arguments, storage)
        _warn(self._service.opening_alarms)

    @classmethod
    def _from_service(cls, service: Service) -> Self:
        study = cls.__new__(cls)
        study._service = service
        return study

    @classmethod
    def from_toml(cls, path: Path, *, storage: Path | None = None) -> Self:
        """A study from a file that mirrors the constructor."""
        service = Service.from_toml(path, storage)
        _warn(service.opening_alarms)
        return cls._from_service(service)

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        rule: str | RuleFunction | None = None,
        kernels: Mapping[str, Kernel] | None = None,
        beta: Width | None = None,
        certificate: Certificate | None = None,
        sources: Mapping[str, Source] | None = None,
    ) -> Self:
        """Open a stored study. A file never runs code, so pass again any part of it that is your own.

        Without its function, a source still gives what it has returned so far.
        """
        own_code = {"rule": rule, "kernels": kernels, "beta": beta, "certificate": certificate}
        service = Service.load(path, _plain_sources(sources), **own_code)
        _warn(service.opening_alarms)
        return cls._from_service(service)

    @property
    def _specification(self) -> Specification:
        return self._service.specification

    @property
    def trials(self) -> list[Trial]:
        """Every trial that was not discarded, oldest first."""
        return self._service.trials().value

    @property
    def pending(self) -> list[Trial]:
        """The trials that were asked for and await `tell` or `fail`."""
        return self._service.pending().value

    def ask(self, context: Values | None = None, *, risk: float | None = None) -> Trial:
        """The next setting to try. It is stored before it is returned, and pending until it is told.

        If the study has come to repeat itself because it cannot move, this warns once, and says why.
        Any function among the sources is called first, a bounded number of times. If it fails, this warns.

        Args:
            context: The value of each context.
            risk: In place of the study's, for this trial alone: above 0 and below 0.5. It needs a learned
                constraint, and relaxes neither the reach, bars, trips nor the budget.

        Raises:
            NoSafeSettingError: If no setting passes the gate.
        """
        return _warned(self._service.ask(1, context, risk))[0]

    def ask_batch(
        self, size: int, context: Values | None = None, *, risk: float | None = None, same: Sequence[str] = ()
    ) -> list[Trial]:
        """Settings that are informative together, each certified without the others' readings.

        `same` names parameters that must have one value in the whole batch, which the study chooses.
        """
        return _warned(self._service.ask(size, context, risk, same))

    def tell(
        self,
        trial: Trial | int,
        readings: Values,
        *,
        params: Values | None = None,
        context: Values | None = None,
        noise_std: Values | None = None,
        notes: Values | None = None,
    ) -> Trial:
        """Store a pending trial's readings, and warn if they break a limit or contradict the model.

        Args:
            trial: The trial, or its id.
            readings: A number for each output, a list for one with a size, or None for one that was not
                read. An infinite reading beyond a limit fails the trial, as `fail` does.
            params: The values that the rig really had, where they differ from the suggestion.
            context: Likewise for the contexts. `readings` may hold either, too.
            noise_std: By output, the noise of this reading, where it is not the usual one.
            notes: Anything else worth keeping, by name. It is stored and exported, and never modelled.
        """
        return _warned(self._service.tell(trial, readings, params, context, noise_std, notes))

    def add(
        self,
        rows: Iterable[Values] | Values | Path,
        *,
        source: str | None = None,
        sheet: str | None = None,
        noise_std: Values | None = None,
        notes: Values | None = None,
    ) -> list[Trial]:
        """Store finished experiments as one batch.

        Args:
            rows: Flat dicts of parameters and readings, a data frame, a CSV file or a workbook. A dict may
                also hold its own "noise_std" and "notes".
            source: The rows are no trials, but come from the simulator or earlier machine of this name. They
                may give only some outputs, and may be another study's file. The result is then empty.
            sheet: Which sheet of a workbook to read.
            noise_std: As in `tell`, for every row.
            notes: As in `tell`, for every row.
        """
        if source is not None:
            if noise_std is not None or notes is not None:
                raise InputError("noise_std and notes describe trials. Leave them out for a source.")
            _warned(self._service.add_to_source(source, _plain_source(rows), sheet))
            return []
        if is_table(rows):
            return _warned(self._service.add_table(rows, sheet, noise_std, notes))
        if sheet is not None:
            raise InputError("sheet is given, but the rows are not a workbook. Leave it out.")
        return _warned(self._service.add(rows, noise_std, notes))

    def queries(self, source: str, context: Values | None = None) -> list[dict[str, Any]]:
        """The settings at which a simulator that you run yourself would help the next suggestion.

        Give its results to `add(rows, source=)`, with None where it failed, and repeat until none are left.
        """
        return self._service.queries(source, context).value

    def fail(
        self,
        trial: Trial | int,
        retry: bool = False,
        *,
        notes: Values | None = None,
        readings: Values | None = None,
        params: Values | None = None,
        context: Values | None = None,
    ) -> Trial:
        """Close a pending trial that did not finish. Unless `retry`, its setting is barred.

        `params` and `context` are as in `tell`. Any `readings` are kept on record, and never modelled.
        """
        if trial is None:
            raise InputError("The trial is None. Give the trial that failed, or its id.")
        reply = self._service.fail(trial, retry, notes, readings=readings, params=params, context=context)
        return _warned(reply)

    def add_seed(self, seed: Values) -> None:
        """Vouch for one more setting. It is suggested next, unless it has been read."""
        self._service.add_seed(seed)

    def correct(
        self,
        trial: Trial | int,
        readings: Values | None = None,
        params: Values | None = None,
        *,
        context: Values | None = None,
        noise_std: Values | None = None,
        notes: Values | None = None,
        retry: bool | None = None,
    ) -> Trial:
        """Mend a past trial. The arguments are those of `tell`, and whatever they do not name is kept.

        Later trials stay, and the old values stay in the log. Readings make a failed trial complete.
        With `retry`, the trial is a failed one instead, with the blame that `fail` would give it.
        """
        return _warned(self._service.correct(trial, readings, params, context, noise_std, notes, retry=retry))

    def discard(self, trial: Trial | int) -> None:
        """Drop any trial, with whatever it taught the model and any bar that it caused. The log keeps it."""
        _warned(self._service.discard(trial))

    def amend(self, *, so_far: Values | None = None, **arguments: Any) -> None:
        """Change some of the constructor's arguments from now on. Each one given replaces the old one whole.

        Args:
            so_far: For each new parameter or context, the value that it had in the trials so far.
            arguments: Any of the constructor's, except `storage`.
        """
        if "sources" in arguments:
            arguments["sources"] = _plain_sources(arguments["sources"])
        _warned(self._service.amend(arguments, so_far))

    def mark_change(self) -> None:
        """Say that the machine is no longer what it was, so that earlier readings certify nothing."""
        _warned(self._service.mark_change())

    def undo(self) -> str:
        """Take back the latest change of any kind, and say which. The log keeps both.

        What a source's function has returned is no change, and stays.
        """
        return _warned(self._service.undo())

    def history(self) -> list[HistoryEntry]:
        """Every change since the study was created, oldest first, with those that were undone."""
        return self._service.history().value

    def fit(self, *, noise: bool = False) -> dict[str, Fitted]:
        """Fit the lengthscales and scale of each fixed prior, and its noise if asked, and restart the bounds.

        This voids the theory's guarantee, which assumes a kernel that was fixed before the readings.
        """
        return _warned(self._service.fit(noise))

    def model(self) -> dict[str, OutputModel]:
        """By output, each parameter's effect, each source's trust, and the prior's numbers in its units."""
        return self._service.model().value

    def predict(self, points: Iterable[Values | Trial] | Values, context: Values | None = None) -> Prediction:
        """The model's view of any settings: a list of dicts or trials, one dict, or a dict of columns."""
        return self._service.predict(points, context).value

    def best(
        self,
        context: Values | None = None,
        *,
        risk: float | None = None,
        subject_to: Sequence[Constraint] = (),
    ) -> Best:
        """The safe setting whose objective has the best confidence bound. It need not have been tried.

        Args:
            risk: As in `ask`. The bounds of learned outputs are then quantiles at that risk.
            subject_to: More limits, on any outputs, which the confidence bounds must keep. They hold for this
                call alone. Of several objectives, they must name all but the one to improve.

        Raises:
            NoSafeSettingError: If no certified setting meets them.
        """
        return self._service.best(context, risk, subject_to).value

    def front(self, context: Values | None = None, *, risk: float | None = None) -> list[Best]:
        """Certified settings of which none is expected to beat another in every objective.

        They run from the best in the first objective to the worst, and need not have been tried.
        """
        return self._service.front(context, risk).value

    def status(self, context: Values | None = None, *, tolerance: float | None = None) -> StudyStatus:
        """Whether the study is progressing, has converged or is stuck, and why.

        Args:
            context: By default, that of the newest trial.
            tolerance: The gain in the objective that no longer matters. By default 1% of the gain so far, or
                its noise divided by √20 if that is more. With several objectives, a share of the hypervolume.
        """
        return self._service.status(context, tolerance).value

    def optimize(
        self,
        function: Callable[[dict[str, Any]], Values],
        trials: int,
        *,
        context: Values | Callable[[], Values] | None = None,
        catch: type[Exception] | tuple[type[Exception], ...] = (),
        progress: bool = True,
        until: Literal["converged"] | None = None,
    ) -> list[Trial]:
        """Run `trials` rounds of ask, `function(params)` and tell, and return those trials.

        Args:
            function: Takes a dict of the parameters and contexts, and returns the readings.
            context: The context, or a function that reads it before each trial.
            catch: The exceptions that mean a trip: the trial fails, and the loop goes on. Any other says
                nothing about the machine, so it is raised, and the trial is left pending for you to close.
            progress: Show a progress bar, on a terminal or in a notebook.
            until: With "converged", stop as soon as `status` says so in the context of the next trial.
        """
        if not callable(function):
            raise InputError(f"function is {function!r:.60}. Give a function from a setting to its readings.")
        catch = tuple(catch) if isinstance(catch, tuple | list) else (catch,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in catch):
            raise InputError(f"catch holds {catch!r:.60}. Give classes of exceptions, such as OSError.")
        if until is not None and (not isinstance(until, str) or until != "converged"):
            raise InputError(f'until is {until!r:.60}. Give "converged", or leave it out.')
        done: list[Trial] = []
        count = values.whole_number("trials", trials, 0, 10**6)
        with progress_bar(range(count), unit="trial", disable=None if progress else True) as rounds:
            for _ in rounds:
                present = context() if callable(context) else context
                if until is not None and self.status(present).state == until:
                    break
                trial = self.ask(present)
                try:
                    readings = function(trial.params | trial.context)
                except catch:
                    done.append(self.fail(trial))
                    continue
                except BaseException as error:
                    error.add_note(
                        f"Trial {trial.id} ({values.describe(trial.params)}) is still pending. Close it with "
                        f"study.fail({trial.id}) if the machine tripped, study.fail({trial.id}, retry=True) "
                        f"if the setting is not to blame, or study.tell({trial.id}, readings)."
                    )
                    raise
                try:
                    done.append(self.tell(trial, readings))
                except SafeBOError as error:
                    error.add_note(
                        f"Trial {trial.id} is still pending. The function returned {readings!r:.500}."
                    )
                    raise
                rounds.set_postfix(violations=sum(bool(each.violations) for each in done), refresh=False)
        return done

    def export(self, path: Path) -> None:
        """Write every trial to a CSV file, which `add` can read."""
        self._service.export(path)

    def __repr__(self) -> str:
        specification = self._specification
        names = list(dict.fromkeys(each.name for each in specification.stated_outputs))
        return f"<Study of {names} over {specification.space.names}>"

    def _repr_html_(self) -> str:
        return summary_html(self._service)


def _plain_source(source: Any) -> Any:
    """A study stands for its trials as they are now."""
    if not isinstance(source, Study):
        return source
    with source._service.current() as replay:
        return replay.until(len(replay.events))


def _plain_sources(sources: Any) -> Any:
    if not isinstance(sources, Mapping):
        return sources
    return {name: _plain_source(each) for name, each in sources.items()}


def _warn(alarms: Sequence[StudyWarning], depth: int = 3) -> None:
    for alarm in alarms:
        warnings.warn(alarm, stacklevel=depth)


def _warned(reply: Reply[_Value]) -> _Value:
    _warn(reply.alarms or (), depth=4)
    return reply.value
