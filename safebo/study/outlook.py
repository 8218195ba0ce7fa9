"""How much there is to gain, in machines drawn from the model.

Each draw has an objective and a safe region on the survey's settings. What is left to gain in it is the best
of that region's part that is connected to the open settings.
"""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import ndtr

from safebo.problem.space import RowMask, Rows
from safebo.study.front_scale import FrontScale, lead_over, missed, volume
from safebo.study.survey import UNRELATED, Indices, Survey

ByDraw = Float[np.ndarray, " draws"]
Table = Float[np.ndarray, "settings draws"]
Flags = Bool[np.ndarray, "settings draws"]

_MOST_SETTINGS, _DRAWS, _NEIGHBOURS, _JITTER = 512, 256, 6, 1e-4
_DRAWS_FOR_HOPES = 32


class Outlook:
    """Gains over the survey's first setting. Without an objective, a gain is a distance from the open ones.

    With several objectives, it is the share of a draw's hypervolume that the survey's front misses.

    Attributes:
        left: By draw, the most that can be gained safely.
        certified: The part of that which lies among the open settings.
        foreseen: The most that any one setting is expected to gain, counting the chance of reaching it.
            Unlike `left`, it owes nothing to luck in places of which nothing is known.
        hopes: For each of the survey's settings, the expected improvement if it can be reached.
        is_beyond_worst: With several objectives, whether the front has no hypervolume at all.
        is_exhausted: Whether the space is finite, and all of it that may be reached has been tried.
    """

    def __init__(self, survey: Survey) -> None:
        self._survey, self._chosen = survey, _choose(survey)
        # Unlike the newer generators, this one promises the same stream in every NumPy release.
        self._random, self._points = np.random.RandomState(0), survey.points[self._chosen]
        self.hopes, is_open = np.zeros(len(survey.rows)), survey.is_open[self._chosen]
        deviates = [self._deviates(at) for at in survey.objectives]
        reached = _connected(survey, self._points, self._safe(), is_open)
        self.is_exhausted = survey.engine.grid is not None and not reached[survey.is_new[self._chosen]].any()
        if len(deviates) > 1:
            self._weigh_front(np.stack(deviates, axis=-1), reached, is_open)
            return
        gains = self._gains(*deviates)
        self.left: ByDraw = gains.max(axis=0, where=reached, initial=0)
        self.certified: ByDraw = gains[is_open].max(axis=0, initial=0)
        self.foreseen = float((gains.mean(axis=1) * reached.mean(axis=1)).max(initial=0))
        self.hopes[self._chosen] = gains.clip(0).mean(axis=1)

    def _weigh_front(
        self, deviates: Float[np.ndarray, "settings draws objectives"], reached: Flags, is_open: RowMask
    ) -> None:
        scale, is_front = FrontScale(self._survey), self._chosen < self._survey.leading
        mean = scale.mean[self._chosen]
        draws = mean[:, None] + scale.std[self._chosen, None] * deviates
        volumes = [
            [volume(values[each]) for each in (is_front, is_front | is_open, is_front | within)]
            for values, within in zip(draws.swapaxes(0, 1), reached.T, strict=True)
        ]
        self.left = np.array([missed(found, whole) for found, _, whole in volumes])
        self.certified = np.array([missed(found, near) for found, near, _ in volumes])
        self.is_beyond_worst = not volume(mean[is_front])
        self.foreseen = missed(volume(mean[is_front]), volume(mean[is_front | (reached.mean(axis=1) > 0.5)]))
        self.hopes[self._chosen] = lead_over(mean[is_front], draws[:, :_DRAWS_FOR_HOPES]).clip(0).mean(axis=1)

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

    def _gains(self, deviates: Table | None = None) -> Table:
        survey, chosen, direction = self._survey, self._chosen, self._survey.engine.outputs[0].direction
        if deviates is None:
            return np.repeat(survey.to_open[chosen, None], _DRAWS, axis=1)
        draws = direction * survey.view.mean[0, chosen, None] + survey.view.std[0, chosen, None] * deviates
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
    """The best or the front; the most hopeful open ones; those nearest to the open ones; and any others."""
    count, view, direction = len(survey.rows), survey.view, survey.engine.outputs[0].direction
    if count <= _MOST_SETTINGS:
        return np.arange(count)
    order = np.random.RandomState(0).permutation(count)
    hopes = direction * view.mean[0] + 2 * view.std[0]
    if len(survey.objectives) > 1:
        scale = FrontScale(survey)
        hopes = lead_over(scale.mean[: survey.leading], scale.mean + 2 * scale.std)
    is_open, hopes = survey.is_open[order], hopes[order]
    best = np.linspace(0, max(survey.leading - 1, 0), _MOST_SETTINGS // 2).round().astype(int)
    hopes = ((hopes - hopes[0]) / (np.ptp(hopes) or 1)).round(6)
    hopeful = order[is_open][np.argsort(-hopes[is_open], kind="stable")]
    beside = order[~is_open][np.argsort(survey.to_open[order[~is_open]], kind="stable")]
    ranked = np.concatenate([best, hopeful[: _MOST_SETTINGS // 4], beside[: _MOST_SETTINGS // 4], order])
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
