"""The settings of the protocol for a real machine."""

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike

from safebo import constants
from safebo._checks import check_count, check_not_negative, check_positive, check_probability


class Safeguards(eqx.Module):
    """What a `Study` does beyond the papers' protocol, because a real machine misbehaves.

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

    risk: ArrayLike = constants.RISK
    max_violations: ArrayLike | None = None
    doubt_surprises: bool = eqx.field(default=True, static=True)
    avoid_trips: bool = eqx.field(default=True, static=True)
    reach: ArrayLike = constants.REACH
    noise_bound: ArrayLike = np.inf

    def __check_init__(self) -> None:
        check_probability("risk", self.risk)
        check_positive("reach", self.reach)
        check_not_negative("noise_bound", np.minimum(self.noise_bound, 1))
        if self.max_violations is not None:
            check_count("max_violations", self.max_violations, minimum=0)
