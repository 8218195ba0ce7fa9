"""Bayesian logistic regression under Laplace's approximation, on features of any scale."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

Table = Float[np.ndarray, "rows features"]
Design = Float[np.ndarray, "rows weights"]
PerRow = Float[np.ndarray, " rows"]

_TAIL = 0.005  # A column's centre and spread ignore how far out this share of its values lies, at each end.
_LINEAR_WITHIN = 2.0  # standard deviations
# The prior's precision, for rows of length 1. Above this range, the evidence of a few positives would shrink
# the weights to nothing. Below it, labels that a plane separates would send them to infinity.
_LEAST_PRECISION, _MOST_PRECISION = 1e-3, 0.1
_MOST_STEPS = 200


class Scaling(NamedTuple):
    """Turns features into rows of about length 1, followed by a 1 for the intercept.

    Attributes:
        varying: The columns that are kept, since they differ between the pool's rows.
    """

    varying: Int[np.ndarray, " kept"]
    centre: Float[np.ndarray, " kept"]
    spread: Float[np.ndarray, " kept"]

    @classmethod
    def of(cls, pool: Table) -> Self:
        varying, moments = [], []
        for number, column in enumerate(pool.T):
            values = column[~np.isnan(column)].astype(float)
            if len(values) and np.ptp(values) > 0:
                ends = (
                    np.quantile(values, _TAIL, method="higher"),
                    np.quantile(values, 1 - _TAIL, method="lower"),
                )
                usual = np.clip(values, *ends) if ends[0] < ends[1] else values
                unit = np.abs(usual).max()  # Squares must neither overflow nor underflow.
                varying.append(number)
                moments.append((unit * (usual / unit).mean(), unit * (usual / unit).std()))
        return cls(np.array(varying, int), *np.reshape(moments, (-1, 2)).T)

    def __call__(self, features: Table) -> Design:
        """A missing value counts as the centre. Far values are drawn in, but keep their order."""
        design = np.ones((len(features), len(self.varying) + 1))
        scaled = np.nan_to_num((features[:, self.varying] - self.centre) / self.spread, copy=False)
        far = np.abs(scaled) > _LINEAR_WITHIN
        excess = np.abs(scaled[far]) - _LINEAR_WITHIN
        scaled[far] = np.sign(scaled[far]) * (_LINEAR_WITHIN + np.log1p(np.log1p(excess)))
        design[:, :-1] = scaled / np.sqrt(len(self.varying))
        return design


class Posterior(NamedTuple):
    """A Gaussian over the weights. A row's log odds are its product with them."""

    mean: Float[np.ndarray, " weights"]
    precision: Float[np.ndarray, "weights weights"]

    def expecting(self, rows: Design) -> Self:
        """The posterior once these rows have labels. Its precision does not depend on what they say."""
        return self._replace(precision=self.precision + information(rows, rows @ self.mean))


def curvature(log_odds: PerRow) -> PerRow:
    """p(1 - p): the precision that a row's label adds along that row."""
    odds = np.exp(-np.abs(log_odds))
    return odds / (1 + odds) ** 2


def information(rows: Design, log_odds: PerRow) -> Float[np.ndarray, "weights weights"]:
    weighted = rows * np.sqrt(curvature(log_odds))[:, None]
    return weighted.T @ weighted


def fit(rows: Design, labels: Int[np.ndarray, " rows"]) -> Posterior:
    """Damped Newton steps to the mode, alternating with MacKay's update of the prior's precision.

    It always starts from zero, so the result depends on the labels alone, and not on when they came.
    """
    mean, shrinkage = np.zeros(rows.shape[1]), _MOST_PRECISION
    for _ in range(_MOST_STEPS):
        log_odds, prior = rows @ mean, np.append(np.full(len(mean) - 1, shrinkage), _MOST_PRECISION)
        precision = information(rows, log_odds) + np.diag(prior)
        covariance = np.linalg.inv(precision)
        gradient = rows.T @ (labels - expit(log_odds)) - prior * mean
        step = covariance @ gradient
        decrement = max(step @ gradient, 0)
        mean = mean + step / max(1, np.sqrt(decrement) / 2)
        determined = len(mean) - 1 - shrinkage * covariance.diagonal()[:-1].sum()
        proposed = determined / (mean[:-1] @ mean[:-1] + 1e-12)
        before, shrinkage = shrinkage, np.clip(proposed, _LEAST_PRECISION, _MOST_PRECISION)
        if decrement < 1e-3 and abs(shrinkage / before - 1) < 0.01:
            break
    return Posterior(mean, precision)
