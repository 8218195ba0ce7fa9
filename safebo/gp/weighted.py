"""A posterior over an output's hyperparameters, as weighted GPs (sequential Monte Carlo).

Each reading reweighs the GPs by how well they predicted it. When the weights grow uneven, the GPs are
resampled and moved by Metropolis steps. All randomness comes from one key and the number of readings.
"""

import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from safebo._blocks import Values
from safebo._pytrees import replace
from safebo.domains import Point, Points
from safebo.gp import tiles
from safebo.gp.exact import ExactPosterior
from safebo.gp.hyperprior import Hyperparameters, Hyperprior, without_penalties
from safebo.gp.metropolis import Draws, Weights, refreshed
from safebo.gp.posterior import Readings
from safebo.gp.surrogate import Mixture, Surrogate, SurrogateBuilder
from safebo.kernels import Scaled
from safebo.model import Prior, Side

Marginals = Float[Array, "particles points"]
# One GP's hyperparameters, whitener, innovations and known projection.
_GP = tuple[Hyperparameters, Array, Array, Array | None]

# Fewer GPs stand for an objective, whose tails decide nothing about safety.
_LIMITED_PARTICLES, _OTHER_PARTICLES, _LEAST_PARTICLES = 32, 12, 4
# The Metropolis steps see at most this many readings. With room for more, fewer GPs are kept.
_WINDOW = 256
_LEAST_EFFECTIVE_SHARE = 0.7
_STEPS = 6
_MOST_TRIALS_AHEAD = 5
_CACHE_ENTRIES = 2**17
# With room for no more readings than this, skipping the empty half saves less than the branch costs.
_FEW_ROWS = 64
# The GPs are also moved when the readings have grown by this factor, or the scale's centre has changed by it.
_GROWTH = 1.3


class Learned(SurrogateBuilder):
    """Learn an output's lengthscales, scale, noise and drift. Its `Prior` gives the first guesses.

    Attributes:
        scale_stated: Whether the kernel's variance is a guess. If not, the readings provide one.
        noise_stated: Whether the prior's noise is a guess. If not, the guess is 3% of the scale's.
    """

    scale_stated: bool = eqx.field(default=True, static=True)
    noise_stated: bool = eqx.field(default=True, static=True)

    def build(
        self, prior: Prior, sides: tuple[Side, ...], point: Point, capacity: int, key: PRNGKeyArray
    ) -> "WeightedGPs":
        count = _LIMITED_PARTICLES if sides else _OTHER_PARTICLES
        count = max(_LEAST_PARTICLES, min(count, count * _WINDOW**2 // capacity**2))
        capacity = tiles.room_for(capacity)
        hyperprior = Hyperprior.around(prior, sides, point, self.scale_stated, self.noise_stated)
        draws = jax.random.normal(key, (count // 2, hyperprior.size), point.dtype)
        draws, blank = jnp.concatenate([draws, -draws]), jnp.zeros(capacity, point.dtype)
        is_tiled = capacity > tiles.SIZE
        return WeightedGPs(
            hyperprior=hyperprior,
            prior=jax.tree.map(jnp.asarray, prior),
            key=jax.random.key_data(key),
            coordinates=jnp.broadcast_to(point[:, None], (len(point), capacity)),
            residuals=blank,
            own_noise=blank + jnp.nan,
            epochs=jnp.zeros(capacity, jnp.int32),
            count=jnp.int32(0),
            epoch=jnp.int32(0),
            offset=jnp.zeros((), point.dtype),
            draws=draws,
            log_weights=jnp.zeros(count, point.dtype),
            tilts=jnp.zeros(count, point.dtype),
            whiteners=jnp.broadcast_to(jnp.eye(capacity, dtype=point.dtype), (count, capacity, capacity)),
            innovations=jnp.zeros((count, capacity), point.dtype),
            fitted=blank,
            moved_at=jnp.int32(0),
            expected=point * jnp.nan if is_tiled else None,
            projections=jnp.zeros((count, capacity), point.dtype) if is_tiled else None,
        )


class WeightedGPs(Surrogate):
    """GPs of one output that differ in their hyperparameters, each weighted by its evidence.

    Attributes:
        coordinates: Where the readings were taken, by dimension, so that the kernel's loops vectorize.
        residuals: The readings, less the prior mean and the offset.
        epochs: How many changes of the machine preceded each reading. Different epochs are independent.
        offset: The present epoch's first reading, if that is the prior mean.
        draws: Each GP's hyperparameters, as standard normal coordinates of the hyperprior.
        tilts: The log of the factor by which each GP was favoured when they were last moved.
        whiteners: Each GP's factor of the readings' covariance, in `tiles`.
        innovations: Each GP's whitened residuals.
        fitted: The residuals as the GPs took them, that is, without penalty values.
        moved_at: The number of readings when the GPs were last moved.
        expected: With many readings, the point whose `projections` are known, or NaN. Working those out is
            most of taking a trial.
    """

    hyperprior: Hyperprior
    prior: Prior
    key: Array
    coordinates: Float[Array, "dims capacity"]
    residuals: Float[Array, " capacity"]
    own_noise: Float[Array, " capacity"]
    epochs: Int[Array, " capacity"]
    count: Int[Array, ""]
    epoch: Int[Array, ""]
    offset: Float[Array, ""]
    draws: Draws
    log_weights: Weights
    tilts: Weights
    whiteners: Float[Array, "particles capacity capacity"]
    innovations: Float[Array, "particles capacity"]
    fitted: Float[Array, " capacity"]
    moved_at: Int[Array, ""]
    expected: Point | None
    projections: Float[Array, "particles capacity"] | None

    @property
    def points(self) -> Float[Array, "capacity dims"]:
        return self.coordinates.T

    @property
    def weights(self) -> Weights:
        return jax.nn.softmax(self.log_weights)

    @property
    def hyperparameters(self) -> Hyperparameters:
        """Those of every GP, along a first axis."""
        return jax.vmap(self.hyperprior.at)(self.draws)

    @property
    def _used(self) -> Bool[Array, " capacity"]:
        return jnp.arange(len(self.points)) < self.count

    @property
    def _own_noise_or_penalty(self) -> Float[Array, " capacity"]:
        """A penalty value measures nothing, so it gets a noise that drowns whatever stands in for it."""
        return jnp.where(self.fitted == self.residuals, self.own_noise, 100 * self.hyperprior.scale)

    def _prior_of(self, chosen: Hyperparameters) -> Prior:
        kernel = Scaled(self.prior.kernel.stretched(chosen.stretch), chosen.variance_factor)
        return replace(self.prior, kernel=kernel, noise_std=chosen.noise_std)

    def _noise_stds(self, chosen: Hyperparameters, own: Array) -> Array:
        return jnp.where(jnp.isnan(own), chosen.noise_std, jnp.maximum(own, chosen.least_noise_std))

    def _fading(self, chosen: Hyperparameters) -> Float[Array, " capacity"]:
        """The factor on the covariance between each reading and the output at the time of the next one."""
        age = jnp.maximum(self.count - jnp.arange(len(self.points)), 0)
        return jnp.where(self._used & (self.epochs == self.epoch), jnp.exp(-chosen.drift * age), 0)

    def _project(
        self, chosen: Hyperparameters, whitener: Array, points: Points, known: Array | None = None
    ) -> tuple[Array, Values]:
        """Under one GP, the whitened covariance between some points and the readings, and their variance.

        `known` is the GP's row of `projections`.
        """
        kernel, rows, count = self._prior_of(chosen).kernel, len(whitener), self.count
        covariance = kernel(points, self.points[:rows]) * self._fading(chosen)[None, :rows]
        if known is not None and len(points) == 1:
            # Told that there are no readings, `whiten` returns at once what it was given.
            is_known = jnp.all(points[0] == self.expected)
            covariance, count = jnp.where(is_known, known[None], covariance), jnp.where(is_known, 0, count)
        projected = tiles.whiten(whitener, covariance, count)
        return projected, jnp.maximum(kernel.diagonal(points) - (projected**2).sum(axis=1), 0)

    def _expecting(self, point: Point) -> Self:
        if self.expected is None:
            return self
        projected, _ = jax.vmap(self._project, (0, 0, None))(
            self.hyperparameters, self.whiteners, point[None]
        )
        return replace(self, expected=point, projections=projected[:, 0])

    def _expecting_nothing(self) -> Self:
        return self if self.expected is None else replace(self, expected=self.expected * jnp.nan)

    def _on_used_rows(self, compute: Callable[[int], Any], rows: int) -> Any:
        """`compute(rows)`, or with half as many while those hold every reading, which is much less work."""
        if rows <= _FEW_ROWS:
            return compute(rows)
        return jax.lax.cond(self.count <= rows // 2, lambda: compute(rows // 2), lambda: compute(rows))

    def _gp(self, number: Int[Array, ""], points: Points) -> ExactPosterior:
        """One of the GPs, on some points. Its factor is worked out only if something uses it."""
        chosen, capacity = self.hyperprior.at(self.draws[number]), len(self.points)
        gp = replace(
            ExactPosterior.from_prior((self._prior_of(chosen),), self.points[:1], capacity),
            read_points=self.points,
            read_noise=self._noise_stds(chosen, self._own_noise_or_penalty),
            cholesky=tiles.as_cholesky(self.whiteners[number], self.count),
            innovations=self.innovations[number][None],
            offset=self.offset[None],
            fading=self._fading(chosen),
            count=self.count,
        )
        return gp._moved_to(points, self._project(chosen, self.whiteners[number], points)[0])

    def _lag_variances(self, chosen: Hyperparameters) -> Weights:
        """The GPs take drift for a random walk, and so lag behind a machine that wears or warms steadily.

        A limit must therefore still hold after the drift of some more trials.
        """
        ahead = jnp.minimum((self._used & (self.epochs == self.epoch)).sum() / 2, _MOST_TRIALS_AHEAD)
        ahead = (ahead * bool(self.hyperprior.limits)).astype(chosen.drift.dtype)
        return -2 * chosen.scale**2 * jnp.expm1(-chosen.drift * ahead)

    def _marginals(self, points: Points) -> tuple[Marginals, Marginals]:
        """Each GP's mean, less the prior's, and its variance."""
        chosen, capacity = self.hyperparameters, len(self.points)

        def by_projection(gp: _GP) -> tuple[Values, Values]:
            chosen, whitener, innovations, known = gp
            projected, variance = self._project(chosen, whitener, points, known)
            return projected @ innovations, variance

        if len(points) == 1 or capacity > tiles.SIZE:
            gps = (chosen, self.whiteners, self.innovations, self.projections)
            return _each(by_projection, gps, len(points) * capacity)

        def by_product(gp: tuple[Hyperparameters, Array, Array, Array]) -> tuple[Values, Values]:
            chosen, whitener, loads, fading = gp
            kernel = self._prior_of(chosen).kernel
            covariance = kernel(points, self.points[: len(whitener)]) * fading[None]
            # The mean avoids the whitened covariance, so XLA sums its squares without ever storing it.
            explained = ((covariance @ whitener.T) ** 2).sum(axis=1)
            return covariance @ loads, jnp.maximum(kernel.diagonal(points) - explained, 0)

        loads = jnp.einsum("gi,gij->gj", self.innovations, self.whiteners)
        fadings = jax.vmap(self._fading)(chosen)

        def on_rows(rows: int) -> tuple[Marginals, Marginals]:
            gps = (chosen, self.whiteners[:, :rows, :rows], loads[:, :rows], fadings[:, :rows])
            return _each(by_product, gps, len(points) * rows)

        return self._on_used_rows(on_rows, capacity)

    def predict(self, points: Points) -> tuple[ExactPosterior, Mixture]:
        weights, chosen = self.weights, self.hyperparameters
        means, variances = self._marginals(points)
        stds = jnp.sqrt(variances)
        means += self.offset + self.prior.mean_at(points)[None]
        # Rules see the GP that is nearest to the middle of the posterior.
        centred = self.draws - (weights @ self.draws)[None]
        distances = (centred**2 / (weights @ centred**2 + 1e-6)[None]).sum(axis=1)
        noise_stds, leniency = chosen.noise_std[:, None], self.hyperprior.leniency(self.count)
        most_noise_std, lags = self.hyperprior.most_noise_std(self.count), self._lag_variances(chosen)
        mixture = Mixture(weights, means, stds, noise_stds, leniency, most_noise_std, lags[:, None])
        return self._gp(distances.argmin(), points), mixture

    def forget(self) -> Self:
        return replace(self._expecting_nothing(), epoch=self.epoch + 1)

    def learn(self, point: Point, readings: Readings, noise_std: Float[Array, ""]) -> Self:
        can_take = jnp.isfinite(readings[0]) & (self.count < len(self.points))
        # A loop of at most one pass updates the factors in place, where a branch would copy them.
        return jax.lax.fori_loop(
            0, can_take.astype(jnp.int32), lambda _, gps: gps._learn(point, readings[0], noise_std), self
        )

    def _learn(self, point: Point, reading: Float[Array, ""], noise_std: Float[Array, ""]) -> Self:
        slot, offset = self.count, self.offset
        if self.prior.mean is None:
            offset = jnp.where((self._used & (self.epochs == self.epoch)).any(), offset, reading)
        residuals = self.residuals.at[slot].set(reading - offset - self.prior.mean_at(point[None])[0])
        fitted = residuals if self.hyperprior.limits else without_penalties(residuals, slot + 1)
        hyperprior = self.hyperprior.recentred(reading, fitted, slot + 1)
        shift = jnp.abs(jnp.log(hyperprior.scale / self.hyperprior.scale))
        is_stale = (shift > np.log(_GROWTH)) | (fitted != self.fitted.at[slot].set(residuals[slot])).any()

        def extension(gp: _GP) -> tuple[Array, Array]:
            chosen, whitener, innovations, known = gp
            projected, variance = self._project(chosen, whitener, point[None], known)
            scale = jax.lax.rsqrt(variance[0] + self._noise_stds(chosen, noise_std) ** 2)
            row = tiles.next_row(whitener, projected[0], scale, slot)
            return row, (fitted[slot] - projected[0] @ innovations) * scale

        rows, innovations = jax.vmap(extension)(
            (self.hyperparameters, self.whiteners, self.innovations, self.projections)
        )
        evidence = jnp.log(rows[:, slot]) - innovations**2 / 2
        grown = replace(
            self._expecting_nothing(),
            coordinates=self.coordinates.at[:, slot].set(point),
            residuals=residuals,
            own_noise=self.own_noise.at[slot].set(noise_std),
            epochs=self.epochs.at[slot].set(self.epoch),
            count=slot + 1,
            offset=offset,
            log_weights=jax.nn.log_softmax(self.log_weights + jnp.where(is_stale, 0, evidence)),
            whiteners=self.whiteners.at[:, slot].set(rows),
            innovations=self.innovations.at[:, slot].set(innovations),
            fitted=fitted,
        )
        is_due = is_stale | (grown.count >= _GROWTH * self.moved_at)
        if len(self.points) <= _WINDOW:
            is_due |= 1 / (
                jax.nn.softmax(grown.log_weights + self.tilts) ** 2
            ).sum() < _LEAST_EFFECTIVE_SHARE * len(self.draws)

        def move(zero: Int[Array, ""], gps: Self) -> Self:
            # XLA would do all that follows from an unchanging count or points ahead of the loop, due or not.
            count, coordinates = (each + zero.astype(each.dtype) for each in (gps.count, gps.coordinates))
            gps = replace(gps, count=count, coordinates=coordinates)
            # Reading the old factors here, and not the grown ones, would make XLA copy them for each reading.
            diagonals = jnp.diagonal(gps.whiteners, axis1=1, axis2=2)
            # Under a stale scale the newest term can dwarf the others, so it is left out, not subtracted.
            is_weighed = ~(is_stale & (jnp.arange(len(self.points)) == slot))
            terms = jnp.where(is_weighed[None], jnp.log(diagonals) - gps.innovations**2 / 2, 0)
            return replace(gps, hyperprior=hyperprior)._moved(terms.sum(axis=1))

        return jax.lax.fori_loop(0, is_due.astype(jnp.int32), move, grown)

    def _covariance(self, draw: Array, rows: Int[Array, " rows"], columns: Int[Array, " columns"]) -> Array:
        """A block of the readings' covariance under one draw, padded with the identity."""
        chosen, used = self.hyperprior.at(draw), rows < self.count
        related = used[:, None] & (columns < self.count)[None]
        related &= self.epochs[rows][:, None] == self.epochs[columns][None]
        # This is exp(-drift × readings apart), without an exponential for every pair.
        fading = jnp.minimum(
            jnp.exp(-chosen.drift * rows)[:, None] * jnp.exp(chosen.drift * columns)[None],
            jnp.exp(chosen.drift * rows)[:, None] * jnp.exp(-chosen.drift * columns)[None],
        )
        kernel = self._prior_of(chosen).kernel
        covariance = kernel(self.points[rows], self.coordinates[:, columns].T) * fading
        diagonal = jnp.where(used, self._noise_stds(chosen, self._own_noise_or_penalty[rows]) ** 2, 1)
        return jnp.where(related, covariance, 0) + jnp.where(
            rows[:, None] == columns[None], diagonal[:, None], 0
        )

    def _moved(self, weighed_by: Weights) -> Self:
        """Resample and move the GPs. `weighed_by` is the evidence that their weights already account for."""
        count, capacity = len(self.draws), len(self.points)
        slots = jnp.arange(min(capacity, _WINDOW))
        slots = slots * jnp.maximum(self.count, len(slots)) // len(slots)
        fitted = jnp.where(self._used, self.fitted, 0)

        def evidence_of(draws: Draws, rows: int) -> Weights:
            seen = slots[:rows]
            solved = _each(
                lambda draw: tiles.diagonal_and_solve(self._covariance(draw, seen, seen), fitted[seen]),
                draws,
                rows**2,
            )
            evidence = -(jnp.log(solved[:, 0]) + solved[:, 1] ** 2 / 2).sum(axis=1)
            return jnp.where(jnp.isfinite(evidence), evidence, -jnp.inf)

        def log_weights_given(evidence: Weights) -> Weights:
            # If the hyperprior's centre has moved, so has every GP, and its weight must follow.
            return self.log_weights + jnp.where(self.count <= len(slots), evidence - weighed_by, 0)

        # Fewer GPs take more steps each.
        steps = _STEPS * max(1, _OTHER_PARTICLES // count)
        # Many GPs of many readings would stall a round. By then their posterior shifts little between moves.
        is_heavy = (count > _OTHER_PARTICLES) & (self.count > _WINDOW // 2)
        draws, tilts = refreshed(
            jax.random.fold_in(jax.random.wrap_key_data(self.key, impl="threefry2x32"), self.count),
            self.hyperprior,
            self.draws,
            lambda draws: self._on_used_rows(functools.partial(evidence_of, draws), len(slots)),
            log_weights_given,
            steps=jnp.where(is_heavy, steps // 2, steps),
            most_steps=steps,
        )

        def factorize(draw: Array) -> tuple[Array, Array]:
            whitener = tiles.factorize(functools.partial(self._covariance, draw), capacity, self.count)
            return whitener, tiles.whiten(whitener, fitted, self.count)

        whiteners, innovations = _each(factorize, draws, min(capacity, tiles.SIZE) ** 2)
        return replace(
            self,
            draws=draws,
            log_weights=jax.nn.log_softmax(-tilts),
            tilts=tilts,
            whiteners=whiteners,
            innovations=innovations,
            moved_at=self.count,
        )


def _each(function: Callable[[Any], Any], gps: Any, entries: int) -> Any:
    """Apply a function to every GP, to as many at once as keep matrices of that size in the cache."""
    count = len(jax.tree.leaves(gps)[0])
    size = max(
        size
        for size in range(1, count + 1)
        if count % size == 0 and (size == 1 or size * entries <= _CACHE_ENTRIES)
    )
    return jax.vmap(function)(gps) if size == count else jax.lax.map(function, gps, batch_size=size)
