"""The order in which to judge a batch: first readings of seeds first, and its outliers last.

An outlier taken early might pass for plausible, and then make the sound readings look surprising.
"""

import numpy as np
from jaxtyping import Float, Int

from safebo.constants import SURPRISE
from safebo.gp.surrogate import Surrogate
from safebo.tuner.axes import Mask, Points
from safebo.tuner.seeds import Seeds
from safebo.tuner.trials import Batch, Table

# Each reading is compared with at most this many others, since that takes their cube.
_COMPARED = 256
_MOST_SET_ASIDE = 32


def order(batch: Batch, surrogate: Surrogate, seeds: Seeds) -> Int[np.ndarray, " trials"]:
    """`batch` has its `asked` and its `noise_std` filled in."""
    assert batch.asked is not None
    at_seeds = (seeds.at(batch.points) | seeds.at(batch.asked)) & seeds.unread
    leads = (at_seeds & (at_seeds.cumsum(axis=0) == 1)).any(axis=1)
    ranks = np.where(leads, -1.0, 0.0)
    for rows in np.array_split(np.arange(len(leads)), -(-len(leads) // _COMPARED)):
        own = np.asarray(batch.noise_std)[rows]
        outliers = _outliers(surrogate, batch.points[rows], batch.readings[rows], own, leads[rows])
        ranks[rows[outliers]] = np.arange(len(outliers), 0, -1)
    return np.argsort(ranks, kind="stable")


def _precision(
    surrogate: Surrogate, output: int, points: Points, readings: np.ndarray, own: np.ndarray
) -> tuple[Float[np.ndarray, "trials trials"], Float[np.ndarray, " trials"]]:
    """The inverse covariance of one output's readings under its typical GP, and their residuals."""
    gp, is_read, (group, member) = (
        surrogate.single_gp(output, points),
        ~np.isnan(readings),
        surrogate.locate(output),
    )
    residuals = np.nan_to_num(readings - gp.mean).clip(-1e100, 1e100)
    if not group.has_mean[member] and is_read.any():
        residuals -= np.quantile(residuals[is_read], 0.5, method="higher")
    noise = np.where(np.isnan(own), gp.noise_variance, own**2) + 1e-10 * gp.prior_variance
    covariance = gp.covariance(points) * np.outer(is_read, is_read) + np.diag(noise)
    return np.linalg.inv(covariance), residuals * is_read


def _outliers(surrogate: Surrogate, points: Points, readings: Table, own: Table, leads: Mask) -> list[int]:
    """The rows that the others contradict, the worst first."""
    read = [at for at in range(surrogate.size) if at not in surrogate.derived]
    found = (_precision(surrogate, at, points, readings[:, at], own[:, at]) for at in read)
    precisions, residuals = map(np.array, zip(*found, strict=True))
    is_left, outliers = ~np.isnan(readings.T[read]), list[int]()
    while len(outliers) < _MOST_SET_ASIDE:
        # Each reading's deviation from what all the others predict comes from the precision matrix.
        loads, diagonals = (precisions @ residuals[..., None])[..., 0], np.einsum("oii->oi", precisions)
        squares, counts = np.where(is_left, loads**2 / diagonals, 0), is_left.sum(axis=1, keepdims=True)
        # A prior that is still being learned may have the wrong scale, so compare with the others too.
        usual = ((loads * residuals).sum(axis=1, keepdims=True) - squares) / (counts - 1)
        is_outlier = (squares > SURPRISE**2) | ((squares > SURPRISE**2 * usual) & (counts > 3))
        scores = np.where(is_outlier & ~leads, squares, 0).max(axis=0)
        if not scores.any():
            break
        outliers.append(worst := int(scores.argmax()))
        column = precisions[:, :, worst] / np.sqrt(diagonals[:, worst, None])
        precisions = precisions - column[:, :, None] * column[:, None]
        is_left[:, worst], residuals[:, worst] = False, 0
    return outliers
