"""Whether a study is progressing, has converged or is stuck, and why. This is advice: it gates nothing."""

from typing import Literal, NamedTuple

import numpy as np

from safebo.problem.space import Row
from safebo.study import decisions
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.outlook import Outlook
from safebo.study.results import Best

# An edge is located once a setting that is known to be unsafe lies within this many lengthscales of it.
_EDGE_LOCATED = 0.5
# By default, a gain no longer matters if it is below the noise, or below this share of the gain so far.
_SMALL_SHARE = 0.01
# A learned objective needs this many readings for each parameter, and as many again, to show its scale.
_READINGS_TO_CONVERGE = 5


class Diagnosis(NamedTuple):
    state: Literal["progressing", "converged", "stuck"]
    reason: str
    gap: float | None = None
    expected_gain: float | None = None
    risk_to_move: float | None = None
    held_back_by: str | None = None


def diagnose(engine: Engine, context: Row, best: Best | None, tolerance: float | None) -> Diagnosis:
    seeds, space = decisions.seeds_in(engine, context), engine.space
    stated = np.array(engine.replay.seeds).reshape(-1, len(space.axes))
    unread = stated[engine.tuner.knowledge.seeds.unread]
    if waiting := int((space.among(seeds[:, : space.size], unread) & engine.view(seeds).safe).sum()):
        since = " since the machine changed" if engine.trials.changes else " yet"
        return Diagnosis(
            "progressing", f"{waiting} of the seeds {'has' if waiting == 1 else 'have'} no reading{since}."
        )
    if not engine.view(seeds).safe.any():
        try:
            decisions.suggest_batch(engine, engine.replay, context, 1)
        except NoSafeSettingError as error:
            return Diagnosis("stuck", str(error))
    diagnosis = _weigh(Outlook(engine, context), best, tolerance)
    if engine.replay.violations_left == 0:
        reason = decisions.spent_budget(engine.specification.max_violations)
        return diagnosis._replace(state="stuck", reason=reason, risk_to_move=None)
    if engine.trials.unchecked.any():
        reason = (
            "A surprising reading awaits its check: the next trial repeats a setting that was read before."
        )
        return diagnosis._replace(state="progressing", reason=reason, risk_to_move=None)
    return diagnosis


def _weigh(outlook: Outlook, best: Best | None, tolerance: float | None) -> Diagnosis:
    engine, view, safe, objective = outlook.engine, outlook.view, outlook.safe, outlook.engine.outputs[0]
    noise = float(np.median(view.noise_std[0]))
    promising, frontier, figures = outlook.reachable, outlook.may_be_certified(), ""
    gap, gain, is_uncertain, is_spent = None, None, False, False
    if objective.direction:
        upper, lower = (
            (view.upper[0], view.lower[0]) if objective.direction > 0 else (-view.lower[0], -view.upper[0])
        )
        gains, largest_gap = upper - lower[safe].max(initial=-np.inf), tolerance or 2 * noise
        promising = promising & (gains[outlook.undecided] > largest_gap)
        is_uncertain = gains[safe].max(initial=0) > largest_gap
        gap = float(gains[np.union1d(safe, outlook.undecided[outlook.reachable])].max(initial=0))
        figures = f" The remaining gap in {objective.name} is at most {gap:.3g}."
    if objective.direction and best is not None:
        gain = outlook.expected_gain(
            engine.space.row(best.params | best.context, engine.space.axes, anywhere=True), frontier
        )
        so_far = abs(best.value - (engine.replay.first_readings()[0] or 0.0))
        is_spent = gain <= (tolerance or max(noise, _SMALL_SHARE * so_far))
        figures = f" Going on is likely to gain {gain:.3g} in {objective.name}, and at most {gap:.3g}."
    has_new = not outlook.is_tried[safe].all()
    readings = int(engine.trials.trusted[:, 0].sum())
    if objective.learned and readings < _READINGS_TO_CONVERGE * (engine.space.size + 1):
        promising, is_uncertain, is_spent = outlook.reachable, has_new, is_spent and not has_new

    def verdict(
        state: Literal["progressing", "converged", "stuck"], reason: str, risk: float | None = None
    ) -> Diagnosis:
        return Diagnosis(state, reason + figures, gap, gain, risk)

    risk = outlook.risk_to_move() if promising.any() else None
    # On a coarse grid, no number of readings at the seeds teaches a learned prior its lengthscales.
    only_seeds = engine.space.among(engine.replay.tried[:, : engine.space.size], engine.replay.seeds).all()
    can_grow = len(frontier) > 0 and not (risk and only_seeds and not has_new)
    beyond = np.flatnonzero(promising & (outlook.to_unsafe > _EDGE_LOCATED))
    has_work = has_new and engine.grid is not None and (risk is not None or (is_uncertain and not is_spent))
    if len(beyond) and not can_grow and not has_work:
        first = beyond[[outlook.to_safe[beyond].argmin()]]
        at, start = int(outlook.prospects(first)[:, 0].argmin()), outlook.source[first[0]]
        is_pending = engine.space.among(outlook.rows[[start]], engine.replay.pending_rows)[0]
        if is_pending and view.std[at, start] > view.noise_std[at, start]:
            return verdict("progressing", "A pending trial may let the safe set grow.")
        remedy = f" At risk={risk:g} it could move." if risk else ""
        return verdict("stuck", f"The safe set cannot grow: {_obstacle(outlook, first[0], at)}{remedy}", risk)
    if is_spent:
        return verdict("converged", "More trials are unlikely to find a clearly better setting.")
    if promising.any() and can_grow:
        return verdict("progressing", "The safe set can still grow.")
    if is_uncertain:
        return verdict("progressing", "The best of the safe settings is still uncertain.")
    return verdict(
        "converged",
        "No reachable setting is clearly better."
        if objective.direction
        else "The safe set has reached its edges.",
    )


def _obstacle(outlook: Outlook, undecided: int, at: int) -> str:
    """Why output `at` cannot be certified at an undecided setting from the nearest safe one."""
    space, output, view, rows = outlook.engine.space, outlook.engine.outputs[at], outlook.view, outlook.rows
    target, source, lengths = outlook.undecided[undecided], outlook.source[undecided], outlook.lengthscales
    margin, noise = output.margin(view.mean[at, source]), view.noise_std[at, source]
    offsets = np.abs(space.coordinates(rows[target]) - space.coordinates(rows[source]))[: space.size]
    widest = int(np.where(lengths > 0, offsets / np.maximum(lengths, 1e-300), 1e3 * (offsets > 0)).argmax())
    axis, edge = space.parameters[widest], space.describe(rows[source])
    if axis.is_named:
        return (
            f"nothing is known about {axis.name} = {axis.decode(rows[target, widest])}, and readings "
            f"under other names cannot certify it. Add a seed there, or give {axis.name} a lengthscale."
        )
    if margin < outlook.engine.tuner.knowledge.beta[at] * noise:
        return (
            f"the margin is too thin for the noise. At {edge}, {output.name} is about "
            f"{view.mean[at, source]:.4g} (limit: {output.limit_text}), with noise_std {noise:.3g}. Add a "
            "seed with more margin, or lower the noise."
        )
    assumption = "lengthscale" if outlook.slopes is None else "Lipschitz constant"
    if axis.levels is not None:
        return (
            f"the grid is too coarse for the {assumption}. From {edge}, the next {axis.name} is "
            f"{offsets[widest]:.3g}{' decades' * axis.log} away, too far for a margin of {margin:.3g} in "
            f"{output.name} to certify. Use finer steps, or add a seed there."
        )
    return (
        f"the margin is too thin for the {'scale' if outlook.slopes is None else assumption}. At {edge}, "
        f"{output.name} is only {margin:.3g} from its limit ({output.limit_text}). Add a seed with "
        "more margin."
    )
