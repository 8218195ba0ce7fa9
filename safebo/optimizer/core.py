"""Safe optimization as three pure functions: `init`, `ask` and `tell`."""

from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from safebo._blocks import Mask
from safebo._checks import check_count
from safebo._pytrees import full_precision, replace, select
from safebo.belief import Belief
from safebo.confidence import ConstantWidth, Width
from safebo.domains import Box, Domain, Finite, Points
from safebo.errors import InputError
from safebo.gp.factor import Factor
from safebo.gp.surrogate import SurrogateBuilder
from safebo.model import Model
from safebo.optimizer import candidates, certification, gate, rounds, setup
from safebo.optimizer.axes import Axes
from safebo.optimizer.exclusions import Budget, Exclusion, Repeats
from safebo.optimizer.gate import best_among
from safebo.optimizer.pending import fault_after, imagine_all, with_room
from safebo.optimizer.safeguards import Safeguards
from safebo.optimizer.search import LineSearch, RaySearch, Search, line_memory
from safebo.optimizer.situation import Situation
from safebo.optimizer.state import Proposal, Report, State
from safebo.optimizer.trips import BeyondTrips
from safebo.rules.base import Rule, RuleFunction, as_rule
from safebo.safety import Certificate, ConfidenceBounds


class Optimizer(eqx.Module):
    """A safe optimizer. Its methods are pure, so they can be jitted, scanned and mapped over seeds.

    It computes in the precision of the domain's arrays, as far as jax's `enable_x64` allows.

    Args:
        domain: A `Finite` set, or a `Box`, which is searched along lines or rays.
        model: Priors and limits.
        rule: A rule, or a function `(belief, key) -> scores`.
        beta: The width of the confidence bounds: a number, or a `Width`.
        certificate: Why a point counts as safe; by default, `ConfidenceBounds()`.
        capacity: The most readings that it will take, pending ones included.
        search: How a box is searched: by default `LineSearch()`, or with safeguards `RaySearch()`.
        representation: "auto" factors a smooth prior on a finite domain to low rank, which is faster.
            "exact" never does, and so takes readings outside the domain's points too.
        safeguards: The protocol for a real machine, which a `Study` follows. None is the papers' protocol,
            unless a `RaySearch` or one of the next three arguments is given, which all need safeguards.
        surrogates: For each output, None for the GP of its prior, or `Learned()` to learn its prior.
        exclusions: More reasons to pass over settings.
        axes: The dimensions' steps, names, periods and contexts. By default they are plain numbers.
    """

    domain: Domain
    model: Model
    rule: Rule
    width: Width
    certificate: Certificate
    search: Search
    capacity: int = eqx.field(static=True)
    representation: str = eqx.field(static=True)
    safeguards: Safeguards | None
    surrogates: tuple[SurrogateBuilder | None, ...]
    exclusions: tuple[Exclusion, ...]
    axes: Axes | None
    _factors: tuple[Factor | None, ...]

    def __init__(
        self,
        domain: Domain,
        model: Model,
        rule: RuleFunction,
        *,
        beta: ArrayLike | Width = 3.0,
        certificate: Certificate | None = None,
        capacity: int = 256,
        search: Search | None = None,
        representation: str = "auto",
        safeguards: Safeguards | None = None,
        surrogates: Sequence[SurrogateBuilder | None] = (),
        exclusions: Sequence[Exclusion] = (),
        axes: Axes | None = None,
    ) -> None:
        check_count("capacity", capacity)
        self.domain, self.rule, self.capacity, self.axes = domain, as_rule(rule), capacity, axes
        self.width = beta if isinstance(beta, Width) else ConstantWidth(beta)
        certificate = ConfidenceBounds() if certificate is None else certificate
        setup.check_problem(domain, model, self.width, certificate)
        self.surrogates = setup.checked_surrogates(surrogates, model, self.width)
        is_papers = not (self.surrogates or exclusions or axes) and isinstance(search, LineSearch | None)
        self.safeguards = Safeguards() if safeguards is None and not is_papers else safeguards
        if self.safeguards is not None:
            model = Model(model.priors, model.limits, model.objective, partial_readings=True)
            certificate, representation = certificate.safeguarded(self.tracks_grid), "exact"
            self.axes = Axes.of(domain) if axes is None else axes
        elif any(prior.mean is None for prior in model.priors):
            raise InputError("A prior mean of None needs safeguards. Give Safeguards(), or state the mean.")
        self.model, self.certificate, self.exclusions = model, certificate, tuple(exclusions)
        self.search = search or (LineSearch() if self.safeguards is None else RaySearch())
        self.representation = representation
        self._factors = setup.factor_priors(domain, model, self.rule, capacity, representation)

    @property
    def all_exclusions(self) -> list[Exclusion]:
        """Those that were given, and those that the safeguards bring."""
        assert self.safeguards is not None
        budget = self.safeguards.max_violations
        own = [BeyondTrips()] * self.safeguards.avoid_trips + ([] if budget is None else [Budget(budget)])
        return [Repeats(), *own, *self.exclusions]

    @property
    def tracks_grid(self) -> bool:
        """Whether the belief stays on one set of points, so that its bounds can be intersected over time."""
        has_contexts = self.axes is not None and self.axes.contexts
        return isinstance(self.domain, Finite) and not (self.surrogates or has_contexts)

    @full_precision
    def init(
        self,
        seeds: ArrayLike | None = None,
        points: ArrayLike | None = None,
        readings: ArrayLike | None = None,
        *,
        key: PRNGKeyArray | None = None,
    ) -> State:
        """The first state.

        Args:
            seeds: Points that the user vouches for, one per row. Each counts as safe until a reading there
                clearly breaks a limit. A seed whose context is NaN is vouched for in every context.
            points: Where first readings were taken, one per row. They are taken together.
            readings: Those readings, one row per point and one column per output.
            key: Randomness for the surrogates that need any.
        """
        state = setup.first_state(self, seeds, key)
        if points is not None or readings is not None:
            state, status = rounds.observe_all(
                self, state, *setup.checked_outcomes(self, state, points, readings)
            )
            setup.raise_if_failed(status)
            state = replace(state, fault=status)
        if self.safeguards is not None and not self.tracks_grid:
            return state
        if isinstance(self.domain, Box):
            state = line_memory.without_line(self, state)
        else:
            state = certification.restart(self, state)
        return line_memory.note_recommendation(self, replace(state, rule_memory=self.rule.init(state.belief)))

    @full_precision
    def ask(
        self,
        state: State,
        key: PRNGKeyArray,
        *,
        allowed: Mask | None = None,
        pending: Points | None = None,
        context: ArrayLike | None = None,
        recent: Points | None = None,
    ) -> tuple[State, Proposal]:
        """The next point to read. Check the proposal's status before acting on it.

        Args:
            state: The present state.
            key: Randomness for the rule and, on a box, for the search.
            allowed: On a finite domain, narrows the choice further. It can never widen it.
            pending: Points whose readings are still to come; rows of NaN are skipped. They lower the
                covariance that the rule sees, and never enlarge the safe set.
            context: The value of each context, if the axes have any.
            recent: Where the machine may stand, for step limits. By default, at the newest trial.
        """
        if isinstance(self.domain, Box) and allowed is not None:
            raise InputError("`allowed` needs a finite domain, since a box has new points each round.")
        if self.safeguards is not None and not self.tracks_grid:
            found = self.candidates(state, key, pending=pending, context=context, recent=recent)
            moved = self.move(state, *found)
            return state, self.choose(moved, key, allowed=allowed, pending=pending, recent=recent)[1]
        if isinstance(self.domain, Box):
            state, key = line_memory.draw_line(self, state, key)
        return self.choose(state, key, allowed=allowed, pending=pending, recent=recent)

    @full_precision
    def candidates(
        self,
        state: State,
        key: PRNGKeyArray,
        *,
        pending: Points | None = None,
        context: ArrayLike | None = None,
        recent: Points | None = None,
    ) -> tuple[Points, Mask]:
        """With safeguards, the points that `ask` would choose among, and a mask that hides duplicates."""
        situation = self._situation(state, pending, recent, context)
        return candidates.for_suggestion(self, state, situation, jax.random.fold_in(key, 1))

    @full_precision
    def choose(
        self,
        state: State,
        key: PRNGKeyArray,
        *,
        allowed: Mask | None = None,
        pending: Points | None = None,
        recent: Points | None = None,
    ) -> tuple[State, Proposal]:
        """`ask` among the belief's present points, with no search."""
        belief, fault, memory = replace(state.belief, history=state.history), state.fault, state.rule_memory
        if allowed is not None:
            if jnp.shape(allowed) != belief.allowed.shape:
                raise InputError(f"allowed must have one entry per point, shape {belief.allowed.shape}.")
            belief = replace(belief, allowed=belief.allowed & allowed)
        if self.safeguards is not None:
            situation = self._situation(state, pending, recent, None)
            belief, is_dictated, dictated = gate.precedence(
                self, replace(belief, valid=belief.valid & ~state.barred), situation
            )
            if belief.mixtures:
                belief = replace(belief, bounds=belief.present_bounds(quantiles=False))
            # A suggestion must depend on the trials alone, and not on how often it was asked for.
            memory = memory if self.rule.memory_only_saves_work else self.rule.init(belief)
        is_imagined: Array | bool = False
        if pending is not None:
            pending = setup.checked_rows("pending", pending, belief.points.shape[1], belief.points.dtype)
            count = (~jnp.isnan(pending).any(axis=1)).sum()
            belief, fault, is_imagined = (
                imagine_all(belief, pending),
                fault_after(belief, count, fault),
                count > 0,
            )
        memory, scores = self.rule.step(memory, belief, key)
        if self.safeguards is None or self.rule.memory_only_saves_work:
            # What a rule learned from imagined readings must not outlive them.
            memory = (
                memory if pending is None else select(jnp.asarray(is_imagined), state.rule_memory, memory)
            )
            state = replace(state, rule_memory=memory)
        if self.safeguards is not None and jnp.shape(scores) == dictated.shape:
            scores = jnp.where(is_dictated, dictated, scores)
        return state, best_among(belief, scores, belief.allowed, fault)

    @full_precision
    def ask_batch(
        self, state: State, key: PRNGKeyArray, size: int, *, context: ArrayLike | None = None
    ) -> tuple[State, Proposal]:
        """`size` points to read together: choose, condition the covariance on that, and choose again."""
        check_count("size", size)
        if self.safeguards is not None:

            def ask_next(pending: Points, number: Int[Array, ""]) -> tuple[Points, Proposal]:
                _, chosen = self.ask(state, jax.random.fold_in(key, number), pending=pending, context=context)
                return pending.at[number].set(chosen.point), chosen

            nothing = jnp.full((size, self.domain.dims), jnp.nan, state.seeds.dtype)
            return state, jax.lax.scan(ask_next, nothing, jnp.arange(size))[1]
        state, first = self.ask(state, key)

        def choose_next(
            carry: tuple[Belief, object, Proposal], key: PRNGKeyArray
        ) -> tuple[tuple[Belief, object, Proposal], Proposal]:
            belief, memory, chosen = carry
            fault = fault_after(belief, 1, state.fault)
            belief = replace(
                belief, posteriors=tuple(each.imagine(chosen.index) for each in belief.posteriors)
            )
            memory, scores = self.rule.step(memory, replace(belief, history=state.history), key)
            chosen = best_among(belief, scores, belief.allowed, fault)
            return (belief, memory, chosen), chosen

        keys = jax.random.split(jax.random.fold_in(key, size), size - 1)
        _, rest = jax.lax.scan(choose_next, (with_room(state.belief, size), state.rule_memory, first), keys)
        return state, jax.tree.map(lambda head, tail: jnp.concatenate([head[None], tail]), first, rest)

    @full_precision
    def tell(
        self,
        state: State,
        where: Proposal | ArrayLike,
        readings: ArrayLike,
        *,
        tripped: ArrayLike = False,
        noise_std: ArrayLike | None = None,
    ) -> tuple[State, Report]:
        """Take a reading, or a batch of them, and tighten the bounds once.

        Args:
            state: The present state.
            where: A proposal, or a point, or one point per row.
            readings: One number per output, or one row of them per point. NaN means "not read".
            tripped: With safeguards, whether each trial failed because of its setting.
            noise_std: With safeguards, each reading's own noise, or NaN for the prior's.
        """
        if self.safeguards is None and (tripped is not False or noise_std is not None):
            raise InputError("tripped and noise_std need safeguards. Build the Optimizer with Safeguards().")
        outcomes, indices = setup.checked_outcomes(self, state, where, readings, tripped, noise_std)
        state, status = rounds.observe_all(self, state, outcomes, indices)
        state, report = rounds.finish(self, rounds.counted(state, outcomes), status)
        return line_memory.note_recommendation(self, state), report

    @full_precision
    def mark_change(self, state: State) -> State:
        """With safeguards: the machine is not what it was, so the readings so far certify nothing."""
        return rounds.finish(self, rounds.mark_change(state), state.fault)[0]

    @full_precision
    def recommend(self, state: State, *, context: ArrayLike | None = None) -> Proposal:
        """The safe point with the highest lower bound on the objective."""
        eligible = state.belief.safe
        if self.safeguards is not None:
            situation = replace(self._situation(state, None, None, context), is_for_best=True)
            if not self.tracks_grid:
                state = certification.view(
                    self, state, *candidates.for_recommendation(self, state, situation)
                )
            eligible = gate.recommendable(self, state, situation)
        return best_among(state.belief, state.belief.objective.lower, eligible, state.fault)

    @full_precision
    def survey(self, state: State, key: PRNGKeyArray, *, context: ArrayLike | None = None) -> Belief:
        """The belief on the present candidates: all of a finite domain, or what a search of a box finds."""
        if self.safeguards is None or self.tracks_grid:
            return state.belief
        return certification.view(self, state, *self.candidates(state, key, context=context)).belief

    @full_precision
    def move(self, state: State, points: ArrayLike, valid: Mask | None = None) -> State:
        """The same knowledge on other points, with bounds from the present posterior alone.

        Use it to predict anywhere, or to search with `choose` in a way of your own.
        """
        if not self.reads_anywhere:
            raise InputError("To move off a finite domain, build the Optimizer with representation='exact'.")
        points = setup.checked_rows("points", points, self.domain.dims, state.seeds.dtype)
        # One NaN or infinity would spread to every score, even from a row of padding.
        is_finite = jnp.isfinite(points).all(axis=1)
        points = jnp.where(is_finite[:, None], points, 0)
        # A set that spreads from point to point may do so only on the grid itself.
        optimizer = (
            self
            if self.safeguards is None
            else replace(self, certificate=self.certificate.safeguarded(False))
        )
        state = certification.view(
            optimizer, state, points, is_finite if valid is None else is_finite & valid
        )
        if self.safeguards is not None:
            return replace(state, rule_memory=self.rule.init(state.belief))
        return replace(state, rule_memory=self.rule.move(state.rule_memory, state.belief))

    @property
    def reads_anywhere(self) -> bool:
        """Whether exact posteriors are promised, and not merely what "auto" happened to choose."""
        return isinstance(self.domain, Box) or self.representation == "exact"

    def _situation(
        self, state: State, pending: Points | None, recent: Points | None, context: ArrayLike | None
    ) -> Situation:
        if self.safeguards is None:
            raise InputError("This needs safeguards. Build the Optimizer with Safeguards().")
        pending, recent, context = (
            None if each is None else jnp.asarray(each, state.seeds.dtype)
            for each in (pending, recent, context)
        )
        return Situation.of(state, pending, recent, context)
