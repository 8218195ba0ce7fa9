"""Predictions, status and the model, assembled for the user."""

import contextlib
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.optimizer import SURPRISE
from safebo.problem.priors import lengthscales
from safebo.problem.space import Rows
from safebo.study import decisions, entries, plausibility
from safebo.study.diagnosis import Diagnosis, diagnose
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.replay import Replay
from safebo.study.results import Estimate, OutputModel, Prediction, StudyStatus


def predict(engine: Engine, replay: Replay, rows: Rows) -> Prediction:
    engine.follow(replay)
    seen, outputs = engine.view(rows), list(enumerate(engine.outputs))
    mean, std, lower, upper = ({output.name: table[at] for at, output in outputs} for table in seen[:4])
    chance = {output.name: seen.chance[at] for at, output in outputs if output.sides}
    return Prediction(seen.safe, mean, std, lower, upper, chance)


def status(engine: Engine, replay: Replay, context: Any, tolerance: float | None) -> StudyStatus:
    space = engine.space
    engine.follow(replay)
    best, safe_settings, settings = None, None, None
    if context is None and replay.whereabouts:
        context = space.context(replay.whereabouts[0])
    if context is None and space.contexts:
        diagnosis = Diagnosis("progressing", "There are no trials yet.")
    else:
        where = entries.context_row(space, context, anywhere=True)
        with contextlib.suppress(NoSafeSettingError, InputError):
            best = decisions.best(engine, replay, where)
        diagnosis = diagnose(engine, where, best, tolerance)
        if engine.grid is not None:
            safe_settings = int(engine.view(space.with_context(engine.grid, where)).safe.sum())
            settings = len(engine.grid)
    complete = replay.in_state("complete")
    pending, failed, violations, surprises, changes = (
        tuple(record.trial.id for record in records)
        for records in (
            replay.in_state("pending"),
            replay.in_state("failed"),
            [record for record in complete if record.trial.violations],
            engine.flagged((np.abs(engine.verdicts.deviations) > SURPRISE).any(axis=1)),
            engine.flagged(engine.verdicts.changed),
        )
    )
    remarks = [f"{len(surprises)} of the trials contradicted the model, so doubt its bounds."] * bool(
        surprises
    )
    return StudyStatus(
        diagnosis.state,
        " ".join([diagnosis.reason, *remarks, *plausibility.remarks(engine)]),
        diagnosis.gap,
        best,
        len(complete),
        pending,
        failed,
        violations,
        surprises,
        safe_settings,
        settings,
        diagnosis.expected_gain,
        diagnosis.risk_to_move,
        replay.violations_left,
        changes,
    )


def _estimate(weights: np.ndarray, values: np.ndarray) -> Estimate:
    """The weighted median, and the interval from the 5% to the 95% quantile."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) - weights[order] / 2
    return Estimate(*np.interp([0.5, 0.05, 0.95], shares, values[order]).tolist())


def model(engine: Engine, replay: Replay) -> dict[str, OutputModel]:
    space, models = engine.space, {}
    for at, output in enumerate(engine.outputs):
        fit = replay.fits.get(output.name)
        weights, lengths = np.ones(1), lengthscales(space, output, fit)[None]
        numbers = [np.array([(fit or vars(output))[name]]) for name in ("scale", "noise_std")] + [np.zeros(1)]
        if output.learned:
            engine.follow(replay)
            weights, found = engine.runner.hyperparameters(at)
            unit, lengths = abs(engine.units.unit[at]), lengths * found.stretch
            numbers = [
                unit * np.asarray(found.scale),
                unit * np.asarray(found.noise_std),
                np.asarray(found.drift),
            ]
        models[output.name] = OutputModel(
            output.learned,
            {
                axis.name: _estimate(weights, column)
                for axis, column in zip(space.axes, lengths.T, strict=True)
                if not axis.is_named and isinstance(output.kernel, str)
            },
            *(_estimate(weights, each) for each in numbers),
        )
    return models
