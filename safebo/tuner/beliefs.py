"""The bridge to jax: what is known as a `Belief`, and the jitted calls of a rule and of a certificate."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from safebo._pytrees import full_precision, jitted, kind_of, replace
from safebo.belief import Belief
from safebo.confidence import Interval
from safebo.gate import Status, gate
from safebo.gp.numpy_prior import padded
from safebo.gp.posterior import Posterior
from safebo.gp.snapshots import MOST_DENSE_POINTS, snapshot
from safebo.gp.surrogate import Surrogate
from safebo.history import History
from safebo.lipschitz import Lipschitz
from safebo.model import Limit, Model
from safebo.rules.base import Rule
from safebo.safety import Certificate
from safebo.tuner.axes import Mask, Points
from safebo.tuner.bounds import Bounds, present_bounds
from safebo.tuner.knowledge import Knowledge
from safebo.tuner.trials import MOST_TRIALS, Cells

# Suggestion number n has the key fold_in(seed, purpose + n). Sweeps use the lower purposes.
_SUGGESTION = 3 << 28
# A rule's program grows with the outputs that it sees. Beyond this many, it sees the objective and the few
# limits that are nearest to binding.
MOST_OUTPUTS_SHOWN, _BINDING_LIMITS = 20, 4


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
) -> Belief:
    """The belief of some outputs at some points, padded to `size`. A learned output is its typical GP.

    Args:
        pending: Points whose readings are imagined. They lower the covariance, and leave the bounds alone.
        bounds: By default the grid's, or else μ ± β·σ.
        readings: Those that the history shows; by default, all.
    """
    trials, surrogate = knowledge.trials, surrogate or knowledge.surrogate
    shown, now = list(outputs or range(surrogate.size)), (len(trials), trials.changes)
    gps, beta = [surrogate.single_gp(output, points) for output in shown], knowledge.beta[shown]
    bounds = bounds or (knowledge.grid_bounds if knowledge.is_grid(points) else None)
    means, widths = np.array([gp.mean for gp in gps]), beta[:, None] * np.sqrt([gp.variance for gp in gps])
    ends = (means - widths, means + widths) if bounds is None else (bounds.lower[shown], bounds.upper[shown])
    if pending is not None and len(pending):
        gps = [surrogate.single_gp(output, points, pending) for output in shown]
    values = (trials.readings if readings is None else np.where(readings, trials.readings, np.nan))[:, shown]
    safe, valid = padded(safe, size, False), np.arange(size) < len(points)
    arrays: list[Any] = [
        padded(points, size, points[0]),
        tuple(snapshot(gp, points, size, now) for gp in gps),
        Interval(*(padded(end.T, size, end[:, 0]).T for end in ends)),
        *(beta, safe, safe, valid, np.int32(trials.rounds)),
        History(
            padded(trials.points, MOST_TRIALS, points[0]),
            padded(values, MOST_TRIALS, np.nan),
            np.int32(len(trials)),  # type: ignore[arg-type]
        ),
    ]
    return _StackedBelief(knowledge.tuning.model, *arrays)


@full_precision
def _rule_choice(rule: Rule, belief: Belief, draw: Int[Array, " 2"]) -> tuple[Array, Array]:
    # The generator is named, so that the caller's choice of one changes no suggestion.
    key = jax.random.fold_in(jax.random.key(draw[0], impl="threefry2x32"), _SUGGESTION + draw[1])
    # A suggestion must depend on the trials alone, so a rule keeps no memory from one to the next.
    scores = rule.step(rule.init(belief), belief, key)[1]
    return gate(jnp.asarray(scores, belief.points.dtype), belief.allowed)


def choose_by_rule(
    knowledge: Knowledge,
    points: Points,
    size: int,
    masks: tuple[Mask, Mask, Mask],
    chance: np.ndarray,
    pending: Points,
    draw: tuple[int, int],
) -> tuple[int, Status]:
    """The index of the allowed point that the rule prefers, or -1 and the reason why there is none.

    `masks` are the safe points, the allowed ones, and those that may be targets.
    """
    tuning, (safe, allowed, valid) = knowledge.tuning, masks
    rule, outputs, objective = (
        tuning.rule,
        None,
        [] if tuning.model.objective is None else [tuning.model.objective],
    )
    if len(chance) > MOST_OUTPUTS_SHOWN and tuning.is_limited.sum() > _BINDING_LIMITS:
        danger = np.where(tuning.is_limited, chance[:, valid].mean(axis=1), -1)
        nearest = np.argsort(-danger.round(12), kind="stable")
        outputs = objective + nearest[:_BINDING_LIMITS].tolist()
        valid = allowed | (valid & (chance[nearest[_BINDING_LIMITS:]] < 0.5).all(axis=0))
    belief = belief_on(knowledge, points, size, safe, outputs=outputs, pending=pending)
    belief = replace(belief, allowed=padded(allowed, size, False), valid=padded(valid, size, False))
    if outputs is not None:
        rule, belief = _narrowed(knowledge, rule, belief, outputs, len(objective))
    index, status = jitted(_rule_choice, rule, belief, np.array(draw, np.int64))()
    return int(index), Status(int(status))


def _narrowed(
    knowledge: Knowledge, rule: Rule, belief: Belief, outputs: list[int], first: int
) -> tuple[Rule, Belief]:
    """The rule and the belief for some outputs, of which those from `first` on are limits.

    Each is turned so that its nearer limit is a lower one. The program then serves any choice of them.
    """
    tuning, posteriors, history = knowledge.tuning, belief.posteriors, belief.history
    low, high, means = (
        tuning.low[outputs],
        tuning.high[outputs],
        np.array([each.mean.mean() for each in posteriors]),
    )
    signs = np.where((high - means < means - low) & (np.arange(len(outputs)) >= first), -1.0, 1.0)
    limits = [
        Limit(at, at_least=float(low[at] if signs[at] > 0 else -high[at]))
        for at in range(first, len(outputs))
    ]
    ends = signs[:, None] * belief.bounds.lower, signs[:, None] * belief.bounds.upper
    assert history is not None
    belief = replace(
        belief,
        model=Model(
            [tuning.model.priors[at] for at in outputs], limits, 0 if first else None, partial_readings=True
        ),
        posteriors=tuple(
            replace(each, mean=sign * each.mean) for each, sign in zip(posteriors, signs, strict=True)
        ),
        bounds=Interval(np.minimum(*ends), np.maximum(*ends)),
        history=replace(history, readings=signs * history.readings),
    )

    def narrow(part: Any) -> Any:
        is_by_output = isinstance(part, Lipschitz) and np.ndim(part.constants)
        return replace(part, constants=np.asarray(part.constants)[outputs]) if is_by_output else part

    return jax.tree.map(narrow, rule, is_leaf=lambda part: isinstance(part, Lipschitz)), belief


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
        ends = present_bounds(tuning, surrogate.predict(trials.points, limited=True), knowledge.beta)
        at_readings = Interval(*(padded(end.T, MOST_TRIALS, np.nan).T for end in ends))
    found = np.zeros((2, len(points)), bool)
    for start in range(0, len(points), size):
        rows = slice(start, start + size)
        part, bounds = points if is_grid else points[rows], None
        if not is_grid or surrogate is not knowledge.surrogate:
            bounds = present_bounds(tuning, surrogate.predict(part), knowledge.beta)
        belief = belief_on(
            knowledge, part, size, vouched[rows], surrogate=surrogate, bounds=bounds, readings=readings
        )
        belief = replace(
            belief, certified=padded(by_model[rows], size, False), bounds_at_readings=at_readings
        )
        found[:, rows] = np.asarray(jitted(_certified, certificate, belief)())[:, : len(part)]
    return found[0], found[1]
