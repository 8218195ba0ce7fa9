"""Everything that can be done with a study, as calls that return data and alarms.

`Study`, the commands and the server are thin shells over this class. It issues no warnings, and prints
nothing.
"""

import contextlib
import copy
import dataclasses
import functools
import os
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from safebo._devices import own_settings
from safebo._tables import format_table, write_table
from safebo.errors import InputError, SafeBOError
from safebo.problem import documents, values
from safebo.problem.amendments import with_fields
from safebo.problem.elements import gathered
from safebo.problem.space import Row
from safebo.problem.specification import Specification
from safebo.study import (
    alarms,
    cautions,
    changes,
    entries,
    files,
    opening,
    passing,
    recommendations,
    reports,
    source_input,
)
from safebo.study.alarm_log import AlarmLog
from safebo.study.engine import Engine
from safebo.study.errors import StudyWarning
from safebo.study.events import describe_event, trial_ids
from safebo.study.fitting import fit_outputs
from safebo.study.replay import Replay
from safebo.study.replies import Reply, Request, alarm_json, as_json
from safebo.study.results import Best, Fitted, HistoryEntry, OutputModel, Prediction, StudyStatus, Trial
from safebo.study.shared_log import SharedLog
from safebo.study.source_calls import Functions, calls_left
from safebo.study.storage import Entry, Event, FileLog, MemoryLog, refuse_replacing_database

Path = str | os.PathLike[str]
Value = TypeVar("Value")

_PLAIN = Request()


class Service:
    """One open study. Its methods take what `Study`'s do, or the same as JSON.

    Attributes:
        opening_alarms: What the user should be told about the specification or the file.
        while_working: Entered around each call that may be slow, so that a command can show that it is.
    """

    def __init__(self, shared: SharedLog, functions: Functions | None = None) -> None:
        self._shared, self._functions = shared, functions or Functions()
        self._kept_engine: Engine | None = None
        self.while_working: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext
        self._alarm_log = AlarmLog(shared.log)
        self.opening_alarms = [StudyWarning(text) for text in shared.log.warnings]

    def __reduce__(self) -> tuple[Any, ...]:
        return Service, (self._shared, self._functions)

    @classmethod
    def begin(cls, arguments: Mapping[str, Any], storage: Path | None = None) -> Self:
        """Create a study from the constructor's arguments, or resume it."""
        arguments = dict(arguments)
        sources, stated = arguments.pop("sources", None), None
        is_file = isinstance(storage, str | os.PathLike) and os.path.exists(os.path.expanduser(storage))
        if sources is not None and not is_file:  # A source that is refused must leave no file behind.
            stated = source_input.stated(Specification(**arguments), sources)
        service = cls(opening.begin(arguments, storage))
        service._take_sources(sources, stated)
        service.opening_alarms += map(StudyWarning, cautions.about_priors(service.specification))
        return service

    @classmethod
    def from_toml(cls, path: Path, storage: Path | None = None) -> Self:
        arguments, warnings = documents.read_arguments(path)
        with values.located(os.fspath(path)):
            service = cls.begin(arguments, storage)
        service.opening_alarms += map(StudyWarning, warnings)
        return service

    @classmethod
    def load(cls, path: Path, sources: Any = None, **own_code: Any) -> Self:
        service = cls(opening.load(path, **own_code))
        service._take_sources(sources)
        return service

    def _take_sources(self, sources: Any, stated: list[source_input.Given] | None = None) -> None:
        """Store those that the log has not met yet, so that the same call again changes nothing."""
        if sources is None:
            return
        functions = source_input.functions_among(sources)
        with self._shared.current() as replay:
            stated = stated or source_input.stated(replay.specification, sources, replay.sources)
            blocks = (block for event in replay.standing for block in event.data.get("blocks", ()))
            met = {(block["source"], block.get("digest")) for block in blocks}
            # A function that never worked may have been mended, so it is asked everything again.
            broken = [
                name
                for name, each in replay.sources.items()
                if name in functions and 0 < each.failed == len(each.rows)
            ]
            new = [
                each
                for each in stated
                if each.block["source"] in broken or (each.block["source"], each.block["digest"]) not in met
            ]
            if new:
                event = self._shared.append(lambda: changes.state_sources(replay, new, broken))
                self.opening_alarms += map(StudyWarning, event.data.get("warnings", ()))
        self._functions.by_name = functions

    @contextlib.contextmanager
    def current(self) -> Iterator[Replay]:
        """The study with every event so far. Other threads wait until the block ends."""
        with self._shared.current() as replay, own_settings(), self.while_working():
            yield replay

    @property
    def specification(self) -> Specification:
        """The present one, after any amendments."""
        with self._shared.current() as replay:
            return replay.specification

    def revision(self) -> int:
        """How many events the log holds. It is cheap, and waits for no other thread."""
        return self._shared.log.revision()

    @property
    def log(self) -> FileLog | MemoryLog:
        return self._shared.log

    @property
    def _engine(self) -> Engine:
        specification = self._shared.replay.specification
        if self._kept_engine is None or self._kept_engine.specification is not specification:
            self._kept_engine = Engine(specification)
        return self._kept_engine

    def _change(
        self,
        request: Request,
        decide: Callable[[Replay], Entry],
        answer: Callable[[Replay, Event], Reply[Value]],
    ) -> Reply[Value]:
        """Store an event, acknowledge it, and only then let the model see it, which cannot cost a reading."""
        with self.current() as replay:
            event = self._shared.append(lambda: decide(replay), request.key, request.digest)
            is_latest = event.number == len(replay.events)
            # A repeated request gets its first reply.
            then = replay if is_latest else replay.until(event.number)
            reply = answer(then, event)
            if request.on_stored is not None:
                request.on_stored(reply)
            if not reply.is_checked:
                return reply
            try:
                engine = self._engine if is_latest else Engine(then.specification)
                found = self._alarm_log.check(event, then, engine)
            except BaseException as error:
                error.add_note(f"The study has stored {describe_event(event)}. Do not repeat the call.")
                raise
            return dataclasses.replace(reply, alarms=alarms.as_warnings(found))

    def ask(
        self,
        count: Any = None,
        context: Any = None,
        risk: Any = None,
        same: Any = None,
        *,
        request: Request = _PLAIN,
    ) -> Reply[list[Trial]]:
        """Without a count, the JSON is one trial and not a list. The first trial carries any `warnings`."""

        def answer(replay: Replay, event: Event) -> Reply[list[Trial]]:
            trials, found = _copies(replay, trial_ids(event)), event.data.get("warnings", ())
            contents, warnings = list(map(_suggestion, trials)), list(map(StudyWarning, found))
            if warnings:
                contents[0]["warnings"] = list(map(alarm_json, warnings))
            return Reply(trials, contents[0] if count is None else contents, warnings, is_final=True)

        # If another process wrote first, the decision is repeated under the file's lock, with no more calls.
        consulted: list[list[str]] = []

        def decide(replay: Replay) -> Entry:
            def consult(where: Row) -> list[str]:
                if not consulted:
                    consulted.append(self._functions.consult(self._engine, replay, where, self._store))
                return consulted[0]

            return changes.ask(
                self._engine, replay, 1 if count is None else count, context, risk, same, consult
            )

        return self._change(request, decide, answer)

    def _store(self, entry: Entry) -> None:
        self._shared.append(lambda: entry)

    def queries(self, source: Any, context: Any = None) -> Reply[list[dict[str, Any]]]:
        """The settings at which a simulator would help the next suggestion. None are left once it has."""
        with self.current() as replay:
            space, name = replay.specification.space, source_input.checked_name(source)
            rows = self._engine.queries(replay, name, entries.context_row(space, context))
            return _plain(
                [space.params(row) | space.context(row) for row in rows[: calls_left(replay, name)]]
            )

    def enqueue(self, params: Any, context: Any = None, *, request: Request = _PLAIN) -> Reply[Trial]:
        """Log a pending trial that another tool has already chosen. It does not pass the gate."""
        return self._change(
            request,
            lambda replay: changes.enqueue(replay, params, context),
            _opened,
        )

    def admit(self, params: Any, context: Any = None, *, request: Request = _PLAIN) -> Reply[Trial]:
        """As `enqueue`, but raise `NoSafeSettingError` unless the setting passes the gate."""
        return self._change(
            request,
            lambda replay: changes.admit(self._engine, replay, params, context),
            _opened,
        )

    def tell(
        self,
        trial: Any,
        readings: Any,
        params: Any = None,
        context: Any = None,
        noise_std: Any = None,
        notes: Any = None,
        *,
        request: Request = _PLAIN,
    ) -> Reply[Trial]:
        def decide(replay: Replay) -> Entry:
            return changes.tell(replay, trial, readings, params, context, noise_std=noise_std, notes=notes)

        return self._change(request, decide, _one_trial)

    def fail(
        self,
        trial: Any = None,
        retry: Any = False,
        notes: Any = None,
        *,
        readings: Any = None,
        params: Any = None,
        context: Any = None,
        request: Request = _PLAIN,
    ) -> Reply[Trial]:
        """By default, the only pending trial fails."""

        def decide(replay: Replay) -> Entry:
            return changes.fail(replay, trial, readings, params, context, retry=retry, notes=notes)

        return self._change(request, decide, _one_trial)

    def add(
        self, rows: Any, noise_std: Any = None, notes: Any = None, *, request: Request = _PLAIN
    ) -> Reply[list[Trial]]:
        """Add dicts. Text is never taken for a path here."""
        given = [(row, noise_std, notes) for row in entries.as_rows("rows", rows)]
        if not given:
            return _nothing_added()
        return self._change(request, lambda replay: changes.add(replay, given), _added)

    def add_table(
        self,
        source: Any,
        sheet: Any = None,
        noise_std: Any = None,
        notes: Any = None,
        *,
        request: Request = _PLAIN,
    ) -> Reply[list[Trial]]:
        """Add the rows of a CSV file, a workbook or a data frame."""
        table = files.import_trials(self.specification, source, sheet=sheet)
        if not table.rows:
            return _nothing_added(table.left_out, table.warnings)
        return self._change(
            request, lambda replay: changes.add_table(replay, table, noise_std, notes), _added
        )

    def add_to_source(
        self, source: Any, rows: Any, sheet: Any = None, *, request: Request = _PLAIN
    ) -> Reply[int]:
        """Add dicts, a table or another study to a source, which is created if it is new. Text is a path."""
        name = source_input.checked_name(source)
        given = source_input.read(self.specification, name, rows, sheet)
        count, warnings = len(given.block["rows"]), list(map(StudyWarning, given.warnings))
        content = {"source": name, "added": count, "warnings": list(map(alarm_json, warnings))}
        reply = Reply(count, content, warnings, is_final=True)
        if not count:
            return reply
        return self._change(request, lambda replay: changes.add_to_source(replay, given), lambda *_: reply)

    def add_seed(self, seed: Any, *, request: Request = _PLAIN) -> Reply[dict[str, Any]]:
        return self._change(
            request,
            lambda replay: changes.add_seed(self._engine, replay, seed),
            lambda replay, event: Reply(dict(event.data["seed"]), {"seed": event.data["seed"]}),
        )

    def correct(
        self,
        trial: Any,
        readings: Any = None,
        params: Any = None,
        context: Any = None,
        noise_std: Any = None,
        notes: Any = None,
        *,
        retry: Any = None,
        since: Any = None,
        request: Request = _PLAIN,
    ) -> Reply[Trial]:
        """Given an event's number as `since`, refuse if the trial has changed after that event."""

        def decide(replay: Replay) -> Entry:
            if since is not None:
                entries.require_unchanged(replay, trial, since)
            extras = {"noise_std": noise_std, "notes": notes, "retry": retry}
            return changes.correct(replay, trial, readings, params, context, **extras)

        return self._change(request, decide, _one_trial)

    def discard(self, trial: Any, *, request: Request = _PLAIN) -> Reply[int]:
        return self._change(
            request,
            lambda replay: changes.discard(replay, trial),
            lambda replay, event: Reply(trial_ids(event)[0], {"discarded": trial_ids(event)[0]}, []),
        )

    def mark_change(self, *, request: Request = _PLAIN) -> Reply[None]:
        return self._change(request, lambda _: ("change", {}), lambda *_: Reply(None, {"changed": True}, []))

    def amend(
        self, arguments: Mapping[str, Any], so_far: Any = None, *, request: Request = _PLAIN
    ) -> Reply[list[str]]:
        functions = source_input.functions_among(arguments.get("sources"))
        reply = self._change(request, lambda replay: changes.amend(replay, arguments, so_far), _amended)
        self._functions.by_name |= functions
        return reply

    def amend_from(self, content: Any, so_far: Any = None, *, request: Request = _PLAIN) -> Reply[list[str]]:
        """Amend from data that is shaped like the TOML file, but may name neither code nor a file."""
        return self.amend(documents.untrusted_arguments(content), so_far, request=request)

    def amend_fields(self, fields: Any, *, request: Request = _PLAIN, **numbers: Any) -> Reply[list[str]]:
        """Change single fields by name, and arguments that are one number, on top of the latest amendment."""

        def decide(replay: Replay) -> Entry:
            arguments = with_fields(replay.specification, fields) | documents.untrusted_arguments(numbers)
            return changes.amend(replay, arguments, None)

        return self._change(request, decide, _amended)

    def amend_from_toml(
        self, path: Path, so_far: Any = None, *, request: Request = _PLAIN
    ) -> Reply[list[str]]:
        arguments, warnings = documents.read_arguments(path)

        def decide(replay: Replay) -> Entry:
            with values.located(os.fspath(path)):
                return changes.amend(
                    replay, arguments, so_far, warnings + cautions.about_omissions(replay, arguments)
                )

        return self._change(request, decide, _amended)

    def fit(self, noise: Any = False, *, request: Request = _PLAIN) -> Reply[dict[str, Fitted]]:
        noise = values.flag("noise", noise)
        if all(output.learned for output in self.specification.read_outputs):
            text = "There is nothing to fit: every output's prior is learned as readings arrive. See model."
            return Reply({}, {"outputs": {}}, [StudyWarning(text)])

        def answer(replay: Replay, event: Event) -> Reply[dict[str, Fitted]]:
            fitted = {
                name: Fitted(fit["scale"], fit["noise_std"], fit.get("lengthscale"), fit["at_bounds"])
                for name, fit in copy.deepcopy(event.data["outputs"]).items()
            }
            fitted = gathered(replay.specification.sizes, fitted)
            return Reply(fitted, {"outputs": fitted}, [])

        return self._change(
            request,
            lambda replay: ("fit", {"outputs": fit_outputs(replay.specification, replay, noise)}),
            answer,
        )

    def undo(self, event: Any = None, *, request: Request = _PLAIN) -> Reply[str]:
        """Given an event's number, refuse unless that is the latest change that stands."""

        def answer(replay: Replay, event: Event) -> Reply[str]:
            undone = describe_event(replay.events[event.data["event"] - 1])
            return Reply(undone, {"undone": undone}, [])

        with self.current() as replay:
            seen = [replay.latest_change.number] if replay.latest_change else []
            if event is not None:
                seen = [values.whole_number("event", event, 1, 10**9)]
            return self._change(request, functools.partial(changes.undo, seen=seen), answer)

    def trials(self) -> Reply[list[Trial]]:
        with self._shared.current() as replay:
            return _plain(_copies(replay, replay.records))

    def pending(self) -> Reply[list[Trial]]:
        with self._shared.current() as replay:
            return _plain(_copies(replay, (record.trial.id for record in replay.in_state("pending"))))

    def history(self) -> Reply[list[HistoryEntry]]:
        with self._shared.current() as replay:
            undone = {event.data["event"] for event in replay.events if event.kind == "undo"}
            history = [
                HistoryEntry(
                    each.number,
                    each.time,
                    each.kind,
                    describe_event(each),
                    tuple(trial_ids(each)),
                    each.number in undone,
                )
                for each in replay.events
            ]
        return _plain(history)

    def past_alarms(self) -> Reply[list[dict[str, Any]]]:
        """Every alarm that any caller's change has raised, oldest first."""
        with self.current() as replay:
            return _plain(self._alarm_log.listing(replay, self._engine))

    def predict(self, points: Any, context: Any = None) -> Reply[Prediction]:
        with self.current() as replay:
            points = points if isinstance(points, Mapping) else entries.as_rows("points", points)
            rows = entries.point_rows(replay.specification.space, points, context)
            return _plain(reports.predict(self._engine, replay, rows, points))

    def safe(self, points: Any) -> Any:
        """`predict(points).safe` alone, which is far quicker with many outputs. Trials count as settings."""
        with self.current() as replay:
            rows = entries.point_rows(replay.specification.space, points, None)
            return passing.passes(self._engine, replay, rows)

    def _at(self, replay: Replay, context: Any, risk: Any) -> tuple[Engine, Replay, Row]:
        where = entries.context_row(replay.specification.space, context, anywhere=True)
        return self._engine.at_risk(replay, entries.own_risk(replay.specification, risk)), replay, where

    def best(self, context: Any = None, risk: Any = None, subject_to: Any = None) -> Reply[Best]:
        with self.current() as replay:
            return _plain(recommendations.best(*self._at(replay, context, risk), subject_to))

    def front(self, context: Any = None, risk: Any = None) -> Reply[list[Best]]:
        with self.current() as replay:
            return _plain(recommendations.front(*self._at(replay, context, risk)))

    def model(self) -> Reply[dict[str, OutputModel]]:
        with self.current() as replay:
            return _plain(reports.model(self._engine, replay))

    def status(self, context: Any = None, tolerance: Any = None) -> Reply[StudyStatus]:
        """The JSON also lists the pending trials, and whether each may still be run."""
        tolerance = None if tolerance is None else values.positive("tolerance", tolerance)
        with self.current() as replay:
            status = reports.status(self._engine, replay, context, tolerance)
            safe = passing.pending_passes(self._engine, replay)
            waiting = [
                _suggestion(trial) | {"context": trial.context, "safe": safe[trial.id]}
                for trial in _copies(replay, safe)
            ]
        return Reply(status, as_json(status) | {"pending_trials": as_json(waiting)})

    def _table(self) -> tuple[list[str], list[list[Any]]]:
        with self.current() as replay:
            trials = [each.trial for each in replay.records.values()]
            showed_change: list[int] = []
            if self._alarm_log.may_hold_change(replay):  # Otherwise an export need not wait for the model.
                with contextlib.suppress(SafeBOError):
                    self._engine.follow(replay)
                    showed_change = [
                        each.trial.id for each in self._engine.flagged(self._engine.trials.changed)
                    ]
            return files.trial_table(
                replay.specification, trials, files.outdated_trials(replay, showed_change)
            )

    def export_text(self) -> Reply[str]:
        """The trials as CSV."""
        return _plain(format_table(*self._table()))

    def export(self, path: Path) -> Reply[int]:
        self.refuse_overwriting(path)
        header, rows = self._table()
        write_table(path, header, rows)
        return Reply(len(rows), {"file": os.fspath(path), "trials": len(rows)})

    def refuse_overwriting(self, path: Path) -> None:
        """Raise if writing an export or a figure to `path` would destroy this study or another."""
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"The path is {path!r:.60}. Give the name of a file.")
        if isinstance(self._shared.log, FileLog):
            self._shared.log.refuse_overwriting(path)
        refuse_replacing_database(path)


def _plain(value: Value) -> Reply[Value]:
    return Reply(value, value)


def _copies(replay: Replay, ids: Iterable[int]) -> list[Trial]:
    # Pickling makes a deep copy several times faster than `copy.deepcopy` does.
    return pickle.loads(pickle.dumps([replay.records[number].trial for number in ids]))


def _suggestion(trial: Trial) -> dict[str, Any]:
    extras = {"context": trial.context, "risk": trial.risk}
    return {"id": trial.id, "params": trial.params} | {name: each for name, each in extras.items() if each}


def _one_trial(replay: Replay, event: Event) -> Reply[Trial]:
    (trial,) = _copies(replay, trial_ids(event))
    return Reply(trial, trial, [])


def _opened(replay: Replay, event: Event) -> Reply[Trial]:
    return dataclasses.replace(_one_trial(replay, event), alarms=None)


def _added(replay: Replay, event: Event) -> Reply[list[Trial]]:
    ids = trial_ids(event)
    return Reply(
        _copies(replay, ids), {"added": len(ids), "ids": ids, "left_out": event.data.get("left_out", 0)}, []
    )


def _nothing_added(left_out: int = 0, warnings: Iterable[str] = ()) -> Reply[list[Trial]]:
    return Reply([], {"added": 0, "ids": [], "left_out": left_out}, list(map(StudyWarning, warnings)))


def _amended(replay: Replay, event: Event) -> Reply[list[str]]:
    content = {"changes": event.data["changes"], "specification": event.data["specification"]}
    return Reply(list(event.data["changes"]), content, [])
