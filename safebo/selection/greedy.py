"""Batches under a linear GP: choose the best row, condition on it, and choose again."""

import hashlib
from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from safebo._memory import require_memory
from safebo.errors import InputError
from safebo.selection import scores
from safebo.selection.posterior import LinearPosterior, compress, in_blocks
from safebo.selection.problem import Picks, Problem
from safebo.selection.rows import pad
from safebo.selection.ties import best, top

# Variances are differences from the prior's, so they carry a rounding error of some epsilons of it.
_RESOLVABLE_EPSILONS = 50


class _Batch:
    """The pool's moments while a batch grows.

    It carries the covariance with `targets`. If there are `revealed` rows, it also carries the variance
    that they explain, from a second posterior that has seen them.
    """

    def __init__(
        self,
        problem: Problem,
        score: scores.Score,
        targets: Float[np.ndarray, "targets width"] | None = None,
        revealed: Float[np.ndarray, "_ width"] | None = None,
    ) -> None:
        pool = problem.pool
        self._problem, self._score = problem, score
        self._targets = np.empty((0, pool.width)) if targets is None else targets
        _check_noise(problem)
        require_memory(
            2 * len(self._targets) * pool.count * pool.dtype.itemsize,  # once more while it is built
            f"The covariance of {pool.count} rows with {len(self._targets)} targets",
            "Set max_targets.",
        )
        seen = compress(in_blocks(pool, problem.chosen), pool.width)
        histories = [seen] if revealed is None else [seen, compress([seen, revealed], pool.width)]
        self._posteriors = [LinearPosterior(rows, problem.noise_variance, problem.k) for rows in histories]
        directions = self._posteriors[0].times(self._targets)
        explained = [posterior.explained(pool) for posterior in self._posteriors]
        self._moments = scores.Moments(
            jnp.array(pad(np.maximum(pool.squared_norms - explained[0], 0))),
            None if revealed is None else jnp.array(pad(explained[1] - explained[0])),
            jnp.array(pad(pool.times(directions))),
            jnp.array(np.maximum((directions * self._targets).sum(axis=1), 0).astype(pool.dtype)),
        )
        self._may_underflow = _may_underflow(problem)

    def gains(self) -> Float[Array, " rows"]:
        problem = self._problem
        gains = scores.evaluate(self._score, self._moments, problem.noise_variance)
        if self._may_underflow and not np.asarray(gains)[: problem.pool.count][problem.available].any():
            raise InputError(
                f"Every score is too small for {problem.pool.dtype}. "
                "Scale the embeddings up: rows of length 1 suit noise_std = 1."
            )
        return gains

    def observe(self, index: int) -> None:
        pool = self._problem.pool
        directions = np.stack([posterior.observe(pool.row(index)) for posterior in self._posteriors])
        on_targets = (self._targets @ directions[0]).astype(pool.dtype)
        self._moments = scores.condition(self._moments, pad(pool.times(directions)), on_targets)


def _check_noise(problem: Problem) -> None:
    dtype, largest = problem.pool.dtype, float(problem.pool.squared_norms.max())
    smallest = _RESOLVABLE_EPSILONS * float(np.finfo(dtype).eps) * largest
    if problem.noise_variance < smallest:
        other = "use float64" if dtype == np.float32 else "scale the embeddings down"
        raise InputError(
            f"noise_std = {problem.noise_variance**0.5:g} is lost in the rounding of {dtype} beside rows of "
            f"length {largest**0.5:.3g}. Raise it to {1.06 * smallest**0.5:.2g} or more, or {other}."
        )


def _may_underflow(problem: Problem) -> bool:
    """Whether k²/v comes so near the smallest float that scores of zero need not be true ties."""
    longest, limits = float(problem.pool.squared_norms.max()), np.finfo(problem.pool.dtype)
    target = float((problem.targets**2).sum(axis=1).max()) if len(problem.targets) else longest
    return longest > 0 and longest * target / max(problem.noise_variance, 1) < limits.tiny / limits.eps


Start: TypeAlias = Callable[[Problem], _Batch]


def vtl(problem: Problem) -> _Batch:
    return _Batch(problem, scores.vtl, targets=compress([problem.targets], problem.pool.width))


def itl(problem: Problem) -> _Batch:
    return _Batch(problem, scores.itl, revealed=problem.targets)


def mm_itl(problem: Problem) -> _Batch:
    return _Batch(problem, scores.mm_itl, targets=problem.targets)


def ctl(problem: Problem) -> _Batch:
    return _Batch(problem, scores.ctl, targets=problem.targets)


def uncertainty(problem: Problem) -> _Batch:
    return _Batch(problem, scores.uncertainty)


def undirected_itl(problem: Problem) -> _Batch:
    return _Batch(problem, scores.undirected_itl)


def undirected_vtl(problem: Problem) -> _Batch:
    """VTL with the pool as its own targets, which `width` rows stand for exactly."""
    pool = problem.pool
    sample = problem.random.permutation(pool.count)[: problem.max_targets]
    return _Batch(problem, scores.vtl, targets=compress(in_blocks(pool, np.sort(sample)), pool.width))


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
        gains = batch.gains()
        while preferred.any():
            index, gain = best(gains, preferred)
            fingerprint = _fingerprint(pool.row(index))
            if problem.allow_copies or fingerprint not in seen:
                seen.add(fingerprint)
                break
            preferred &= ~pool.copies_of(index)
        else:
            index, gain = best(gains, available)
        yield index, gain
        available[index] = preferred[index] = False
        batch.observe(index)


def top_b(start: Start, problem: Problem) -> Picks:
    """The ablation: the best first scores, with no conditioning within the batch."""
    return top(start(problem).gains(), problem)
