"""The user's functions among a study's sources. Whatever one does, it is no trial, and so never a trip."""

import contextlib
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from safebo._terminal import progress_bar
from safebo.errors import InputError
from safebo.problem import values
from safebo.problem.consulting import MOST_FAILURES, Values, consult
from safebo.problem.elements import spread
from safebo.problem.space import Row, Rows
from safebo.problem.specification import Specification
from safebo.study import source_input
from safebo.study.engine import Engine
from safebo.study.replay import Replay
from safebo.study.sources import block_of
from safebo.study.storage import Entry
from safebo.tuner import MOST_SOURCE_CALLS

Function = Callable[[dict[str, Any]], Mapping[str, Any]]
_PATIENCE_SECONDS = 2.0


def calls_left(replay: Replay, name: str) -> int:
    """How many more calls the next suggestion may spend on a source."""
    spent = replay.sources[name].spent_on(len(replay.records)) if name in replay.sources else 0
    return max(MOST_SOURCE_CALLS - spent, 0)


class Functions:
    """The functions that this process was given. A log holds only what they returned."""

    def __init__(self) -> None:
        self.by_name: dict[str, Function] = {}
        self._reported: set[tuple[str, str]] = set()

    def consult(
        self, engine: Engine, replay: Replay, context: Row, store: Callable[[Entry], Any]
    ) -> list[str]:
        """Call each where that helps the next suggestion, and return any warnings.

        A function may fail at many settings, so each kind of trouble is told once, unless it ends the calls.
        """
        warnings = []
        for name in [name for name in self.by_name if name in replay.sources]:
            caller = _Caller(replay.specification, name, self.by_name[name])
            if not caller.run(engine, replay, context, store):
                warnings.append(
                    f"{caller.latest} It failed {MOST_FAILURES} times in a row, so this suggestion did "
                    "without further calls."
                )
                # An unknown name may be the very reason that nothing was of use.
                self._reported.update((name, kind) for kind in caller.troubles if kind != "unknown")
            warnings += [text for kind, text in caller.troubles.items() if (name, kind) not in self._reported]
            self._reported.update((name, kind) for kind in caller.troubles)
        return warnings


class _Caller:
    """One function's calls for one suggestion.

    Attributes:
        troubles: By kind, the first thing that went wrong. `latest` is the last of any kind.
    """

    def __init__(self, specification: Specification, name: str, function: Function) -> None:
        self._specification, self._name, self._function = specification, name, function
        self.troubles: dict[str, str] = {}
        self.latest = ""

    def run(self, engine: Engine, replay: Replay, context: Row, store: Callable[[Entry], Any]) -> bool:
        name, suggestion = self._name, len(replay.records)

        def call(row: Row) -> Values:
            found = self._call(row)
            bar.update()
            return found

        def keep(rows: Rows, found: Any) -> None:
            block = block_of(self._specification, name, rows, found) | {"suggestion": suggestion}
            store(("calls", {"blocks": [block]}))

        with progress_bar(desc=name, unit=" calls", delay=_PATIENCE_SECONDS, leave=False) as bar:
            return consult(
                lambda: engine.queries(replay, name, context), call, keep, calls_left(replay, name)
            )

    def _note(self, kind: str, text: str) -> None:
        self.troubles.setdefault(kind, text)
        self.latest = text

    def _failure(self, row: Row, kind: str, what: str) -> Values:
        where = self._specification.space.describe(row)
        self._note(
            kind, f"The source {self._name} {what} at {where:.200}. That is no trip, and bars nothing."
        )
        return np.full(len(self._specification.outputs), np.nan)

    def _call(self, row: Row) -> Values:
        specification, space = self._specification, self._specification.space
        try:
            returned = self._function(space.params(row) | space.context(row))
        except (Exception, SystemExit) as error:  # Some solvers give up by calling sys.exit.
            frame, kind = traceback.extract_tb(error.__traceback__)[-1], type(error).__name__
            cause = f"{kind}: {next(iter(str(error).splitlines()), ''):.200}"
            return self._failure(
                row, kind, f"raised {cause} ({Path(frame.filename).name}, line {frame.lineno})"
            )
        except BaseException as error:
            error.add_note(
                f"The source {self._name} was interrupted. Its finished calls are stored, and no trial was "
                "suggested. Ask again to go on."
            )
            raise
        try:
            flat = self._by_element(returned)
            found = source_input.outputs_of(specification, flat)
        except InputError as error:
            return self._failure(row, "unusable", f"gave nothing usable ({str(error).rstrip('.')})")
        lost = [
            each.name
            for at, each in enumerate(specification.outputs)
            if np.isnan(found[at]) and not each.formula and flat.get(each.name) is not None
        ]
        if lost:
            self._failure(row, "not finite", f"gave {lost[0]} = {values.plain(flat[lost[0]])}")
        elif np.isnan(found).all():
            self._failure(row, "nothing", f"gave no output, but {returned!r:.100},")
        return found

    def _by_element(self, returned: Any) -> dict[str, Any]:
        specification = self._specification
        with contextlib.suppress(TypeError, ValueError):
            if returned is None or np.isnan(returned).all():  # As in `return math.nan`.
                return {}
        example = f'{{"{specification.read_outputs[0].name}": 0.5}}'
        given = spread(specification.sizes, values.mapping("its result", returned, example))
        known = dict.fromkeys(specification.names)
        flat = {values.respelled(name, known): value for name, value in given.items()}
        if unknown := [name for name in flat if name not in known]:
            self._note(
                "unknown", source_input.ignoring(specification, f"The source {self._name} gave", unknown)
            )
        return flat
