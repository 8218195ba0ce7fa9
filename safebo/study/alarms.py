"""The warnings that readings and priors call for."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from safebo.confidence import ConstantWidth
from safebo.optimizer import SURPRISE
from safebo.problem.priors import choose_units
from safebo.problem.specification import Specification
from safebo.problem.values import shown
from safebo.safety import ConfidenceBounds, LipschitzBounds
from safebo.study.decisions import spent_budget, violations_left
from safebo.study.engine import Engine
from safebo.study.errors import ChangeWarning, RevokedWarning, StudyWarning, SurpriseWarning, ViolationWarning
from safebo.study.records import Record
from safebo.study.replay import Replay

_LISTED = 3
_CHANGED = (
    "The machine has changed: after a surprising reading, a setting that was read before has read "
    "differently too. Earlier readings no longer certify anything, and the study starts again from its "
    "seeds. Check the machine, and that the seeds are still safe. If a reading is a slip, correct it."
)
_CROSSED = (
    "The confidence bounds crossed: the model now rules out all the values that it was sure of before. Its "
    "earlier bounds were dropped. If this happens often, raise beta, noise_std or scale, or shorten the "
    "lengthscale."
)


def summary(lines: list[str]) -> str:
    more = f"; and {len(lines) - _LISTED} more" if len(lines) > _LISTED else ""
    return "; ".join(lines[:_LISTED]) + more


def _reading(specification: Specification, record: Record, at: int) -> str:
    output, setting = specification.outputs[at], specification.space.describe(record.row)
    value = shown(record.readings[at], *(limit for _, limit in output.sides))
    return f"trial {record.trial.id} ({setting}) read {output.name} = {value}"


def violation_alarms(
    specification: Specification, records: Sequence[Record], barred: Container[int] | None
) -> list[StudyWarning]:
    """`barred` has the ids of the trials that bar their settings, or is None if no model can say."""
    lines = []
    for record in records:
        fate = (
            ""
            if barred is None
            else ", so that setting is barred"
            if record.trial.id in barred
            else ", which noise may explain"
        )
        for at, output in enumerate(specification.outputs):
            if output.name in record.trial.violations:
                lines.append(f"{_reading(specification, record, at)} (limit: {output.limit_text}){fate}")
    advice = "The reading is stored, and certificates were recomputed. If it is a slip, correct it."
    return [ViolationWarning(f"A limit was broken: {summary(lines)}. {advice}")] if lines else []


def reading_alarms(engine: Engine, replay: Replay, records: Sequence[Record]) -> list[StudyWarning]:
    """At most one of each kind for a batch. The engine must have followed the replay."""
    verdicts, specification = engine.verdicts, engine.specification
    rows = [engine.row_of[record.trial.id] for record in records if record.trial.id in engine.row_of]
    alarms = violation_alarms(
        specification, records, {engine.records[row].trial.id for row in rows if verdicts.barred[row]}
    )
    surprises = [
        f"{_reading(specification, engine.records[row], at)}, {abs(deviation):.3g} standard deviations "
        f"{'above' if deviation > 0 else 'below'} its prediction"
        for row in rows
        for at, deviation in enumerate(verdicts.deviations[row] * np.sign(engine.units.unit))
        if abs(deviation) > SURPRISE
    ]
    has_changed = verdicts.changed[rows].any()
    if surprises:
        fate = "The reading is stored, and the model has taken it."
        if has_changed or verdicts.in_doubt[rows].any():
            fate = "The reading is stored, but certifies nothing unless another confirms it."
            fate += " The next trial checks the machine at a setting that was read before." * bool(
                verdicts.unchecked[rows].any()
            )
        advice = (
            "If it is a slip, correct it. If it happens often, see status: the prior may be too confident."
        )
        alarms.append(
            SurpriseWarning(f"A reading contradicts the model: {summary(surprises)}. {fate} {advice}")
        )
    if has_changed:
        alarms.append(ChangeWarning(_CHANGED))
    if verdicts.crossed[rows].any():
        alarms.append(StudyWarning(_CROSSED))
    return alarms


def budget_alarms(engine: Engine, records: Sequence[Record]) -> list[StudyWarning]:
    """Say so if these trials have spent what was left of `max_violations`."""
    if violations_left(engine) or not any(
        each.trial.violations or each.trial.state == "failed" for each in records
    ):
        return []
    return [StudyWarning(spent_budget(engine))]


def pending_alarms(engine: Engine, replay: Replay) -> list[StudyWarning]:
    """A change may take away the certificate of a trial that was handed out."""
    pending = replay.in_state("pending")
    safe = engine.view(np.array(replay.pending_rows)).safe if pending else []
    lost = [record.trial.id for record, is_safe in zip(pending, safe, strict=True) if not is_safe]
    advice = "Do not run them: close each with fail and retry, and ask again."
    return [RevokedWarning(f"The pending trials {lost} are no longer certified. {advice}")] if lost else []


def prior_alarms(specification: Specification, fits: Mapping[str, Any] | None = None) -> list[StudyWarning]:
    """A prior that lies well inside a limit certifies settings about which nothing is known."""
    outputs, beta, stated = specification.outputs, specification.beta, specification.certificate
    names: dict[type, str] = {ConfidenceBounds: "confidence", LipschitzBounds: "lipschitz"}
    certificate = stated if isinstance(stated, str) else names.get(type(stated))
    # On a grid, a Lipschitz set passes from one safe setting to the next without a reading.
    spreads = certificate == "lipschitz" and specification.space.is_fixed_grid
    if not (certificate == "confidence" or spreads) or not isinstance(beta, float | ConstantWidth):
        return []
    betas = np.resize(np.asarray(beta if isinstance(beta, float) else beta.beta), len(outputs))
    means, alarms = choose_units(outputs, [None] * len(outputs)).origin, []
    for output, mean, width in zip(outputs, means, betas, strict=True):
        scale = (fits or {}).get(output.name, vars(output))["scale"]
        if output.sides and not output.learned and output.margin(mean) >= width * scale:
            remedy = f"raise scale above {output.margin(mean) / width:.3g}"
            alarms.append(
                StudyWarning(
                    f"The prior alone {'may certify' if spreads else 'certifies'} {output.name} at every "
                    f"setting: its mean, {mean:g}, is more than beta × scale inside the limit "
                    f"({output.limit_text}). If the limit can be broken, "
                    f"{remedy if scale == output.scale else 'undo the fit'}."
                )
            )
    return alarms
