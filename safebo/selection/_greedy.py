"""Batches under a linear GP: choose the best row, condition on it, and choose again."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from safebo.errors import InputError
from safebo.selection import _scores
from safebo.selection._posterior import LinearPosterior, compress, in_blocks
from safebo.selection._problem import Picks, Problem
from safebo.selection._ranking import best, top

# Variances are differences from the prior's, so they carry a rounding error of some epsilons of it.
_RESOLVABLE_EPSILONS = 50


class _Batch:
    """The pool's moments while a batch grows.

    It carries the covariance with `targets`. If there are `revealed` rows, it also carries the variance
    under a second posterior that has seen them.
    """

    def __init__(
        self,
        problem: Problem,
        score: _scores.Score,
        targets: Float[np.ndarray, "targets width"] | None = None,
        revealed: Float[np.ndarray, "_ width"] | None = None,
    ) -> None:
        pool = problem.pool
        self._problem, self._score = problem, score
        self._targets = np.empty((0, pool.width)) if targets is None else targets
        _check_noise(problem)
        _check_memory(problem, len(self._targets))
        seen = compress(in_blocks(pool, problem.chosen), pool.width)
        histories = [seen] if revealed is None else [seen, compress([seen, revealed], pool.width)]
        self._posteriors = [LinearPosterior(rows, problem.noise_variance, problem.k) for rows in histories]
        directions = self._posteriors[0].times(self._targets)
        self._moments = _scores.Moments(
            jnp.array(_scores.pad(np.stack([posterior.variances(pool) for posterior in self._posteriors]))),
            jnp.array(_scores.pad(pool.times(directions))),
            jnp.array(np.maximum((directions * self._targets).sum(axis=1), 0).astype(pool.dtype)),
        )

    def scores(self) -> Float[Array, " rows"]:
        return _scores.evaluate(self._score, self._moments, self._problem.noise_variance)

    def observe(self, index: int) -> None:
        pool = self._problem.pool
        directions = np.stack([posterior.observe(pool.row(index)) for posterior in self._posteriors])
        on_targets = (self._targets @ directions[0]).astype(pool.dtype)
        self._moments = _scores.condition(self._moments, _scores.pad(pool.times(directions)), on_targets)


def _check_noise(problem: Problem) -> None:
    dtype, largest = problem.pool.dtype, float(problem.pool.squared_norms.max())
    smallest = _RESOLVABLE_EPSILONS * float(np.finfo(dtype).eps) * largest
    if problem.noise_variance < smallest:
        other = "use float64" if dtype == np.float32 else "scale the embeddings down"
        raise InputError(
            f"noise_std = {problem.noise_variance**0.5:g} is lost in the rounding of {dtype} beside rows of "
            f"length {largest**0.5:.3g}. Raise it to {1.06 * smallest**0.5:.2g} or more, or {other}."
        )


def _check_memory(problem: Problem, targets: int) -> None:
    needed = 2 * targets * problem.pool.count * problem.pool.dtype.itemsize  # once more while it is built
    memory = np.inf
    with contextlib.suppress(AttributeError, ValueError, OSError):  # Windows does not say.
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory > 0:
        raise InputError(
            f"The covariance of {problem.pool.count} rows with {targets} targets needs "
            f"{needed / 1e9:.0f} GB, and this machine has {memory / 1e9:.0f}. Set max_targets."
        )


Start: TypeAlias = Callable[[Problem], _Batch]


def vtl(problem: Problem) -> _Batch:
    return _Batch(problem, _scores.vtl, targets=compress([problem.targets], problem.pool.width))


def itl(problem: Problem) -> _Batch:
    return _Batch(problem, _scores.itl, revealed=problem.targets)


def mm_itl(problem: Problem) -> _Batch:
    return _Batch(problem, _scores.mm_itl, targets=problem.targets)


def ctl(problem: Problem) -> _Batch:
    return _Batch(problem, _scores.ctl, targets=problem.targets)


def uncertainty(problem: Problem) -> _Batch:
    return _Batch(problem, _scores.uncertainty)


def undirected_itl(problem: Problem) -> _Batch:
    return _Batch(problem, _scores.undirected_itl)


def undirected_vtl(problem: Problem) -> _Batch:
    """VTL with the pool as its own targets, which `width` rows stand for exactly."""
    pool = problem.pool
    sample = problem.random.permutation(pool.count)[: problem.max_targets]
    return _Batch(problem, _scores.vtl, targets=compress(in_blocks(pool, np.sort(sample)), pool.width))


def _fingerprint(row: Float[np.ndarray, " width"]) -> bytes:
    return hashlib.blake2b((row + 0.0).tobytes(), digest_size=16).digest()  # Adding zero turns -0 into 0.


def greedy(start: Start, problem: Problem) -> Picks:
    """Rows of zeros, and copies of chosen rows unless they are allowed, wait until nothing else is left.

    A copy is found only when it wins, so a pool without copies pays nothing for the search.
    """
    pool, batch = problem.pool, start(problem)
    available = problem.available.copy()
    preferred = available & (pool.squared_norms > 0)
    seen = {_fingerprint(row) for block in in_blocks(pool, problem.chosen) for row in block}
    while True:
        scores = batch.scores()
        while preferred.any():
            index, gain = best(scores, preferred)
            fingerprint = _fingerprint(pool.row(index))
            if problem.allow_copies or fingerprint not in seen:
                seen.add(fingerprint)
                break
            preferred &= ~pool.copies_of(index)
        else:
            index, gain = best(scores, available)
        yield index, gain
        available[index] = preferred[index] = False
        batch.observe(index)


def top_b(start: Start, problem: Problem) -> Picks:
    """The ablation: the best first scores, with no conditioning within the batch."""
    return top(start(problem).scores(), problem)
