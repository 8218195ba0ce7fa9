"""The warnings that readings and priors call for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from safebo.confidence import ConstantWidth
from safebo.errors import SafeBOError
from safebo.problem.priors import choose_units
from safebo.problem.specification import Specification
from safebo.problem.values import shown
from safebo.safety import ConfidenceBounds, LipschitzBounds
from safebo.study.engine import SURPRISE, Engine
from safebo.study.errors import RevokedWarning, StudyWarning, SurpriseWarning, ViolationWarning
from safebo.study.records import Record
from safebo.study.replay import Replay
from safebo.study.reports import predict

_LISTED = 3


def summary(lines: list[str]) -> str:
    more = f"; and {len(lines) - _LISTED} more" if len(lines) > _LISTED else ""
    return "; ".join(lines[:_LISTED]) + more


def reading_alarms(engine: Engine, replay: Replay, records: Sequence[Record]) -> list[StudyWarning]:
    """At most one of each kind for a batch."""
    specification, surprises = replay.specification, engine.surprises
    broken = {record.trial.id for record, _ in replay.broken}
    violations, surprised = [], []
    for record in records:
        trial, setting = record.trial, specification.space.describe(record.row)
        for at, output in enumerate(specification.outputs):
            value = shown(record.readings[at], *(limit for _, limit in output.sides))
            read = f"trial {trial.id} ({setting}) read {output.name} = {value}"
            if output.name in trial.violations:
                fate = "so that setting is barred" if trial.id in broken else "which noise may explain"
                violations.append(f"{read} (limit: {output.limit_text}), {fate}")
            if trial.id in surprises and abs(deviation := surprises[trial.id][at]) > SURPRISE:
                side = "above" if deviation > 0 else "below"
                surprised.append(f"{read}, {abs(deviation):.3g} standard deviations {side} its prediction")
    stored = "The reading is stored, and certificates were recomputed."
    advice = (
        "If it is a slip, correct it. If not, noise_std or scale is too small, or the lengthscale too long."
    )
    alarms: list[StudyWarning] = []
    if violations:
        alarms.append(ViolationWarning(f"A limit was broken: {summary(violations)}. {stored}"))
    if surprised:
        alarms.append(
            SurpriseWarning(f"A reading contradicts the model: {summary(surprised)}. {stored} {advice}")
        )
    return alarms


def pending_alarms(engine: Engine, replay: Replay) -> list[StudyWarning]:
    """Bring the model up to date. A change may take away the certificate of a trial that was handed out."""
    pending = replay.in_state("pending")
    try:
        engine.follow(replay)
        safe = predict(engine, replay, np.array(replay.pending_rows)).safe if pending else np.ones(0, bool)
    except SafeBOError as error:
        return [StudyWarning(f"The change is stored, but the model could not check it. {error}")]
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
