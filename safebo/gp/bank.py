"""A bank of GPs that all outputs with the same readings share.

Each GP is a hypothesis about lengthscales, noise and drift, and is factored once for all outputs. An output
adds only a right-hand side, from which follow its scale and its weights over the bank. Nothing is sampled.
"""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from safebo._memory import require_memory
from safebo.gp import panels
from safebo.gp.mixture import Mixture
from safebo.gp.numpy_prior import NumpyPrior, Points, Stretches, padded
from safebo.gp.panels import Columns, Panel

Weights = Float[np.ndarray, "gps outputs"]

_ENTRIES_AT_ONCE = 2**22


class Readings(NamedTuple):
    """Readings of all of a bank's outputs, in the order of time.

    Attributes:
        times: The trials' numbers, which also identify them.
        epochs: How many changes of the machine came before each. Different epochs are independent.
        residuals: The readings less their prior means.
        noise_std: Each one's own noise, or NaN.
        widths: Of the interval that each reading stands for: zero if it is a plain number, the step if it is
            rounded, and infinite if it is censored at a floor or a ceiling.
    """

    points: Points
    times: Int[np.ndarray, " readings"]
    epochs: Int[np.ndarray, " readings"]
    residuals: Float[np.ndarray, "readings outputs"]
    noise_std: Float[np.ndarray, " readings"]
    widths: Float[np.ndarray, "readings outputs"]

    @classmethod
    def none(cls, dims: int, outputs: int) -> "Readings":
        numbers, table = np.zeros(0, int), np.zeros((0, outputs))
        return cls(np.zeros((0, dims)), numbers, numbers, table, np.zeros(0), table)

    def of(self, outputs: Any) -> "Readings":
        return self._replace(residuals=self.residuals[:, outputs], widths=self.widths[:, outputs])

    def shared_with(self, others: "Readings") -> int:
        """How many readings both start with."""
        ours, theirs = self.at(slice(len(others.times))), others.at(slice(len(self.times)))
        differs = ((ours.residuals != theirs.residuals) | (ours.widths != theirs.widths)).any(axis=1)
        return int(np.append(differs | (ours.times != theirs.times), True).argmax())

    def at(self, rows: Any) -> "Readings":
        return Readings(*(each[rows] for each in self))

    def joined(self, others: "Readings") -> "Readings":
        return Readings(*map(np.concatenate, zip(self, others, strict=True)))


class Hypotheses(NamedTuple):
    """GPs for outputs of unit scale, and what each output expects of them before any reading.

    Attributes:
        stretches: The factors on the guessed lengthscales, or None to take the kernel as it is.
        variance: The kernel is divided by this.
        freedom: How many readings the guess at the scale counts as. If infinite, the scale is known.
        least_ratio: A floor under any reading's noise, as a share of the prior deviation.
        kernels: Which of the stretches each GP has.
        ratios: The noise, as a share of the scale.
        drifts: How fast the output changes, in scales per trial.
    """

    stretches: Stretches | None
    variance: float
    freedom: float
    least_ratio: float
    kernels: Int[np.ndarray, " gps"]
    ratios: Float[np.ndarray, " gps"]
    drifts: Float[np.ndarray, " gps"]
    scales: Weights
    log_prior: Weights

    def at(self, gps: Any, outputs: Any = slice(None)) -> "Hypotheses":
        return self._replace(
            kernels=self.kernels[gps],
            ratios=self.ratios[gps],
            drifts=self.drifts[gps],
            scales=self.scales[gps][:, outputs],
            log_prior=self.log_prior[gps][:, outputs],
        )


def persistence(drifts: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """For each rate of drift, the correlation over some lags. A Matérn 3/2 lets a trend carry on."""
    scaled = np.multiply.outer(drifts, np.abs(lags))
    return (1 + scaled) * np.exp(-scaled)


class Bank:
    """GPs conditioned on readings. A bank never changes: `given` returns another, and they share panels.

    Attributes:
        innovations: L⁻¹ · residuals.
        weights: The posterior over the GPs, for each output.
        scales: Each output's scale under each GP. Its predictions are a t with `freedom` degrees.
    """

    def __init__(self, prior: NumpyPrior, hypotheses: Hypotheses, dims: int) -> None:
        self.prior, self.hypotheses, (gps, outputs) = prior, hypotheses, hypotheses.scales.shape
        self.readings = Readings.none(dims, outputs)
        self.panels: list[Panel] = []
        self.innovations: Columns = np.zeros((gps, 0, outputs))
        self._weigh()

    def __len__(self) -> int:
        return len(self.readings.times)

    def given(self, readings: Readings, *, reweigh: bool = True) -> Self:
        """The bank with these readings in place of its own. Only the panels that differ are computed."""
        count, shared = len(readings.times), self.readings.shared_with(readings)
        if shared == count == len(self):
            return self
        bank = copy.copy(self)
        bank.readings, bank.panels = readings, [each for each in self.panels if each.rows.stop <= shared]
        done = end = bank.panels[-1].rows.stop if bank.panels else 0
        while end < count:
            end += panels.size_at(end)
        gps, _, outputs = self.innovations.shape
        what = f"A model of {count:,} trials and {outputs} outputs"
        require_memory(8 * gps * end * (end + 3 * outputs), what, "Start a study with fewer.")
        bank.innovations = np.empty((gps, end, outputs))
        bank.innovations[:, :done] = self.innovations[:, :done]
        bank.innovations[:, done:] = padded(readings.residuals[done:], end - done, 0)
        while done < count:
            size = panels.size_at(done)
            left, block, *_ = bank._factor_rows(
                readings.at(slice(done)), readings.at(slice(done, done + size)), size
            )
            bank.panels.append(Panel(left, block, panels.invert(block)))
            (panels.substitute if gps > 1 else panels.substitute_each)(bank.panels[-1], bank.innovations)
            done += size
        if reweigh:
            bank._weigh()
        return bank

    def select(self, gps: Any, outputs: Any = slice(None)) -> Self:
        """Some of the GPs, for some of the outputs. Their weights no longer sum to one."""
        bank = copy.copy(self)
        bank.hypotheses = self.hypotheses.at(gps, outputs)
        if len(bank.hypotheses.ratios) < len(self.hypotheses.ratios):
            bank.panels = [Panel(*(each[gps] for each in panel)) for panel in self.panels]
        bank.readings, bank.freedom = self.readings.of(outputs), self.freedom[outputs]
        bank.innovations, bank.log_weights, bank.weights, bank.scales = (
            each[gps][..., outputs]
            for each in (self.innovations, self.log_weights, self.weights, self.scales)
        )
        return bank

    def covariance(self, rows: Points, columns: Points) -> tuple[Columns, Float[np.ndarray, "gps columns"]]:
        """Each GP's prior covariance at one time, and its variance at the columns."""
        hypotheses = self.hypotheses
        stretches, kernels = hypotheses.stretches, hypotheses.kernels
        if stretches is not None:
            first = kernels.min()
            stretches, kernels = (
                stretches._replace(lengths=stretches.lengths[first : kernels.max() + 1]),
                kernels - first,
            )
        matrix, diagonal = self.prior.covariance(rows, columns, stretches)
        return (matrix / hypotheses.variance)[kernels], (diagonal / hypotheses.variance)[kernels]

    def lengthscales(self, origin: np.ndarray, spans: np.ndarray) -> Float[np.ndarray, "gps dims"]:
        """Each GP's, along the axes of a domain."""
        stretches = self.hypotheses.stretches
        guessed = self.prior.lengthscales(origin, spans, stretches is not None)
        return guessed[None] if stretches is None else guessed * stretches.factors[self.hypotheses.kernels]

    def fading(self, readings: Readings, times: np.ndarray, epochs: np.ndarray) -> Columns:
        """The factor on the covariance between some readings and the output at other times."""
        drifts, lags = self.hypotheses.drifts, readings.times[:, None] - times
        is_related = readings.epochs[:, None] == epochs
        if not drifts.any():
            return is_related[None].astype(float)
        drifts, which = np.unique(drifts, return_inverse=True)
        return (persistence(drifts, lags) * is_related)[which]

    def noise_variances(self, own: np.ndarray, prior_variances: np.ndarray) -> Float[np.ndarray, "gps count"]:
        """Readings with a noise of their own need a bank whose outputs have one known scale."""
        hypotheses = self.hypotheses
        ratios = np.where(np.isnan(own), hypotheses.ratios[:, None], own / hypotheses.scales[:, :1])
        return np.maximum(ratios**2, hypotheses.least_ratio**2 * prior_variances)

    def _factor_rows(self, old: Readings, new: Readings, size: int) -> tuple[np.ndarray, ...]:
        """L's rows for the next readings, padded to `size`; their σ²; and their k(x, x)."""
        both, count, earlier = old.joined(new), len(new.times), len(old.times)
        matrix, diagonal = self.covariance(both.points, new.points)
        matrix *= self.fading(both, new.times, new.epochs)
        rows = self.panels[-1].rows.stop if self.panels else 0
        cross, among = np.zeros((len(matrix), rows, size)), np.zeros((len(matrix), size, size))
        cross[:, :earlier, :count], among[:, :count, :count] = matrix[:, :earlier], matrix[:, earlier:]
        left = np.ascontiguousarray(panels.whiten(self.panels, cross).swapaxes(1, 2))
        return (
            left,
            *panels.factorize(among - left @ cross, self.noise_variances(new.noise_std, diagonal)),
            diagonal,
        )

    def _sums(self) -> np.ndarray:
        """The `_terms` of all readings, summed."""
        pivots = np.hstack(
            [self.innovations[..., 0][:, :0], *(np.einsum("gii->gi", each.block) for each in self.panels)]
        )
        pivots, innovations = pivots[:, : len(self)], self.innovations[:, : len(self)]
        if self.readings.widths.any():
            return _terms(pivots, innovations, self.readings.widths).sum(axis=2)
        # Plain readings are the usual case, and need no table of terms.
        squares = np.einsum("gro,gro->go", innovations, innovations)
        return np.array(np.broadcast_arrays(len(self), np.log(pivots).sum(axis=1)[:, None], squares))

    def _weigh(self) -> None:
        counts, log_det, squares = self._sums()
        self.log_weights, self.scales = _evidence(self.hypotheses, counts, log_det, squares)
        self.weights, self.freedom = normalized(self.log_weights), self.hypotheses.freedom + counts[0]

    def cross_covariance(
        self, points: Points, now: tuple[int, int], start: int = 0
    ) -> tuple[Columns, np.ndarray]:
        """Between the panels' rows from `start` on and some points, at a time and epoch; and k(x, x)."""
        readings = self.readings.at(slice(start, None))
        matrix, diagonal = self.covariance(readings.points, points)
        cross = np.zeros((len(matrix), self.innovations.shape[1] - start, len(points)))
        np.multiply(matrix, self.fading(readings, *np.array(now)[:, None]), out=cross[:, : matrix.shape[1]])
        return cross, diagonal

    def project(self, points: Points, now: tuple[int, int]) -> tuple[Columns, np.ndarray]:
        """V = L⁻¹ · k(readings, points), so that the posterior covariance is k - VᵀV; and k(x, x)."""
        cross, diagonal = self.cross_covariance(points, now)
        return panels.whiten(self.panels, cross), diagonal

    def predict(self, points: Points, now: tuple[int, int], kept: np.ndarray) -> Mixture:
        """The residuals at some points, under the GPs that are `kept` for each output."""
        outputs, gps = np.nonzero(kept.T)
        means = np.empty((len(gps), len(points)))
        variances, diagonals = np.empty((2, len(kept), len(points)))
        size = max(64, _ENTRIES_AT_ONCE // max(self.innovations[..., 0].size, kept.size))
        for part in (slice(start, start + size) for start in range(0, len(points), size)):
            projection, diagonals[:, part] = self.project(points[part], now)
            means[:, part] = (self.innovations.swapaxes(1, 2) @ projection)[gps, outputs]
            variances[:, part] = diagonals[:, part] - np.einsum("grp,grp->gp", projection, projection)
        weights, scales, freedom = (
            (self.weights * kept)[..., None],
            self.scales[..., None],
            self.freedom[:, None],
        )
        return self._mixture(
            kept, weights / weights.sum(axis=0), means, variances, diagonals, scales, freedom
        )

    def forecast(self, new: Readings) -> Mixture:
        """Each of some further readings, as it would be predicted once those before it had been taken."""
        count = len(new.times)
        left, block, variances, diagonals = self._factor_rows(self.readings, new, count)
        # What the innovations so far predict, and then what each new one adds to the rows below it.
        means, innovations = left @ self.innovations, np.zeros((len(block), *new.residuals.shape))
        for row in range(count - 1):
            innovations[:, row] = (new.residuals[row] - means[:, row]) / block[:, row, row, None]
            means[:, row + 1] += (block[:, row + 1, None, : row + 1] @ innovations[:, : row + 1])[:, 0]
        terms = _terms(np.einsum("gii->gi", block), innovations, new.widths).transpose(2, 0, 1, 3)
        counts, log_det, squares = (self._sums() + _sums_before(terms)).swapaxes(0, 1)
        log_weights, scales = _evidence(self.hypotheses, counts, log_det, squares)
        weights, scales = normalized(log_weights).transpose(1, 2, 0), scales.transpose(1, 2, 0)
        kept = np.ones(self.weights.shape, bool)
        means = means.transpose(2, 0, 1).reshape(-1, count)
        freedom = self.hypotheses.freedom + counts[:, 0].T
        return self._mixture(kept, weights, means, variances, diagonals, scales, freedom)

    def _mixture(
        self,
        kept: np.ndarray,
        weights: Float[np.ndarray, "gps outputs #points"],
        means: Float[np.ndarray, "components points"],
        variances: Float[np.ndarray, "gps points"],
        diagonals: Float[np.ndarray, "gps points"],
        scales: Float[np.ndarray, "gps outputs #points"],
        freedom: Float[np.ndarray, "outputs #points"],
    ) -> Mixture:
        outputs, gps = np.nonzero(kept.T)
        scales, stds = scales[gps, outputs], np.sqrt(np.maximum(variances, 1e-24 * diagonals + 1e-300))
        is_stationary = (diagonals == diagonals[:, :1]).all()
        return Mixture(
            kept.sum(axis=0),
            weights[gps, outputs],
            means,
            scales * stds[gps],
            scales * self.hypotheses.ratios[gps, None],
            scales * np.sqrt(diagonals[:, :1] if is_stationary else diagonals)[gps],
            freedom[outputs],
        )


def _terms(
    pivots: Float[np.ndarray, "gps rows"], innovations: Columns, widths: Float[np.ndarray, "rows outputs"]
) -> Float[np.ndarray, "3 gps rows outputs"]:
    """What each reading adds to the count, to ln det L and to the squared innovations.

    A rounded reading adds what a value anywhere within its step would add on average, so no noise below the
    rounding can be learned. A censored one adds nothing: at a floor, every GP predicts the same reading.
    """
    counts = np.isfinite(widths)
    squares = innovations**2 + np.where(counts, widths, 0) ** 2 / 12 / pivots[..., None] ** 2
    return np.array(np.broadcast_arrays(1, np.log(pivots)[..., None], squares)) * counts


def _sums_before(terms: np.ndarray) -> np.ndarray:
    """For each row, the sum of those above it."""
    return np.concatenate([np.zeros_like(terms[:1]), np.cumsum(terms[:-1], axis=0)])


def normalized(log_weights: Weights) -> Weights:
    weights = np.exp(log_weights - log_weights.max(axis=-2, keepdims=True))
    return weights / weights.sum(axis=-2, keepdims=True)


def _evidence(
    hypotheses: Hypotheses, count: Any, log_det: np.ndarray, squares: np.ndarray
) -> tuple[Weights, Weights]:
    """Each GP's log weight, up to a constant for each output, and the output's scale under it.

    An unknown scale has a scaled inverse χ² prior, under which it can be integrated out exactly.
    """
    freedom, misfit = hypotheses.freedom, squares / hypotheses.scales**2
    log_weights = hypotheses.log_prior - log_det - count * np.log(hypotheses.scales)
    if np.isinf(freedom):
        return log_weights - misfit / 2, np.broadcast_to(hypotheses.scales, misfit.shape)
    factors = (freedom + misfit) / (freedom + count)
    return log_weights - (freedom + count) / 2 * np.log(factors), hypotheses.scales * np.sqrt(factors)
