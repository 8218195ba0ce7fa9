"""What keeps the safe set from growing, whether more readings would overcome it, and the remedy."""

import copy
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from safebo.gate import Status
from safebo.lipschitz import Lipschitz
from safebo.problem.outputs import margins
from safebo.problem.space import Rows
from safebo.study.survey import UNRELATED, Indices, Survey
from safebo.tuner import MOST_TRIALS, Batch, Tuner

# The safe set may grow if so many lucky readings, shared among so many settings on its edge, would make it.
_IMAGINED, _SOURCES, _FRONTIER = 40, 4, 96
# Fewer trials than this cannot show that a learned margin is too thin ever to be certified.
_PATIENCE = 20
# In noise deviations: a margin that is lost in the noise, and one that leaves room to move.
_THIN, _AMPLE = 4, 10
HIGHEST_RISK, _RISKS_TRIED = 0.49, 4


class Obstacle(NamedTuple):
    """What hinders a study.

    Attributes:
        name: For `held_back_by`.
        text: What is wrong, and then in a sentence what to do.
        is_final: Whether neither readings nor a higher risk can overcome it.
    """

    name: str
    text: str
    is_final: bool = False


def _frontier(survey: Survey) -> Indices:
    """New settings that are not open: the nearest, and the likeliest to be safe."""
    closed = np.flatnonzero(
        ~survey.is_open & ~survey.view.barred & survey.is_new & (survey.to_open < UNRELATED)
    )
    nearest = closed[np.argsort(survey.to_open[closed], kind="stable")]
    likeliest = nearest[np.argsort(survey.view.chance[:, nearest].sum(axis=0).round(9), kind="stable")]
    return np.concatenate([likeliest[: _FRONTIER // 2], nearest[: _FRONTIER // 2]])


def may_grow(survey: Survey) -> bool:
    """Whether a copy of the tuner, told a lucky run of readings at the edge, certifies a new setting."""
    tuner, tuning, frontier = survey.engine.tuner, survey.engine.tuner.tuning, _frontier(survey)
    if not len(frontier) or len(tuner.trials) + _IMAGINED > MOST_TRIALS:
        return False
    # Along a continuous range, a learned prior creeps away from any setting that it has certified.
    is_continuous = np.array([each is None for each in tuning.axes.levels]) & ~tuning.axes.integer
    creeps = (is_continuous & tuning.axes.is_movable).any() and (tuning.is_learned & tuning.is_limited).any()
    if creeps and (len(tuner.trials) < _PATIENCE or (survey.view.proven & ~survey.view.suspect).any()):
        return True
    sources = np.resize(list(dict.fromkeys(survey.source[frontier]))[:_SOURCES], _IMAGINED)
    points = survey.points[sources]
    readings = _lucky_readings(tuner, points)
    # Only the limits decide what is safe, so the objective need not be modelled again.
    readings[:, ~tuning.is_limited & tuning.is_limited.any()] = np.nan
    lucky = copy.deepcopy(tuner, {id(tuning): tuning, id(tuning.grid): tuning.grid})
    lucky.tell(Batch(point[None], reading[None]) for point, reading in zip(points, readings, strict=True))
    seen = lucky.view(survey.points[np.union1d(frontier, sources) if creeps else frontier], quantiles=False)
    return bool((seen.proven & ~seen.suspect).any())


def _lucky_readings(tuner: Tuner, points: Rows) -> Float[np.ndarray, "points outputs"]:
    """Noisy readings of outputs that are a standard deviation safer than they seem."""
    view, tuning, trials = tuner.view(points, quantiles=False), tuner.tuning, tuner.trials
    noise = np.where(tuning.is_learned, _scatter_of_repeats(tuner), view.noise_std.T)
    # The same deviates for all outputs, turned towards safety, are the same in any unit and direction.
    inwards = np.where(view.mean.T - tuning.low < tuning.high - view.mean.T, 1, -1)
    deviates = np.random.RandomState(0).normal(size=(len(points), 1))
    readings = view.mean.T + inwards * (view.std.T + noise * (deviates - deviates.mean()))
    # Without noise, a setting reads what it read before.
    for at, row in zip(*np.nonzero(tuning.axes.same(points, trials.points)), strict=True):
        readings[at] = np.where((noise[at] == 0) & trials.trusted[row], trials.readings[row], readings[at])
    return readings


def _scatter_of_repeats(tuner: Tuner) -> Float[np.ndarray, " outputs"]:
    """Zero until repeats show otherwise. A learned noise is mostly its prior while the readings are few."""
    trials = tuner.trials
    places = np.unique(trials.points, axis=0, return_inverse=True)[1].ravel()
    order = np.argsort(places, kind="stable")
    steps = np.diff(np.where(trials.trusted, trials.readings, np.nan)[order], axis=0)[
        np.diff(places[order]) == 0
    ]
    return np.sqrt(np.nansum(steps**2, axis=0) / np.maximum(2 * (~np.isnan(steps)).sum(axis=0), 1))


def risk_to_move(survey: Survey) -> float | None:
    """A risk, of two digits and about as small as will do, at which the next suggestion is a new setting."""
    engine, view, frontier = survey.engine, survey.view, _frontier(survey)
    tuner, space, replay = engine.tuner, engine.space, engine.replay
    frontier = (
        frontier[tuner.at_risk(HIGHEST_RISK).passes(survey.points[frontier])] if len(frontier) else frontier
    )
    if not len(frontier):
        return None
    least = max(view.chance[tuner.tuning.is_learned][:, frontier].sum(axis=0).min(), tuner.knowledge.risk)
    pending, recent = (
        space.coordinates(np.array(rows).reshape(-1, len(space.axes)))
        for rows in (replay.pending_rows, replay.whereabouts)
    )
    # The search of a box aims well inside the risk, and a rule may prefer a repeat, so each is tried out.
    for risk in np.geomspace(least, HIGHEST_RISK, _RISKS_TRIED):
        digit = 10 ** (np.floor(np.log10(risk)) - 1)
        rounded = min(float(f"{(np.floor(risk / digit) + 1) * digit:.2g}"), HIGHEST_RISK)
        choice = tuner.at_risk(rounded).ask(
            len(replay.records), engine.context_point(survey.context), pending, recent
        )
        if choice.status == Status.OK and survey.differ(engine.rows(choice.point[None]), replay.tried)[0]:
            return rounded
    return None


def unrelated_name(survey: Survey) -> Obstacle | None:
    """A category that no reading can certify."""
    space, apart = survey.engine.space, np.flatnonzero((survey.to_open >= UNRELATED) & ~survey.view.barred)
    if not len(apart) or not survey.is_open.any():
        return None
    target = apart[survey.to_open[apart].argmin()]
    at = _widest_axis(survey, target)
    if not (axis := space.parameters[at]).is_named:
        return None
    return Obstacle(
        "reach",
        f"nothing is known about {axis.name} = {axis.decode(survey.rows[target, at])}, and readings under "
        f"other names cannot certify it. Add a seed there, or give {axis.name} a lengthscale.",
        is_final=True,
    )


def obstacle(survey: Survey, hopes: Float[np.ndarray, " settings"], is_idle: bool) -> Obstacle | None:
    """What closes the most hopeful of the settings that lie next to the open ones."""
    engine, view = survey.engine, survey.view
    closed = np.flatnonzero(~survey.is_open & survey.is_new & (survey.to_open < UNRELATED) & (hopes > 0))
    if not len(closed) or not survey.is_open.any():
        return None
    learned, chance = engine.tuner.tuning.is_learned, view.chance[:, closed]
    is_beyond_limit = (margins(engine.outputs, view.lower, view.upper)[~learned][:, closed] < 0).any(axis=0)
    is_beyond_limit |= chance[learned].sum(axis=0) > engine.tuner.knowledge.risk
    is_beyond_limit |= (view.in_reach & ~view.safe & ~view.barred)[
        closed
    ] & engine.tuner.tuning.is_limited.any()
    tightest = _tightest(survey, closed)
    causes = np.array([
        view.suspect[closed],
        (view.safe & ~view.suspect)[closed],
        ~view.in_reach[closed],
        *(is_beyond_limit & (tightest == at) for at in range(len(chance))),
    ])  # fmt: skip
    # Far out, everything closes a setting at once. One that has a single cause shows which comes first.
    votes = causes * hopes[closed] / survey.to_open[closed].clip(0.02) ** 2 * 0.01 ** causes.sum(axis=0)
    if not votes.any():
        return None
    cause = int((votes.sum(axis=1) / votes.sum()).round(6).argmax())
    if cause < len(_GUARDS):
        return _GUARDS[cause]
    target = closed[(votes[cause] / votes.max()).round(6).argmax()]
    return _limit(survey, cause - len(_GUARDS), target, is_idle)


def _tightest(survey: Survey, targets: Indices) -> Indices:
    """For each of some settings, the output whose limit is furthest from being certified there."""
    engine, view, sources = survey.engine, survey.view, survey.source[targets]
    room = margins(engine.outputs, view.mean, view.mean)
    if (lipschitz := _lipschitz(survey)) is None:
        return (room / np.maximum(view.std, 1e-300))[:, targets].round(6).argmin(axis=0)
    offsets = survey.points[targets] - survey.points[sources]
    drops = np.linalg.norm(np.asarray(lipschitz.constants)[:, None] * offsets, ord=lipschitz.norm, axis=2)
    return (room[:, sources] / np.abs(engine.units.unit)[:, None] - drops).round(6).argmin(axis=0)


def _lipschitz(survey: Survey) -> Lipschitz | None:
    return getattr(survey.engine.tuner.tuning.certificate, "lipschitz", None)


_GUARDS = (
    Obstacle(
        "trip",
        "the better settings lie towards trials that failed, or that read far worse than expected. If a "
        "failure was not its setting's fault, correct that trial with retry=True.",
    ),
    Obstacle("budget", "each violation has made the gate stricter. Amend max_violations to allow more."),
    Obstacle(
        "reach",
        "a learned prior is trusted only close to a trial that kept every limit. Add a seed nearer to where "
        "you expect the best setting.",
    ),
)


def _limit(survey: Survey, at: int, target: int, is_idle: bool) -> Obstacle:
    """Why output `at` is not certified at a setting."""
    engine, view, source = survey.engine, survey.view, survey.source[target]
    space, output, noise = engine.space, engine.outputs[at], view.noise_std[at]
    trusted = engine.trials.trusted[:, at]
    if len(output.sides) == 2 and trusted.sum() > 1 and not engine.trials.margins[trusted, at].any():
        constant = engine.records[trusted.argmax()].readings[at]
        return Obstacle(
            output.name,
            f"{output.name} has only ever read {constant:g}, which is one of its limits. If it cannot go "
            "beyond that value, amend the constraint to its other limit alone.",
            is_final=True,
        )
    least_noise = noise
    if output.learned:
        # Noise is blamed only if the least that is plausible is too much.
        least_noise = abs(engine.units.unit[at]) * engine.tuner.surrogate.hyperparameters(at).noise_std[1]
    margin = output.margin(view.mean[at])
    room = np.where(survey.is_open, margin / least_noise, -np.inf)
    if room[widest := int(room.round(6).argmax())] < _THIN:
        return Obstacle(
            "noise",
            f"the margin is too thin for the noise. At {space.describe(survey.rows[widest])}, "
            f"{output.name} is about {view.mean[at, widest]:.4g} (limit: {output.limit_text}), with "
            f"noise_std {noise[widest]:.3g}. Add a seed that lies {_AMPLE * noise[widest]:.2g} or more "
            "inside the limit, or lower the noise by telling the mean of many readings, with its noise_std.",
        )
    edge, along = space.describe(survey.rows[source]), _widest_axis(survey, target)
    axis, assumption = space.parameters[along], "Lipschitz constant" if _lipschitz(survey) else "lengthscale"
    has_steps = axis.levels is not None and not axis.is_named
    if is_idle and has_steps and room[source] >= _THIN and margin[target] >= 0:
        step = space.apart(along, survey.points[target, along], survey.points[source, along])
        return Obstacle(
            "grid",
            f"the grid is too coarse for the {assumption}. From {edge}, the next {axis.name} is "
            f"{step:.3g}{' decades' * axis.log} away, too far for a margin of {margin[source]:.3g} in "
            f"{output.name} to certify. Amend {axis.name} to a Range without steps, or with far finer ones, "
            "or add a seed there.",
        )
    return Obstacle(
        output.name,
        f"at {edge}, {output.name} is {margin[source]:.3g} from its limit ({output.limit_text}), which "
        f"certifies no more under its {assumption}. Add a seed with more margin.",
    )


def _widest_axis(survey: Survey, target: int) -> int:
    """The parameter in which a setting lies furthest from the nearest open one."""
    space, here, there = survey.engine.space, survey.points[target], survey.points[survey.source[target]]
    apart = np.array([space.apart(at, here[at], there[at]) for at in range(space.size)])
    return int(
        (np.where(space.is_named[: space.size], apart != 0, apart) / survey.lengthscales).round(6).argmax()
    )
