"""Baselines that score each row by itself: similarity to the targets, or the model's doubt."""

import numpy as np
from jaxtyping import Float

from safebo.selection.problem import Picks, Problem
from safebo.selection.ties import top


def _inverse_lengths(squared_norms: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
    return 1 / np.sqrt(np.where(squared_norms > 0, squared_norms, np.inf))


def _mean_cosine(problem: Problem) -> Float[np.ndarray, " rows"]:
    pool, targets = problem.pool, problem.targets
    direction = _inverse_lengths((targets**2).sum(axis=1)) @ targets / len(targets)
    return pool.times(direction[None])[0] * _inverse_lengths(pool.squared_norms)


def _entropy(problem: Problem) -> Float[np.ndarray, " rows"]:
    probabilities = problem.probabilities
    return -(probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=1)


def cosine(problem: Problem) -> Picks:
    return top(_mean_cosine(problem), problem)


def information_density(problem: Problem) -> Picks:
    return top(_entropy(problem) * _mean_cosine(problem), problem)


def max_entropy(problem: Problem) -> Picks:
    return top(_entropy(problem), problem)


def least_confidence(problem: Problem) -> Picks:
    return top(1 - problem.probabilities.max(axis=1), problem)


def min_margin(problem: Problem) -> Picks:
    second, first = np.partition(problem.probabilities, -2, axis=1)[:, -2:].T
    return top(1 - (first - second), problem)


def random(problem: Problem) -> Picks:
    return ((int(index), 0.0) for index in problem.random.permutation(np.flatnonzero(problem.available)))
