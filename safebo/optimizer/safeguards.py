"""The protocol for a real machine: its settings, and what it notes about each trial."""

from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from safebo._checks import check_count, check_not_negative, check_positive, check_probability, is_traced
from safebo.domains import Point
from safebo.optimizer.seeds import SeedRecord

Rows = Bool[Array, " capacity"]
Cells = Bool[Array, "capacity outputs"]

# A reading this many standard deviations from its prediction has a chance below one in a million.
SURPRISE = 5.0
DEFAULT_RISK = 0.00135


class Safeguards(eqx.Module):
    """What an optimizer does beyond the papers' protocol, because a real machine misbehaves.

    With any safeguards, seeds are read first, outputs may go unread, a bar covers the neighbourhood of its
    setting, and bounds restart after an alarm. docs/safety.md describes each.

    Attributes:
        risk: The accepted chance that one trial breaks a limit of an output whose prior is learned.
        max_violations: How many trials may break a limit or trip, whatever the model says.
        doubt_surprises: Hold a surprising reading back from the model, and follow it with a check.
        avoid_trips: Take trips, and surprising bad news, as evidence of a boundary that no output shows.
        reach: How far from a reading a learned prior is trusted, as a share of each range, times √dimensions.
        noise_bound: The largest error of a reading, for all outputs or for each, if one is known.
    """

    risk: ArrayLike = DEFAULT_RISK
    max_violations: ArrayLike | None = None
    doubt_surprises: bool = eqx.field(default=True, static=True)
    avoid_trips: bool = eqx.field(default=True, static=True)
    reach: ArrayLike = 0.04
    noise_bound: ArrayLike = np.inf

    def __check_init__(self) -> None:
        check_probability("risk", self.risk)
        check_positive("reach", self.reach)
        if not is_traced(self):
            check_not_negative("noise_bound", np.minimum(self.noise_bound, 1))
            if self.max_violations is not None:
                check_count("max_violations", self.max_violations, minimum=0)


class Outcome(NamedTuple):
    """What came of one trial.

    Attributes:
        point: Where it was run.
        asked: Where it was asked for, or NaN for an experiment that the optimizer did not propose.
        readings: NaN for an output that was not read.
        noise_std: Each reading's own noise, or NaN for the prior's.
        tripped: Whether the setting made the trial fail, so that it has no readings.
    """

    point: Float[Array, "*batch dims"]
    asked: Float[Array, "*batch dims"]
    readings: Float[Array, "*batch outputs"]
    noise_std: Float[Array, "*batch outputs"]
    tripped: Bool[Array, "*batch"]


class Verdicts(eqx.Module):
    """What the safeguards made of each row of the history.

    Attributes:
        asked: Where the trial was asked for; failing that, where it was run.
        deviations: How many standard deviations each reading lay from its prediction.
        in_doubt: The readings that are held back from the model.
        taken: The readings that the model has taken.
        barred: Whether the trial bars its setting, by a trip or by clearly breaking a limit.
        unchecked: Whether it was a surprise that no check has followed yet.
        hazard: Whether it is evidence of a boundary: a trip, or unconfirmed bad news.
        changed: Whether it was a check that showed the machine to have changed.
        crossed: Whether the bounds crossed after it.
        since_change: The first row since the machine last changed.
        batch_start: The first row of the latest batch.
        restart: Whether the bounds must restart from the present posterior when this round ends.
    """

    asked: Float[Array, "capacity dims"]
    noise_std: Float[Array, "capacity outputs"]
    deviations: Float[Array, "capacity outputs"]
    in_doubt: Cells
    taken: Cells
    tripped: Rows
    barred: Rows
    unchecked: Rows
    hazard: Rows
    changed: Rows
    crossed: Rows
    seeds: SeedRecord
    since_change: Int[Array, ""]
    batch_start: Int[Array, ""]
    restart: Bool[Array, ""]

    @classmethod
    def empty(cls, filler: Point, outputs: int, capacity: int, seeds: int) -> Self:
        zeros, rows, first = (
            jnp.zeros((capacity, outputs), filler.dtype),
            jnp.zeros(capacity, bool),
            jnp.int32(0),
        )
        return cls(
            asked=jnp.full((capacity, len(filler)), jnp.nan, filler.dtype),
            noise_std=zeros,
            deviations=zeros,
            in_doubt=zeros > 0,
            taken=zeros > 0,
            **dict.fromkeys(("tripped", "barred", "unchecked", "hazard", "changed", "crossed"), rows),
            seeds=SeedRecord.empty(seeds, outputs),
            since_change=first,
            batch_start=first,
            restart=jnp.array(False),
        )

    @property
    def current(self) -> Rows:
        """The rows since the machine last changed."""
        return jnp.arange(len(self.tripped)) >= self.since_change

    @property
    def trusted(self) -> Cells:
        """The readings that predictions rest on."""
        return self.taken & self.current[:, None]
