"""The sources that a method consults in a sweep."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from safebo.errors import InputError, unknown_name
from safebo.problem.consulting import Values, consult
from safebo.simulator import Simulator
from safebo.tuner import MOST_SOURCE_CALLS, SourceRows, Tuner

Functions = Mapping[str, Callable[..., Any]]
# The runs of a sweep are threads, and a user's function need not allow for that.
_ONE_AT_A_TIME = threading.Lock()


def chosen_sources(choice: str | Sequence[str] | Functions | None, simulator: Simulator | None) -> Functions:
    """What `Method(sources=)` stands for."""
    if not choice or isinstance(choice, Mapping):
        return dict(choice or {})  # type: ignore[arg-type]
    if simulator is None or not simulator.sources:
        raise InputError(
            "This task has no sources. Try a large plant such as orbit, or give a dict of functions."
        )
    names = [choice] if isinstance(choice, str) else choice
    for name in names:
        if name not in simulator.sources:
            raise unknown_name("source", name, simulator.sources)
    return {name: simulator.sources[name] for name in names}


class Sources:
    """The functions of one run, and what they have returned."""

    def __init__(self, tuner: Tuner, functions: Functions) -> None:
        self._tuner, self._functions, self._outputs = tuner, functions, len(tuner.tuning.model.priors)
        empty = SourceRows(np.empty((0, tuner.tuning.domain.dims)), np.empty((0, self._outputs)))
        self._rows = dict.fromkeys(functions, empty)

    def inform(self) -> None:
        self._tuner.inform(self._rows)

    def consult(self) -> None:
        """Call each where that helps the next suggestion."""
        self.inform()
        for name in self._functions:
            consult(
                functools.partial(self._tuner.queries, name, len(self._tuner.trials)),
                functools.partial(self._call, name),
                functools.partial(self._keep, name),
                MOST_SOURCE_CALLS,
            )

    def _call(self, name: str, point: np.ndarray) -> Values:
        returned: Any = np.nan
        with _ONE_AT_A_TIME, contextlib.suppress(Exception, SystemExit):  # As in a study, that is no trip.
            returned = self._functions[name](point.copy())
        values = np.asarray(returned, float).reshape(-1)
        if len(values) != self._outputs and np.isfinite(values).any():
            raise InputError(
                f"The source {name} must return {self._outputs} numbers, but returned {returned!r:.60}."
            )
        return np.resize(np.where(np.isfinite(values), values, np.nan), self._outputs)

    def _keep(self, name: str, points: np.ndarray, values: np.ndarray) -> None:
        known = self._rows[name]
        rows = SourceRows(np.concatenate([known.points, points]), np.concatenate([known.values, values]))
        self._rows = self._rows | {name: rows}
        self.inform()
