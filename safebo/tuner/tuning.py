"""What a tuner is told before any trial: the problem and the method."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike

from safebo.confidence import ConstantWidth, TheoryWidth, Width
from safebo.domains import Domain, Finite
from safebo.errors import InputError
from safebo.gp.derived import Derived
from safebo.gp.hyperprior import Learned
from safebo.gp.surrogate import Surrogate
from safebo.model import Model
from safebo.rules.base import RuleFunction, as_rule
from safebo.safeguards import Safeguards
from safebo.safety import Certificate, ConfidenceBounds, check_assumptions
from safebo.searches import RaySearch, Search
from safebo.tuner.axes import Axes
from safebo.tuner.exclusions import Exclusion, KnownLimits, StepLimit


@jax.tree_util.register_static  # So that `simulate` gets to say why it cannot run one.
class Tuning:
    """The counterpart of an `Optimizer` for a real machine. It holds no trials, so runs may share it.

    Args:
        surrogates: For each output, None for the GP of its prior, or `Learned()` to learn its prior.
        exclusions: More reasons to pass over settings.
        axes: The dimensions' steps, names, periods and contexts. By default they are plain numbers.
        derived: The outputs that are formulas of the others. They are not read, and have no limits.

    Attributes:
        table: The points of a finite domain, or None.
        grid: The same, if their bounds are intersected over time. That takes fixed priors and no contexts.
        known_limits: The exclusions along which a search can move.
        is_read: Which outputs are not derived.
        low: The lowest value of each output that keeps its limits; `high` is the highest.
    """

    def __init__(
        self,
        domain: Domain,
        model: Model,
        rule: RuleFunction,
        *,
        beta: ArrayLike | Width = 3.0,
        certificate: Certificate | None = None,
        search: Search | None = None,
        safeguards: Safeguards | None = None,
        surrogates: Sequence[Learned | None] = (),
        exclusions: Sequence[Exclusion] = (),
        axes: Axes | None = None,
        derived: Sequence[Derived] = (),
    ) -> None:
        self.width = beta if isinstance(beta, Width) else ConstantWidth(beta)
        self.certificate = ConfidenceBounds() if certificate is None else certificate
        check_assumptions(domain, model, self.width, self.certificate)
        outputs = len(model.priors)
        self.surrogates = tuple(surrogates) or (None,) * outputs
        if len(self.surrogates) != outputs or not all(
            isinstance(each, Learned | None) for each in surrogates
        ):
            raise InputError(f"surrogates must list None or Learned() for each of the {outputs} outputs.")
        if not all(isinstance(each, Exclusion) for each in exclusions):
            raise InputError("exclusions must list objects such as safebo.tuner.StepLimit.")
        self.is_learned = np.array([each is not None for each in self.surrogates])
        if self.is_learned.any() and isinstance(self.width, TheoryWidth):
            raise InputError(
                "A TheoryWidth needs a fixed prior. Use a number for beta, or do not learn the prior."
            )
        self.domain, self.rule, self.axes = domain, as_rule(rule), axes or Axes.of(domain)
        self.model = Model(
            model.priors, model.limits, model.objectives, worst=model.worst, partial_readings=True
        )
        self.search, self.safeguards = search or RaySearch(), safeguards or Safeguards()
        self.step_limits = [each for each in exclusions if isinstance(each, StepLimit)]
        self.exclusions = [each for each in exclusions if not isinstance(each, StepLimit)]
        self.known_limits = [each for each in exclusions if isinstance(each, KnownLimits)]
        self.derived = list(derived)
        self.is_read = ~np.isin(np.arange(outputs), [each.output for each in derived])
        self.table = np.asarray(domain.points, float) if isinstance(domain, Finite) else None
        self.grid = None if self.is_learned.any() or self.axes.contexts else self.table
        self.low, self.high = model.ranges
        self.is_limited = np.isfinite(self.low) | np.isfinite(self.high)

    @functools.cached_property
    def grid_rows(self) -> dict[bytes, int]:
        """The place of each point of `grid`."""
        return {} if self.grid is None else {row.tobytes(): at for at, row in enumerate(self.grid)}

    def new_surrogate(self) -> Surrogate:
        return Surrogate(
            self.model, self.surrogates, self.axes.low, self.grid, self.axes.spacing, self.derived
        )

    def margins(self, values: np.ndarray) -> np.ndarray:
        """How far values, by output along the last axis, lie inside their limits; infinite without limits."""
        return np.minimum(values - self.low, self.high - values)
