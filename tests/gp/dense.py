"""Drifting GPs by the textbook's dense formulas, with none of safebo's code."""

from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import softmax

from tests.study.problems import matern52


class Places(NamedTuple):
    points: np.ndarray
    times: np.ndarray
    epochs: np.ndarray


def at(points, now):
    return Places(points, *(np.full(len(points), each) for each in now))


def correlation(first, second, lengthscale, drift):
    """Matérn 5/2 in space, times Matérn 3/2 in time, and nothing from one epoch to another."""
    lags = drift * np.abs(first.times[:, None] - second.times)
    in_space = matern52(first.points, second.points, lengthscale)
    return in_space * (1 + lags) * np.exp(-lags) * (first.epochs[:, None] == second.epochs)


class GP:
    """A GP of unit scale after some readings. `ratio` is their noise: one number, or one for each."""

    def __init__(self, read, residuals, lengthscale, ratio, drift=0.0):
        self.read, self.residuals, self.kernel = read, residuals, (lengthscale, drift)
        self.among = correlation(read, read, *self.kernel) + np.eye(len(residuals)) * np.square(ratio)

    def posterior(self, places):
        """The mean, and the covariance at unit scale."""
        cross = correlation(self.read, places, *self.kernel)
        loads = np.linalg.solve(self.among, cross)
        return self.residuals @ loads, correlation(places, places, *self.kernel) - cross.T @ loads

    @property
    def misfit(self):
        return self.residuals @ np.linalg.solve(self.among, self.residuals)

    def log_likelihood(self, scale):
        """Up to a constant that depends only on the number of readings."""
        log_det = np.linalg.slogdet(self.among)[1]
        return -self.misfit / (2 * scale**2) - log_det / 2 - len(self.residuals) * np.log(scale)


class Mixture:
    """The posterior of one output at some places, with a row for each of a bank's hypotheses.

    Args:
        own: Each reading's own noise, or NaN.
        lengthscale: The guess, which the hypotheses stretch.
        counted: How many of the readings lighten the tails; by default, all.
    """

    def __init__(self, hypotheses, member, read, residuals, own, lengthscale, places, counted=None):
        rows, count, freedom = [], len(residuals), hypotheses.freedom
        lengths = lengthscale * hypotheses.stretches.lengths[:, None] * hypotheses.stretches.relevance
        guesses = hypotheses.scales[:, member]
        self.gps = [
            GP(read, residuals, lengths[kernel], np.where(np.isnan(own), ratio, own / guess), drift)
            for kernel, ratio, drift, guess in zip(
                hypotheses.kernels, hypotheses.ratios, hypotheses.drifts, guesses, strict=True
            )
        ]
        for gp, guess in zip(self.gps, guesses, strict=True):
            mean, covariance = gp.posterior(places)
            if np.isinf(freedom):
                evidence, scale = gp.log_likelihood(guess), guess
            else:
                evidence = stats.multivariate_t(shape=guess**2 * gp.among, df=freedom).logpdf(residuals)
                scale = np.sqrt((freedom * guess**2 + gp.misfit) / (freedom + count))
            rows.append((evidence, scale, mean, scale * np.sqrt(np.diag(covariance))))
        evidence, self.scales, self.means, self.spreads = map(np.array, zip(*rows, strict=True))
        self.weights = softmax(evidence + hypotheses.log_prior[:, member])
        self.freedom = freedom + (count if counted is None else counted)
        self.components = stats.t(self.freedom, self.means, self.spreads)

    @property
    def mean(self):
        return self.weights @ self.means

    @property
    def std(self):
        inflation = stats.t.var(self.freedom) if np.isfinite(self.freedom) else 1
        return np.sqrt(self.weights @ (inflation * self.spreads**2 + (self.means - self.mean) ** 2))
