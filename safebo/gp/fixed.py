"""Outputs whose prior is stated."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from safebo.gp import panels, refitting
from safebo.gp.bank import Bank, Hypotheses, Readings
from safebo.gp.groups import Group, Now, Observations
from safebo.gp.mixture import Mixture
from safebo.gp.numpy_prior import NumpyPrior, Points

# Below this share of the prior deviation, rounding would shrink σ to nothing.
_LEAST_FIXED_NOISE = 1e-7


class FixedGroup(Group):
    """Outputs whose prior is stated, and whose bank is therefore one GP.

    Args:
        grid: Points that are looked at in every round, so that their projection is worth keeping.
    """

    def __init__(
        self,
        outputs: Sequence[int],
        priors: Sequence[NumpyPrior],
        is_limited: bool,
        dims: int,
        grid: Points | None,
    ) -> None:
        super().__init__(outputs, priors, is_limited)
        one, ones = np.zeros(1), np.ones((1, len(outputs)))
        hypotheses = Hypotheses(
            None, 1.0, np.inf, _LEAST_FIXED_NOISE, one.astype(int), one, one, ones, 0 * ones
        )
        self.bank, self._grid = Bank(priors[0], hypotheses, dims), grid
        self._projected: tuple[list[panels.Panel], np.ndarray] = ([], np.zeros((1, 0, 0)))

    def split(self, members: Sequence[int], *, keeps_bank: bool) -> Self:
        group = super().split(members, keeps_bank=keeps_bank)
        group._projected = ([], np.zeros((1, 0, 0)))
        return group

    def supposing(self, observations: Observations) -> Self:
        group = super().supposing(observations)
        group._grid = None
        return group

    def follow(self, observations: Observations, now: Now) -> None:
        super().follow(Observations(*(each[observations.epochs == now[1]] for each in observations)), now)

    def _take(self, readings: Readings) -> None:
        self.bank = self.bank.given(readings)

    def usual_noise(self, points: Points) -> Float[np.ndarray, " points"]:
        return self.priors[0].noise_std(points)

    def room(self) -> int:
        return refitting.CHOSEN_AT[-1]

    def has_scale(self) -> Bool[np.ndarray, " outputs"]:
        return np.ones(len(self.outputs), bool)

    def typical_gp(self, member: int) -> Bank:
        return self.bank.select(slice(None), [member])

    def _completed(self, residuals: Mixture, points: Points, upcoming: np.ndarray | int = 0) -> Mixture:
        noise_stds = np.maximum(self.usual_noise(points), _LEAST_FIXED_NOISE * residuals.prior_stds)
        return super()._completed(residuals, points, upcoming)._replace(noise_stds=noise_stds)

    def information(self) -> Float[np.ndarray, " readings"]:
        """Each reading's term of ln det(I + P^-½ K P^-½)."""
        bank, readings = self.bank, self.bank.readings
        pivots = np.concatenate([[], *(np.diag(each.block[0]) for each in bank.panels)])[: len(bank)]
        diagonal = bank.covariance(readings.points[:0], readings.points)[1]
        return np.log(pivots**2 / bank.noise_variances(readings.noise_std, diagonal)[0])

    def _is_grid(self, points: Points) -> bool:
        return self._grid is not None and np.array_equal(points, self._grid)

    def predict(self, points: Points) -> Mixture:
        if not self._is_grid(points):
            return super().predict(points)
        (projection, diagonal), ones = self.project(self.bank, points), np.ones((len(self.outputs), 1))
        stds = np.sqrt(np.maximum(diagonal - np.einsum("rp,rp->p", projection, projection), 1e-300))
        means = self.bank.innovations[0].T @ projection
        residuals = Mixture(
            ones[:, 0].astype(int), ones, means, ones * stds, ones, ones * diagonal**0.5, np.inf * ones
        )
        return self._completed(residuals, points)

    def project(self, gp: Bank, points: Points) -> tuple[Float[np.ndarray, "rows points"], np.ndarray]:
        """On the grid, the result holds only until the next call."""
        if not self._is_grid(points):
            return super().project(gp, points)
        (known, buffer), rows = self._projected, gp.innovations.shape[1]
        new = [each for at, each in enumerate(gp.panels) if at >= len(known) or each is not known[at]]
        start = new[0].rows.start if new else rows
        if not 0 < rows <= buffer.shape[1]:
            buffer = np.concatenate(
                [buffer.reshape(1, -1, len(points))[:, :start], np.empty((1, 2 * rows - start, len(points)))],
                axis=1,
            )
        self._projected = ([], buffer)  # An interruption must not leave rows that belong to other panels.
        buffer[:, start:rows], diagonal = gp.cross_covariance(points, self.now, start)
        panels.whiten(new, buffer)
        self._projected = (gp.panels, buffer)
        return buffer[0, :rows], diagonal[0]
