"""All that follows from the trials so far. A tuner makes this anew whenever it is told something."""

import numpy as np
from jaxtyping import Bool

from safebo.gp.mixture import Prediction
from safebo.gp.surrogate import Surrogate
from safebo.tuner.axes import Points
from safebo.tuner.bars import Bars
from safebo.tuner.bounds import Bounds, beta_after
from safebo.tuner.reach import Reach
from safebo.tuner.seeds import Seeds
from safebo.tuner.trials import Trials
from safebo.tuner.trips import Boundaries
from safebo.tuner.tuning import Tuning

_ENTRIES_AT_ONCE = 2**21


class Knowledge:
    """What searches, certificates and rules work from.

    Attributes:
        grid_bounds: On a fixed grid, the bounds that earlier rounds have tightened.
        risk: The accepted chance that a setting breaks a limit of a learned output.
        supposed: The surrogate if the readings that await a check were true, or None if there are none.
    """

    def __init__(
        self, tuning: Tuning, trials: Trials, seeds: Points, surrogate: Surrogate, grid_bounds: Bounds | None
    ) -> None:
        self.tuning, self.trials, self.surrogate, self.grid_bounds = tuning, trials, surrogate, grid_bounds
        self.axes, self.seeds = tuning.axes, Seeds(seeds, tuning.axes, trials)
        self.reach, self.bars = Reach(tuning, trials), Bars(tuning.axes, trials, self.seeds)
        self.beta = beta_after(tuning, surrogate, trials.rounds, len(trials))
        self.risk = float(np.asarray(tuning.safeguards.risk))
        is_wary = tuning.safeguards.avoid_trips and trials.hazard.any()
        self.boundaries = Boundaries(tuning.axes, trials) if is_wary else None
        doubted = trials.in_doubt & trials.unchecked[:, None] & tuning.is_limited
        is_supposed = doubted.any() and tuning.certificate.uses_gp
        self.supposed = surrogate.supposing(trials.observations(doubted)) if is_supposed else None

    def is_grid(self, points: Points) -> bool:
        return points is self.tuning.grid

    def predict(self, points: Points, is_wanted: Bool[np.ndarray, " outputs"]) -> Prediction:
        """Of some outputs alone, which among many limits is far quicker."""
        kinds = set(self.tuning.is_limited[is_wanted].tolist())
        return self.surrogate.predict(points, limited=kinds.pop() if len(kinds) == 1 else None).only(
            is_wanted
        )

    def in_parts(self, points: Points) -> list[Points]:
        """The points in parts that are small enough to predict at once. The grid is always one."""
        if self.is_grid(points):
            return [points]
        each = max(len(self.trials), sum(group.components for group in self.surrogate.groups))
        return np.array_split(points, 1 + len(points) // max(256, _ENTRIES_AT_ONCE // each))
