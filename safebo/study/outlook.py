"""How much there is to gain, in machines drawn from the model.

Each draw has an objective and a safe region on the survey's settings. What is left to gain in it is the best
of that region's part that is connected to the open settings.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr

from safebo.problem.space import RowMask, Rows
from safebo.study.survey import UNRELATED, Indices, Survey

ByDraw = Float[np.ndarray, " draws"]
Table = Float[np.ndarray, "settings draws"]
Flags = Bool[np.ndarray, "settings draws"]

_MOST_SETTINGS, _DRAWS, _NEIGHBOURS, _JITTER = 512, 256, 6, 1e-4


class Outlook:
    """Gains over the survey's first setting. Without an objective, a gain is a distance from the open ones.

    Attributes:
        left: By draw, the most that can be gained safely.
        certified: The part of that which lies among the open settings.
        foreseen: The most that any one setting is expected to gain, counting the chance of reaching it.
            Unlike `left`, it owes nothing to luck in places of which nothing is known.
        hopes: For each of the survey's settings, the expected improvement if it can be reached.
        is_exhausted: Whether the space is finite, and all of it that may be reached has been tried.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey, self._chosen = survey, _choose(survey)
        # Unlike the newer generators, this one promises the same stream in every NumPy release.
        self._random, self._points = np.random.RandomState(0), survey.points[self._chosen]
        gains, is_open = self._gains(), survey.is_open[self._chosen]
        reached = _connected(survey, self._points, self._safe(), is_open)
        self.left: ByDraw = gains.max(axis=0, where=reached, initial=0)
        self.certified: ByDraw = gains[is_open].max(axis=0, initial=0)
        self.foreseen = float((gains.mean(axis=1) * reached.mean(axis=1)).max(initial=0))
        self.hopes = np.zeros(len(survey.rows))
        self.hopes[self._chosen] = gains.clip(0).mean(axis=1)
        self.is_exhausted = survey.engine.grid is not None and not reached[survey.is_new[self._chosen]].any()

    def _deviates(self, output: int) -> Table:
        """Standard normal draws, correlated as the output's posterior is."""
        covariance = self._survey.engine.tuner.surrogate.single_gp(output, self._points).covariance(
            self._points
        )
        # Exact readings leave variances that are mere rounding errors, and so may be negative.
        covariance += 1e-9 * np.abs(covariance).max() * np.eye(len(covariance))
        std = np.sqrt(np.abs(np.diag(covariance)) + 1e-300)
        correlation = covariance / std / std[:, None]
        try:
            root = np.linalg.cholesky(correlation + _JITTER * np.eye(len(std)))
        except np.linalg.LinAlgError:
            root = np.eye(len(std))
        return root @ self._random.normal(size=(len(std), _DRAWS))

    def _gains(self) -> Table:
        survey, chosen, direction = self._survey, self._chosen, self._survey.engine.outputs[0].direction
        if not direction:
            return np.repeat(survey.to_open[chosen, None], _DRAWS, axis=1)
        draws = direction * survey.view.mean[0, chosen, None] + survey.view.std[
            0, chosen, None
        ] * self._deviates(0)
        return draws - draws[0]

    def _safe(self) -> Flags:
        """Each setting is unsafe with the chance of its likeliest breach, so that many limits cost as one."""
        survey, chosen = self._survey, self._chosen
        by_output, boundaries = survey.view.chance[:, chosen], survey.engine.tuner.knowledge.boundaries
        chance = by_output.max(axis=0)
        if boundaries is not None:
            chance = np.maximum(chance, boundaries.chance_beyond(self._points))
        chance = np.where(survey.is_open[chosen], 0, np.where(survey.view.barred[chosen], 1, chance))
        return ndtr(self._deviates(int(by_output.mean(axis=1).round(9).argmax()))) >= chance[:, None]


def _choose(survey: Survey) -> Indices:
    """The first setting; the most hopeful open ones; those nearest to the open ones; and any others."""
    count, view, direction = len(survey.rows), survey.view, survey.engine.outputs[0].direction
    if count <= _MOST_SETTINGS:
        return np.arange(count)
    order = np.random.RandomState(0).permutation(count)
    is_open, hopes = survey.is_open[order], (direction * view.mean[0] + 2 * view.std[0])[order]
    hopes = ((hopes - hopes[0]) / (np.ptp(hopes) or 1)).round(6)
    hopeful = order[is_open][np.argsort(-hopes[is_open], kind="stable")]
    beside = order[~is_open][np.argsort(survey.to_open[order[~is_open]], kind="stable")]
    ranked = np.concatenate([[0], hopeful[: _MOST_SETTINGS // 4], beside[: _MOST_SETTINGS // 4], order])
    return np.sort(ranked[np.sort(np.unique(ranked, return_index=True)[1])[:_MOST_SETTINGS]])


def _connected(survey: Survey, points: Rows, is_safe: Flags, starts: RowMask) -> Flags:
    """In each draw, the safe points that a path of safe neighbours joins to any of the `starts`."""
    distances = survey.distances(points, points)
    # Along a single parameter, a link to any but the next point would jump over that one.
    count = min(_NEIGHBOURS, len(points) - 1) if survey.engine.space.size > 1 else 0
    links = distances <= np.partition(distances, count)[:, [count]]
    # Linking each point to the nearest of those that are nearer to the first joins the clusters.
    is_homeward = distances[0] < distances[:, [0]]
    links |= is_homeward & (
        distances == distances.min(axis=1, where=is_homeward, initial=np.inf, keepdims=True)
    )
    origins, neighbours = np.nonzero((links | links.T) & (distances < UNRELATED))
    firsts = np.searchsorted(origins, np.arange(len(distances)))
    # With a bit for each draw, one pass takes a step in all of them.
    safe = np.packbits(is_safe, axis=1).view(np.uint64)
    reached = safe * starts[:, None]
    while ((further := np.bitwise_or.reduceat(reached[neighbours], firsts) & safe) != reached).any():
        reached = further
    return np.unpackbits(reached.view(np.uint8), axis=1).astype(bool)
