"""A trial in the two forms that a study needs: the user's, and numbers for the model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from safebo.problem.elements import gathered
from safebo.problem.space import Row
from safebo.problem.specification import Specification
from safebo.problem.values import number
from safebo.study.results import Trial

INFINITE = ("inf", "-inf")
"""How the log spells a reading that ran off the scale, since JSON has no infinity."""


class Record(NamedTuple):
    """A trial under one specification.

    Attributes:
        row: Where it was run.
        asked: Where it was asked for. For a trial that was added, this is `row`.
        readings: By output; NaN for one that was not read, as a formula never is.
        noise_std: By output; NaN unless the reading came with a noise of its own.
        facts: What the log says of the trial, which includes the readings of outputs that were since removed.
    """

    trial: Trial
    row: Row
    asked: Row
    readings: Float[np.ndarray, " outputs"]
    noise_std: Float[np.ndarray, " outputs"]
    facts: dict[str, Any]

    @property
    def is_trip(self) -> bool:
        """Whether it failed, and its setting is to blame."""
        return self.trial.state == "failed" and not self.trial.retry

    @property
    def is_harm(self) -> bool:
        """Whether it counts against `max_violations`."""
        return self.is_trip or bool(self.trial.violations)


def build_record(specification: Specification, facts: dict[str, Any], asked_row: Row | None = None) -> Record:
    """`facts` are a trial's entries in the log, merged, with the `time` and any setting that was `asked`.

    `asked_row` is that setting's row, if the caller has it already.
    """
    space, outputs, names = specification.space, specification.outputs, specification.output_names
    sizes, read_names = specification.sizes, [output.name for output in specification.read_outputs]
    setting, asked = facts["params"] | facts["context"], facts.get("asked")
    if asked is None or asked_row is None:
        asked_row = space.row(asked or setting, space.axes, anywhere=True)
    row = asked_row if asked in (None, setting) else space.row(setting, space.axes, anywhere=True)
    is_trip = any(value in INFINITE for value in facts.get("readings", {}).values())
    is_complete = "readings" in facts and not is_trip
    is_pending = "readings" not in facts and "retry" not in facts
    read = {name: facts["readings"].get(name) for name in read_names} if is_complete else {}
    readings = [math.nan if read.get(name) is None else number(name, read[name]) for name in names]
    own_noise = {name: std for name, std in facts.get("noise_std", {}).items() if read.get(name) is not None}
    unused = {} if is_complete else facts.get("readings") or facts.get("unused_readings", {})
    trial = Trial(
        facts["id"],
        {axis.name: setting[axis.name] for axis in space.parameters},
        {axis.name: setting[axis.name] for axis in space.contexts},
        "complete" if is_complete else "pending" if is_pending else "failed",
        gathered(sizes, worked_out(specification, row, read) | read if is_complete else {}),
        asked and {axis.name: asked[axis.name] for axis in space.parameters},
        tuple(
            output.name for output, value in zip(outputs, readings, strict=True) if output.is_broken_by(value)
        ),
        retry="readings" not in facts and facts.get("retry", False),
        time=facts["time"],
        noise_std=gathered(sizes, own_noise),
        notes=facts.get("notes", {}),
        unused_readings=gathered(
            sizes, {name: unused[name] for name in read_names if unused.get(name) is not None}
        ),
        risk=facts.get("risk"),
    )
    return Record(
        trial,
        row,
        asked_row,
        np.array(readings),
        np.array([own_noise.get(name, math.nan) for name in names]),
        facts,
    )


def worked_out(specification: Specification, row: Row, read: dict[str, Any]) -> dict[str, float | None]:
    """Each formula's value for a trial's readings; None if it has none, as when one of those is missing."""
    found = {}
    for output in specification.outputs:
        if output.formula is not None:
            table = np.array([*row, *map(read.get, specification.output_names)], float)
            value = float(output.formula.value(table[output.formula.columns]))
            found[output.name] = value + 0.0 if math.isfinite(value) else None
    return found


def places(records: Sequence[Record]) -> list[Row]:
    """Where trials were run and, if that differs, where they were asked for.

    Both count, so that a rig which misses a setting slightly cannot hide what happened there.
    """
    missed = [record.asked for record in records if record.asked.tobytes() != record.row.tobytes()]
    return [record.row for record in records] + missed
