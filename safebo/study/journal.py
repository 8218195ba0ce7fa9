"""A log, with the ledger and the engine that follow it."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

from safebo.errors import InputError, StorageError
from safebo.problem.documents import differences, from_stored
from safebo.problem.space import Row
from safebo.problem.specification import Specification
from safebo.problem.values import refuse_unknown
from safebo.study.engine import Engine, own_settings
from safebo.study.gate import Gate
from safebo.study.ledger import Ledger
from safebo.study.storage import Entry, Event, FileLog, MemoryLog

_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


class Journal:
    """State changes only by reading events back from the log, so a failed write changes nothing."""

    def __init__(self, specification: Specification, log: FileLog | MemoryLog) -> None:
        self.specification, self.log, self.engine = specification, log, Engine(specification)
        self.ledger, self._is_whole = Ledger(specification), True
        self._lock = threading.RLock()
        self._catch_up()

    @classmethod
    def begin(cls, specification: Specification, storage: str | os.PathLike[str] | None) -> Self:
        """A new study, or the stored one if its specification is the same."""
        with own_settings():
            Engine(specification).check()
        if storage is None:
            return cls(specification, MemoryLog())
        log = FileLog(storage, specification.to_json())
        if not specification.states_rule:
            specification.rule = _stored_specification(log).rule
        _require_same(log, specification)
        return cls(specification, log)

    @classmethod
    def load(cls, path: str | os.PathLike[str], own_code: Mapping[str, Any]) -> Self:
        log = FileLog(path)
        specification = _stored_specification(log)
        if own_code:
            refuse_unknown(
                "output", own_code.get("kernels", {}), [each.name for each in specification.outputs]
            )
            specification = from_stored(
                log.specification,
                {f"kernel for {k}": v for k, v in own_code.get("kernels", {}).items()} | dict(own_code),
            )
            _require_same(log, specification)
        return cls(specification, log)

    def _catch_up(self) -> None:
        if not self._is_whole:
            self.ledger, self._is_whole = Ledger(self.specification), True
        self._take(self.log.read(self.ledger.count))

    def _take(self, events: list[Event]) -> None:
        self._is_whole = False  # Until the end, in case of an interruption.
        try:
            self.ledger.extend(events)
        except _MALFORMED as error:
            if isinstance(self.log, FileLog):
                raise self.log.damaged(f"its events make no sense ({error})") from error
            raise
        self._is_whole = True

    @contextlib.contextmanager
    def current(self) -> Iterator[Ledger]:
        """The ledger with every event so far, and the study to this thread alone."""
        with self._lock, own_settings():
            self._catch_up()
            yield self.ledger

    def append(self, decide: Callable[[], Entry]) -> Event:
        """Store what `decide` gives, inside `current`.

        It decides without the file's lock, since that may mean compiling, and again under the lock only if
        another process wrote meanwhile.
        """
        entry = decide()

        def confirm(news: list[Event]) -> Entry:
            self._take(news)
            return decide() if news else entry

        event = self.log.append(self.ledger.count, confirm)
        self._take([event])
        return event

    def gate(self, context: Row, room: int = 0) -> Gate:
        self.engine.follow(self.ledger, room)
        return Gate(self.engine, self.ledger, context)


def _stored_specification(log: FileLog) -> Specification:
    try:
        return from_stored(log.specification, {})
    except InputError as error:
        raise StorageError(f"{log.name} has a specification that this safebo cannot use: {error}") from error
    except _MALFORMED as error:
        raise log.damaged(f"its specification makes no sense ({error})") from error


def _require_same(log: FileLog, specification: Specification) -> None:
    # Building the stored one fills in any field that a later release added.
    difference = next(
        (
            f"its {a} is {b!r}, not {c!r}"
            for a, b, c in differences(_stored_specification(log).to_json(), specification.to_json())
        ),
        "",
    )
    if difference:
        remedy = "use add_seed for a new seed" if "safe_seeds" in difference else "use another file"
        raise StorageError(
            f"{log.name} holds a study with another specification: {difference}. Open it as it is with "
            f"Study.load, or {remedy}."
        )
