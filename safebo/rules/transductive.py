"""Rules that sample inside the safe set to learn about targets outside it (Hübotter et al. 2024).

Calling a rule scores every allowed point. `step` finds the same best point by branch and bound, with
bounds that it carries from round to round.
"""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from safebo import information
from safebo._blocks import Indices, Mask, Values, best_first, best_of, column_block, map_over, members
from safebo._checks import check_count
from safebo.belief import Belief
from safebo.gp.posterior import Posterior
from safebo.rules.base import Rule
from safebo.rules.pairwise import Arrange, sum_at, sum_over_outputs, sum_over_targets
from safebo.targets import PotentialMaximizers, Targets, as_targets

_FEW_TARGETS = 32


class TargetedRule(Rule):
    """A rule with a target set A, by default the potential maximizers."""

    targets: Targets = eqx.field(default_factory=PotentialMaximizers, converter=as_targets)

    def _or_uncertainty(self, belief: Belief, scores: Values) -> Values:
        """A few sampled targets can all lie so far from S that every score underflows. Then explore."""
        if self.targets.at_most is None:
            return scores
        return jnp.where((belief.allowed & (scores != 0)).any(), scores, belief.uncertainty)


class _Carried(eqx.Module):
    """For one posterior: a bound at each point, and the targets and the update that it holds for."""

    bound: Values
    targets: Mask
    updates: Int[Array, ""]
    summary: Any

    @staticmethod
    def start(posterior: Posterior, summary: Any) -> "_Carried":
        zeros = jnp.zeros_like(posterior.variance)
        return _Carried(zeros, zeros > 0, jnp.int32(-2), summary)

    def advanced(
        self, posterior: Posterior, targets: Mask, after_reading: Values, otherwise: Array | float
    ) -> Values:
        """The bound now. It survives targets leaving and one reading, and nothing else."""
        readings: Int[Array, ""] = posterior.updates - self.updates
        holds: Bool[Array, ""] = ((readings == 0) | (readings == 1)) & ~(targets & ~self.targets).any()
        return jnp.where(holds, jnp.where(readings == 1, after_reading, self.bound), otherwise)


_Memory = tuple[_Carried, ...] | None


class VTL(TargetedRule):
    """Σ_a k(a, x)² / v(x): how much a reading at x lowers the targets' total variance."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def mass(posterior: Posterior) -> Values:
            return sum_over_targets(
                posterior, lambda k, *_: k**2, targets, belief.allowed, self.targets.at_most
            )

        return self._or_uncertainty(belief, _vtl_scores(belief, [mass(each) for each in belief.posteriors]))

    def init(self, belief: Belief) -> _Memory:
        if self.targets.at_most:
            return None
        # Nearly every point starts as a target.
        return tuple(_Carried.start(each, each.uniform_summary()) for each in belief.posteriors)

    def step(self, memory: _Memory, belief: Belief, key: PRNGKeyArray) -> tuple[_Memory, Values]:
        if memory is None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)
        weights = targets.astype(belief.points.dtype)
        summaries, ceilings = [], []
        for posterior, carried in zip(belief.posteriors, memory, strict=True):
            summaries.append(posterior.summarize(weights, carried.summary))
            after_reading = posterior.target_mass_ceiling(summaries[-1], carried.bound)
            cauchy_schwarz = posterior.variance * (weights @ posterior.variance)
            ceilings.append(carried.advanced(posterior, targets, after_reading, cauchy_schwarz))

        def evaluate(ceilings: list[Values], block: Indices) -> tuple[list[Values], Array]:
            masses = [
                each.target_mass(summary, block)
                for each, summary in zip(belief.posteriors, summaries, strict=True)
            ]
            refreshed = [ceiling.at[block].set(mass) for ceiling, mass in zip(ceilings, masses, strict=True)]
            return refreshed, _vtl_scores(belief, masses, block)

        size = min(posterior.block_size for posterior in belief.posteriors)
        highest = jnp.where(belief.allowed, _vtl_scores(belief, ceilings), -jnp.inf)
        ceilings, scores = best_first(highest, size, evaluate, ceilings)
        return _remember(belief, targets, ceilings, summaries), scores


def _remember(belief: Belief, targets: Mask, bounds: list[Values], summaries: list[Any]) -> _Memory:
    return tuple(
        _Carried(bound, targets, posterior.updates, summary)
        for posterior, bound, summary in zip(belief.posteriors, bounds, summaries, strict=True)
    )


def _vtl_scores(belief: Belief, masses: list[Array], at: Indices | slice = slice(None)) -> Array:
    def score(group: int, posterior: Posterior) -> Array:
        return (
            information.variance_reduction(masses[group], posterior.reading_variance[at])
            / posterior.prior_variance
        )

    return sum_over_outputs(belief, score)


class ITL(TargetedRule):
    """I(f_A; y_x) = ½ ln[v(x) / (σ²(x | f_A) + ρ²(x))]: what a reading at x tells about the targets.

    Attributes:
        budget: Where the prior has no low rank, condition on at most this many targets: those most
            correlated with the points being scored. That can only lower a score; smaller sets are exact.
    """

    budget: int = eqx.field(default=320, static=True)

    def __check_init__(self) -> None:
        check_count("budget", self.budget)

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def explained(posterior: Posterior) -> Values:
            if self.targets.at_most is not None:
                return _explained_by_few(posterior, targets, self.targets.at_most)
            _, explain = posterior.explainer(targets, self.budget, posterior.first_explainer())
            return map_over(belief.allowed & ~targets, _itl_block(belief), explain, posterior.variance)

        scores = _itl_scores(belief, [explained(each) for each in belief.posteriors])
        return self._or_uncertainty(belief, scores)

    def init(self, belief: Belief) -> _Memory:
        if self.targets.at_most:
            return None
        return tuple(
            _Carried.start(each, (each.first_explainer(), each.variance)) for each in belief.posteriors
        )

    def step(self, memory: _Memory, belief: Belief, key: PRNGKeyArray) -> tuple[_Memory, Values]:
        if memory is None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)
        ceilings = [
            _explained_ceiling(posterior, carried, targets)
            for posterior, carried in zip(belief.posteriors, memory, strict=True)
        ]
        optimistic = jnp.where(belief.allowed, _itl_scores(belief, ceilings), -jnp.inf)
        known, highest = jnp.where(targets, optimistic, -jnp.inf), jnp.where(targets, -jnp.inf, optimistic)
        summaries = [carried.summary[0] for carried in memory]

        def search() -> tuple[list[Any], list[Values], Values]:
            explainers = [
                posterior.explainer(targets, self.budget, summary)
                for posterior, summary in zip(belief.posteriors, summaries, strict=True)
            ]

            def evaluate(ceilings: list[Values], block: Indices) -> tuple[list[Values], Array]:
                exact = [explain(block) for _, explain in explainers]
                refreshed = [
                    ceiling.at[block].set(part) for ceiling, part in zip(ceilings, exact, strict=True)
                ]
                return refreshed, _itl_scores(belief, exact, block)

            found = best_first(highest, _itl_block(belief), evaluate, ceilings, known)
            return [summary for summary, _ in explainers], *found

        def score_all() -> tuple[list[Any], list[Values], Values]:
            exact = [_explained_by_few(each, targets, _FEW_TARGETS) for each in belief.posteriors]
            return summaries, exact, _itl_scores(belief, exact)

        a_target_wins = highest.max() < known.max() - information.tie_margin(known.max())
        path = jnp.where(a_target_wins, 0, jnp.where(targets.sum() <= min(_FEW_TARGETS, self.budget), 1, 2))
        summaries, ceilings, scores = jax.lax.switch(
            path, [lambda: (summaries, ceilings, known), score_all, search]
        )
        # What is carried are bounds on σ²(x | f_A), which meet wherever a score is exact.
        variances = [each.variance for each in belief.posteriors]
        floors = [jnp.maximum(whole - part, 0) for whole, part in zip(variances, ceilings, strict=True)]
        is_exact = targets | (scores > -jnp.inf)
        caps = [jnp.where(is_exact, floor, whole) for whole, floor in zip(variances, floors, strict=True)]
        return _remember(belief, targets, floors, list(zip(summaries, caps, strict=True))), scores


def _explained_ceiling(posterior: Posterior, carried: _Carried, targets: Mask) -> Values:
    """An upper bound on σ²(x) - σ²(x | f_A), from last round's bounds on the second term.

    Given f_A, a reading at z leaves at least ρ² / (σ²(z | f_A) + ρ²) of any variance. ITL picks a z that the
    targets nearly determine, so the bound loses little.
    """
    (_, cap), latest = carried.summary, posterior.latest
    noise = posterior.noise_variance[latest.index]
    kept = jnp.maximum(latest.kept, jnp.where(latest.index >= 0, noise / (cap[latest.index] + noise), 0))
    floor = jnp.where(targets, 0, carried.advanced(posterior, targets, kept * carried.bound, 0))
    return posterior.variance - floor * (1 - 8 * jnp.finfo(floor.dtype).eps)


def _explained_by_few(posterior: Posterior, targets: Mask, at_most: int) -> Values:
    block, is_target = members(targets, at_most)
    explained = posterior.explained_variance(block, is_target, posterior.columns(block).T)
    return jnp.where(targets, posterior.variance, explained)


def _itl_block(belief: Belief) -> int:
    return min(len(belief.points), max(16, min(each.block_size for each in belief.posteriors)))


def _itl_scores(belief: Belief, explained: list[Array], at: Indices | slice = slice(None)) -> Array:
    def score(group: int, posterior: Posterior) -> Array:
        return information.explained_information(
            explained[group], posterior.variance[at], posterior.noise_variance[at]
        )

    return sum_over_outputs(belief, score)


def _marginal_information(posterior: Posterior, k: Array, at_target: Arrange, at_candidate: Arrange) -> Array:
    return information.marginal_information(
        k, at_target(posterior.variance), at_candidate(posterior.reading_variance)
    )


def _squared_correlation(posterior: Posterior, k: Array, at_target: Arrange, at_candidate: Arrange) -> Array:
    return information.squared_correlation(
        k, at_target(posterior.variance), at_candidate(posterior.reading_variance)
    )


class MMITL(TargetedRule):
    """-½ Σ_a ln(1 - r²(a, x)): what a reading at x tells about each target, taken one at a time."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def score(_: int, posterior: Posterior) -> Values:
            term = functools.partial(_marginal_information, posterior)
            return sum_over_targets(posterior, term, targets, belief.allowed, self.targets.at_most)

        return self._or_uncertainty(belief, sum_over_outputs(belief, score))

    def step(self, memory: None, belief: Belief, key: PRNGKeyArray) -> tuple[None, Values]:
        if self.targets.at_most is not None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)

        def ceiling(_: int, posterior: Posterior) -> Values:
            # -ln(1 - r²) is convex and r² <= σ²/v, so a chord bounds it without a logarithm for each pair.
            term = functools.partial(_squared_correlation, posterior)
            total = sum_over_targets(posterior, term, targets, belief.allowed, None)
            signal = jnp.maximum(posterior.variance / posterior.noise_variance, 1e-6)
            return total * 0.5 * jnp.log1p(signal) * (1 + 1 / signal)

        def evaluate(block: Indices) -> Array:
            return sum_over_outputs(
                belief,
                lambda _, each: sum_at(each, functools.partial(_marginal_information, each), targets, block),
            )

        highest = jnp.where(belief.allowed, sum_over_outputs(belief, ceiling), -jnp.inf)
        return None, best_of(highest, column_block(len(targets), 8), evaluate)


class CTL(TargetedRule):
    """Σ_a k(a, x) / (σ(a)·σ(x)): the signed correlation of x with the targets."""

    def __call__(self, belief: Belief, key: PRNGKeyArray) -> Values:
        targets = self.targets.or_safe_set(belief, key)

        def score(_: int, posterior: Posterior) -> Values:
            # Linear in k, so one product does it.
            inverse_std = jnp.where(posterior.variance > 0, jax.lax.rsqrt(posterior.variance), 0)
            return inverse_std * posterior.multiply(jnp.where(targets, inverse_std, 0), belief.allowed)

        return self._or_uncertainty(belief, sum_over_outputs(belief, score))
