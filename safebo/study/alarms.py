"""The warnings that readings and priors call for."""

from collections.abc import Sequence

import numpy as np

from safebo.study.engine import SURPRISE
from safebo.study.errors import RevokedWarning, StudyWarning, SurpriseWarning, ViolationWarning
from safebo.study.journal import Journal
from safebo.study.ledger import Ledger, Record
from safebo.study.problem import choose_units
from safebo.study.reports import predict
from safebo.study.specification import Specification

_LISTED = 3


def _summary(lines: list[str]) -> str:
    more = f"; and {len(lines) - _LISTED} more" if len(lines) > _LISTED else ""
    return "; ".join(lines[:_LISTED]) + more


def reading_alarms(
    specification: Specification, ledger: Ledger, records: Sequence[Record], surprises: dict[int, np.ndarray]
) -> list[StudyWarning]:
    """At most one of each kind for a batch."""
    broken = {record.trial.id for record, _ in ledger.broken}
    violations, surprised = [], []
    for record in records:
        trial, setting = record.trial, specification.space.describe(record.row)
        for at, output in enumerate(specification.outputs):
            read = f"trial {trial.id} ({setting}) read {output.name} = {record.readings[at]:g}"
            if output.name in trial.violations:
                fate = "so that setting is barred" if trial.id in broken else "which noise may explain"
                violations.append(f"{read} (limit: {output.limit_text}), {fate}")
            if trial.id in surprises and abs(deviation := surprises[trial.id][at]) > SURPRISE:
                side = "above" if deviation > 0 else "below"
                surprised.append(f"{read}, {abs(deviation):.3g} standard deviations {side} its prediction")
    stored = "The reading is stored, and certificates were recomputed."
    advice = "If it is a slip, undo it. If not, noise_std or scale is too small, or the lengthscale too long."
    alarms: list[StudyWarning] = []
    if violations:
        alarms.append(ViolationWarning(f"A limit was broken: {_summary(violations)}. {stored}"))
    if surprised:
        alarms.append(
            SurpriseWarning(f"A reading contradicts the model: {_summary(surprised)}. {stored} {advice}")
        )
    return alarms


def pending_alarms(journal: Journal) -> list[StudyWarning]:
    """A reading may take away the certificate of a trial that was handed out before it."""
    pending = journal.ledger.in_state("pending")
    if not pending:
        return []
    safe = predict(journal, np.array([record.row for record in pending])).safe
    lost = [record.trial.id for record, is_safe in zip(pending, safe, strict=True) if not is_safe]
    advice = "Do not run them: close each with fail and retry, and ask again."
    return [RevokedWarning(f"The pending trials {lost} are no longer certified. {advice}")] if lost else []


def prior_alarms(specification: Specification) -> list[StudyWarning]:
    """A prior that lies well inside a limit certifies settings about which nothing is known."""
    outputs, beta = specification.outputs, specification.beta
    if specification.certificate != "confidence" or not isinstance(beta, float):
        return []
    means = choose_units(outputs, [None] * len(outputs)).origin
    return [
        StudyWarning(
            f"The prior alone certifies {output.name} at every setting: its mean, {mean:g}, is more than "
            f"beta × scale inside the limit ({output.limit_text}). If the limit can be broken, raise scale "
            f"above {output.margin(mean) / beta:.3g}."
        )
        for output, mean in zip(outputs, means, strict=True)
        if output.sides and output.margin(mean) >= beta * output.scale
    ]
