"""The next setting and the best setting: pure functions of the log."""

import numpy as np

from safebo.errors import InputError
from safebo.problem.space import Row, Rows
from safebo.problem.values import describe
from safebo.study import search
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.gate import Gate
from safebo.study.replay import Replay
from safebo.study.results import Best


def suggest_batch(engine: Engine, replay: Replay, context: Row, size: int) -> list[Row]:
    """Rows of parameters and contexts, each certified without the others' readings."""
    gate, rows = Gate(engine, replay, context, room=size), list[Row]()
    for _ in range(size):
        rows.append(gate.with_context(suggest(gate, rows)[None])[0])
    return rows


def best(engine: Engine, replay: Replay, context: Row) -> Best:
    return recommend(Gate(engine, replay, context))


def suggest(gate: Gate, batch: list[Row]) -> Row:
    """The next row of parameters, given the whole rows already chosen for the same batch."""
    replay, space = gate.replay, gate.space
    pending = replay.pending_rows + batch
    unmeasured = gate.unmeasured_seeds(pending)
    if len(unmeasured):
        return unmeasured[0]
    # Counting trials, and not ids, makes an ask that was undone come out the same again.
    number = len(replay.records) + len(batch)
    rows, valid = search.candidates(gate, number)
    is_open = gate.is_open(rows)
    in_reach = is_open & space.within_step(rows, batch[-1:] or replay.whereabouts)
    # A pending setting is repeated, or a seed is jumped back to, only if nothing else qualifies.
    for allowed in (in_reach & ~space.among(gate.with_context(rows), pending), in_reach, None):
        allowed = is_open & space.among(rows, gate.seeds) if allowed is None else allowed
        index = gate.engine.choose(
            gate.with_context(rows), valid, allowed, gate.with_context(gate.seeds), pending, number
        )
        if index is not None:
            return rows[index]
    raise gate.refusal(rows)


def _contenders(gate: Gate) -> Rows:
    if gate.engine.grid is not None:
        return gate.engine.grid
    local = search.Search(gate, 0)
    known = local.known()
    view = gate.view(known)
    starts = known[search.ranked(np.where(view.safe, view.lower[0], -np.inf))[:3]]
    return np.concatenate([known, *(local.climb(start[None], rounds=6) for start in starts)])


def recommend(gate: Gate) -> Best:
    """The highest guaranteed objective among the certified settings and the seeds read in this context."""
    space, outputs = gate.space, gate.outputs
    if not outputs[0].direction:
        raise InputError(
            "This study has no objective, so no setting is best. Use predict to see which are safe, or "
            "start a study with an objective."
        )
    rows = _contenders(gate)
    view = gate.view(rows)
    certified = gate.is_certified(rows, view)
    eligible, doubtful = certified.copy(), view.safe & ~certified
    eligible[doubtful] = space.among(gate.with_context(rows[doubtful]), gate.replay.tried)
    if not view.safe.any() and not len(gate.context):
        raise gate.refusal(rows)
    if not eligible.any():
        where = f"at {describe(space.context(gate.context))}" if len(gate.context) else "yet"
        raise NoSafeSettingError(
            f"Nothing is certified {where}: {'; '.join(gate.nearest_miss(rows, view))}. Run a trial"
            f"{' in or near that context' if len(gate.context) else ''} first."
        )
    if gate.replay.first_readings()[0] is None:
        raise InputError(f"No setting is best, since {outputs[0].name} has no reading yet. Tell one first.")
    index = np.flatnonzero(eligible)[search.ranked(view.lower[0, eligible])[0]]
    seen = gate.engine.in_user_units(view)
    mean, lower, upper = (
        {output.name: float(table[at, index]) for at, output in enumerate(outputs)}
        for table in (seen.mean, seen.lower, seen.upper)
    )
    params, context = space.params(rows[index]), space.context(gate.context)
    return Best(params, context, mean[outputs[0].name], mean, lower, upper, bool(certified[index]))
