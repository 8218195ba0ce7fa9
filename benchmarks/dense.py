"""The textbook method, as the baseline for speed: one dense float64 covariance in NumPy and SciPy.

It does no wasted work: outputs share the matrix, a reading is one in-place BLAS rank-one update, and rules
slice out only the rows and columns of the present sets.
"""

import math
import time
from collections.abc import Callable

import numpy as np
from scipy import linalg
from scipy.spatial.distance import cdist


class DenseGP:
    """Zero-mean outputs under one RBF kernel. The first is the objective, and the last must be at least 0."""

    def __init__(self, points: np.ndarray, outputs: int, noise_std: float, beta: float) -> None:
        self.matrix = np.exp(-cdist(points, points, "sqeuclidean") / 2).T  # Column-major, for BLAS
        self.means = np.zeros((outputs, len(points)))
        self.low, self.high = self.means - np.inf, self.means + np.inf
        self.noise_variance, self.beta = noise_std**2, beta
        self.read: list[int] = []
        self.random = np.random.default_rng(0)

    def prepare_to_sample(self) -> None:
        """Factor the prior once, before any reading. Factoring each round's posterior would be far slower."""
        self.root = linalg.cholesky(self.matrix + 1e-9 * np.eye(len(self.matrix)), lower=True)

    def sample(self, count: int) -> np.ndarray:
        """Joint draws, as (outputs, points, count): draws of the prior, corrected by Matheron's rule."""
        outputs, size = self.means.shape
        prior = self.root @ self.random.standard_normal((size, outputs * count))
        readings = self.random.normal(prior[self.read], math.sqrt(self.noise_variance))
        deviations = prior - self.matrix[:, self.read] @ readings / self.noise_variance
        return self.means[..., None] + deviations.reshape(size, outputs, count).swapaxes(0, 1)

    def condition(self, index: int, reading: np.ndarray) -> None:
        deviation = math.sqrt(self.matrix[index, index] + self.noise_variance)
        direction = self.matrix[:, index] / deviation
        self.means += ((reading - self.means[:, index]) / deviation)[:, None] * direction
        self.matrix = linalg.blas.dger(-1.0, direction, direction, a=self.matrix, overwrite_a=True)
        self.read.append(index)

    def refresh(self) -> None:
        self.variance = self.matrix.diagonal().clip(0)
        radius = self.beta * np.sqrt(self.variance)
        self.low, self.high = (
            np.maximum(self.low, self.means - radius),
            np.minimum(self.high, self.means + radius),
        )
        self.is_safe = self.low[-1] >= 0
        self.safe = np.flatnonzero(self.is_safe)
        self.promising = self.high[0] >= self.low[0, self.safe].max()
        self.targets = np.flatnonzero(self.promising & (self.high[-1] >= 0))
        self.reading_variance = self.variance[self.safe] + self.noise_variance

    def with_safe(self, rows: np.ndarray) -> np.ndarray:
        return self.matrix[np.ix_(rows, self.safe)]


def _vtl(gp: DenseGP) -> np.ndarray:
    return np.square(gp.with_safe(gp.targets)).sum(axis=0) / gp.reading_variance


def _vtl_ts(gp: DenseGP) -> np.ndarray:
    draws = gp.sample(10)
    targets = np.unique(np.where(draws[-1] >= 0, draws[0], -np.inf).argmax(axis=0))
    return np.square(gp.with_safe(targets)).sum(axis=0) / gp.reading_variance


def _itl(gp: DenseGP) -> np.ndarray:
    among = gp.matrix[np.ix_(gp.targets, gp.targets)]
    among[np.diag_indices_from(among)] += 1e-10
    whitened = linalg.solve_triangular(
        linalg.cholesky(among, lower=True), gp.with_safe(gp.targets), lower=True
    )
    return -np.log(1 - np.square(whitened).sum(axis=0) / gp.reading_variance) / 2


def _mm_itl(gp: DenseGP) -> np.ndarray:
    correlation = np.square(gp.with_safe(gp.targets)) / gp.variance[gp.targets, None] / gp.reading_variance
    return -np.log1p(-correlation).sum(axis=0) / 2


def _ise(gp: DenseGP) -> np.ndarray:
    rate = 1 / (math.pi * math.log(2))
    correlation = np.square(gp.matrix[:, gp.safe]) / gp.variance[:, None] / gp.reading_variance
    exponent, stretch = -rate * (gp.means[-1] ** 2 / gp.variance)[:, None], 1 + (2 * rate - 1) * correlation
    return math.log(2) * (
        np.exp(exponent) - np.sqrt((1 - correlation) / stretch) * np.exp(exponent / stretch)
    ).max(axis=0)


def _heuristic_safeopt(gp: DenseGP) -> np.ndarray:
    outside = np.flatnonzero(~gp.is_safe)
    cross = gp.with_safe(outside)
    slope = cross / gp.reading_variance
    hoped = gp.means[-1, outside, None] + slope * (gp.high[-1] - gp.means[-1])[gp.safe]
    expands = (hoped >= gp.beta * np.sqrt((gp.variance[outside, None] - slope * cross).clip(0))).any(axis=0)
    return np.where(expands | gp.promising[gp.safe], gp.variance[gp.safe], -np.inf)


DENSE_RULES: dict[str, Callable[[DenseGP], np.ndarray]] = {
    "vtl": _vtl,
    "vtl-ts": _vtl_ts,
    "itl": _itl,
    "mm-itl": _mm_itl,
    "ise": _ise,
    "heuristic-safeopt": _heuristic_safeopt,
}


def run_dense(
    gp: DenseGP, rule: str, truth: np.ndarray, first: np.ndarray, rounds: int, seed: int
) -> tuple[float, float]:
    """Seconds per round, set-up apart, and the last regret. `truth` has one row per output."""
    generator = np.random.default_rng(seed)

    def read(index: int) -> None:
        gp.condition(index, generator.normal(truth[:, index], math.sqrt(gp.noise_variance)))

    if rule == "vtl-ts":
        gp.prepare_to_sample()
    for index in first:
        read(index)
    gp.refresh()
    start = time.perf_counter()
    for _ in range(rounds):
        read(gp.safe[DENSE_RULES[rule](gp).argmax()])
        gp.refresh()
    seconds = (time.perf_counter() - start) / rounds
    return seconds, truth[0, truth[-1] >= 0].max() - truth[0, gp.safe[gp.low[0, gp.safe].argmax()]]
