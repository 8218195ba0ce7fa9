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


class _Carried(eqx.Module):
    """For one posterior: a bound at each point, and the targets and the update that it holds for."""

    bound: Values
    targets: Mask
    updates: Int[Array, ""]
    summary: Any

    @staticmethod
    def start(posterior: Posterior, weight: Array | float) -> "_Carried":
        zeros = jnp.zeros_like(posterior.variance)
        return _Carried(zeros, zeros > 0, jnp.int32(-2), posterior.uniform_summary(weight))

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

        return _vtl_scores(belief, [mass(posterior) for posterior in belief.posteriors])

    def init(self, belief: Belief) -> _Memory:
        # Nearly every point starts as a target.
        return (
            None if self.targets.at_most else tuple(_Carried.start(each, 1.0) for each in belief.posteriors)
        )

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

        def residual(posterior: Posterior) -> Values:
            zeros = jnp.zeros_like(posterior.variance)
            if self.targets.at_most is not None:
                return _residual_given_few(posterior, targets, self.targets.at_most)
            _, solve = posterior.residual_solver(targets, self.budget, posterior.uniform_summary(0.0))
            return map_over(belief.allowed & ~targets, _itl_block(belief), solve, zeros)

        return _itl_scores(belief, [residual(posterior) for posterior in belief.posteriors])

    def init(self, belief: Belief) -> _Memory:
        return (
            None
            if self.targets.at_most
            else tuple(_Carried.start(each, 1 / each.jitter) for each in belief.posteriors)
        )

    def step(self, memory: _Memory, belief: Belief, key: PRNGKeyArray) -> tuple[_Memory, Values]:
        if memory is None:
            return None, self(belief, key)
        targets = self.targets.or_safe_set(belief, key)
        # The carried bound is a floor under σ²(x | f_A). A reading at a target leaves that unchanged.
        floors = []
        for posterior, carried in zip(belief.posteriors, memory, strict=True):
            latest = posterior.latest
            kept = jnp.where((latest.index >= 0) & carried.targets[latest.index], 1, latest.kept)
            floors.append(
                jnp.where(targets, 0, carried.advanced(posterior, targets, kept * carried.bound, 0))
            )
        optimistic = jnp.where(belief.allowed, _itl_scores(belief, floors), -jnp.inf)
        known, ceiling = jnp.where(targets, optimistic, -jnp.inf), jnp.where(targets, -jnp.inf, optimistic)
        summaries = [carried.summary for carried in memory]

        def solve() -> tuple[list[Any], list[Values], Values]:
            solvers = [
                posterior.residual_solver(targets, self.budget, summary)
                for posterior, summary in zip(belief.posteriors, summaries, strict=True)
            ]

            def evaluate(floors: list[Values], block: Indices) -> tuple[list[Values], Array]:
                residuals = [residual(block) for _, residual in solvers]
                refreshed = [
                    floor.at[block].set(residual) for floor, residual in zip(floors, residuals, strict=True)
                ]
                return refreshed, _itl_scores(belief, residuals, block)

            return [summary for summary, _ in solvers], *best_first(
                ceiling, _itl_block(belief), evaluate, floors, known
            )

        def solve_all_at_once() -> tuple[list[Any], list[Values], Values]:
            residuals = [_residual_given_few(each, targets, _FEW_TARGETS) for each in belief.posteriors]
            return summaries, residuals, _itl_scores(belief, residuals)

        a_target_wins = ceiling.max() < known.max() - information.tie_margin(known.max())
        path = jnp.where(a_target_wins, 0, jnp.where(targets.sum() <= min(_FEW_TARGETS, self.budget), 1, 2))
        summaries, floors, scores = jax.lax.switch(
            path, [lambda: (summaries, floors, known), solve_all_at_once, solve]
        )
        return _remember(belief, targets, floors, summaries), scores


def _residual_given_few(posterior: Posterior, targets: Mask, at_most: int) -> Values:
    block, is_target = members(targets, at_most)
    explained = posterior.explained_variance(block, is_target, posterior.columns(block).T)
    return jnp.where(targets, 0, jnp.maximum(posterior.variance - explained, 0))


def _itl_block(belief: Belief) -> int:
    size = len(belief.points)
    return min(size, max(16, min(size // 1000, column_block(size, 64))))


def _itl_scores(belief: Belief, residuals: list[Array], at: Indices | slice = slice(None)) -> Array:
    def score(group: int, posterior: Posterior) -> Array:
        return information.information_gain(
            posterior.variance[at], residuals[group], posterior.noise_variance[at]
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

        return sum_over_outputs(belief, score)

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

        return sum_over_outputs(belief, score)
