"""The textbook formulas on dense matrices, with scikit-learn's kernels and none of safebo's code."""

import dataclasses

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import norm


@dataclasses.dataclass
class Dense:
    """Output 0 is the objective. `sides` lists (output, sign, threshold)."""

    points: np.ndarray
    kernels: list
    noise: np.ndarray
    prior_mean: np.ndarray
    sides: list
    beta: float

    def __post_init__(self):
        self.indices, self.readings = [], []
        self.prior = [kernel(self.points) for kernel in self.kernels]
        self.unit = [matrix.diagonal().max() for matrix in self.prior]
        self.lower, self.upper = self.prior_mean - np.inf, self.prior_mean + np.inf

    def tell(self, indices, readings):
        """The posterior is solved from nothing each time, so no error can accumulate."""
        self.indices += list(indices)
        self.readings += list(readings)
        self.cov, self.mean, self.log_det = [], [], []
        for output, prior in enumerate(self.prior):
            values = np.array(self.readings)[:, output]
            seen, values = np.array(self.indices)[~np.isnan(values)], values[~np.isnan(values)]
            gram = prior[np.ix_(seen, seen)] + np.diag(self.noise[output, seen] ** 2)
            weights = np.linalg.solve(gram, prior[seen]).T
            self.cov.append(prior - weights @ prior[seen])
            self.mean.append(self.prior_mean[output] + weights @ (values - self.prior_mean[output, seen]))
            self.log_det.append(np.linalg.slogdet(gram)[1] - 2 * np.log(self.noise[output, seen]).sum())
        self.mean, self.var = np.array(self.mean), np.array([each.diagonal() for each in self.cov])
        self.total = self.var + self.noise**2
        self.lower = np.maximum(self.lower, self.mean - self.beta * np.sqrt(self.var))
        self.upper = np.minimum(self.upper, self.mean + self.beta * np.sqrt(self.var))
        margins = np.array(
            [[sign * (bound[i] - at) for i, sign, at in self.sides] for bound in (self.lower, self.upper)]
        )
        self.low_margin, self.high_margin = margins.min(axis=0), margins.max(axis=0)
        self.safe, self.maybe_safe = (self.low_margin >= 0).all(axis=0), (self.high_margin >= 0).all(axis=0)
        self.promising = self.upper[0] >= self.lower[0, self.safe].max()
        self.maximizers = self.maybe_safe & self.promising
        self.width = sum(np.sqrt(var / unit) for var, unit in zip(self.var, self.unit, strict=True))

    def _summed(self, score):
        return sum(score(output) for output in range(len(self.cov)))

    def _r2(self, i):
        return self.cov[i] ** 2 / np.outer(self.var[i], self.total[i])

    def vtl(self, targets):
        return self._summed(lambda i: (self.cov[i][targets] ** 2).sum(axis=0) / self.total[i] / self.unit[i])

    def itl(self, targets):
        def score(i):
            among = self.cov[i][np.ix_(targets, targets)] + 1e-10 * self.unit[i] * np.eye(targets.sum())
            explained = (self.cov[i][targets] * np.linalg.solve(among, self.cov[i][targets])).sum(axis=0)
            return 0.5 * np.log(self.total[i] / (self.total[i] - explained))

        return self._summed(score)

    def mm_itl(self, targets):
        return self._summed(lambda i: -0.5 * np.log(1 - self._r2(i)[targets]).sum(axis=0))

    def ctl(self, targets):
        return self._summed(
            lambda i: (self.cov[i] / np.sqrt(np.outer(self.var[i], self.var[i])))[targets].sum(axis=0)
        )

    def truvar(self, targets, eta):
        def score(i):
            before = self.beta**2 * self.var[i][:, None] / self.unit[i]
            return (np.maximum(before, eta**2) - np.maximum(before * (1 - self._r2(i)), eta**2))[targets].sum(
                axis=0
            )

        return self._summed(score)

    def ise(self):
        c1 = 1 / (np.pi * np.log(2))
        gains = []
        for i, _, at in self.sides:
            m, r2 = ((self.mean[i] - at) ** 2 / self.var[i])[:, None], self._r2(i)
            bend = 1 + (2 * c1 - 1) * r2
            gains.append(np.log(2) * (np.exp(-c1 * m) - np.sqrt((1 - r2) / bend) * np.exp(-c1 * m / bend)))
        return np.max(gains, axis=(0, 1))

    def _certified_after_optimism(self):
        for side, (i, sign, at) in enumerate(self.sides):
            margin = sign * (self.mean[i] - at)
            after = margin[:, None] + self.cov[i] / self.total[i] * (self.high_margin[side] - margin)
            lower = after - self.beta * np.sqrt(self.var[i][:, None] * (1 - self._r2(i)))
            yield ~self.safe[:, None] & (np.maximum(lower, self.low_margin[side][:, None]) >= 0)

    def heuristic_safeopt(self):
        expands = np.array(list(self._certified_after_optimism())).all(axis=0).any(axis=0)
        return np.where(self.promising | expands, self.width, -np.inf)

    def widest_safeopt(self):
        expands = np.array(list(self._certified_after_optimism())).any(axis=1).all(axis=0)
        widths = [2 * self.beta * np.sqrt(var / unit) for var, unit in zip(self.var, self.unit, strict=True)]
        return np.where(self.promising | expands, np.max(widths, axis=0), -np.inf)

    def _drop(self, lipschitz):
        return lipschitz * cdist(self.points, self.points, "cityblock")

    def safeopt(self, lipschitz):
        reaches = self.high_margin.min(axis=0)[:, None] >= self._drop(lipschitz)
        return np.where(self.promising | reaches[:, ~self.safe].any(axis=1), self.width, -np.inf)

    def stageopt(self, lipschitz, epsilon):
        if lipschitz is None:
            expands = np.array(list(self._certified_after_optimism())).all(axis=0).any(axis=0)
        else:
            reaches = self.high_margin.min(axis=0)[:, None] >= self._drop(lipschitz)
            expands = reaches[:, ~self.safe].any(axis=1)
        width = np.max(
            [2 * self.beta * np.sqrt(self.var[i] / self.unit[i]) for i, _, _ in self.sides], axis=0
        )
        wide = self.safe & expands & (width > epsilon)
        return np.where(wide, width, -np.inf) if wide.any() else None

    def closure(self, start, margins, lipschitz, within=True):
        while True:
            reached = (margins[:, start, None] >= self._drop(lipschitz)[start]).any(axis=1).all(axis=0)
            if not (reached & within & ~start).any():
                return start
            start = start | (reached & within)

    def goose(self, lipschitz, goal):
        """The goal that is kept, and the point to query."""
        optimistic = self.closure(self.safe, self.high_margin - 1e-3, lipschitz, self.maybe_safe)
        if goal is None or not optimistic[goal]:
            goal = best(self.upper[0], optimistic)
        if self.safe[goal]:
            return None, goal
        widths = (self.high_margin - self.low_margin).max(axis=0)
        can = (self.high_margin.min(axis=0)[:, None] >= self._drop(lipschitz)) & self.safe[:, None]
        nearest = best(-self._drop(1)[goal], self.maybe_safe & ~self.safe & can.any(axis=0))
        return goal, best(widths, can[:, nearest])

    def eic(self):
        std = np.sqrt(self.var)
        gap = (self.mean[0] - self.mean[0, self.safe].max()) / std[0]
        feasible = np.prod(
            [norm.cdf(sign * (self.mean[i] - at) / std[i]) for i, sign, at in self.sides], axis=0
        )
        return std[0] * (gap * norm.cdf(gap) + norm.pdf(gap)) * feasible


def best(scores, among):
    return int(np.where(among, scores, -np.inf).argmax())
