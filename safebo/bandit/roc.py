"""ROC curves of scored cells, their area, and their distance from the best curve.

These judge a finished ranking, so they are plain NumPy: float64, with nothing to compile.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from safebo.bandit.inputs import as_order, as_rates, as_weights, per_cell
from safebo.errors import InputError

Vector = Float[np.ndarray, " length"]


class Curve(NamedTuple):
    """Corners from (0, 0) to (1, 1), one for each distinct score, joined by straight lines."""

    false_positive_rate: Vector
    true_positive_rate: Vector


def _curve(scores: Vector, rates: Vector, weights: Vector) -> Curve:
    _, level = np.unique(-scores, return_inverse=True)
    negatives, positives = (
        np.cumsum(np.bincount(level + 1, weights * share)) for share in (1 - rates, rates)
    )
    return Curve(negatives / negatives[-1], positives / positives[-1])


def _height(curve: Curve, at: Vector) -> Vector:
    """The curve's value, taking the top of a vertical stretch (cells of rate 1)."""
    x, y = curve
    left = np.searchsorted(x, at, side="right") - 1
    right = np.minimum(left + 1, len(x) - 1)
    run = x[right] - x[left]
    return y[left] + (y[right] - y[left]) * ((at - x[left]) / np.where(run > 0, run, 1))


def _checked(scores: ArrayLike, rates: ArrayLike, weights: ArrayLike | None) -> tuple[Vector, Vector, Vector]:
    truth = as_rates("rates", rates)
    return per_cell("scores", scores, len(truth)), truth, as_weights(weights, len(truth))


def _one_class(rates: Vector, weights: Vector) -> bool:
    return not (np.any(weights * rates) and np.any(weights * (1 - rates)))


def roc_curve(scores: ArrayLike, rates: ArrayLike, weights: ArrayLike | None = None) -> Curve:
    """The points (Σ w(1 - μ)/(1 - p), Σ wμ/p) over the cells by falling score, with ties merged."""
    scores, rates, weights = _checked(scores, rates, weights)
    if _one_class(rates, weights):
        raise InputError(f"Every rate is {rates[0]:g}, so there is no ROC curve. It needs both classes.")
    return _curve(scores, rates, weights)


def auc(scores: ArrayLike, rates: ArrayLike, weights: ArrayLike | None = None) -> float:
    """The area under `roc_curve`."""
    x, y = roc_curve(scores, rates, weights)
    return float(np.trapezoid(y, x))


def regret(scores: ArrayLike, rates: ArrayLike, weights: ArrayLike | None = None) -> float:
    """d∞: the largest vertical gap between the curves of `scores` and of the true order, exactly.

    It is 0 where all rates are 0, or all are 1, since no order is better than another.
    """
    scores, rates, weights = _checked(scores, rates, weights)
    if _one_class(rates, weights):
        return 0.0
    own, best = _curve(scores, rates, weights), _curve(rates, rates, weights)
    at_best_corners = best.true_positive_rate - _height(own, best.false_positive_rate)
    at_own_corners = _height(best, own.false_positive_rate) - own.true_positive_rate
    # The foot of a vertical stretch counts as a limit from the left, and 0 has no left.
    return float(max(0, at_best_corners.max(), at_own_corners[own.false_positive_rate > 0].max()))


def scores_of(ranking: ArrayLike) -> Vector:
    """Scores in (0, 1], without ties, for cells listed best first."""
    order = as_order("ranking", ranking, len(per_cell("ranking", ranking)))
    return 1 - np.argsort(order) / len(order)
