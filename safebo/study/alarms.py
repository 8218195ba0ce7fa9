"""The alarms that one event raises, found by comparing the study before and after it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from safebo.constants import CLEAR_BREACH, FAILURES_BEFORE_CHECK, SURPRISE
from safebo.errors import SafeBOError
from safebo.problem.specification import Specification
from safebo.problem.values import FEW, shown
from safebo.study import cautions
from safebo.study.decisions import spent_budget
from safebo.study.engine import Engine
from safebo.study.errors import (
    ChangeWarning,
    FrozenWarning,
    RevokedWarning,
    StudyWarning,
    SurpriseWarning,
    ViolationWarning,
)
from safebo.study.events import trial_ids
from safebo.study.passing import pending_passes
from safebo.study.records import Record
from safebo.study.replay import Replay
from safebo.study.storage import Event

REWRITING = ("correct", "discard", "amend", "undo")
"""The kinds of event that can change what earlier trials mean."""

_LISTED = 3
# The other kinds are the caller's own news, so only those who watch the study are told of them.
_WARNINGS = {
    "change": ChangeWarning,
    "frozen": FrozenWarning,
    "revoked": RevokedWarning,
    "violation": ViolationWarning,
    "surprise": SurpriseWarning,
    "budget": StudyWarning,
    "caution": StudyWarning,
}
_CHANGED = (
    "The machine has changed: after a surprise or several failures, a setting that had gone well has turned "
    "out differently too. Earlier readings no longer certify anything, and the study starts again from its "
    "seeds. Check the machine, and that the seeds are still safe. If a reading is a slip, correct it."
)
_UNCHANGED = (
    "The trials that had shown a change of the machine no longer do, so earlier readings count again."
)
_MARKED = (
    "The machine was marked as changed. Earlier readings no longer certify anything, and the study starts "
    "again from its seeds. Check that they are still safe."
)
_CROSSED = (
    "The confidence bounds crossed: the model now rules out all the values that it was sure of before. Its "
    "earlier bounds were dropped. If this happens often, amend the study: raise beta, noise_std or scale, or "
    "shorten the lengthscale."
)


class Alarm(NamedTuple):
    """Something that people should hear of, in the words that it was raised with, and its trials' ids."""

    kind: Literal[
        "change",
        "frozen",
        "marked",
        "revoked",
        "violation",
        "trip",
        "budget",
        "surprise",
        "unchanged",
        "caution",
    ]
    message: str
    trials: Sequence[int] = ()


def as_warnings(alarms: Sequence[Alarm]) -> list[StudyWarning]:
    """What the caller who caused these alarms is told."""
    return [_WARNINGS[alarm.kind](alarm.message) for alarm in alarms if alarm.kind in _WARNINGS]


def raised_by(
    event: Event, replay: Replay, engine: Engine, known_changes: Collection[int] = (), *, follow: bool = True
) -> list[Alarm]:
    """The alarms of the newest event in `replay`. The model is consulted only where it may matter.

    Args:
        known_changes: The trials that, by the alarms so far, have shown a change of the machine.
        follow: Bring the engine up to this event. If not, the engine has followed a later state of the study,
            and gives its present verdicts on the event's trials.
    """
    before = replay.until(event.number - 1) if event.kind in REWRITING else None
    news = _news(event, replay, before)
    read = [record for record in news if record.trial.state == "complete"]
    others = [*_trip_alarms(replay, news), *_cautions(event, replay), *_budget_alarms(replay, before, news)]
    if event.kind == "tell":
        others += [Alarm("frozen", text, _ids(read)) for text in cautions.about_constant_readings(replay)]
    is_withdrawal = event.kind == "fail" and not any(record.is_trip for record in news)
    may_revoke = follow and bool(replay.pending_rows) and not is_withdrawal
    may_rejudge = follow and before is not None and bool(replay.steps or known_changes)
    # A trip can show a change only after several others, so a lone one need not wait for the model.
    harms = sum(record.is_harm for record in replay.records.values())
    judged = [
        each
        for each in news
        if each.trial.state == "complete" or (each.is_trip and harms > FAILURES_BEFORE_CHECK)
    ]
    if not (judged or may_revoke or may_rejudge):
        return others
    try:
        if follow:
            engine.follow(replay)
    except SafeBOError as error:
        unchecked = Alarm("caution", f"The change is stored, but the model could not check it. {error}")
        return [*_violation_alarms(event, replay.specification, read, None), *others, unchecked]
    changed, announced = set(_ids(engine.flagged(engine.trials.changed))), set(known_changes)
    if may_rejudge and announced - changed:
        others.append(Alarm("unchanged", _UNCHANGED, sorted(announced - changed)))
    return [
        *_violation_alarms(event, replay.specification, read, engine if follow else None),
        *_sensor_alarms(engine, read if event.kind != "amend" else []),
        *_model_alarms(
            engine, judged if event.kind != "amend" else [], changed - announced if may_rejudge else None
        ),
        *others,
        *(pending_alarms(engine, replay) if may_revoke else ()),
    ]


def _ids(records: Sequence[Record]) -> list[int]:
    return [record.trial.id for record in records]


def _summary(lines: list[str]) -> str:
    more = f"; and {len(lines) - _LISTED} more" if len(lines) > _LISTED else ""
    return "; ".join(lines[:_LISTED]) + more


def _news(event: Event, replay: Replay, before: Replay | None) -> list[Record]:
    """The trials that the event has closed, or of which it has made something else true."""
    if before is None:
        return [replay.records[number] for number in trial_ids(event)]

    def is_news(new: Record, old: Record | None) -> bool:
        if old is None or set(new.trial.violations) - set(old.trial.violations):
            return True
        # An amendment restates every trial, with other parameters or outputs, but changes none.
        return new.is_trip > old.is_trip or (is_same_problem and what_ran(new) != what_ran(old))

    def what_ran(record: Record) -> tuple[Any, ...]:
        return record.trial.params, record.trial.context, record.trial.readings

    is_same_problem = len(before.versions) == len(replay.versions)
    return [each for number, each in replay.records.items() if is_news(each, before.records.get(number))]


def _trial(specification: Specification, record: Record) -> str:
    """Among many parameters, the setting would bury what happened there."""
    space = specification.space
    return f"trial {record.trial.id}" + f" ({space.describe(record.row)})" * (space.size <= FEW)


def _reading(specification: Specification, record: Record, at: int) -> str:
    output = specification.outputs[at]
    value = shown(record.readings[at], *(limit for _, limit in output.sides))
    return f"{_trial(specification, record)} read {output.name} = {value}"


def _fate(engine: Engine | None, record: Record, at: int) -> str:
    """What follows from a reading beyond a limit, if a model can say."""
    if engine is None:
        return ""
    if engine.trials.barred[engine.row_of[record.trial.id]]:
        return ", so that setting is barred"
    output, noise_std = engine.outputs[at], record.noise_std[at]
    if output.learned and np.isnan(noise_std):
        _, least, _ = engine.tuner.surrogate.hyperparameters(at).noise_std * abs(engine.units.unit[at])
        if -output.margin(record.readings[at]) > CLEAR_BREACH * least:
            return ", which does not bar that setting yet, since the noise is still being learned"
    return ", which noise may explain"


def _violation_alarms(
    event: Event, specification: Specification, records: Sequence[Record], engine: Engine | None
) -> Iterator[Alarm]:
    broken = [record for record in records if record.trial.violations]
    lines = [
        f"{_reading(specification, record, at)} (limit: {output.limit_text}){_fate(engine, record, at)}"
        for record in broken
        for at, output in enumerate(specification.outputs)
        if output.name in record.trial.violations
    ]
    advice = "The reading is stored, and certificates were recomputed. If it is a slip, correct it."
    if event.kind in ("amend", "undo"):
        advice = f"That is so since the {'amendment' if event.kind == 'amend' else 'undo'}."
    if lines:
        yield Alarm("violation", f"A limit was broken: {_summary(lines)}. {advice}", _ids(broken))


def _trip_alarms(replay: Replay, records: Sequence[Record]) -> Iterator[Alarm]:
    """A trip that has a reading beyond a limit is a violation, whether or not the caller knew."""
    specification, trips = replay.specification, [record for record in records if record.is_trip]
    broken = [
        (record.trial.id, f"trial {record.trial.id} read {output.name} = {shown(float(value))}")
        for record in trips
        for output in specification.outputs
        if output.is_broken_by(value := record.trial.unused_readings.get(output.name, np.nan))
    ]
    fate = "so the setting is barred."
    if trips and specification.space.among(
        np.array([record.row[: specification.space.size] for record in trips]), replay.seeds
    ).any():  # fmt: skip
        fate += " A seed that has worked before is offered once more if nothing else is safe."
    if broken:
        text = f"A limit was broken: {_summary([line for _, line in broken])}. That is stored as a failure, "
        yield Alarm("violation", text + fate, list(dict(broken)))
    if others := [record for record in trips if record.trial.id not in dict(broken)]:
        listing = _summary([_trial(specification, record) for record in others])
        yield Alarm("trip", f"A trial failed: {listing}. That counts as a trip, {fate}", _ids(others))


def _cautions(event: Event, replay: Replay) -> Iterator[Alarm]:
    if event.kind == "change":
        yield Alarm("marked", _MARKED)
    texts = list(event.data.get("warnings", ()))
    if event.kind in ("amend", "fit"):
        texts += cautions.about_priors(replay.specification, replay.fits)
    yield from (Alarm("caution", text) for text in texts)


def _budget_alarms(replay: Replay, before: Replay | None, records: Sequence[Record]) -> Iterator[Alarm]:
    spends = any(record.is_harm for record in records) if before is None else before.violations_left != 0
    if spends and replay.violations_left == 0:
        yield Alarm("budget", spent_budget(replay.specification.max_violations))


def _sensor_alarms(engine: Engine, records: Sequence[Record]) -> Iterator[Alarm]:
    """What these trials have shown of earlier readings."""
    verdicts, specification = engine.trials, engine.specification
    rows = [engine.row_of[record.trial.id] for record in records if record.trial.id in engine.row_of]
    for row, at in np.argwhere(verdicts.found_frozen[rows]):
        first, *repeats = (engine.records[each] for each in verdicts.latest_run(at, rows[row] + 1))
        message = (
            f"A sensor has frozen: {_reading(specification, first, at)}, and so has every trial since, to "
            f"the last digit, even trial {repeats[-1].trial.id} at a setting that read otherwise before. The "
            "repeats are stored, but certify nothing. Repair the sensor: its readings count again as soon "
            "as they change."
        )
        yield Alarm("frozen", message, _ids(repeats))
    for row, at in np.argwhere(verdicts.overrules[rows]):
        first = engine.records[np.argmax((verdicts.epoch == verdicts.epoch[rows[row]]) & ~verdicts.tripped)]
        message = (
            f"The readings after it contradict a first one: {_reading(specification, first, at)}. It is "
            f"stored, but the model now leaves it out. If it is a slip, correct trial {first.trial.id}."
        )
        yield Alarm("surprise", message, _ids([first]))


def _model_alarms(engine: Engine, records: Sequence[Record], changed: set[int] | None) -> Iterator[Alarm]:
    """At most one of each kind for a batch. `changed` replaces the batch's own verdicts on the machine."""
    verdicts = engine.trials
    rows = [engine.row_of[record.trial.id] for record in records if record.trial.id in engine.row_of]
    surprises = [
        (engine.records[row], at, deviation)
        for row in rows
        for at, deviation in enumerate(verdicts.deviations[row] * np.sign(engine.units.unit))
        # A first reading that later ones overruled has an alarm of its own.
        if abs(deviation) > SURPRISE and not verdicts.overrules[row + 1 : max(rows) + 1, at].any()
    ]
    if surprises:
        lines = [
            f"{_reading(engine.specification, record, at)}, {abs(deviation):.3g} standard deviations "
            f"{'above' if deviation > 0 else 'below'} its prediction"
            for record, at, deviation in surprises
        ]
        fate = "The reading is stored, and the model has taken it."
        if verdicts.changed[rows].any() or verdicts.in_doubt[rows].any():
            fate = "The reading is stored, but certifies nothing unless another confirms it."
        if verdicts.unchecked[rows].any():
            fate += " The next trial checks the machine at a setting that was read before."
        advice = (
            "If it is a slip, correct it. If it happens often, see status: the prior may be too confident."
        )
        message = f"A reading contradicts the model: {_summary(lines)}. {fate} {advice}"
        yield Alarm("surprise", message, sorted({record.trial.id for record, *_ in surprises}))
    if changed is None:
        changed = {engine.records[row].trial.id for row in rows if verdicts.changed[row]}
    if changed:
        yield Alarm("change", _CHANGED, sorted(changed))
    if verdicts.crossed[rows].any():
        yield Alarm("caution", _CROSSED)


def pending_alarms(engine: Engine, replay: Replay) -> Iterator[Alarm]:
    """A change may take away the certificate of a trial that was handed out."""
    lost = [number for number, passes in pending_passes(engine, replay).items() if not passes]
    advice = "Do not run them: withdraw each, which is to fail it with retry, and ask again."
    if lost:
        yield Alarm("revoked", f"The pending trials {lost} are no longer certified. {advice}", lost)
