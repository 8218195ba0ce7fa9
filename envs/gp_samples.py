"""Objectives and constraints drawn afresh for each seed, with a known RKHS norm."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._checks import check_count, check_positive
from safebo._pytrees import replace
from safebo.domains import Box, Domain, Finite, Points, grid
from safebo.kernels import RBF
from safebo.lipschitz import Lipschitz
from safebo.model import Limit, Model, Prior
from safebo.searches import LineSearch
from safebo.tasks import Task, World

_GRID_STEPS = {1: 200, 2: 40}
_CENTRES_PER_DIMENSION = 30
_SEARCH_POINTS, _CLIMBERS, _CLIMBING_STEPS = 2048, 16, 150


class _Expansion(eqx.Module):
    """Σ_i weights_i · k(x, centre_i) for two outputs, whose squared RKHS norms are wᵀKw."""

    kernel: RBF
    centres: Points
    weights: Float[Array, "centres 2"]

    def __call__(self, point: Float[Array, " dims"]) -> Float[Array, " 2"]:
        return self.kernel(point[None], self.centres)[0] @ self.weights


class _Sampler(eqx.Module):
    domain: Domain
    kernel: RBF
    norm: float

    def __call__(self, key: PRNGKeyArray) -> World:
        centre_key, weight_key, search_key, seed_key = jax.random.split(key, 4)
        domain, dims = self.domain, self.domain.dims
        dtype = jnp.asarray(domain.points if isinstance(domain, Finite) else domain.low).dtype

        def uniform(key: PRNGKeyArray, *shape: int) -> Array:
            return jax.random.uniform(key, shape, jnp.float32).astype(dtype)  # One world in both precisions

        centres = uniform(centre_key, _CENTRES_PER_DIMENSION * dims, dims)
        weights = jax.random.normal(weight_key, (len(centres), 2), jnp.float32).astype(dtype)
        weights *= self.norm / jnp.sqrt(
            (weights * (self.kernel(centres, centres) @ weights)).sum(axis=0, keepdims=True)
        )
        points = (
            jnp.asarray(domain.points)
            if isinstance(domain, Finite)
            else uniform(search_key, _SEARCH_POINTS, dims)
        )
        # Turn the constraint so that its largest excursion is safe, and start anywhere halfway up that.
        margins = self.kernel(points, centres) @ weights[:, 1]
        sign = jnp.where(margins.max() >= -margins.min(), 1, -1)
        truth, margins = _Expansion(self.kernel, centres, weights.at[:, 1].multiply(sign)), sign * margins
        seed = points[jnp.where(margins >= margins.max() / 2, uniform(seed_key, len(points)), -1).argmax()]
        optimum = _climb(truth, jnp.concatenate([points, centres])) if isinstance(domain, Box) else None
        return World(truth, seed[None], optimum)


def _climb(truth: _Expansion, points: Points) -> Float[Array, ""]:
    """A lower bound on the optimum: the best safe value met by gradient steps from the best `points`."""

    def safe_values(points: Points) -> Array:
        objective, margin = jax.vmap(truth)(points).T
        return jnp.where(margin >= 0, objective, -jnp.inf)

    def merit(point: Array) -> Array:
        objective, margin = truth(point)
        return jnp.where(margin >= 0, objective, margin)

    def step(points: Points, length: Array) -> tuple[Points, Array]:
        slopes = jax.vmap(jax.grad(merit))(points)
        lengths = jnp.linalg.norm(slopes, axis=1, keepdims=True) + jnp.finfo(points.dtype).eps
        return jnp.clip(points + length * slopes / lengths, 0, 1), safe_values(points).max()

    starts = points[jax.lax.top_k(safe_values(points), _CLIMBERS)[1]]
    return jax.lax.scan(step, starts, jnp.geomspace(0.1, 1e-3, _CLIMBING_STEPS, dtype=points.dtype))[1].max()


def gp_sample(dims: int = 1, noise_std: float = 0.05, direction: str = "random") -> Task:
    """Two random functions on the unit cube: a grid up to two dimensions, and a box above.

    The lengthscale is 0.15·√dims and both RKHS norms are 2·√dims, which keeps values near unit size.
    """
    check_count("dims", dims)
    kernel, norm = RBF(0.15 * math.sqrt(dims)), 2 * math.sqrt(dims)
    domain = (
        grid([0.0] * dims, [1.0] * dims, _GRID_STEPS[dims])
        if dims in _GRID_STEPS
        else Box(np.zeros(dims), np.ones(dims))
    )
    prior = Prior(kernel, noise_std)
    return Task(
        domain,
        Model([prior, prior], [Limit(1, at_least=0.0)]),
        _Sampler(domain, kernel, norm),
        rounds={1: 50, 2: 100}.get(dims, 150),
        beta=3.0,
        search=LineSearch(direction, size=100),
        lipschitz=Lipschitz(norm / kernel.lengthscale, norm=2),  # No function of that norm is steeper.
        norm_bound=norm,
    )


def gp_sample_bounded(dims: int = 1, noise_bound: float = 0.05, lengthscale_error: float = 5.0) -> Task:
    """`gp_sample` with bounded noise, and a prior lengthscale `lengthscale_error` times too long."""
    check_positive("lengthscale_error", lengthscale_error)
    task = gp_sample(dims, noise_std=noise_bound)
    right = task.model.priors[0].kernel
    assert isinstance(right, RBF)
    prior = Prior(RBF(lengthscale_error * right.lengthscale), noise_bound)
    return replace(
        task, model=Model([prior, prior], task.model.limits), noise_bound=noise_bound, norm_bound=None
    )
