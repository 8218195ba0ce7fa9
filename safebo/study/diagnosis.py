"""Whether a study is progressing, has converged or is stuck, and why. This is advice: it gates nothing."""

from typing import Literal, NamedTuple

import numpy as np

from safebo.problem.space import Row, Rows
from safebo.study import decisions, obstacles
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.outlook import Outlook
from safebo.study.progress import HORIZON, SURE_OF_END, Progress
from safebo.study.survey import REPEATS, Survey

# Without an objective, the safe set is whole once it can grow by no more than this many lengthscales.
_SMALL_GROWTH = 0.1


class Diagnosis(NamedTuple):
    state: Literal["progressing", "converged", "stuck"]
    reason: str
    gap: float | None = None
    expected_gain: float | None = None
    risk_to_move: float | None = None
    held_back_by: str | None = None
    front_left: float | None = None


def diagnose(engine: Engine, context: Row, front: Rows, tolerance: float | None) -> Diagnosis:
    """With one objective, `front` is the best setting alone. It is empty if there is none."""
    seeds, space = decisions.seeds_in(engine, context), engine.space
    stated = np.array(engine.replay.seeds).reshape(-1, len(space.axes))
    unread = stated[engine.tuner.knowledge.seeds.unread]
    is_safe = engine.tuner.safe(space.coordinates(seeds))
    if waiting := int((space.among(seeds[:, : space.size], unread) & is_safe).sum()):
        since = " since the machine changed" if engine.trials.changes else " yet"
        return Diagnosis(
            "progressing", f"{waiting} of the seeds {'has' if waiting == 1 else 'have'} no reading{since}."
        )
    if not is_safe.any():
        try:
            decisions.suggest_batch(engine, engine.replay, context, 1)
        except NoSafeSettingError as error:
            return Diagnosis("stuck", str(error), held_back_by=_refused_by(engine))
    diagnosis = _weigh(Survey(engine, context, front), tolerance)
    if engine.replay.violations_left == 0:
        reason = decisions.spent_budget(engine.specification.max_violations)
        return diagnosis._replace(state="stuck", reason=reason, risk_to_move=None, held_back_by="budget")
    trials = engine.trials
    for at in np.flatnonzero(trials.frozen.any(axis=0)).tolist():
        if trials.frozen[trials.latest_run(at)[-1], at]:
            name = engine.outputs[at].name
            reason = f"The sensor of {name} has frozen. Repair it: its readings count again once they change."
            return Diagnosis("stuck", reason, diagnosis.gap and np.inf, held_back_by=name)
    if trials.unchecked.any() or trials.repeated.any():
        cause = "A surprise, or a run of failures," if trials.unchecked.any() else "A run of equal readings"
        reason = f"{cause} awaits its check: the next trial repeats a setting that was read before."
        return diagnosis._replace(state="progressing", reason=reason, risk_to_move=None)
    return diagnosis


def _refused_by(engine: Engine) -> str | None:
    """What has taken the seeds away: the newest trial that bars a setting."""
    barring = engine.flagged(engine.trials.barred)
    return next(iter(barring[-1].trial.violations), "trip") if barring else None


def _weigh(survey: Survey, tolerance: float | None) -> Diagnosis:
    outlook, objective = Outlook(survey), survey.engine.outputs[0]
    if not objective.direction:
        is_done = np.quantile(outlook.left, SURE_OF_END) <= _SMALL_GROWTH
        return (
            _ended(survey, "The safe set has reached its edges.")
            if is_done
            else _under_way(survey, outlook, None)
        )
    if not survey.leading:
        return _under_way(survey, outlook, None)._replace(gap=np.inf)
    progress = Progress(survey, outlook, tolerance)
    if progress.has_converged:
        diagnosis = _ended(survey, "More trials are unlikely to find a clearly better setting.")
    else:
        diagnosis = _under_way(survey, outlook, progress)
    gain = float(np.median(outlook.certified)) if diagnosis.state == "stuck" else progress.expected
    if len(survey.objectives) > 1:
        return _about_front(diagnosis._replace(expected_gain=gain), outlook, progress.gap)
    reason = diagnosis.reason + _figures(objective.name, gain, progress.gap)
    return diagnosis._replace(reason=reason, gap=progress.gap, expected_gain=gain)


def _about_front(diagnosis: Diagnosis, outlook: Outlook, gap: float) -> Diagnosis:
    left, gap = float(np.median(outlook.left)), gap if gap < 1 else np.inf
    most = "though no bound is known yet" if gap == np.inf else f"and at most {gap:.0%}"
    remark = f"About {left:.0%} of the front's hypervolume may be left to find, {most}."
    if outlook.is_beyond_worst:
        left, gap = 1.0, np.inf
        remark = "No certified setting is within every objective's worst value. Relax those if that lasts."
    return diagnosis._replace(reason=f"{diagnosis.reason} {remark}", gap=gap, front_left=left)


def _ended(survey: Survey, reason: str) -> Diagnosis:
    """All that can be reached is done with, but that may leave out a whole category."""
    found = obstacles.unrelated_name(survey)
    return Diagnosis("converged", reason) if found is None else _stuck(survey, found)


def _under_way(survey: Survey, outlook: Outlook, progress: Progress | None) -> Diagnosis:
    is_idle, is_uncertain = survey.is_idle(), progress is not None and progress.is_uncertain
    found, has_new = (
        obstacles.obstacle(survey, outlook.hopes, is_idle),
        (survey.is_open & survey.is_new).any(),
    )
    # On a grid, settings that are known to be no better stay untried for good.
    is_worth_trying = survey.engine.grid is None or progress is None or progress.expected is None
    has_work = is_uncertain or (has_new and is_worth_trying)
    if (found and found.is_final and not is_uncertain) or (
        is_idle and not has_work and not obstacles.may_grow(survey)
    ):
        found = found or obstacles.unrelated_name(survey)
        if found is not None:
            return _stuck(survey, found)
    if found is not None and (found.name == "noise" or (is_idle and not has_new)):
        reason = f"More readings may let the safe set grow, but slowly: {found.text}"
        diagnosis = Diagnosis("progressing", reason, held_back_by=found.name)
        # The first few trials of any study may repeat its seed, and that is no reason to take a risk.
        is_waiting = is_idle and not has_new and len(survey.engine.trials) >= REPEATS
        return diagnosis._replace(risk_to_move=obstacles.risk_to_move(survey)) if is_waiting else diagnosis
    name = "noise" if progress is not None and progress.is_hidden_by_noise else found and found.name
    if is_uncertain:
        return Diagnosis(
            "progressing", "The best of the safe settings is still uncertain.", held_back_by=name
        )
    return Diagnosis(
        "progressing", "Settings that may be within reach are still unexplored.", held_back_by=name
    )


def _stuck(survey: Survey, found: obstacles.Obstacle) -> Diagnosis:
    risk = None if found.is_final else obstacles.risk_to_move(survey)
    return Diagnosis(
        "stuck", f"The safe set cannot grow: {found.text}", risk_to_move=risk, held_back_by=found.name
    )


def _figures(name: str, gain: float | None, gap: float) -> str:
    likely = "" if gain is None else f" The next {HORIZON} trials are likely to gain {gain:.3g} in {name}."
    if gap == np.inf:
        return f"{likely} How much is left to gain in all is not yet known."
    return f"{likely} In all, at most {gap:.3g} is left to gain."
