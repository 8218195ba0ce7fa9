"""Predictions and status, assembled for the user."""

import contextlib
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.problem.priors import lengthscales
from safebo.problem.space import Rows
from safebo.study import decisions, entries
from safebo.study.diagnosis import Diagnosis, diagnose
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.gate import Gate
from safebo.study.replay import Replay
from safebo.study.results import Estimate, OutputModel, Prediction, StudyStatus


def predict(engine: Engine, replay: Replay, rows: Rows) -> Prediction:
    space, outputs = replay.specification.space, replay.specification.outputs
    gate, settings = (
        Gate(engine, replay, np.array([axis.low for axis in space.contexts])),
        rows[:, : space.size],
    )
    view = engine.view(rows, rows[:0])
    for at in np.flatnonzero(space.among(settings, replay.seeds) & ~view.safe):
        view.safe[at] = space.among(settings[[at]], Gate(engine, replay, rows[at, space.size :]).seeds)[0]
    view.safe[~gate.is_open(settings)] = False
    seen = engine.in_user_units(view)
    tables = ({output.name: table[at] for at, output in enumerate(outputs)} for table in seen[:4])
    return Prediction(seen.safe, *tables)


def status(engine: Engine, replay: Replay, context: Any, tolerance: float | None) -> StudyStatus:
    space = replay.specification.space
    best, safe_settings, settings = None, None, None
    if context is None and replay.whereabouts:
        context = space.context(replay.whereabouts[0])
    if context is None and space.contexts:
        diagnosis = Diagnosis("progressing", "There are no trials yet.")
    else:
        gate = Gate(engine, replay, entries.context_row(space, context, anywhere=True))
        diagnosis = diagnose(gate, tolerance)
        with contextlib.suppress(NoSafeSettingError, InputError):
            best = decisions.recommend(gate)
        if engine.grid is not None:
            safe_settings, settings = int(gate.view(engine.grid).safe.sum()), len(engine.grid)
    complete = replay.in_state("complete")
    pending, failed = (
        tuple(each.trial.id for each in replay.in_state(state)) for state in ("pending", "failed")
    )
    violations = tuple(record.trial.id for record in complete if record.trial.violations)
    surprises = tuple(sorted(engine.surprises)) if complete else ()
    doubt = (
        f" {len(surprises)} of the trials contradicted the model, so doubt its bounds." if surprises else ""
    )
    return StudyStatus(
        diagnosis.state,
        diagnosis.reason + doubt,
        diagnosis.gap,
        best,
        len(complete),
        pending,
        failed,
        violations,
        surprises,
        safe_settings,
        settings,
    )


def model(engine: Engine, replay: Replay) -> dict[str, OutputModel]:
    space, models = replay.specification.space, {}
    for output in replay.specification.outputs:
        fit = replay.fits.get(output.name)
        lengths = zip(space.axes, lengthscales(space, output, fit).tolist(), strict=True)
        scale, noise_std = ((fit or vars(output))[name] for name in ("scale", "noise_std"))
        models[output.name] = OutputModel(
            output.learned,
            {
                axis.name: Estimate(each, each, each)
                for axis, each in lengths
                if not axis.is_named and isinstance(output.kernel, str)
            },
            *(Estimate(each, each, each) for each in (scale, noise_std, 0.0)),
        )
    return models
