"""From a host's rows of results to what the machine read.

A row is not always a reading. Xopt makes one for each item of any list that the evaluator returns, and copies
the other outputs into all of them.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gest_api.vocs import VOCS

from safebo.errors import InputError
from safebo.integrations._shared import is_missing, readings_from
from safebo.problem.elements import spread
from safebo.problem.space import Rows, Space
from safebo.problem.specification import Specification
from safebo.problem.values import Setting, is_number, plain
from safebo.study import Trial
from safebo.study.replay import Replay

Readings = dict[str, float | None]
_MOST_ROUNDING = 0.01  # of a range
_DUMPED_DECIMALS = 10  # Xopt's dump rounds its data.


class Shot(NamedTuple):
    """One row.

    Attributes:
        readings: None if the row has none that can be told.
        is_trip: Whether that is because the machine failed.
        is_blank: Whether every output is NaN, and nothing else says that the machine failed.
        runtime: Xopt's time for the evaluation, which is all that marks the rows of one evaluation.
        copies: The outputs that only repeat the evaluation's first row; None for the first row itself.
    """

    params: Setting
    context: Setting
    readings: Readings | None
    notes: dict[str, Any]
    is_trip: bool
    is_blank: bool
    runtime: Any
    copies: frozenset[str] | None = None

    @property
    def fresh(self) -> Readings | None:
        """The readings that no earlier row holds, if there are any."""
        own = {
            name: None if name in (self.copies or ()) else each
            for name, each in (self.readings or {}).items()
        }
        return own if any(value is not None for value in own.values()) else None


def shot_from(specification: Specification, vocs: VOCS, row: Mapping[str, Any], context: Setting) -> Shot:
    """`context` stands in for those that a row without readings leaves out."""
    space, names = specification.space, [output.name for output in specification.read_outputs]
    try:
        row = spread(specification.sizes, row)
    except InputError as error:
        error.add_note("Xopt makes a row for each item of a list. Return a NumPy array from the evaluator.")
        raise
    readings = readings_from(specification, row)
    has_raised = not is_missing(row.get("xopt_error")) and bool(row["xopt_error"])
    # A misspelt output must not pass for a failure. Xopt does leave them all out after an exception.
    absent = [name for name in names if name not in row]
    if absent and not has_raised:
        raise InputError(f"{absent[0]} is missing. Give its reading, or NaN if it was not read.")
    if readings is None:
        row = {**row, **{name: value for name, value in context.items() if is_missing(row.get(name))}}
    setting = space.row(row, space.axes)
    noted = {name: plain(row.get(name)) for name in vocs.observables if name not in names} | constants_of(
        vocs
    )
    return Shot(
        space.params(setting),
        space.context(setting),
        readings,
        {name: value for name, value in noted.items() if _is_storable(value)},
        is_trip=readings is None,
        is_blank=not has_raised and all(is_missing(row[name]) for name in names),
        runtime=None if is_missing(runtime := row.get("xopt_runtime")) else runtime,
    )


def constants_of(vocs: VOCS) -> dict[str, Any]:
    """The constants that are numbers or text, which a trial's notes can hold."""
    values = {name: plain(constant.value) for name, constant in vocs.constants.items()}
    return {name: value for name, value in values.items() if _is_storable(value)}


def other_constant(constants: Mapping[str, Any], row: Mapping[str, Any]) -> str | None:
    """The name of a constant that has another value in a row, or in a trial's notes."""
    stated = (name for name in constants if not is_missing(row.get(name)))
    return next((name for name in stated if not _is_same(constants[name], plain(row[name]), 1e-12)), None)


def _is_storable(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _is_same(stored: Any, given: Any, tolerance: float) -> bool:
    if not (is_number(stored) and is_number(given)):
        return bool(stored == given)
    was_rounded = given == round(given, _DUMPED_DECIMALS) and abs(stored - given) < 10**-_DUMPED_DECIMALS
    return was_rounded or math.isclose(stored, given, rel_tol=tolerance)


def in_evaluations(shots: Sequence[Shot], *, is_one_visit: bool) -> list[Shot]:
    """Mark what is copied within each evaluation, and excuse a blank row beside others that were read.

    Args:
        is_one_visit: Whether neighbouring rows at one setting were taken together. In Xopt's old data they
            may be hours apart, so there only rows of the same evaluation excuse a blank one.
    """
    marked: list[Shot] = []
    for _, neighbours in itertools.groupby(shots, lambda shot: shot.params):
        visit = list(neighbours)
        for _, rows in itertools.groupby(
            visit, lambda shot: object() if shot.runtime is None else shot.runtime
        ):
            evaluation = list(rows)
            was_read = any(
                shot.readings
                for shot in (visit if is_one_visit or evaluation[0].runtime is None else evaluation)
            )
            marked += _one_evaluation(evaluation, was_read)
    return marked


def _one_evaluation(shots: list[Shot], was_read: bool) -> Iterator[Shot]:
    read = [shot.readings for shot in shots if shot.readings]
    copies = frozenset(name for name in (read[0] if read else ()) if len({each[name] for each in read}) == 1)
    seen_reading = seen_trip = False
    for shot in shots:
        if shot.readings:
            yield shot._replace(copies=copies if seen_reading else None)
            seen_reading = True
        elif seen_trip or (shot.is_blank and was_read):
            yield shot._replace(is_trip=False, copies=copies if len(shots) > 1 else None)
        else:
            yield shot
            seen_trip = True


def as_told(replay: Replay) -> dict[int, dict[str, Any]]:
    """By id, what was first said of each closed trial. A row is the same row after `correct` or `discard`."""
    facts: dict[int, dict[str, Any]] = {}
    for event in replay.standing:
        for entry in event.data["trials"] if event.kind in ("ask", "tell", "add", "fail") else ():
            facts[entry["id"]] = facts.get(entry["id"], {}) | entry
    return {
        number: each for number, each in facts.items() if "readings" in each or each.get("retry") is False
    }


def _first_rows_first(shots: Sequence[Shot]) -> list[tuple[int, Shot]]:
    """Each evaluation has its turn at a trial before any second row of one does."""
    return sorted(enumerate(shots), key=lambda pair: pair[1].copies is not None)


def match_told(shots: Sequence[Shot], told: Mapping[int, dict[str, Any]]) -> dict[int, int]:
    """By row, the id of a trial that holds that very row. Each trial stands for one row at most."""
    left, matched = dict(told), {}
    for at, shot in _first_rows_first(shots):
        if (number := next((each for each in left if _holds(left[each], shot)), None)) is not None:
            matched[at] = number
            del left[number]
    return matched


def _holds(facts: Mapping[str, Any], shot: Shot) -> bool:
    def agree(stored: Mapping[str, Any], given: Mapping[str, Any] | None) -> bool:
        # A setting that a rig reported in float32 is stored as it was suggested.
        return given is not None and all(
            _is_same(stored[name], given[name], 1e-6) for name in stored.keys() & given
        )

    if not agree(facts["params"], shot.params):
        return False
    if "readings" not in facts:  # The dump writes the infinite reading of a trip as one that is missing.
        return shot.is_trip or (shot.copies is None and None in (shot.readings or {}).values())
    return agree(facts["context"], shot.context) and (
        agree(facts["readings"], shot.fresh) or agree(facts["readings"], shot.readings)
    )


def match_pending(shots: Sequence[Shot], pending: Sequence[Trial], space: Space) -> dict[int, Trial]:
    """By row, the pending trial at its setting, allowing for a rig that rounded it."""

    def places(items: Sequence[Shot] | Sequence[Trial]) -> Rows:
        rows = np.array([space.row(each.params, space.parameters) for each in items]).reshape(-1, space.size)
        # Two names are never near each other, however many names there are.
        return space.coordinates(rows) / np.where(space.is_named, 1.0, space.spans)[: space.size]

    distances, matched = np.abs(places(shots)[:, None] - places(pending)[None]).max(axis=2), {}
    for at, _ in _first_rows_first(shots):
        if (distances[at] <= _MOST_ROUNDING).any():
            nearest = distances[at].argmin()
            matched[at], distances[:, nearest] = pending[nearest], np.inf
    return matched
