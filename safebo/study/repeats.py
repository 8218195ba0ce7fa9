"""The warning that `ask` gives when a study only repeats itself, because it cannot move.

All that it needs to remember is in the log, so a command, which starts afresh each time, does not nag either.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from safebo.problem.outputs import margins
from safebo.problem.space import Row
from safebo.study import decisions, recommendations
from safebo.study.diagnosis import diagnose
from safebo.study.engine import Engine
from safebo.study.obstacles import HIGHEST_RISK
from safebo.study.replay import Replay

# A diagnosis costs several asks, so it is made only when a run of repeats reaches one of these lengths.
_DIAGNOSED_AT = 5 * 2 ** np.arange(10)
# After one of these the study may be able to move again, so the count of repeats starts afresh.
_FRESH_STARTS = ("amend", "seed", "fit", "change")
# Repeats that may still teach something get this many trials. A margin is vague if its standard deviation is
# more than this share of it.
_PATIENCE, _VAGUE = 20, 0.1
# The repeat that comes with a warning will change the model a little. So that the advised risk still works
# after its reading, it asks for only this share of the margin, in standard deviations, that the least does.
_HEADROOM = 0.85


def about_repeats(engine: Engine, replay: Replay, context: Row, batch: Sequence[Row]) -> list[str]:
    """The warning, if any, for a batch that is about to be stored. A run of repeats gets at most one."""
    if not _are_repeats(engine, replay, batch) or (before := _unwarned_repeats(replay)) is None:
        return []
    after = before + len(batch)
    if not any(before < length <= after for length in _DIAGNOSED_AT) or engine.trials.unchecked.any():
        return []
    if after < _PATIENCE and _may_teach(engine, replay, batch):
        return []
    diagnosis = diagnose(engine, context, recommendations.leading_rows(engine, replay, context), None)
    if diagnosis.state != "stuck":
        return []
    text = f"The study is stuck: its last {after} suggestions only repeat earlier trials. {diagnosis.reason}"
    if (risk := _risk_that_moves(engine, replay, context, diagnosis.risk_to_move)) is not None:
        text += (
            f" After this trial, ask(risk={risk:g}) or --risk {risk:g} takes one step, with a chance of up "
            f"to {100 * risk:g}% of breaking a limit."
        )
    return [text]


def _are_repeats(engine: Engine, replay: Replay, rows: Sequence[Row]) -> bool:
    """Whether each setting has been read, in any context."""
    return bool(engine.space.among(np.array(rows)[:, : engine.space.size], replay.tried).all())


def _may_teach(engine: Engine, replay: Replay, rows: Sequence[Row]) -> bool:
    """Away from the seeds, repeats may settle where a limit lies. At a seed, they average out noise."""
    if not engine.space.among(np.array(rows)[:, : engine.space.size], replay.seeds).all():
        return True
    view = engine.view(np.array(rows), quantiles=False)
    return bool((view.std > _VAGUE * margins(engine.outputs, view.mean, view.mean)).any())


def _unwarned_repeats(replay: Replay) -> int | None:
    """How many of the latest suggestions repeated an earlier trial; None if that has drawn its warning."""
    size = replay.specification.space.size
    first = {record.asked[:size].tobytes(): number for number, record in reversed(replay.records.items())}
    count = 0
    for event in itertools.takewhile(lambda each: each.kind not in _FRESH_STARTS, reversed(replay.standing)):
        if event.kind != "ask":
            continue
        if len(event.data.get("warnings", ())) > event.data.get("about_sources", 0):
            return None
        for entry in reversed(event.data["trials"]):
            record = replay.records.get(entry["id"])
            if record is not None and first[record.asked[:size].tobytes()] == entry["id"]:
                return count
            count += record is not None
    return count


def _risk_that_moves(engine: Engine, replay: Replay, context: Row, least: float | None) -> float | None:
    """A risk that `ask` accepts, and at which it has been seen to suggest a new setting."""
    if least is None:
        return None
    risk = max(least, min(float(f"{ndtr(_HEADROOM * ndtri(least)):.2g}"), HIGHEST_RISK))
    step = decisions.suggest_batch(engine.at_risk(replay, risk), replay, context, 1)
    return None if _are_repeats(engine, replay, step) else risk
