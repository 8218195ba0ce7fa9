"""Safe optimization as three pure functions: `init`, `ask` and `tell`."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from safebo._blocks import Mask
from safebo._checks import check_count
from safebo._pytrees import full_precision, replace
from safebo.belief import Belief
from safebo.confidence import ConstantWidth, Interval, Width
from safebo.domains import Box, Domain, Finite, Points, extent_of, find_rows, same_point
from safebo.errors import InputError
from safebo.gp.exact import ExactPosterior
from safebo.gp.factor import Factor
from safebo.gp.posterior import Posterior
from safebo.history import History
from safebo.model import Model
from safebo.optimizer import boxes, learning, overrides, setup
from safebo.optimizer.gate import best_among
from safebo.optimizer.lines import LineSearch
from safebo.optimizer.state import Proposal, Report, State, Status
from safebo.rules.base import Rule, RuleFunction, as_rule
from safebo.safety import Certificate, ConfidenceBounds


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
        search: How lines are drawn on a box.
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
        self.search = LineSearch() if search is None else search
        self.representation = representation
        setup.check_problem(domain, model, self.width, self.certificate)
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

        grid = jnp.asarray(self.domain.low[None] if isinstance(self.domain, Box) else self.domain.points)
        seeds = setup.checked_seeds(self.domain, seeds, grid.dtype)
        state = _blank_state(
            self.model,
            grid,
            extent_of(self.domain).astype(grid.dtype),
            setup.prior_posteriors(self.model, grid, self._factors, self.capacity),
            seeds,
            self.capacity,
        )
        if points is not None or readings is not None:
            state, status = self._condition(state, points, readings)
            setup.raise_if_failed(status)
            state = replace(state, fault=status)
        if isinstance(self.domain, Box):
            known, valid = boxes.known_points(state, self.domain)
            padding = jnp.broadcast_to(known[0], (self.search.total_size, self.domain.dims))
            state = learning.relocate(
                state, jnp.concatenate([known, padding]), jnp.pad(valid, (0, len(padding)))
            )
        state = learning.restart(state, self.width, self.certificate, self._anchors(state))
        return self._note_recommendation(replace(state, rule_memory=self.rule.init(state.belief)))

    @full_precision
    def ask(
        self, state: State, key: PRNGKeyArray, *, allowed: Mask | None = None, pending: Points | None = None
    ) -> tuple[State, Proposal]:
        """The next point to read. Check the proposal's status before acting on it.

        Args:
            state: The present state.
            key: Randomness for the rule and, on a box, for the line.
            allowed: On a finite domain, narrows the choice further. It can never widen it.
            pending: Points whose readings are still to come; rows of NaN are skipped. They lower the
                covariance that the rule sees, and never enlarge the safe set.
        """
        if isinstance(self.domain, Box):
            if allowed is not None:
                raise InputError("`allowed` needs a finite domain, since a box has new points each round.")
            state, key = self._draw_line(state, key)
        return self.choose(state, key, allowed=allowed, pending=pending)

    @full_precision
    def choose(
        self, state: State, key: PRNGKeyArray, *, allowed: Mask | None = None, pending: Points | None = None
    ) -> tuple[State, Proposal]:
        """`ask` among the belief's present points, drawing no line."""
        belief, fault = state.belief, state.fault
        if allowed is not None:
            if jnp.shape(allowed) != belief.allowed.shape:
                raise InputError(f"allowed must have one entry per point, shape {belief.allowed.shape}.")
            belief = replace(belief, allowed=belief.allowed & allowed)
        if pending is not None:
            pending = setup.checked_rows("pending", pending, belief.points.shape[1], belief.points.dtype)
            fault = _fault_after(belief, (~jnp.isnan(pending).any(axis=1)).sum(), fault)
            belief = _imagine_all(belief, pending)
        memory, scores = self.rule.step(state.rule_memory, belief, key)
        # What a rule learned from imagined readings must not outlive them.
        state = state if pending is not None else replace(state, rule_memory=memory)
        return state, best_among(belief, scores, belief.allowed, fault)

    @full_precision
    def ask_batch(self, state: State, key: PRNGKeyArray, size: int) -> tuple[State, Proposal]:
        """`size` points to read together: choose, condition the covariance on that, and choose again."""
        check_count("size", size)
        state, first = self.ask(state, key)

        def choose_next(
            carry: tuple[Belief, object, Proposal], key: PRNGKeyArray
        ) -> tuple[tuple[Belief, object, Proposal], Proposal]:
            belief, memory, chosen = carry
            fault = _fault_after(belief, 1, state.fault)
            belief = replace(
                belief, posteriors=tuple(each.imagine(chosen.index) for each in belief.posteriors)
            )
            memory, scores = self.rule.step(memory, belief, key)
            chosen = best_among(belief, scores, belief.allowed, fault)
            return (belief, memory, chosen), chosen

        keys = jax.random.split(jax.random.fold_in(key, size), size - 1)
        _, rest = jax.lax.scan(choose_next, (state.belief, state.rule_memory, first), keys)
        return state, jax.tree.map(lambda head, tail: jnp.concatenate([head[None], tail]), first, rest)

    @full_precision
    def tell(self, state: State, where: Proposal | ArrayLike, readings: ArrayLike) -> tuple[State, Report]:
        """Take a reading, or a batch of them, and tighten the bounds once.

        Args:
            state: The present state.
            where: A proposal, or a point, or one point per row.
            readings: One number per output, or one row of them per point. NaN means "not read".
        """
        state, status = self._condition(state, where, readings)
        state = replace(state, belief=replace(state.belief, round=state.belief.round + 1))
        state, crossed = learning.tighten(state, self.width, self.certificate, self._anchors(state))
        return self._note_recommendation(state), Report(status, crossed)

    def recommend(self, state: State) -> Proposal:
        """The safe point with the highest lower bound on the objective."""
        return best_among(state.belief, state.belief.objective.lower, state.belief.safe, state.fault)

    @full_precision
    def move(self, state: State, points: ArrayLike, valid: Mask | None = None) -> State:
        """The same knowledge on other points, with bounds from the present posterior alone.

        Use it to predict anywhere, or to search with `choose` in a way of your own.
        """
        if not self._reads_anywhere:
            raise InputError("To move off a finite domain, build the Optimizer with representation='exact'.")
        points = setup.checked_rows("points", points, self.domain.dims, state.seeds.dtype)
        # One NaN or infinity would spread to every score, even from a row of padding.
        is_finite = jnp.isfinite(points).all(axis=1)
        points = jnp.where(is_finite[:, None], points, 0)
        state = self._view(state, points, is_finite if valid is None else is_finite & valid)
        return replace(state, rule_memory=self.rule.move(state.rule_memory, state.belief))

    @property
    def _reads_anywhere(self) -> bool:
        """Whether exact posteriors are promised, and not merely what "auto" happened to choose."""
        return isinstance(self.domain, Box) or self.representation == "exact"

    def _view(self, state: State, points: Points, valid: Mask | None) -> State:
        state = learning.relocate(state, points, jnp.ones(len(points), bool) if valid is None else valid)
        return learning.restart(state, self.width, self.certificate, self._anchors(state))

    def _anchors(self, state: State) -> Mask:
        """Where a set that grows step by step may start. On a box, that is from past queries."""
        if isinstance(self.domain, Finite):
            return state.belief.valid
        was_read = overrides.roughly_at(state.belief.points, state.history.points, state.extent)
        return (was_read & state.history.used[None]).any(axis=1)

    def _condition(
        self, state: State, where: Proposal | ArrayLike | None, readings: ArrayLike | None
    ) -> tuple[State, Array]:
        points, values = setup.checked_readings(
            self.model,
            self.domain,
            where.point if isinstance(where, Proposal) else where,
            readings,
            state.seeds.dtype,
        )
        indices = None if self._reads_anywhere else _rows_of(state, where, points)
        if points.ndim == 1:
            return learning.condition(state, points, indices, values)
        state, statuses = jax.lax.scan(
            lambda state, row: learning.condition(state, *row), state, (points, indices, values)
        )
        return state, statuses.max(initial=Status.OK.value)

    def _draw_line(self, state: State, key: PRNGKeyArray) -> tuple[State, PRNGKeyArray]:
        assert isinstance(self.domain, Box)
        line_key, rule_key = jax.random.split(key)
        anchor = boxes.anchor(state, self.search, self.domain)
        slope = boxes.mean_gradient(state.belief, anchor) if self.search.direction == "gradient" else None
        direction = self.search.draw_direction(line_key, self.domain, anchor, slope, state.belief.round)

        def is_safe(points: Points) -> Mask:
            return self._view(state, jnp.concatenate([anchor[None], points]), None).belief.safe[1:]

        line = self.search.points(self.domain, anchor, direction, is_safe)
        known, valid = boxes.known_points(state, self.domain)
        return self.move(
            state, jnp.concatenate([known, line]), jnp.pad(valid, (0, len(line)), constant_values=True)
        ), rule_key

    def _note_recommendation(self, state: State) -> State:
        if isinstance(self.domain, Finite):
            return state
        belief = state.belief
        # Without an objective, lines start from the safe point about which least is known.
        merit = belief.uncertainty if self.model.objective is None else belief.objective.lower
        return boxes.remember(state, best_among(belief, merit, belief.safe, state.fault).point)


def _rows_of(state: State, where: Proposal | ArrayLike | None, points: Array) -> Array:
    """The row of the belief at which each reading was taken, or -1."""
    if not isinstance(where, Proposal):
        return find_rows(state.belief.points, points.reshape(-1, points.shape[-1])).reshape(points.shape[:-1])
    # A proposal whose point was edited must not be read at its old row.
    tolerance = jnp.broadcast_to(16 * jnp.finfo(jnp.float32).eps * state.extent, points.shape)
    agrees = (jnp.abs(state.belief.points[where.index] - points) <= tolerance).all(axis=-1)
    return jnp.where(agrees, where.index, -1)


def _fault_after(belief: Belief, imagined: Array | int, fault: Array) -> Array:
    """FULL if a posterior has no room to imagine so many readings, since a rule would then repeat itself."""
    for posterior in belief.posteriors:
        if isinstance(posterior, ExactPosterior):
            fault = jnp.where(posterior.count + imagined > posterior.capacity, Status.FULL.value, fault)
    return fault


def _blank_state(
    model: Model,
    points: Points,
    extent: Array,
    posteriors: tuple[Posterior, ...],
    seeds: Points,
    capacity: int,
) -> State:
    outputs, nowhere = len(model.priors), jnp.zeros(len(points), bool)
    unbounded = jnp.full((outputs, len(points)), np.inf, points.dtype)
    beta, bounds = jnp.zeros(outputs, points.dtype), Interval(-unbounded, unbounded)
    return State(
        Belief(
            jax.tree.map(jnp.asarray, model),
            points,
            posteriors,
            bounds,
            beta,
            nowhere,
            nowhere,
            ~nowhere,
            jnp.int32(0),
        ),
        History.empty(points[0], outputs, capacity),
        seeds,
        seeded=same_point(points, seeds).any(axis=1),
        barred=nowhere,
        breaches=overrides.Breaches.none(points[0], capacity),
        extent=extent,
        recommended=jnp.full((boxes.RECOMMENDATIONS_KEPT, points.shape[1]), jnp.nan, points.dtype),
        fault=jnp.int32(Status.OK),
        rule_memory=None,
        certificate_memory=None,
    )


def _imagine_all(belief: Belief, pending: Points) -> Belief:
    def imagine(posterior: Posterior, point: Float[Array, " dims"]) -> Posterior:
        if isinstance(posterior, ExactPosterior):
            return posterior.observe_at(point)
        return posterior.imagine(find_rows(belief.points, point[None])[0])

    def step(posteriors: tuple[Posterior, ...], point: Array) -> tuple[tuple[Posterior, ...], None]:
        imagined = jax.lax.cond(
            jnp.isnan(point).any(),
            lambda: posteriors,
            lambda: tuple(imagine(each, point) for each in posteriors),
        )
        return imagined, None

    return replace(belief, posteriors=jax.lax.scan(step, belief.posteriors, pending)[0])
