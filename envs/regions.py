"""Learning a function on a fixed region A, with no constraint (Hübotter et al. 2024)."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from safebo._devices import on_cpu
from safebo.belief import Belief
from safebo.envs.synthetic import NOISE_STD, Point, square_grid
from safebo.gp.posterior import relative_jitter
from safebo.gp.sampling import sample_prior
from safebo.kernels import RBF, Kernel, Laplace
from safebo.model import Model, PointFunction, Prior
from safebo.safety import KnownRegion
from safebo.targets import FixedRegion
from safebo.tasks import Task, World


class _Rectangles(eqx.Module):
    """A union of rectangles, each given as ((x low, x high), (y low, y high))."""

    edges: tuple[tuple[tuple[float, float], ...], ...] = eqx.field(static=True)

    def __call__(self, point: Point) -> Bool[Array, ""]:
        return self.holds(point[None])[0]

    def holds(self, points: Array) -> Bool[Array, " points"]:
        low, high = np.moveaxis(np.array(self.edges), -1, 0)
        slack = 1e-5  # Grid points on an edge belong to it, in float32 too.
        return (
            ((low[None] - slack <= points[:, None]) & (points[:, None] <= high[None] + slack))
            .all(axis=2)
            .any(axis=1)
        )


_CENTRE = _Rectangles((((-1, 1), (-1, 1)),))


class _PriorDraw(eqx.Module):
    kernel: Kernel
    points: Float[Array, "points 2"]

    def __call__(self, key: PRNGKeyArray) -> World:
        return World(sample_prior(key, self.kernel, jnp.asarray(self.points), 1), np.zeros((0, 2)))


class _Uncertainty(eqx.Module):
    targets: Int[Array, " targets"]

    def __call__(self, belief: Belief, truth: Array) -> dict[str, Array]:
        output, size = belief.outputs[0], len(self.targets)
        jitter = relative_jitter(belief.points.dtype) * jnp.eye(size, dtype=belief.points.dtype)
        root = jnp.linalg.cholesky(output.covariance(self.targets, self.targets) + jitter)
        return {
            "entropy": 0.5 * size * math.log(2 * math.pi * math.e) + jnp.log(jnp.diag(root)).sum(),
            "mean_std": output.std[self.targets].mean(),
            "mean_variance": output.variance[self.targets].mean(),
        }


def irreducible_variance(kernel: Kernel, targets: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Var[f(a) given f at every sample]: what no amount of reading at the samples removes."""
    with on_cpu():
        among, cross = (
            np.asarray(kernel(jnp.asarray(samples), jnp.asarray(others))) for others in (samples, targets)
        )
        prior = np.asarray(kernel.diagonal(jnp.asarray(targets)))
    whitened = np.linalg.solve(np.linalg.cholesky(among + 1e-10 * np.eye(len(samples))), cross)
    return np.maximum(prior - (whitened**2).sum(axis=0), 0)


def _region_task(
    kernel: Kernel,
    noise_std: float | PointFunction = NOISE_STD,
    half_width: float = 3.0,
    targets: _Rectangles = _CENTRE,
    samples: _Rectangles | None = None,
) -> Task:
    domain = square_grid(half_width)
    points, in_targets = domain.points, targets.holds(domain.points)
    # Where the targets themselves can be read, nothing is irreducible.
    floor = (
        np.zeros(1)
        if samples is None
        else irreducible_variance(
            kernel, np.asarray(points[in_targets]), np.asarray(points[samples.holds(points)])
        )
    )
    return Task(
        domain,
        Model([Prior(kernel, noise_std)], objective=None),
        _PriorDraw(kernel, points),
        rounds=500,
        certificate=None if samples is None else KnownRegion(samples),
        targets=FixedRegion(targets),
        metrics=_Uncertainty(in_targets.nonzero()[0]),
        references={"mean_std": float(np.sqrt(floor).mean()), "mean_variance": float(floor.mean())},
    )


def region() -> Task:
    """Learn [-1, 1]² by reading anywhere in [-3, 3]²."""
    return _region_task(RBF(1.0))


def region_laplace() -> Task:
    """The same under a rough kernel, where readings outside the region help little."""
    return _region_task(Laplace(10.0))


def _loud_centre(point: Point) -> Array:
    return jnp.where((jnp.abs(point) <= 0.5).all(), 1.0, NOISE_STD)


def region_noisy() -> Task:
    """The same with ten times the noise inside [-0.5, 0.5]²."""
    return _region_task(RBF(1.0), noise_std=_loud_centre)


def region_wide() -> Task:
    """The same in [-10, 10]², most of which is irrelevant."""
    return _region_task(RBF(1.0), half_width=10.0)


def region_extrapolation() -> Task:
    """Learn an L-shaped region, most of which lies outside [-1, 3]², where readings are allowed."""
    targets = _Rectangles((((-1, 0), (-1.5, -0.5)), ((-2, -1), (-1.5, 0.5))))
    return _region_task(RBF(1.0), targets=targets, samples=_Rectangles((((-1, 3), (-1, 3)),)))
