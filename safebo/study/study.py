"""Ask and tell on a real machine, in its own units."""

import copy
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from safebo._tables import write_table
from safebo.confidence import Width
from safebo.errors import InputError, SafeBOError
from safebo.kernels import Kernel
from safebo.problem import values
from safebo.problem.objects import Absent
from safebo.problem.outputs import Constraint, Objective
from safebo.problem.parameters import Choice, Inequality, Range
from safebo.problem.priors import absent
from safebo.problem.space import Row
from safebo.problem.specification import DEFAULT_RISK, Specification
from safebo.rules.base import RuleFunction
from safebo.safety import Certificate
from safebo.study import alarms, decisions, entries, files, reports
from safebo.study.errors import StudyWarning
from safebo.study.fitting import fit_outputs
from safebo.study.journal import Journal
from safebo.study.results import Best, Fitted, Prediction, StudyStatus, Trial
from safebo.study.storage import Entry, FileLog, refuse_replacing_database

Path = str | os.PathLike[str]
Values = Mapping[str, Any]


class Study:
    """Safe optimization of a real machine. Every suggestion is a seed, or is certified for every constraint.

    Args:
        parameters: A `Range` or a `Choice` for each name.
        objective: What to improve. Without one, the study explores the safe set.
        constraints: What must hold.
        safe_seeds: Settings that you vouch for. One that names no context is vouched for in all of them.
        candidates: In place of `parameters`, a list of all the settings.
        contexts: Inputs that the world sets, described as parameters are.
        storage: A file that keeps every event. The same call again resumes from it.
        rule: A name or an object. A stored study keeps the rule that it began with.
        beta: The confidence bounds' width in standard deviations, or a `Width`.
        certificate: "confidence", "lipschitz" or "bounded-noise", or an object from `safebo.safety`. By
            default, the last of those for which the constraints state something.
        seed: Fixes every random choice.
    """

    def __init__(
        self,
        parameters: Mapping[str, Range | Choice] | None = None,
        objective: Objective | None = None,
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
    ) -> None:
        specification = Specification(
            parameters,
            objective,
            constraints,
            safe_seeds,
            candidates,
            contexts,
            rule,
            beta,
            certificate,
            seed,
            learn,
            risk,
            max_violations,
            inequalities,
        )
        _warn(alarms.prior_alarms(specification))
        self._journal = Journal.begin(specification, storage)

    @classmethod
    def _from_journal(cls, journal: Journal) -> Self:
        study = cls.__new__(cls)
        study._journal = journal
        return study

    @classmethod
    def from_toml(cls, path: Path, *, storage: Path | None = None) -> Self:
        """A study from a file that mirrors the constructor."""
        specification = files.read_specification(path)
        _warn(alarms.prior_alarms(specification))
        with values.located(os.fspath(path)):
            return cls._from_journal(Journal.begin(specification, storage))

    @classmethod
    def load(
        cls,
        path: Path,
        *,
        rule: str | RuleFunction | None = None,
        kernels: Mapping[str, Kernel] | None = None,
        beta: Width | None = None,
        certificate: Certificate | None = None,
    ) -> Self:
        """Open a stored study. A file never runs code, so pass again any part of it that is your own."""
        own_code = {"rule": rule, "kernels": kernels, "beta": beta, "certificate": certificate}
        given = {name: value for name, value in own_code.items() if value is not None}
        return cls._from_journal(Journal.load(path, given))

    @property
    def _specification(self) -> Specification:
        return self._journal.specification

    @property
    def trials(self) -> list[Trial]:
        """Every trial, oldest first."""
        with self._journal.current() as ledger:
            return self._copies(ledger.records)

    @property
    def pending(self) -> list[Trial]:
        """The trials that were asked for and await `tell` or `fail`."""
        with self._journal.current() as ledger:
            return self._copies(record.trial.id for record in ledger.in_state("pending"))

    def _copies(self, ids: Iterable[int]) -> list[Trial]:
        return [copy.deepcopy(self._journal.ledger.records[number].trial) for number in ids]

    def ask(self, context: Values | None = None) -> Trial:
        """The next setting to try. It is stored before it is returned, and pending until it is told.

        Raises:
            NoSafeSettingError: If no setting passes the gate.
        """
        return self.ask_batch(1, context)[0]

    def ask_batch(self, size: int, context: Values | None = None) -> list[Trial]:
        """Settings that are informative together, each certified without the others' readings."""
        journal, space, rule = self._journal, self._specification.space, self._specification.rule
        size, where = (
            values.whole_number("The batch's size", size, 1, 256),
            entries.context_row(space, context),
        )
        if isinstance(rule, Absent):
            raise absent("rule", rule, "rule=...", " On the command line, add --rule module:Name.")

        def decide() -> Entry:
            journal.engine.require_room(len(ledger.records), size)
            gate, rows = journal.gate(where, room=size), list[Row]()
            for _ in range(size):
                rows.append(gate.whole(decisions.suggest(gate, rows)[None])[0])
            numbered = enumerate(rows, ledger.next_id)
            return "ask", {"trials": [entries.setting_entry(space, number, row) for number, row in numbered]}

        with journal.current() as ledger:
            return self._copies(each["id"] for each in journal.append(decide).data["trials"])

    def tell(
        self,
        trial: Trial | int,
        readings: Values,
        *,
        params: Values | None = None,
        context: Values | None = None,
    ) -> Trial:
        """Store a pending trial's readings, and warn if they break a limit or contradict the model.

        Args:
            trial: The trial, or its id.
            readings: A number for each output, or None for one that was not read.
            params: The values that the rig really had, where they differ from the suggestion.
            context: Likewise for the contexts. `readings` may hold either, too.
        """

        def decide() -> Entry:
            record = entries.pending_record(self._journal.ledger, trial)
            return "tell", {
                "trials": [entries.told_entry(self._specification, record, readings, params, context)]
            }

        return self._store_readings(decide)[0]

    def add(self, rows: Iterable[Values] | Values | Path) -> list[Trial]:
        """Store finished experiments as one batch: flat dicts of parameters and readings, or a CSV file."""
        specification, journal = self._specification, self._journal
        if files.is_table(rows):
            imported = files.import_trials(specification, rows)
            _warn(list(map(StudyWarning, imported.warnings)))
            rows = [row.values for row in imported.rows]
        given = entries.as_rows("rows", rows)

        def decide() -> Entry:
            journal.engine.require_room(len(journal.ledger.records), len(given))
            added = []
            for at, row in enumerate(given):
                with values.located(f"rows[{at}]"):
                    added.append(entries.added_entry(specification, journal.ledger.next_id + at, row))
            return "add", {"trials": added}

        return self._store_readings(decide) if given else []

    def _store_readings(self, decide: Callable[[], Entry]) -> list[Trial]:
        journal = self._journal
        with journal.current() as ledger:
            # The readings reach the disk before the model sees them, so nothing in it can cost one.
            ids = [each["id"] for each in journal.append(decide).data["trials"]]
            raised = alarms.pending_alarms(journal)
            records = [ledger.records[number] for number in ids]
            raised[:0] = alarms.reading_alarms(self._specification, ledger, records, journal.engine.surprises)
            trials = self._copies(ids)
        _warn(raised, depth=4)
        return trials

    def fail(self, trial: Trial | int, retry: bool = False) -> Trial:
        """Close a pending trial that gave no reading. Unless `retry`, its setting is never offered again."""
        retry = values.flag("retry", retry)

        def decide() -> Entry:
            return "fail", {
                "trials": [{"id": entries.pending_record(ledger, trial).trial.id, "retry": retry}]
            }

        with self._journal.current() as ledger:
            (failed,) = self._copies(each["id"] for each in self._journal.append(decide).data["trials"])
            raised = alarms.pending_alarms(self._journal) if ledger.pending_rows and not retry else []
        _warn(raised)
        return failed

    def add_seed(self, seed: Values) -> None:
        """Vouch for one more setting. It is suggested next, unless it has been read."""

        def decide() -> Entry:
            checked = self._specification.checked_seed(seed, len(ledger.seeds))
            entries.refuse_barred_seed(self._specification, ledger, checked)
            return "seed", {"seed": checked}

        with self._journal.current() as ledger:
            self._journal.append(decide)

    def undo(self) -> str:
        """Take back the latest ask, tell, add, fail, seed or fit, and say which. The log keeps both."""
        with self._journal.current() as ledger:
            if not ledger.active:
                raise InputError("There is nothing to undo: the study is as it was created.")
            latest = ledger.active[-1]

            def decide() -> Entry:
                if ledger.active[-1:] != [latest]:
                    raise InputError(
                        "Another process has just changed the study. Look at it before you undo."
                    )
                return "undo", {"event": latest.number}

            self._journal.append(decide)
        return reports.describe_event(latest)

    def fit(self, *, noise: bool = False) -> dict[str, Fitted]:
        """Fit each output's lengthscales and scale, and its noise if asked, and restart the bounds.

        This voids the theory's guarantee, which assumes a kernel that was fixed before the readings.
        """
        noise = values.flag("noise", noise)
        with self._journal.current() as ledger:
            fits = fit_outputs(self._specification, ledger, noise)
            self._journal.append(lambda: ("fit", {"outputs": fits}))
            raised = alarms.pending_alarms(self._journal) if ledger.pending_rows else []
        _warn(alarms.prior_alarms(self._specification, fits) + raised)
        return {
            name: Fitted(fit["scale"], fit["noise_std"], fit.get("lengthscale"), fit["at_bounds"])
            for name, fit in fits.items()
        }

    def predict(self, points: Iterable[Values | Trial] | Values, context: Values | None = None) -> Prediction:
        """The model's view of any settings: a list of dicts or trials, one dict, or a dict of columns."""
        rows = entries.point_rows(self._specification.space, points, context)
        with self._journal.current():
            return reports.predict(self._journal, rows)

    def best(self, context: Values | None = None) -> Best:
        """The safe setting whose objective has the best confidence bound. It need not have been tried."""
        where = entries.context_row(self._specification.space, context, anywhere=True)
        with self._journal.current():
            return decisions.recommend(self._journal.gate(where))

    def status(self, context: Values | None = None, *, tolerance: float | None = None) -> StudyStatus:
        """Whether the study is progressing, has converged or is stuck, and why.

        Args:
            context: By default, that of the newest trial.
            tolerance: The gap in the objective that no longer matters. By default twice its noise_std.
        """
        tolerance = None if tolerance is None else values.positive("tolerance", tolerance)
        with self._journal.current():
            return reports.status(self._journal, context, tolerance)

    def optimize(
        self,
        function: Callable[[dict[str, Any]], Values],
        trials: int,
        *,
        context: Values | Callable[[], Values] | None = None,
        catch: type[Exception] | tuple[type[Exception], ...] = (),
        progress: bool = True,
    ) -> list[Trial]:
        """Run `trials` rounds of ask, `function(params)` and tell, and return those trials.

        Args:
            function: Takes a dict of the parameters and contexts, and returns the readings. If it raises an
                exception, the trial is marked as failed.
            context: The context, or a function that reads it before each trial.
            catch: The exceptions after which to go on.
            progress: Show a progress bar, on a terminal or in a notebook.
        """
        from tqdm.auto import tqdm

        if not callable(function):
            raise InputError(f"function is {function!r:.60}. Give a function from a setting to its readings.")
        done: list[Trial] = []
        count = values.whole_number("trials", trials, 0, 10**6)
        with tqdm(range(count), unit="trial", disable=None if progress else True) as rounds:
            for _ in rounds:
                trial = self.ask(context() if callable(context) else context)
                try:
                    readings = function(trial.params | trial.context)
                except Exception as error:
                    done.append(self.fail(trial))
                    if not isinstance(error, catch):
                        raise
                    continue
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
        self._refuse_overwriting(path)
        write_table(path, *files.trial_table(self._specification, self.trials))

    def _refuse_overwriting(self, path: Path) -> None:
        if isinstance(self._journal.log, FileLog):
            self._journal.log.refuse_overwriting(path)
        refuse_replacing_database(path)

    def __repr__(self) -> str:
        outputs = [output.name for output in self._specification.outputs]
        return f"<Study of {outputs} over {self._specification.space.names}>"


def _warn(raised: Sequence[StudyWarning], depth: int = 3) -> None:
    for warning in raised:
        warnings.warn(warning, stacklevel=depth)
