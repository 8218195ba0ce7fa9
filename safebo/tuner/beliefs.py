"""What is known, as the `Belief` that rules and certificates take; and the jitted call of a certificate."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._pytrees import full_precision, jitted, kind_of, replace
from safebo.belief import Belief
from safebo.confidence import Interval
from safebo.gp.numpy_prior import padded
from safebo.gp.posterior import Posterior
from safebo.gp.snapshots import MOST_DENSE_POINTS, snapshot
from safebo.gp.surrogate import Surrogate
from safebo.history import History
from safebo.safety import Certificate
from safebo.tuner.axes import Mask, Points
from safebo.tuner.bounds import Bounds, present_bounds
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.trials import MOST_TRIALS, Cells


class _StackedBelief(Belief):
    """A belief that samples its outputs in a loop, since drawing numbers is most of what a rule compiles."""

    def sample(self, key: PRNGKeyArray, count: int) -> Float[Array, "outputs points count"]:
        if len(set(map(kind_of, self.posteriors))) > 1:
            return super().sample(key, count)

        def sample(own: tuple[Posterior, PRNGKeyArray]) -> Float[Array, "points count"]:
            return own[0].mean.T + own[0].sample_deviations(own[1], count)

        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *self.posteriors)
        return jax.lax.map(sample, (stacked, jax.random.split(key, len(self.posteriors))))


def belief_on(
    knowledge: Knowledge,
    points: Points,
    size: int,
    safe: Mask,
    *,
    surrogate: Surrogate | None = None,
    outputs: Sequence[int] | None = None,
    pending: Points | None = None,
    bounds: Bounds | None = None,
    readings: Cells | None = None,
    is_joint: bool = True,
) -> Belief:
    """The belief of some outputs at some points, padded to `size`. A learned output is its typical GP.

    Args:
        pending: Points whose readings are imagined. They lower the covariance, and leave the bounds alone.
        bounds: By default the grid's, or else μ ± β·σ.
        readings: Those that the history shows; by default, all.
        is_joint: Whether it needs the covariances between points.
    """
    trials, surrogate = knowledge.trials, surrogate or knowledge.surrogate
    shown, now = list(outputs or range(surrogate.size)), (len(trials), trials.changes)
    gps, beta = [surrogate.single_gp(output, points) for output in shown], knowledge.beta[shown]
    bounds = bounds or (knowledge.grid_bounds if knowledge.is_grid(points) else None)
    means, widths = np.array([gp.mean for gp in gps]), beta[:, None] * np.sqrt([gp.variance for gp in gps])
    ends = (means - widths, means + widths) if bounds is None else (bounds.lower[shown], bounds.upper[shown])
    if pending is not None and len(pending):
        gps = [surrogate.single_gp(output, points, pending) for output in shown]
    values = trials.readings if readings is None else np.where(readings, trials.readings, np.nan)
    history = padded(trials.points, MOST_TRIALS, points[0]), padded(values[:, shown], MOST_TRIALS, np.nan)
    fields: dict[str, Any] = {
        "points": padded(points, size, points[0]),
        "posteriors": tuple(snapshot(gp, points, size, now, is_joint=is_joint) for gp in gps),
        "bounds": Interval(*(padded(end.T, size, end[:, 0]).T for end in ends)),
        "beta": beta,
        "safe": padded(safe, size, False),
        "allowed": padded(safe, size, False),
        "valid": np.arange(size) < len(points),
        "round": np.int32(trials.rounds),
        "history": History(*history, np.int32(len(trials))),  # type: ignore[arg-type]
    }
    return _StackedBelief(knowledge.tuning.model, **fields)


def is_built_in(tree: Any) -> bool:
    """Whether a rule or a certificate holds none of the user's classes and functions."""
    kinds: set[type] = set()
    jax.tree.structure(tree, is_leaf=lambda node: bool(kinds.add(type(node))))  # type: ignore[func-returns-value]
    return {kind.__module__.partition(".")[0] for kind in kinds} <= {"safebo", "builtins", "numpy", "jaxlib"}


@full_precision
def _certified(certificate: Certificate, belief: Belief) -> tuple[Array, Array]:
    assert belief.history is not None
    certified = certificate.certify(certificate.init(belief, belief.valid), belief, belief.history)[1]
    return certified, certificate.proven(belief, certified)


def certify(
    knowledge: Knowledge, surrogate: Surrogate, points: Points, by_model: Mask, vouched: Mask
) -> tuple[Mask, Mask]:
    """What the certificate admits, and what of that rests on readings, given what the model certifies."""
    tuning, trials, is_grid = knowledge.tuning, knowledge.trials, knowledge.is_grid(points)
    # A set that spreads from point to point may do so only on the grid itself.
    certificate, size = tuning.certificate.safeguarded(is_grid), len(points) if is_grid else MOST_DENSE_POINTS
    readings, at_readings = trials.trusted if certificate.uses_gp else trials.current[:, None], None
    if certificate.starts_from_readings:
        ends = present_bounds(
            tuning, surrogate.predict(trials.points, limited=True), knowledge.beta, knowledge.risk
        )
        at_readings = Interval(*(padded(end.T, MOST_TRIALS, np.nan).T for end in ends))
    found = np.zeros((2, len(points)), bool)
    for start in range(0, len(points), size):
        rows = slice(start, start + size)
        part, bounds = points if is_grid else points[rows], None
        if not is_grid or surrogate is not knowledge.surrogate:
            bounds = present_bounds(tuning, surrogate.predict(part), knowledge.beta, knowledge.risk)
        belief = belief_on(
            knowledge,
            part,
            size,
            vouched[rows],
            surrogate=surrogate,
            bounds=bounds,
            readings=readings,
            is_joint=not is_built_in(certificate),
        )
        belief = replace(
            belief, certified=padded(by_model[rows], size, False), bounds_at_readings=at_readings
        )
        found[:, rows] = np.asarray(jitted(_certified, certificate, belief)())[:, : len(part)]
    return found[0], found[1]
