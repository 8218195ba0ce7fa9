"""The tuner's next settings in the user's words, or the reason why there is none."""

from collections.abc import Sequence

import numpy as np

from safebo.errors import InputError
from safebo.gate import Status
from safebo.problem.outputs import margins
from safebo.problem.space import Row, Rows
from safebo.problem.values import describe, shown
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.records import Record
from safebo.study.replay import Replay
from safebo.tuner import Choice, View

_REMEDY = "Add a seed that you know to be safe, or readings that certify a setting."


def row_of(engine: Engine, proposal: Choice, context: Row) -> Row:
    rows = engine.rows(np.array(proposal.point)[None]) if engine.grid is None else engine.grid[[proposal.row]]
    return np.concatenate([rows[0, : engine.space.size], context])


def suggest_batch(
    engine: Engine, replay: Replay, context: Row, size: int, same: Sequence[int] = ()
) -> list[Row]:
    """The next settings, each with its context. Along the axes `same`, all have the values of the first."""
    engine.follow(replay)
    batch, shared = list[Row](), list(same)
    while len(batch) < size:
        row = _suggest(engine, context, batch, batch[0] if shared and batch else None, shared)
        if row is None:
            break
        batch.append(row)
    if (
        shared
        and 0 < len(batch) < size
        and (anchor := _suggest(engine, context, batch, None, [])) is not None
    ):
        # The budget has run out within the batch, so it must share the values of a setting that risks none.
        batch = []
        while len(batch) < size and (row := _suggest(engine, context, batch, anchor, shared)) is not None:
            batch.append(row)
        if len(batch) < size:
            names = ", ".join(engine.space.names[at] for at in shared)
            raise NoSafeSettingError(
                f"Only {len(batch)} settings with the same {names} can be suggested. Ask for fewer, or close "
                "the pending trials."
            )
    if len(batch) < size:
        raise refusal(engine, context, len(replay.pending_rows) + len(batch))
    return batch


def _suggest(
    engine: Engine, context: Row, batch: list[Row], anchor: Row | None, shared: list[int]
) -> Row | None:
    """The setting to follow a batch, with the `shared` values of any anchor. None if no such one is safe."""
    space, replay, held = engine.space, engine.replay, None
    pending, recent = (
        space.coordinates(np.array(rows).reshape(-1, len(space.axes)))
        for rows in (replay.pending_rows + batch, batch[-1:] or replay.whereabouts)
    )
    if anchor is not None:
        held = np.full(len(anchor), np.nan)
        held[shared] = space.coordinates(anchor)[shared]
    # Counting trials, and not ids, makes an ask that was undone come out the same again.
    number = len(replay.records) + len(batch)
    proposal = engine.tuner.ask(number, engine.context_point(context), pending, recent, held)
    if proposal.status == Status.NO_SAFE_POINT:
        return None
    if proposal.status != Status.OK:
        raise InputError(Status(int(proposal.status)).message)
    row = row_of(engine, proposal, context)
    if anchor is not None:
        row[shared] = anchor[shared]  # A logarithm and its inverse may change the last digit.
    return row


def require_admitted(engine: Engine, replay: Replay, row: Row) -> None:
    """Raise unless a setting that was chosen elsewhere passes the gate that suggestions pass."""
    engine.follow(replay)
    space = engine.space
    point, pending, recent = (
        space.coordinates(np.array(rows).reshape(-1, len(space.axes)))
        for rows in ([row], replay.pending_rows, replay.whereabouts)
    )
    if engine.tuner.admits(point[0], pending, recent):
        return
    left = replay.violations_left
    if not space.contains(row[None])[0]:
        cause = "it lies outside the ranges or inequalities"
    elif (record := barring_trial(engine, row)) is not None:
        cause = f"the trial at {space.describe(record.row)} bars it"
    elif not engine.view(row[None]).safe[0]:
        cause = "it is neither a seed nor certified"
    elif left is not None and left <= len(pending):
        cause = "max_violations allows no more risk, and it was never read inside every limit"
    elif not engine.tuner.admits(point[0], pending, recent[:0]):
        cause = "it is too bold after the failures and violations so far"
    else:
        cause = "it lies further than max_step from the last setting"
    raise NoSafeSettingError(f"The setting ({space.describe(row)}) does not pass the gate: {cause}.")


def spent_budget(budget: int | None) -> str:
    return (
        f"The budget (max_violations={budget}) is spent, so only seeds and settings that were read inside "
        "every limit are suggested. Amend it to explore further."
    )


def seeds_in(engine: Engine, context: Row) -> Rows:
    """The seeds that are vouched for in a context, with that context."""
    space, seeds = engine.space, np.array(engine.replay.seeds).reshape(-1, len(engine.space.axes))
    placed = space.with_context(seeds[:, : space.size], context)
    filled = np.where(np.isnan(seeds), placed, seeds)
    return placed[[bool(space.among(row[None], [seed])[0]) for row, seed in zip(placed, filled, strict=True)]]


def barring_trial(engine: Engine, row: Row) -> Record | None:
    """The trial that bars a setting, if one does."""
    space, records = engine.space, engine.flagged(engine.trials.barred)
    if not records or not engine.view(row[None]).barred[0]:
        return None

    def distance(record: Record) -> float:
        offsets = (
            space.coordinates(np.array([record.row, record.asked])) - space.coordinates(row)
        ) / space.spans
        return np.abs(offsets[:, : space.size]).max(axis=1).min()

    return min(records, key=distance)


def refusal(engine: Engine, context: Row, pending: int) -> NoSafeSettingError:
    """Why nothing can be suggested, and the remedy."""
    space, replay = engine.space, engine.replay
    where = f" at {describe(space.context(context))}" if len(context) else ""
    rows, left = engine.candidates(context, len(replay.records)), replay.violations_left
    view = engine.view(rows)
    if view.safe.any():
        if left is not None and left <= pending:
            cause = "max_violations allows no more risk, and no setting that is known to be safe is left"
            remedy = "Add a seed, close the pending trials, or amend max_violations."
        elif replay.whereabouts and np.isfinite(space.max_steps).any():
            last = ", or ".join(dict.fromkeys(map(space.describe, replay.whereabouts)))
            cause = f"no certified setting lies within max_step of the last one ({last})"
            remedy = "Add a seed, or move the machine to a safe setting and add a reading from there."
        else:
            cause, remedy = "every certified setting lies too near a failed trial or a violation", _REMEDY
        return NoSafeSettingError(f"No setting can be suggested{where}: {cause}. {remedy}")
    seeds = seeds_in(engine, context)
    causes = [_fate(engine, seed) for seed in seeds[:3]]
    if not len(seeds):
        causes.append("no seed applies" if replay.seeds else "there is no seed")
    causes.append(nearest_miss(engine, rows, view))
    remedy = _REMEDY + " If a trial named here is a slip, correct it." * bool(len(seeds))
    return NoSafeSettingError(f"No setting is known to be safe{where}: {'; '.join(causes)}. {remedy}")


def _fate(engine: Engine, seed: Row) -> str:
    """Why a seed is not safe."""
    name, record = f"the seed {engine.space.describe(seed)}", barring_trial(engine, seed)
    if record is None:
        return f"{name} is unread, and a trial near it broke a limit"
    for output, reading in zip(engine.outputs, record.readings, strict=True):
        if output.name in record.trial.violations:
            value = shown(reading, *(limit for _, limit in output.sides))
            return (
                f"{name} read {output.name} = {value} (limit: {output.limit_text}) in trial {record.trial.id}"
            )
    return f"{name} failed without retry in trial {record.trial.id}"


def nearest_miss(engine: Engine, rows: Rows, view: View) -> str:
    """The constraint that holds back the most nearly certified row."""
    if not any(output.sides for output in engine.outputs):
        return "every setting has failed"
    room = margins(engine.outputs, view.lower, view.upper) / np.abs(engine.units.unit)[:, None]
    nearest = int(np.where(view.barred, -np.inf, room.min(axis=0)).argmax())
    at = int(room[:, nearest].argmin())
    output, bounds = (
        engine.outputs[at],
        f"between {view.lower[at, nearest]:.4g} and {view.upper[at, nearest]:.4g}",
    )
    setting = engine.space.describe(rows[nearest])
    text = f"at best ({setting}), {output.name} is {bounds} (limit: {output.limit_text})"
    return text + ", but that setting is barred or beyond the certificate's reach" * bool(
        room[at, nearest] >= 0
    )
