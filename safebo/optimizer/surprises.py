"""Deciding which readings the model may trust: surprises, checks, confirmations and changes of the machine.

A surprising reading is held in doubt, and the next trial is a check at a setting that was read before. If the
check is surprising too, the machine has changed. If not, the reading stays out of the model until another one
confirms it.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from safebo._pytrees import replace, select
from safebo.belief import Belief
from safebo.gp import tiles
from safebo.history import CLEAR_BREACH
from safebo.optimizer.safeguards import SURPRISE, Outcome, Rows, Verdicts
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import State

ByOutput = Float[Array, " outputs"]

# Surprises this near one another, as a share of the ranges, may be one feature of the machine.
_NEARBY = 0.1
# In prior standard deviations: the most that a neighbour can confirm, and the least that is a penalty value.
_PLAUSIBLE, _ABSURD = 10.0, 100.0
_MOST_SET_ASIDE = 32
# A check also fails if it differs from the last reading there by this many noise deviations. The prediction
# alone is not enough, because a learned prior can excuse almost anything as drift.
_CLEARLY_DIFFERENT = 12.0


def judge(state: State, outcome: Outcome, there: Belief, doubts: bool) -> tuple[Verdicts, Bool[Array, ""]]:
    """The verdicts with those on a new trial, and whether it shows a change. `there` is its prediction."""
    situation, row = Situation.of(state), state.history.count
    model, verdicts, outputs = situation.model, situation.verdicts, range(len(outcome.readings))
    mixtures, is_read = [there.mixture(number) for number in outputs], ~jnp.isnan(outcome.readings)
    deviations = jnp.stack(
        [mixtures[n].deviation(outcome.readings[n], outcome.noise_std[n])[0] for n in outputs]
    )
    deviations = jnp.where(is_read, deviations, 0)
    margins = model.margin_by_output(outcome.readings)
    is_limited, violates = jnp.isfinite(model.margin_by_output(jnp.zeros_like(margins))), (margins < 0).any()
    verdicts = replace(
        verdicts,
        asked=verdicts.asked.at[row].set(outcome.asked),
        noise_std=verdicts.noise_std.at[row].set(outcome.noise_std),
        deviations=verdicts.deviations.at[row].set(deviations),
        tripped=verdicts.tripped.at[row].set(outcome.tripped),
        hazard=verdicts.hazard.at[row].set(outcome.tripped),
        restart=verdicts.restart | violates | (jnp.abs(deviations) > SURPRISE).any(),
    )
    if not doubts:
        return verdicts, jnp.array(False)

    places = jnp.stack([outcome.point, outcome.asked])
    # Nothing could check an output's first reading at a seed, so it is never in doubt.
    is_first = (situation.seeds_at(places).any(axis=0)[:, None] & ~verdicts.seeds.read).any(axis=0)
    is_surprise = (jnp.abs(deviations) > SURPRISE) & ~is_first
    earlier = jnp.arange(len(verdicts.tripped)) < verdicts.batch_start
    was_read = situation.at(places, situation.kept_limits & earlier, near=True, in_context=False).any()
    is_check = (
        was_read & (verdicts.unchecked & earlier).any() & (is_read & is_limited | ~is_limited.any()).any()
    )

    means = jnp.stack([each.mean[0] for each in mixtures])
    sizes = (outcome.readings - means) / jnp.stack([jnp.sqrt(each.prior_variance) for each in there.outputs])
    is_penalty = (is_surprise & ~is_limited & (sizes < -_ABSURD)).any()
    is_plausible = ~violates & ~(jnp.abs(sizes) > _PLAUSIBLE).any()
    confirmed = _confirmed(situation, outcome, deviations, is_plausible) & is_surprise.any() & ~is_penalty
    is_doubted = is_surprise.any() & ~confirmed.any()

    # A check that passes frees the readings that were held back only for sharing a trial with a surprise.
    checked = is_check & verdicts.unchecked & earlier
    in_doubt = verdicts.in_doubt & ~confirmed[:, None]
    in_doubt &= ~checked[:, None] | (jnp.abs(verdicts.deviations) > SURPRISE)
    held = is_doubted & is_read & (is_surprise | (is_surprise & is_limited).any())
    is_bad_news = (is_surprise & (margins < model.margin_by_output(means))).any() | is_penalty
    verdicts = replace(
        verdicts,
        in_doubt=in_doubt.at[row].set(held),
        unchecked=(verdicts.unchecked & ~checked & ~confirmed).at[row].set(is_doubted),
        hazard=(verdicts.hazard & ~confirmed).at[row].set(outcome.tripped | (is_doubted & is_bad_news)),
    )
    noise_stds = jnp.fmax(outcome.noise_std, jnp.stack([each.noise_std[0] for each in mixtures]))
    has_changed = is_check & (is_surprise.any() | _differs_from_last(situation, outcome, noise_stds))
    return replace(verdicts, changed=verdicts.changed.at[row].set(has_changed)), has_changed


def _differs_from_last(situation: Situation, outcome: Outcome, noise_stds: ByOutput) -> Bool[Array, ""]:
    history, verdicts = situation.history, situation.verdicts
    repeats = situation.axes.same(outcome.point[None], history.points)[0][:, None] & verdicts.trusted
    last, outputs = history.capacity - 1 - repeats[::-1].argmax(axis=0), jnp.arange(len(noise_stds))
    largest = _CLEARLY_DIFFERENT * jnp.fmax(noise_stds, verdicts.noise_std[last, outputs])
    return (
        repeats.any(axis=0) & (jnp.abs(outcome.readings - history.readings[last, outputs]) > largest)
    ).any()


def _confirmed(situation: Situation, outcome: Outcome, deviations: ByOutput, is_plausible: Array) -> Rows:
    """The trials in doubt that were surprising in the same way: at this setting or, if plausible, nearby."""
    axes, verdicts, points = situation.axes, situation.verdicts, situation.history.points
    ratios = verdicts.deviations / deviations[None]
    matters = (jnp.abs(verdicts.deviations) > SURPRISE) | (jnp.abs(deviations) > SURPRISE)[None]
    agrees = (~matters | ((ratios > 0.5) & (ratios < 2))).all(axis=1)
    is_repeat = axes.same(outcome.point[None], points, near=True)[0]
    is_nearby = axes.distances(outcome.point[None], points)[0] <= _NEARBY
    is_close = is_repeat | (is_nearby & is_plausible & ~situation.violated)
    return verdicts.in_doubt.any(axis=1) & verdicts.current & agrees & is_close


def bars_setting(situation: Situation, outcome: Outcome, noise_stds: ByOutput, is_breach: Array) -> Array:
    """Whether a trial that is not yet in the history bars its setting. Its verdicts are already noted."""
    verdicts, row = situation.verdicts, situation.history.count
    margins = situation.model.margin_by_output(outcome.readings)
    here = (
        situation.axes.same(outcome.asked[None], verdicts.asked, in_context=False)[0] & situation.history.used
    )
    # Several small breaches at one setting add up to a clear one.
    repeats = here[:, None] & verdicts.trusted
    total = margins + jnp.where(repeats, situation.margins, 0).sum(axis=0)
    adds_up = (margins < 0) & (total < -CLEAR_BREACH * noise_stds * jnp.sqrt(1 + repeats.sum(axis=0)))
    is_wild = (margins < 0) & verdicts.in_doubt[row] & (jnp.abs(verdicts.deviations[row]) > SURPRISE)
    return is_breach | (adds_up | is_wild).any() | outcome.tripped


def after_change(state: State, has_changed: Bool[Array, ""]) -> State:
    """If the machine has changed, let the readings so far certify nothing. Bars and trips stay."""
    verdicts, nothing = state.verdicts, jnp.zeros(state.history.capacity, bool)
    assert verdicts is not None
    fresh = replace(
        verdicts,
        unchecked=nothing,
        hazard=verdicts.tripped,
        seeds=replace(
            verdicts.seeds, read=verdicts.seeds.read & False, suspicious=verdicts.seeds.suspicious & False
        ),
        since_change=state.history.count,
        restart=jnp.array(True),
    )
    # A loop of at most one pass leaves the arrays in place, where a branch would copy them.
    surrogates = jax.lax.fori_loop(
        0,
        has_changed.astype(jnp.int32),
        lambda _, all: tuple(each.forget() for each in all),
        state.surrogates,
    )
    return replace(state.with_surrogates(surrogates), verdicts=select(has_changed, fresh, verdicts))


def order_batch(situation: Situation, outcomes: Outcome, there: Belief) -> Int[Array, " batch"]:
    """The order in which to take a batch: first readings of seeds first, and its outliers last.

    An outlier taken early might pass for plausible, and then make the sound readings look surprising.
    """
    size, is_read = len(outcomes.point), ~jnp.isnan(outcomes.readings).T
    rows = jnp.arange(size)
    at_seeds = (
        situation.seeds_at(outcomes.point) | situation.seeds_at(outcomes.asked)
    ) & situation.verdicts.seeds.unread[None]
    leads = (at_seeds & (jnp.cumsum(at_seeds, axis=0) == 1)).any(axis=1)
    whiteners, residuals = [], []
    for output, read, readings in zip(there.outputs, is_read, outcomes.readings.T, strict=True):
        residual, own = readings - output.mean, outcomes.noise_std[:, output.number] ** 2
        if there.model.priors[output.number].mean is None:
            residual -= jnp.where(
                output.posterior.count == 0, jnp.nanquantile(residual, 0.5, method="higher"), 0
            )
        noise = jnp.where(jnp.isnan(own), output.noise_variance, own) + output.posterior.jitter
        covariance = jnp.where(read[:, None] & read[None], output.posterior.columns(rows), 0)
        factor = tiles.cholesky(covariance + jnp.diag(jnp.where(read, noise, 1)))
        whiteners.append(solve_triangular(factor, jnp.eye(size, dtype=noise.dtype), lower=True))
        residuals.append(jnp.where(read, residual, 0))

    most = min(size, _MOST_SET_ASIDE)

    def set_aside(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        # Each reading's deviation from what all the others predict comes from the precision matrix, WᵀW.
        number, whitener, residual, ranks = carry
        weights = jnp.einsum("oi,oij->oj", jnp.einsum("oij,oj->oi", whitener, residual), whitener)
        diagonal = jnp.einsum("oij,oij->oj", whitener, whitener)
        is_left = is_read & (ranks < size)[None]
        squares = jnp.where(is_left, weights**2 / diagonal, 0)
        # A prior that is still being learned may have the wrong scale, so compare with the others too.
        rest = ((weights * residual).sum(axis=1, keepdims=True) - squares) / (
            is_left.sum(axis=1, keepdims=True) - 1
        )
        is_outlier = (squares > SURPRISE**2) | (
            (squares > SURPRISE**2 * rest) & (is_left.sum(axis=1) > 3)[:, None]
        )
        scores = jnp.where(is_outlier & ~leads[None], squares, 0).max(axis=0)
        worst, found = scores.argmax(), scores.max() > 0
        # Setting a reading aside projects its column out of W.
        column = jnp.where(found, whitener[:, :, worst] * jax.lax.rsqrt(diagonal[:, worst, None]), 0)
        whitener -= column[:, :, None] * jnp.einsum("oi,oij->oj", column, whitener)[:, None]
        is_worst = found & (rows == worst)
        return (
            jnp.where(found, number + 1, most),
            whitener,
            jnp.where(is_worst[None], 0, residual),
            jnp.where(is_worst, 2 * size - number, ranks),
        )

    start = (jnp.array(0), jnp.stack(whiteners), jnp.stack(residuals), jnp.where(leads, -1, rows))
    return jnp.argsort(jax.lax.while_loop(lambda carry: carry[0] < most, set_aside, start)[3], stable=True)
