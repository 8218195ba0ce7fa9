"""Letting the acquisition rule choose among the allowed settings, under jit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from safebo import constants
from safebo._pytrees import full_precision, jitted, replace
from safebo.belief import Belief
from safebo.confidence import Interval
from safebo.gate import gate
from safebo.gp.numpy_prior import padded
from safebo.gp.snapshots import DensePosterior
from safebo.lipschitz import Lipschitz
from safebo.model import Limit, Model
from safebo.rules.base import Rule
from safebo.tuner import goals
from safebo.tuner.axes import Mask, Points
from safebo.tuner.beliefs import belief_on, is_built_in
from safebo.tuner.bounds import ByOutput
from safebo.tuner.certification import Safety
from safebo.tuner.explorer import follows_slopes
from safebo.tuner.knowledge import Knowledge

# Suggestion number n has the key fold_in(seed, purpose + n). Sweeps use the lower purposes.
_SUGGESTION = 3 << 28
# A rule's program grows with the outputs that it sees, so a built-in rule sees the objective and this many of
# the limits, those nearest to binding. A user's own may refer to any output, and so sees them all.
_BINDING_LIMITS = 4
# A value is well known if its variance is below this share of the noise's; and a limit is idle if no target
# has this chance of breaking it. A sliver of the variance stays, so that rounding makes none negative.
_WELL_KNOWN, _IDLE_CHANCE, _EXPLAINED = 1 / 3, 1e-4, 0.9999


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
    safety: Safety,
    allowed: Mask,
    *,
    size: int,
    pending: Points,
    draw: tuple[int, int],
) -> tuple[Array, Array]:
    """What the gate makes of the rule's scores. The rule sees the points padded to `size`.

    `draw` is the study's seed and the suggestion's number.
    """
    rule, model = knowledge.tuning.rule, knowledge.tuning.model
    may_be_target = ~safety.barred & (safety.trip_chance <= constants.TRIP_RISK)
    shown, is_limited = None, knowledge.tuning.is_limited
    leading = list(model.objectives)
    count = min(int(is_limited.sum()), _BINDING_LIMITS)
    if 0 < len(leading) + count < len(model.priors) and is_built_in(rule):
        danger = safety.chance[:, allowed | may_be_target].mean(axis=1).round(12)
        binding, hidden = np.split(np.argsort(np.where(is_limited, -danger, 1), kind="stable"), [count])
        shown = [*leading, *binding.tolist()]
        # The rule cannot tell where a hidden limit is broken, and would otherwise head there.
        may_be_target &= (safety.chance[hidden] < 0.5).all(axis=0)
    belief = belief_on(knowledge, points, size, safety.safe, outputs=shown, pending=pending)
    belief = replace(
        belief, allowed=padded(allowed, size, False), valid=padded(allowed | may_be_target, size, False)
    )
    if len(leading) > 1:
        reference = goals.reference(knowledge, points[0, ~knowledge.axes.is_parameter])
        belief = replace(belief, model=replace(model, worst=tuple(reference)))
    elif follows_slopes(knowledge.tuning) and is_built_in(rule):
        belief = _about_slopes(belief, safety.chance[shown or slice(None)], 0 if shown else leading[0])
    if shown is not None:
        rule, belief = _narrowed(knowledge, rule, belief, shown)
    return jitted(_rule_choice, rule, belief, np.array(draw, np.int64))()


def _about_slopes(belief: Belief, chances: ByOutput, objective: int) -> Belief:
    """The belief as if each well-known value at the best setting were exact, unless a limit binds near there.

    Close to a peak among many parameters, the targets crowd around the best setting. A rule would then read
    it again and again for the sake of its level, though only the slopes around it can lead any higher.
    """
    best = np.where(belief.allowed, belief.posteriors[objective].mean[0], -np.inf).argmax()
    is_idle = chances[:, np.asarray(belief.valid)[: chances.shape[1]]].max(axis=1, initial=0) < _IDLE_CHANCE
    posteriors = list(belief.posteriors)
    for at, each in enumerate(posteriors):
        is_known = 0 < each.variance[best] < _WELL_KNOWN * each.noise_variance[best]
        if isinstance(each, DensePosterior) and is_known and (at == objective or is_idle[at]):
            column = np.asarray(each.matrix)[best]
            matrix = each.matrix - _EXPLAINED * np.outer(column, column) / column[best]
            posteriors[at] = replace(each, matrix=matrix, variance=np.diag(matrix).clip(0))
    return replace(belief, posteriors=tuple(posteriors))


def _narrowed(knowledge: Knowledge, rule: Rule, belief: Belief, outputs: list[int]) -> tuple[Rule, Belief]:
    """The rule and the belief for some outputs: any objectives, and then limits.

    Each is turned so that its nearer limit is a lower one. One program then serves any choice of them.
    """
    tuning, posteriors, history = knowledge.tuning, belief.posteriors, belief.history
    first = len(tuning.model.objectives)
    low, high = tuning.low[outputs], tuning.high[outputs]
    means = np.array([each.mean.mean() for each in posteriors])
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
            [tuning.model.priors[at] for at in outputs],
            limits,
            range(first),
            worst=belief.model.worst,
            partial_readings=True,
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
