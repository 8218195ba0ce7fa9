"""Choosing which GPs of the lattice a learned bank holds, and how relevant each parameter is.

That is done anew whenever the readings have grown by a share. In between, only the weights change.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from safebo import constants
from safebo.gp.bank import Bank, Hypotheses, Readings, normalized
from safebo.gp.hyperprior import Cells, Hyperprior
from safebo.gp.numpy_prior import NumpyPrior, Stretches

# The numbers of readings at which the GPs are chosen. Choosing is cubic, so it grows rare.
CHOSEN_AT = (
    0, 1, 2, 3, 4, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64, 80, 100, 128, 176, 256, 384, 640, 1024, 2048,
)  # fmt: skip
# A GP stays if its log weight is within this of the best one's, for some output.
_LOG_WEIGHT_KEPT = 12.0
_FACTOR_ENTRIES_AT_ONCE = 2**23
# The relevances are fitted to this many of the readings and of the outputs, in this many steps.
_READINGS_FITTED, _OUTPUTS_FITTED, _FITTING_STEPS = 128, 8, 2
_DIFFERENCE = 1e-4


class Effort(NamedTuple):
    """At how many readings the GPs are chosen, and how many of the likeliest are kept at most."""

    chosen_at: tuple[int, ...] = CHOSEN_AT
    most_gps: int | None = None


class Choice(NamedTuple):
    """The GPs that were chosen after so many `readings`.

    Attributes:
        relevance: Each parameter's own factor on its guessed lengthscale, which a bank's outputs share.
    """

    readings: int
    cells: Cells
    relevance: Float[np.ndarray, " dims"]


def choose(
    prior: NumpyPrior, hyperprior: Hyperprior, readings: Readings, last: Choice | None, most_gps: int | None
) -> Choice:
    """Climb from the GPs that were chosen last, until no neighbour is worth keeping."""
    (count, dims), outputs = readings.points.shape, readings.residuals.shape[1]
    wanted, relevance = hyperprior.everywhere, np.ones(dims)
    if last is not None:
        wanted = _with_neighbours(last.cells, hyperprior.stride)
        relevance = _fit_relevance(
            prior, hyperprior.hypotheses(last.cells, last.relevance), readings, last.relevance
        )
    log_weights = np.full((*wanted.shape, outputs), -np.inf)
    weighed, at_once = (
        np.zeros_like(wanted),
        max(1, _FACTOR_ENTRIES_AT_ONCE // ((count + 16) * (count + outputs))),
    )
    while (new := np.flatnonzero(wanted & ~weighed)).size:
        for start in range(0, len(new), at_once):
            cells = np.zeros_like(wanted)
            cells.flat[new[start : start + at_once]] = True
            bank = Bank(prior, hyperprior.hypotheses(cells, relevance), dims).given(readings)
            log_weights[cells] = bank.log_weights
        weighed |= wanted
        kept = (log_weights >= log_weights.max(axis=(0, 1, 2, 3)) - _LOG_WEIGHT_KEPT).any(axis=-1)
        wanted = _with_neighbours(kept, hyperprior.stride)
    if most_gps is not None:
        votes = normalized(log_weights[kept]).sum(axis=1).round(6)
        kept.flat[np.flatnonzero(kept)[np.argsort(-votes, kind="stable")[most_gps:]]] = False
    return Choice(count, kept, relevance)


def _with_neighbours(cells: Cells, stride: int) -> Cells:
    grown = cells.copy()
    for axis in range(cells.ndim):
        before, after = np.moveaxis(cells, axis, 0), np.moveaxis(grown, axis, 0)
        after[stride:] |= before[:-stride]
        after[:-stride] |= before[stride:]
    return grown


def _fit_relevance(
    prior: NumpyPrior, hypotheses: Hypotheses, readings: Readings, relevance: np.ndarray
) -> Float[np.ndarray, " dims"]:
    """Fisher scoring on the evidence of some outputs together, each under its likeliest GP."""
    count, dims = readings.points.shape
    if dims == 1 or count < 2 * constants.READINGS_FOR_SCALE or hypotheses.stretches is None:
        return relevance
    readings = readings.at(_evenly(count, _READINGS_FITTED))
    outputs = _evenly(readings.residuals.shape[1], _OUTPUTS_FITTED)
    readings = readings.of(outputs)
    bank = Bank(prior, hypotheses.at(slice(None), outputs), dims).given(readings)
    gps = [bank.select([likeliest], [at]) for at, likeliest in enumerate(bank.weights.argmax(axis=0))]
    # The shared factor may move too while the others do, and is then left to the lattice.
    spreads = constants.RELEVANCE_SPREAD**2 * np.eye(dims) + constants.LENGTHSCALE_SPREAD**2
    precision, logs = np.linalg.inv(spreads), np.log(relevance)
    for _ in range(_FITTING_STEPS):
        gradient, information = -precision @ logs, precision
        for gp in gps:
            stretch = hypotheses.stretches.factors[gp.hypotheses.kernels[0]] * np.exp(logs) / relevance
            slope, curvature = _score(gp, stretch)
            gradient, information = gradient + slope, information + curvature
        logs = logs + np.linalg.solve(information, gradient).clip(-0.5, 0.5)
    # Rounding keeps the last digits of the readings, which a change of units alters, out of the kernel.
    return np.exp((logs - logs.mean()).round(2))


def _evenly(count: int, most: int) -> np.ndarray:
    return np.arange(min(count, most)) * count // min(count, most)


def _score(gp: Bank, stretch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gradient of one GP's log evidence in the log lengthscales, and the Fisher information."""
    hypotheses, readings, count = gp.hypotheses, gp.readings, len(gp)
    nudged = stretch * np.exp(_DIFFERENCE * np.eye(len(stretch) + 1, len(stretch), -1))
    found = [
        gp.prior.covariance(readings.points, readings.points, Stretches(np.ones(1), each)) for each in nudged
    ]
    matrices, diagonals = map(np.concatenate, zip(*found, strict=True))
    matrices *= gp.fading(readings, readings.times, readings.epochs) / hypotheses.variance
    noise = gp.noise_variances(readings.noise_std, diagonals[:1] / hypotheses.variance)[0]
    inverse, slopes = np.linalg.inv(matrices[0] + np.diag(noise)), (matrices[1:] - matrices[0]) / _DIFFERENCE
    residuals = readings.residuals[:, 0] / hypotheses.scales[0, 0]
    loads, products = inverse @ residuals, inverse @ slopes
    # With the scale integrated out, the fit counts in units of the scale that the readings suggest.
    share = 1 / (hypotheses.freedom + count)
    factor = 1 + share * (residuals @ loads - count)
    traces = np.einsum("dii->d", products)
    information = np.einsum("dij,eji->de", products, products, optimize=True) - share * np.outer(
        traces, traces
    )
    return (slopes @ loads @ loads / factor - traces) / 2, information / 2
