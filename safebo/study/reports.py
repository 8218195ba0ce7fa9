"""Predictions, status and the model, assembled for the user."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from safebo.constants import LOST_TRUST, SURPRISE
from safebo.errors import InputError
from safebo.problem.elements import gathered
from safebo.problem.priors import lengthscales
from safebo.problem.space import Rows
from safebo.study import entries, passing, plausibility, recommendations
from safebo.study.diagnosis import Diagnosis, diagnose
from safebo.study.effects import effects
from safebo.study.engine import Engine
from safebo.study.replay import Replay
from safebo.study.results import Estimate, OutputModel, Prediction, SourceStatus, StudyStatus, Trial


def predict(engine: Engine, replay: Replay, rows: Rows, points: Iterable[Any] = ()) -> Prediction:
    """`points` are what the rows were made from. A pending trial among them is judged at its own risk."""
    engine.follow(replay)
    seen, outputs = engine.view(rows), list(enumerate(engine.outputs))
    mean, std, lower, upper = ({output.name: table[at] for at, output in outputs} for table in seen[:4])
    chance = {output.name: seen.chance[at] for at, output in outputs if output.sides}
    safe = seen.safe.copy()
    safe[seen.safe] = passing.passes(engine, replay, rows[seen.safe])
    if trials := {at: point.id for at, point in enumerate(points) if isinstance(point, Trial)}:
        verdicts = passing.pending_passes(engine, replay)
        for at, number in trials.items():
            # A trial of another study may have the same id.
            if number in verdicts and np.array_equal(rows[at], replay.records[number].row):
                safe[at] = verdicts[number]
    sizes = engine.specification.sizes
    return Prediction(safe, *(gathered(sizes, each) for each in (mean, std, lower, upper, chance)))


def _trusts(engine: Engine) -> dict[str, dict[str, float]]:
    """By source, and then by each output that it gives."""
    names, found = engine.specification.output_names, engine.tuner.trust()
    return {
        source: {
            name: each for name, each in zip(names, found[source].tolist(), strict=True) if not np.isnan(each)
        }
        for source in engine.replay.sources
    }


def _sources(engine: Engine) -> dict[str, SourceStatus]:
    return {
        name: SourceStatus(
            len(engine.replay.sources[name].rows),
            engine.replay.sources[name].failed,
            float(np.mean(list(trust.values()))) if trust else None,
            tuple(trust),
            tuple(output for output, each in trust.items() if each < LOST_TRUST),
        )
        for name, trust in _trusts(engine).items()
    }


def status(engine: Engine, replay: Replay, context: Any, tolerance: float | None) -> StudyStatus:
    space = engine.space
    engine.follow(replay)
    front, safe_settings, settings = np.zeros((0, len(space.axes))), None, None
    has_several = len(engine.specification.objectives) > 1
    if context is None and replay.whereabouts:
        context = space.context(replay.whereabouts[0])
    if context is None and space.contexts:
        diagnosis = Diagnosis("progressing", "There are no trials yet.")
    else:
        where = entries.context_row(space, context, anywhere=True)
        front = recommendations.leading_rows(engine, replay, where)
        diagnosis = diagnose(engine, where, front, tolerance)
        if engine.grid is not None:
            safe_settings = int(passing.passes(engine, replay, space.with_context(engine.grid, where)).sum())
            settings = len(engine.grid)
    complete = replay.in_state("complete")
    pending, failed, violations, surprises, changes = (
        tuple(record.trial.id for record in records)
        for records in (
            replay.in_state("pending"),
            replay.in_state("failed"),
            [record for record in complete if record.trial.violations],
            engine.flagged((np.abs(engine.trials.deviations) > SURPRISE).any(axis=1)),
            engine.flagged(engine.trials.changed),
        )
    )
    remarks = [f"{len(surprises)} of the trials contradicted the model, so doubt its bounds."] * bool(
        surprises
    )
    sources = _sources(engine)
    remarks += [f"The source {name} has been {each.verdict}." for name, each in sources.items() if each.wrong]
    if (risk := diagnosis.risk_to_move) is not None:
        remarks.insert(
            0,
            f"You may take one step with ask(risk={risk:g}), which accepts that chance of breaking a limit.",
        )
    return StudyStatus(
        diagnosis.state,
        " ".join([diagnosis.reason, *remarks, *plausibility.remarks(engine)]),
        diagnosis.gap,
        None if has_several or not len(front) else recommendations.described(engine, front)[0],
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
        diagnosis.held_back_by,
        sources,
        len(front) if has_several else None,
        diagnosis.front_left,
    )


def model(engine: Engine, replay: Replay) -> dict[str, OutputModel]:
    space, models, sizes, trusts = engine.space, {}, None, {}
    # Without the user's own kernel there is no posterior, but what was stated can still be shown.
    with contextlib.suppress(InputError):
        engine.follow(replay)
        sizes, trusts = effects(engine), _trusts(engine)
    for at, output in enumerate(engine.outputs):
        fit = replay.fits.get(output.name)
        lengths = np.outer(np.ones(3), lengthscales(space, output, fit))
        numbers = [np.full(3, (fit or vars(output))[name]) for name in ("scale", "noise_std")] + [np.zeros(3)]
        if output.learned or output.formula:
            engine.follow(replay)
            found, unit = engine.tuner.surrogate.hyperparameters(at), abs(engine.units.unit[at])
            lengths, numbers = (
                lengths * found.stretch,
                [unit * found.scale, unit * found.noise_std, found.drift],
            )
        scale, noise_std, drift = (Estimate(*each.tolist()) for each in numbers)
        models[output.name] = OutputModel(
            output.learned,
            {
                axis.name: Estimate(*column.tolist())
                for axis, column in zip(space.axes, lengths.T, strict=True)
                if not axis.is_named and isinstance(output.kernel, str) and output.formula is None
            },
            scale,
            noise_std,
            drift,
            {} if sizes is None else dict(zip(space.names, sizes[at].tolist(), strict=True)),
            {source: trust[output.name] for source, trust in trusts.items() if output.name in trust},
        )
    return gathered(engine.specification.sizes, models)
