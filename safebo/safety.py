"""Certificates: the reasons for which a point counts as safe. The optimizer's gate admits no other."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from safebo._blocks import Mask
from safebo._checks import check_finite, check_not_negative, check_positive
from safebo._pytrees import as_pytree
from safebo.belief import Belief
from safebo.confidence import ConstantWidth, ScheduledWidth, TheoryWidth, Width
from safebo.domains import Box, Domain, Finite, region_mask
from safebo.errors import InputError
from safebo.history import History
from safebo.lipschitz import Cover, Lipschitz, as_lipschitz, grow, margin_bounds, start_cover
from safebo.model import Model

__all__ = [
    "BoundedNoise",
    "Certificate",
    "ConfidenceBounds",
    "ConfidenceOrLipschitz",
    "KnownRegion",
    "LipschitzBounds",
    "NoGate",
]

# Where readings have left less than this share of the prior variance, the mean says something.
_INFORMED_SHARE = 0.75
_SETTLED_ROUND = 10


class Certificate(eqx.Module):
    """A reason to call points safe. In the belief that it is given, `safe` holds the seeds alone.

    Implement `certify`, which the optimizer calls after each round and for each new set of points:

        class WideMargin(Certificate):
            def certify(self, memory, belief, history):
                return None, belief.where_all(each.lower >= 0.1 for each in belief.constraints)
    """

    gated: ClassVar[bool] = True
    # False for a certificate that trusts readings whatever the model makes of them, surprising ones included.
    uses_gp: ClassVar[bool] = True
    # True for one that needs `Belief.bounds_at_readings`, which takes as long as any other prediction.
    starts_from_readings: ClassVar[bool] = False

    def init(self, belief: Belief, anchors: Mask) -> Any:
        """What to carry between rounds. A set that grows step by step may start from `anchors`."""
        return None

    @abc.abstractmethod
    def certify(self, memory: Any, belief: Belief, history: History) -> tuple[Any, Mask]:
        """The new memory, and the certified points."""

    def safeguarded(self, on_fixed_grid: bool) -> "Certificate":
        """The form that the protocol for a real machine uses, which calls `init` for every look."""
        return self

    def proven(self, belief: Belief, certified: Mask) -> Mask:
        """Those of the certified points that rest on readings, and not merely on the user's word."""
        return certified


class ConfidenceBounds(Certificate):
    """S = {l_g >= 0 for every constraint}. Safe as long as the GP's confidence bounds hold.

    Learned constraints must instead have a summed chance of at most the risk, within reach of a reading.
    """

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        return None, belief.model_certifies


class NoGate(Certificate):
    """Any point may be queried, safe or not: for unsafe baselines. Recommendations still come from S."""

    gated: ClassVar[bool] = False

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        return None, belief.model_certifies


class LipschitzBounds(Certificate):
    """SafeOpt's set: the GP's at first, and then each z with l_g(x) - L·d(x, z) >= 0 for some x in it.

    Safe as long as both the confidence bounds and the Lipschitz constants hold.
    """

    lipschitz: Lipschitz = eqx.field(converter=as_lipschitz)

    def init(self, belief: Belief, anchors: Mask) -> Cover:
        return start_cover(belief.safe | (anchors & belief.model_certifies), margin_bounds(belief)[0])

    def certify(self, memory: Cover, belief: Belief, history: History) -> tuple[Cover, Mask]:
        cover = grow(memory, belief, self.lipschitz, margin_bounds(belief)[0], belief.valid)
        return cover, cover.members

    def safeguarded(self, on_fixed_grid: bool) -> Certificate:
        return LipschitzFromReadings(self.lipschitz, on_fixed_grid)


def _within_balls(
    lipschitz: Lipschitz,
    belief: Belief,
    history: History,
    radii: Array,
    covered: Array,
    first: Array | int = 0,
) -> Bool[Array, "sides points"]:
    """Add the points with L·d(x, z) <= radius, around each reading from `first` on. NaN covers nothing."""

    def add_ball(row: Int[Array, ""], covered: Array) -> Array:
        return covered | (lipschitz.drops(belief, history.points[row][None])[:, 0] <= radii[:, row, None])

    return jax.lax.fori_loop(first, history.count, add_ball, covered)


class LipschitzFromReadings(Certificate):
    """`LipschitzBounds` on a real machine: the set starts only from places where the constraint was read.

    Attributes:
        spreads: Whether it also grows from its own members. That needs a fixed grid, since elsewhere the set
            would depend on which other points happened to be looked at.
    """

    starts_from_readings: ClassVar[bool] = True

    lipschitz: Lipschitz
    spreads: bool = eqx.field(static=True)

    def safeguarded(self, on_fixed_grid: bool) -> Certificate:
        return LipschitzFromReadings(self.lipschitz, on_fixed_grid)

    def _around_readings(self, belief: Belief) -> Mask:
        history, sides, bounds = belief.history, belief.model.sides, belief.bounds_at_readings
        assert history is not None
        assert bounds is not None
        margins = [
            side.margin((bounds.lower if side.sign > 0 else bounds.upper)[side.output]) for side in sides
        ]
        radii = jnp.where(jnp.isnan(belief.model.margins(history.readings.T)), jnp.nan, jnp.stack(margins))
        nowhere = jnp.zeros((len(sides), len(belief.points)), bool)
        return _within_balls(self.lipschitz, belief, history, radii, nowhere).all(axis=0)

    def init(self, belief: Belief, anchors: Mask) -> Cover | None:
        if not self.spreads:
            return None
        return LipschitzBounds(self.lipschitz).init(belief, self._around_readings(belief))

    def certify(self, memory: Cover | None, belief: Belief, history: History) -> tuple[Cover | None, Mask]:
        if memory is None:
            return None, self._around_readings(belief)
        return LipschitzBounds(self.lipschitz).certify(memory, belief, history)

    def proven(self, belief: Belief, certified: Mask) -> Mask:
        # A spreading set holds the seeds from the start.
        return certified & (~belief.safe | belief.model_certifies) if self.spreads else certified


class ConfidenceOrLipschitz(Certificate):
    """The union of the GP's set and the Lipschitz one, in which either may grow from the other's points.

    It holds what `ConfidenceBounds` admits, and each z with l_g(x) - L·d(x, z) >= 0 for some x in it. So the
    kernel can carry it across unsafe ground, and L can extend it where the kernel is too timid. Safe as long
    as both the confidence bounds and the Lipschitz constants hold.
    """

    lipschitz: Lipschitz = eqx.field(converter=as_lipschitz)

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        # Nothing is remembered, so a point leaves the set when the bounds behind it restart or are relearned.
        margins = margin_bounds(belief)[0]
        start = start_cover(belief.safe | belief.model_certifies, margins)
        return None, grow(start, belief, self.lipschitz, margins, belief.valid).members

    def safeguarded(self, on_fixed_grid: bool) -> Certificate:
        return self if on_fixed_grid else _ConfidenceOrReadings(LipschitzFromReadings(self.lipschitz, False))

    def proven(self, belief: Belief, certified: Mask) -> Mask:
        # The set holds the seeds from the start.
        return certified & (~belief.safe | belief.model_certifies)


class _ConfidenceOrReadings(Certificate):
    """The union off a fixed grid, where the Lipschitz set may grow only from places that were read."""

    starts_from_readings: ClassVar[bool] = True

    balls: LipschitzFromReadings

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        return None, belief.model_certifies | self.balls.certify(None, belief, history)[1]


class _Balls(eqx.Module):
    covered: Bool[Array, "sides points"]
    readings_used: Int[Array, ""]


class BoundedNoise(Certificate):
    """A reading y at x certifies the ball of radius (y - E - limit) / L (LoSBO, Fiedler et al. 2024).

    Safe whatever the GP believes, as long as the Lipschitz constants hold and no noise exceeds E.

    Attributes:
        lipschitz: L. A plain number is taken for the Euclidean distance.
        noise_bound: E, for all outputs or one for each.
    """

    uses_gp: ClassVar[bool] = False

    lipschitz: Lipschitz = eqx.field(
        converter=lambda value: value if isinstance(value, Lipschitz) else Lipschitz(value, norm=2)
    )
    noise_bound: ArrayLike

    def __check_init__(self) -> None:
        check_not_negative("noise_bound", self.noise_bound)

    def init(self, belief: Belief, anchors: Mask) -> _Balls:
        return _Balls(jnp.zeros(margin_bounds(belief)[0].shape, bool), jnp.int32(0))

    def certify(self, memory: _Balls, belief: Belief, history: History) -> tuple[_Balls, Mask]:
        model, noise_bound = belief.model, jnp.asarray(self.noise_bound, belief.points.dtype)
        if noise_bound.shape not in ((), (len(model.priors),)):
            raise InputError(
                f"noise_bound has shape {noise_bound.shape}. Give one number, or one per output."
            )
        errors = jnp.stack(
            [noise_bound[side.output] if noise_bound.ndim else noise_bound for side in model.sides]
        )
        radii = model.margins(history.readings.T) - errors[:, None]
        covered = _within_balls(self.lipschitz, belief, history, radii, memory.covered, memory.readings_used)
        return _Balls(covered, history.count), covered.all(axis=0)


class KnownRegion(Certificate):
    """The points for which `contains(point)` is true: a region that the user vouches for."""

    contains: Callable[[Float[Array, " dims"]], ArrayLike] = eqx.field(converter=as_pytree)

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        return None, region_mask(self.contains, belief.points)

    def safeguarded(self, on_fixed_grid: bool) -> Certificate:
        return _UncontradictedRegion(self)


class _UncontradictedRegion(Certificate):
    """A known region on a real machine, where the user's word does not outweigh the measured constraints."""

    region: KnownRegion

    def certify(self, memory: None, belief: Belief, history: History) -> tuple[None, Mask]:
        _, certified = self.region.certify(None, belief, history)
        for each in belief.constraints:
            is_informed = each.variance < _INFORMED_SHARE * each.prior_variance
            certified &= ~((is_informed & (each.mean < 0)) | ((each.upper < 0) & (each.posterior.count > 0)))
        return None, certified

    def proven(self, belief: Belief, certified: Mask) -> Mask:
        return certified & belief.model_certifies


def check_assumptions(domain: Domain, model: Model, width: Width, certificate: Certificate) -> None:
    if not isinstance(domain, Finite | Box):
        raise InputError(f"domain must be Finite(points) or Box(low, high), but is {type(domain).__name__}.")
    if not isinstance(model, Model):
        raise InputError(f"model must be a Model, but is {type(model).__name__}.")
    if not isinstance(certificate, Certificate):
        raise InputError(f"certificate must be one such as ConfidenceBounds(), but is {certificate!r:.60}.")
    _check_width(width, len(model.priors))
    points = domain.points if isinstance(domain, Finite) else (domain.low + domain.high)[None] / 2
    for prior in model.priors:
        if callable(prior.noise_std):
            check_positive("noise_std", prior.noise_std_at(jnp.asarray(points)))
        if callable(prior.mean):
            check_finite("mean", prior.mean_at(jnp.asarray(points)))


def _check_width(width: Width, outputs: int) -> None:
    for name in ("beta", "norm_bound"):
        shape = np.shape(getattr(width, name, 0))
        if isinstance(width, ConstantWidth | TheoryWidth) and shape not in ((), (outputs,)):
            raise InputError(f"{name} has shape {shape}. Give one number, or one per output.")
    if isinstance(width, ScheduledWidth):
        # A textbook schedule such as ln t² starts below zero, and merely certifies nothing until it rises.
        beta = width.schedule(jnp.int32(_SETTLED_ROUND))
        check_positive(f"The schedule's beta at round {_SETTLED_ROUND}", beta)
