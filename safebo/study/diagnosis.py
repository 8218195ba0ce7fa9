"""Whether a study is progressing, has converged or is stuck, and why. This is advice: it gates nothing."""

from typing import Literal, NamedTuple

import numpy as np

from safebo.problem.space import Row
from safebo.study import decisions, obstacles
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.outlook import HORIZON, Outlook
from safebo.study.progress import Progress
from safebo.study.results import Best
from safebo.study.survey import Survey

# The gap is the most that is left in this share of the draws, and convergence needs little left in this share.
_SURE_OF_GAP, _SURE_OF_END = 0.975, 0.85
# As shares of the gain so far: a gain nearby that no longer matters, and what may be left in all.
_SMALL_SHARE, _SHARE_LEFT = 0.01, 0.05
# The objective has levelled off once the gain nearby is within this many of those that no longer matter.
_LEVEL = 2
# Without an objective, the safe set is whole once it can grow by no more than this many lengthscales.
_SMALL_GROWTH = 0.1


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
            return Diagnosis("stuck", str(error), held_back_by=_refused_by(engine))
    row = None if best is None else space.row(best.params | best.context, space.axes, anywhere=True)
    diagnosis = _weigh(Survey(engine, context, row), best is not None, tolerance)
    if engine.replay.violations_left == 0:
        reason = decisions.spent_budget(engine.specification.max_violations)
        return diagnosis._replace(state="stuck", reason=reason, risk_to_move=None, held_back_by="budget")
    if engine.trials.unchecked.any():
        reason = (
            "A surprising reading awaits its check: the next trial repeats a setting that was read before."
        )
        return diagnosis._replace(state="progressing", reason=reason, risk_to_move=None)
    return diagnosis


def _refused_by(engine: Engine) -> str | None:
    """What has taken the seeds away: the newest trial that bars a setting."""
    barring = engine.flagged(engine.trials.barred)
    return next(iter(barring[-1].trial.violations), "trip") if barring else None


def _weigh(survey: Survey, has_best: bool, tolerance: float | None) -> Diagnosis:
    outlook, objective, is_idle = Outlook(survey), survey.engine.outputs[0], survey.is_idle()
    has_new = bool((survey.is_open & survey.is_new).any())
    gap, gain = None, None
    if not objective.direction:
        is_done, has_work = np.quantile(outlook.left, _SURE_OF_END) <= _SMALL_GROWTH, has_new
    elif not has_best:
        is_done, has_work, gap = False, has_new, np.inf
    else:
        progress = Progress(survey)
        small = tolerance or max(_SMALL_SHARE * progress.so_far, progress.resolution)
        # A GP ends every trend within a lengthscale, so a learned one bounds nothing while a trend lasts.
        has_levelled = not objective.learned or outlook.near.mean() <= _LEVEL * small
        is_bounded = (progress.knows_scale and has_levelled) or outlook.is_exhausted
        is_done = is_bounded and _little_is_left(outlook, progress, small, tolerance, objective.learned)
        # On a box there is no end of new settings, and each may let the safe set grow.
        is_worth_trying = survey.engine.grid is None or not progress.knows_scale
        has_work = (has_new and is_worth_trying) or outlook.certified.mean() > small
        gap = float(np.quantile(outlook.left, _SURE_OF_GAP)) if is_bounded else np.inf
        gain = float(np.median(outlook.near)) if is_bounded or progress.knows_slopes else None

    is_stuck = not is_done and is_idle and not has_work and not obstacles.may_grow(survey)
    found = None if is_done else obstacles.obstacle(survey, outlook.hopes, is_idle)
    if is_done or (is_stuck and found is None):
        found = obstacles.unrelated_name(survey)
        is_stuck = found is not None
    if is_stuck and gain is not None:
        gain = float(np.median(outlook.certified))
    risk = obstacles.risk_to_move(survey) if is_stuck and found is not None else None

    state: Literal["progressing", "converged", "stuck"] = "progressing"
    if is_stuck and found is not None:
        state, reason = "stuck", f"The safe set cannot grow: {found.text}"
    elif is_done:
        state = "converged"
        reason = (
            "More trials are unlikely to find a clearly better setting."
            if objective.direction
            else "The safe set has reached its edges."
        )
    elif found is not None and (found.name == "noise" or (is_idle and not has_new)):
        reason = f"More readings may let the safe set grow, but slowly: {found.text}"
    elif (
        objective.direction
        and has_best
        and 2 * outlook.certified.mean() > max(outlook.near.mean(), 2 * small)
    ):
        reason = "The best of the safe settings is still uncertain."
        if gain is not None and gain < progress.resolution * HORIZON**0.5:
            found = obstacles.Obstacle("noise", "")
    else:
        reason = "Settings that may be reached safely are still unexplored."
    if risk is not None:
        reason += f" Or take one step with ask(risk={risk:g}), which accepts that chance of breaking a limit."
    return Diagnosis(
        state, reason + _figures(objective.name, gain, gap), gap, gain, risk, found and found.name
    )


def _little_is_left(
    outlook: Outlook, progress: Progress, small: float, tolerance: float | None, is_learned: bool
) -> bool:
    if outlook.near.mean() > small:
        return False
    if np.quantile(outlook.left, _SURE_OF_GAP) <= small:
        return True
    # A learned prior is unsure of itself, so the trials must bear it out.
    if is_learned and progress.lately > 2 * small and not outlook.is_exhausted:
        return False
    # Far from the readings a GP forgets their trend, and always expects another peak. A broad hill has none.
    most = tolerance or max(_SHARE_LEFT * progress.so_far, small)
    return progress.is_smooth or bool(np.quantile(outlook.left, _SURE_OF_END) <= most)


def _figures(name: str, gain: float | None, gap: float | None) -> str:
    likely = "" if gain is None else f" The next {HORIZON} trials are likely to gain {gain:.3g} in {name}."
    if gap is None:
        return likely
    return likely + (
        f" In all, at most {gap:.3g} is left."
        if gap < np.inf
        else " How much is left in all is not yet known."
    )
