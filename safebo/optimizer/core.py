"""Safe optimization as three pure functions: `init`, `ask` and `tell`."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike, PRNGKeyArray

from safebo._blocks import Mask
from safebo._checks import check_count
from safebo._pytrees import full_precision, replace, select
from safebo.belief import Belief
from safebo.confidence import ConstantWidth, Width
from safebo.domains import Box, Domain, Points, checked_rows
from safebo.errors import InputError
from safebo.gp.factor import Factor
from safebo.model import Model
from safebo.optimizer import certification, lines, setup
from safebo.optimizer.observations import observe_all
from safebo.optimizer.pending import fault_after, imagine_all, with_room
from safebo.optimizer.state import Proposal, Report, State
from safebo.rules.base import Rule, RuleFunction, as_rule
from safebo.safety import Certificate, ConfidenceBounds, check_assumptions
from safebo.searches import LineSearch


class Optimizer(eqx.Module):
    """A safe optimizer. Its methods are pure, so they can be jitted, scanned and mapped over seeds.

    It computes in the precision of the domain's arrays, as far as jax's `enable_x64` allows.

    Args:
        domain: A `Finite` set, or a `Box`, which is searched along lines.
        model: Priors and limits.
        rule: A rule, or a function `(belief, key) -> scores`.
        beta: The width of the confidence bounds: a number, or a `Width`.
        certificate: Why a point counts as safe; by default, `ConfidenceBounds()`.
        capacity: The most readings that it will take, pending ones included.
        search: How a box is searched: by default `LineSearch()`.
        representation: "auto" factors a smooth prior on a finite domain to low rank, which is faster.
            "exact" never does, and so takes readings outside the domain's points too.
    """

    domain: Domain
    model: Model
    rule: Rule
    width: Width
    certificate: Certificate
    search: LineSearch
    capacity: int = eqx.field(static=True)
    representation: str = eqx.field(static=True)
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
        search: LineSearch | None = None,
        representation: str = "auto",
    ) -> None:
        check_count("capacity", capacity)
        self.domain, self.model, self.rule, self.capacity = domain, model, as_rule(rule), capacity
        self.width = beta if isinstance(beta, Width) else ConstantWidth(beta)
        self.certificate = ConfidenceBounds() if certificate is None else certificate
        self.search, self.representation = search or LineSearch(), representation
        check_assumptions(domain, model, self.width, self.certificate)
        if not isinstance(self.search, LineSearch) or any(prior.mean is None for prior in model.priors):
            raise InputError(
                "An Optimizer takes a LineSearch, and priors with a stated mean. For a RaySearch or a mean "
                "of None, use a Study, or a sweep with Method(safeguards=True)."
            )
        if len(model.objectives) > 1:
            raise InputError("An Optimizer takes one objective. For several, use a Study or a sweep.")
        self._factors = setup.factor_priors(domain, model, self.rule, capacity, representation)

    @full_precision
    def init(
        self,
        seeds: ArrayLike | None = None,
        points: ArrayLike | None = None,
        readings: ArrayLike | None = None,
    ) -> State:
        """The first state.

        Args:
            seeds: Points that the user vouches for, one per row. Each counts as safe until a reading there
                clearly breaks a limit.
            points: Where first readings were taken, one per row. They are taken together.
            readings: Those readings, one row per point and one column per output.
        """
        state = setup.first_state(self.domain, self.model, self._factors, self.capacity, seeds)
        if points is not None or readings is not None:
            state, status = observe_all(
                state, *setup.checked_readings(state, points, readings, self.reads_anywhere)
            )
            setup.raise_if_failed(status)
            state = replace(state, fault=status)
        if isinstance(self.domain, Box):
            state = certification.view(self, state, *lines.without_line(self.domain, self.search, state))
        else:
            state = certification.restart(self, state)
        return self._finished(replace(state, rule_memory=self.rule.init(state.belief)))

    @full_precision
    def ask(
        self, state: State, key: PRNGKeyArray, *, allowed: Mask | None = None, pending: Points | None = None
    ) -> tuple[State, Proposal]:
        """The next point to read. Check the proposal's status before acting on it.

        Args:
            state: The present state.
            key: Randomness for the rule and, on a box, for the search.
            allowed: On a finite domain, narrows the choice further. It can never widen it.
            pending: Points whose readings are still to come; rows of NaN are skipped. They lower the
                covariance that the rule sees, and never enlarge the safe set.
        """
        if isinstance(self.domain, Box):
            if allowed is not None:
                raise InputError("`allowed` needs a finite domain, since a box has new points each round.")
            line_key, key = jax.random.split(key)
            state = self.move(state, *lines.draw_line(self, self.domain, self.search, state, line_key))
        return self.choose(state, key, allowed=allowed, pending=pending)

    @full_precision
    def choose(
        self, state: State, key: PRNGKeyArray, *, allowed: Mask | None = None, pending: Points | None = None
    ) -> tuple[State, Proposal]:
        """`ask` among the belief's present points, with no search."""
        belief, fault = replace(state.belief, history=state.history), state.fault
        if allowed is not None:
            if jnp.shape(allowed) != belief.allowed.shape:
                raise InputError(f"allowed must have one entry per point, shape {belief.allowed.shape}.")
            belief = replace(belief, allowed=belief.allowed & allowed)
        if pending is not None:
            pending = checked_rows("pending", pending, belief.points.shape[1], belief.points.dtype)
            count = (~jnp.isnan(pending).any(axis=1)).sum()
            belief, fault = imagine_all(belief, pending), fault_after(belief, count, fault)
        memory, scores = self.rule.step(state.rule_memory, belief, key)
        if pending is not None:
            # What a rule learned from imagined readings must not outlive them.
            memory = select(count > 0, state.rule_memory, memory)
        return replace(state, rule_memory=memory), Proposal.best_among(belief, scores, belief.allowed, fault)

    @full_precision
    def ask_batch(self, state: State, key: PRNGKeyArray, size: int) -> tuple[State, Proposal]:
        """`size` points to read together: choose, condition the covariance on that, and choose again."""
        check_count("size", size)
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
            chosen = Proposal.best_among(belief, scores, belief.allowed, fault)
            return (belief, memory, chosen), chosen

        keys = jax.random.split(jax.random.fold_in(key, size), size - 1)
        _, rest = jax.lax.scan(choose_next, (with_room(state.belief, size), state.rule_memory, first), keys)
        return state, jax.tree.map(lambda head, tail: jnp.concatenate([head[None], tail]), first, rest)

    @full_precision
    def tell(self, state: State, where: Proposal | ArrayLike, readings: ArrayLike) -> tuple[State, Report]:
        """Take a reading, or a batch of them, and tighten the bounds once.

        Args:
            state: The present state.
            where: A proposal, or a point, or one point per row.
            readings: One number per output, or one row of them per point. NaN means "not read".
        """
        state, status = observe_all(
            state, *setup.checked_readings(state, where, readings, self.reads_anywhere)
        )
        state = replace(state, belief=replace(state.belief, round=state.belief.round + 1))
        state, crossed = certification.tighten(self, state)
        return self._finished(state), Report(status, crossed)

    @full_precision
    def recommend(self, state: State) -> Proposal:
        """The safe point with the highest lower bound on the objective."""
        return Proposal.best_among(state.belief, state.belief.objective.lower, state.belief.safe, state.fault)

    @full_precision
    def move(self, state: State, points: ArrayLike, valid: Mask | None = None) -> State:
        """The same knowledge on other points, with bounds from the present posterior alone.

        Use it to predict anywhere, or to search with `choose` in a way of your own.
        """
        if not self.reads_anywhere:
            raise InputError("To move off a finite domain, build the Optimizer with representation='exact'.")
        points = checked_rows("points", points, self.domain.dims, state.seeds.dtype)
        # One NaN or infinity would spread to every score, even from a row of padding.
        is_finite = jnp.isfinite(points).all(axis=1)
        points = jnp.where(is_finite[:, None], points, 0)
        state = certification.view(self, state, points, is_finite if valid is None else is_finite & valid)
        return replace(state, rule_memory=self.rule.move(state.rule_memory, state.belief))

    @property
    def reads_anywhere(self) -> bool:
        """Whether exact posteriors are promised, and not merely what "auto" happened to choose."""
        return isinstance(self.domain, Box) or self.representation == "exact"

    def _finished(self, state: State) -> State:
        return lines.note_recommendation(state) if isinstance(self.domain, Box) else state
