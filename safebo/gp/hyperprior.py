"""The prior over a learned output's hyperparameters, on a lattice around guesses. docs/safety.md lists it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from safebo import constants
from safebo.gp.bank import Hypotheses, Readings
from safebo.gp.numpy_prior import Stretches

Cells = Bool[np.ndarray, "stretches ratios drifts factors"]
ByOutput = Float[np.ndarray, " outputs"]

# The lattice. Its ends keep constant or exact readings from driving a hyperparameter to zero or infinity.
STRETCHES, RATIOS = 1.6 ** np.arange(-8, 11), 2.25 ** np.arange(-12, 3)
DRIFTS, _DRIFT_CHANCES = np.array(list(constants.DRIFTS.items())).T
FACTORS = 1.6 ** np.arange(-4, 19)
# With fewer readings than this, or than dimensions, the posterior is so wide that every other value will do.
_READINGS_FOR_FINE_LATTICE = 8


def lengthscale_growth(dims: int) -> float:
    """How many times longer a lengthscale is guessed to be than among few parameters."""
    return max(1, dims / constants.FEW_PARAMETERS) ** 0.5


def guessed_lengthscale(dims: int) -> float:
    """The centre of the prior over each lengthscale, as a share of its range."""
    return lengthscale_growth(dims) / constants.LENGTHSCALES_PER_RANGE


@dataclasses.dataclass(frozen=True)
class Learned:
    """Learn an output's lengthscales, scale, noise and drift. Its `Prior` gives the first guesses.

    Attributes:
        scale_stated: Whether the kernel's variance is a guess. If not, the readings provide one.
        noise_stated: Whether the prior's noise is a guess. If not, the guess is 3% of the scale's.
    """

    scale_stated: bool = True
    noise_stated: bool = True


class Guess(NamedTuple):
    """What is stated about one output, with NaN for what is not.

    Attributes:
        limits: The lowest and the highest residual that keep its limits.
        spacing: The finest step of any parameter, as a share of its range; zero if one is continuous.
    """

    scale: float
    noise_std: float
    limits: tuple[float, float]
    spacing: float = 0.0

    def centre(self, residuals: Float[np.ndarray, " readings"]) -> float:
        """The guess at the scale: the stated one, or else what the readings suggest, if anything."""
        if not np.isnan(self.scale) or not len(residuals):
            return self.scale
        margin, scatter = np.abs(np.subtract(self.limits, residuals[0])).min(), residuals.std()
        # A first reading that happens to lie next to the limit must not make the scale tiny.
        limited = max(margin, scatter / constants.SCALE_PER_SCATTER)
        centre = limited if np.isfinite(margin) else scatter * constants.SCALE_PER_SCATTER
        return float(np.fmax(centre, self.noise_std)) or np.nan


def noise_kinds(readings: Readings) -> tuple[bool, bool]:
    """Whether any reading has a noise of its own, and whether the usual noise matters."""
    is_usual = np.isnan(readings.noise_std)
    return not is_usual.all(), bool(is_usual.any() or is_usual.all())


class Hyperprior:
    """The prior of a bank's outputs, centred on the readings so far.

    The scale is integrated out, which takes the noise to be a share of it. A reading's own noise is not, so
    for an output that has any, the scale is a fourth axis of the lattice.

    Args:
        variance: The guessed kernel's, by which it is divided.
        has_own: Whether any reading has a noise of its own; `has_usual` is whether the usual noise matters.
    """

    def __init__(
        self,
        guesses: Sequence[Guess],
        residuals: Float[np.ndarray, "readings outputs"],
        variance: float,
        dims: int,
        has_own: bool,
        has_usual: bool,
    ) -> None:
        self.centres = np.array([each.centre(own) for each, own in zip(guesses, residuals.T, strict=True)])
        scales, self._variance = np.nan_to_num(self.centres, nan=variance**0.5), variance
        ratios = np.array([each.noise_std for each in guesses]) / scales
        usual = np.nan_to_num(ratios, nan=constants.NOISE_RATIO).clip(RATIOS[0], RATIOS[-1])
        self._has_own = has_own
        self._ratios, self._factors = (
            RATIOS if has_usual else usual[:1],
            FACTORS if self._has_own else np.ones(1),
        )
        self.stride = 1 if len(residuals) >= max(_READINGS_FOR_FINE_LATTICE, dims) else 2
        drift_chances = np.add.reduceat(_DRIFT_CHANCES, np.arange(0, len(DRIFTS), self.stride))
        spacing = guesses[0].spacing if guesses[0].spacing <= constants.COARSEST_SPACING else 0
        stretch = max(1, constants.STEPS_PER_LENGTHSCALE * spacing / guessed_lengthscale(dims))
        self._scales = scales * _scale_factors(guesses, STRETCHES / stretch, dims)
        # The noise is guessed in the output's units, so its share falls as the scale grows.
        self._ratio_offsets = np.log(self._scales / scales / usual)
        self._logs = (
            -0.5 * (np.log(STRETCHES / stretch) / constants.LENGTHSCALE_SPREAD) ** 2,
            np.log(self._ratios[:, None]),
            np.log(drift_chances).repeat(self.stride)[: len(DRIFTS)],
            -constants.SCALE_FREEDOM * (np.log(self._factors) + 0.5 / self._factors**2),
        )

    @property
    def everywhere(self) -> Cells:
        cells = np.zeros([len(each) for each in self._logs], bool)
        cells[(slice(None, None, self.stride),) * cells.ndim] = True
        return cells

    def hypotheses(self, cells: Cells, relevance: Float[np.ndarray, " dims"]) -> Hypotheses:
        """The GPs of some cells. `relevance` is each parameter's own factor on its lengthscale."""
        stretch, ratio, drift, factor = np.nonzero(cells)
        logs = self._logs
        noise = -0.5 * ((logs[1][ratio] + self._ratio_offsets[stretch]) / constants.NOISE_SPREAD) ** 2
        return Hypotheses(
            Stretches(STRETCHES, relevance),
            self._variance,
            np.inf if self._has_own else constants.SCALE_FREEDOM,
            RATIOS[0],
            stretch,
            self._ratios[ratio],
            DRIFTS[drift],
            self._factors[factor, None] * self._scales[stretch],
            noise + (logs[0][stretch] + logs[2][drift] + logs[3][factor])[:, None],
        )


def _scale_factors(
    guesses: Sequence[Guess], stretches: Float[np.ndarray, " stretches"], dims: int
) -> Float[np.ndarray, "stretches outputs"]:
    """The factor on each guess at a scale, for each stretch of the guessed lengthscale.

    Among many parameters, readings long show only slopes. So a limit with a short lengthscale is taken to be
    small, and not steep; and any other output with a long one is taken to be large, and not flat.
    """
    is_guessed = np.isnan([each.scale for each in guesses]) & (dims > constants.FEW_PARAMETERS)
    is_limited = np.array([np.isfinite(each.limits).any() for each in guesses])
    return np.where(is_guessed & (is_limited == (stretches[:, None] < 1)), stretches[:, None], 1)
