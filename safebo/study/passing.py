"""Which settings the gate would pass, step limits apart, and which pending trials may still be run."""

import numpy as np

from safebo.problem.space import RowMask, Rows
from safebo.study.engine import Engine
from safebo.study.replay import Replay


def passes(engine: Engine, replay: Replay, rows: Rows) -> RowMask:
    """At the study's risk. Pending trials count against the budget, but none against its own setting."""
    counted = replay.pending_rows[: replay.violations_left or 0]
    ahead = np.full(len(rows), len(counted))
    for at, row in reversed(list(enumerate(counted))):
        ahead[engine.space.among(rows, [row])] = at
    return _passes(engine, replay, rows, ahead, None)


def pending_passes(engine: Engine, replay: Replay) -> dict[int, bool]:
    """By id. As when it was suggested, a trial has its own risk, and only older ones spend its budget."""
    pending, rows = [record.trial for record in replay.in_state("pending")], np.array(replay.pending_rows)
    # Once the pending trials fill the budget, it makes no difference how many more there are.
    ahead = np.minimum(np.arange(len(pending)), replay.violations_left or 0)
    passed = np.zeros(len(pending), bool)
    for risk in {trial.risk for trial in pending}:
        alike = np.array([trial.risk == risk for trial in pending])
        passed[alike] = _passes(engine, replay, rows[alike], ahead[alike], risk)
    return {trial.id: bool(verdict) for trial, verdict in zip(pending, passed, strict=True)}


def _passes(engine: Engine, replay: Replay, rows: Rows, ahead: np.ndarray, risk: float | None) -> RowMask:
    """`ahead` has, for each row, how many pending trials count against the budget."""
    tuner, points = engine.at_risk(replay, risk).tuner, engine.space.coordinates(rows)
    passed = np.zeros(len(rows), bool)
    for count in np.unique(ahead).tolist():
        passed[ahead == count] = tuner.passes(points[ahead == count], count)
    return passed
