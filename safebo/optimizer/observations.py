"""Taking one trial into the history, the bars and the surrogates. Certifying comes afterwards."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from safebo._pytrees import replace, select
from safebo.domains import same_point
from safebo.gp.surrogate import Surrogate
from safebo.history import CLEAR_BREACH, clearly_unsafe
from safebo.model import Model
from safebo.optimizer import bars, surprises
from safebo.optimizer.certification import predicted
from safebo.optimizer.safeguards import Outcome, Safeguards
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import State, Status


def observe(
    state: State, outcome: Outcome, index: Int[Array, ""] | None, safeguards: Safeguards | None
) -> tuple[State, Int[Array, ""]]:
    """Take in one trial: all of it, or with a status none of it.

    `index` is the point's row in the belief. With None, the trial may have been run anywhere.
    """
    model, point = state.belief.model, outcome.point
    if safeguards is not None:
        # Infinity on the unsafe side of a limit measures nothing, but says that the setting failed.
        tripped = outcome.tripped | (model.margin_by_output(outcome.readings) == -jnp.inf).any()
        outcome = outcome._replace(tripped=tripped, readings=jnp.where(tripped, jnp.nan, outcome.readings))
    is_empty = jnp.isnan(outcome.readings).all() & ~outcome.tripped
    status = jnp.select(
        [
            is_empty,
            jnp.isinf(outcome.readings).any() | _splits_a_group(model, jnp.isnan(outcome.readings)),
            ~jnp.isfinite(point).all() if index is None else index < 0,
            state.history.count >= state.history.capacity,
        ],
        [Status.OK.value, Status.BAD_READING.value, Status.OFF_DOMAIN.value, Status.FULL.value],
        Status.OK.value,
    ).astype(jnp.int32)
    is_taken = (status == Status.OK.value) & ~is_empty
    if safeguards is None:
        return _trustingly(state, outcome, index, is_taken), status
    return _warily(state, outcome, safeguards, is_taken), status


def _splits_a_group(model: Model, missing: Bool[Array, " outputs"]) -> Array | bool:
    """Whether a reading leaves out only some of the outputs that share one covariance."""
    groups = [missing[jnp.array(group)] for group in model.groups if len(group) > 1]
    return jnp.stack([each.any() & ~each.all() for each in groups]).any() if groups else False


def _barring(state: State, places: list[Array], is_breach: list[Array]) -> State:
    breaches = state.breaches
    for place, bars_it in zip(places, is_breach, strict=True):
        breaches = breaches.noted(place, bars_it)
    return replace(
        state, breaches=breaches, fault=jnp.where(breaches.overflowed, Status.FULL.value, state.fault)
    )


def _trustingly(state: State, outcome: Outcome, index: Int[Array, ""] | None, is_taken: Array) -> State:
    """The papers' protocol, in which every reading goes straight into the posteriors."""
    belief, model, point = state.belief, state.belief.model, outcome.point
    # Even a reading that the model cannot take is evidence that a setting is unsafe.
    is_breach = clearly_unsafe(
        model, outcome.readings, CLEAR_BREACH * model.noise_std_at(point[None])[:, 0]
    ).any()
    if index is None:
        here = bars.roughly_at(belief.points, point[None], state.extent)[:, 0]
    else:
        here = same_point(belief.points, belief.points[index][None])[:, 0] & (index >= 0)
    state = replace(_barring(state, [point], [is_breach]), barred=state.barred | (here & is_breach))
    readings = jnp.where(is_taken, outcome.readings, jnp.nan)

    def condition(posterior: Any, group: tuple[int, ...]) -> Any:
        own = jnp.stack([readings[output] for output in group])
        return posterior.observe_at(point, own) if index is None else posterior.observe(index, own)

    belief = replace(belief, posteriors=tuple(map(condition, belief.posteriors, model.groups)))
    return replace(state, belief=belief, history=state.history.append(point, readings))


def _warily(state: State, outcome: Outcome, safeguards: Safeguards, is_taken: Array) -> State:
    """The protocol for a real machine, in which the surrogates take only what is not in doubt."""
    point, row, model = outcome.point, state.history.count, state.belief.model
    outcome = outcome._replace(asked=jnp.where(jnp.isnan(outcome.asked), point, outcome.asked))
    state = state.with_surrogates(tuple(each._expecting(point) for each in state.surrogates))
    there = predicted(state, point[None], jnp.ones(1, bool))
    verdicts, has_changed = surprises.judge(state, outcome, there, safeguards.doubt_surprises)

    mixtures = [there.mixture(number) for number in range(len(model.priors))]
    usual = jnp.stack([jnp.minimum(each.noise_std[0], each.most_noise_std) for each in mixtures])
    noise_stds = jnp.where(jnp.isnan(outcome.noise_std), usual, outcome.noise_std)
    is_breach = clearly_unsafe(
        model, outcome.readings, jnp.minimum(CLEAR_BREACH * noise_stds, safeguards.noise_bound)
    )
    situation = replace(Situation.of(state), verdicts=verdicts)
    is_barred = surprises.bars_setting(situation, outcome, noise_stds, is_breach.any())
    # A rig that misses a setting slightly must not hide what happened there, so both places are barred.
    state = _barring(state, [point, outcome.asked], [is_barred, is_barred & (outcome.asked != point).any()])

    fate = jnp.stack([outcome.tripped, is_barred, verdicts.in_doubt[row].any()])
    places, margins = jnp.stack([point, outcome.asked]), model.margin_by_output(outcome.readings)
    seeds = verdicts.seeds.after(
        situation.axes, state.seeds, places, margins, ~jnp.isnan(outcome.readings), fate
    )
    verdicts = replace(verdicts, barred=verdicts.barred.at[row].set(is_barred), seeds=seeds)
    history = state.history.append(
        point, jnp.where(is_taken, outcome.readings, jnp.nan), outcome.tripped & is_taken
    )
    state = replace(state, history=history, verdicts=select(is_taken, verdicts, state.verdicts))
    return _learn_what_is_due(surprises.after_change(state, has_changed & is_taken))


def _learn_what_is_due(state: State) -> State:
    """Give the surrogates the newest reading, and any that have just come out of doubt."""
    history, verdicts = state.history, state.verdicts
    assert verdicts is not None
    due = ~jnp.isnan(history.readings) & ~verdicts.in_doubt & ~verdicts.taken & verdicts.current[:, None]

    def learn(loop: tuple[tuple[Surrogate, ...], Array]) -> tuple[tuple[Surrogate, ...], Array]:
        surrogates, left = loop
        row = left.any(axis=1).argmax()
        readings = jnp.where(left[row], history.readings[row], jnp.nan)
        learned = tuple(
            each.learn(history.points[row], readings[number][None], verdicts.noise_std[row, number])
            for number, each in enumerate(surrogates)
        )
        return learned, left.at[row].set(False)

    surrogates, _ = jax.lax.while_loop(lambda loop: loop[1].any(), learn, (state.surrogates, due))
    return replace(state.with_surrogates(surrogates), verdicts=replace(verdicts, taken=verdicts.taken | due))
