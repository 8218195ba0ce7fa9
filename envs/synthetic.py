"""The one- and two-dimensional tasks of Hübotter et al. (2024)."""

import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jaxtyping import Array, Float, PRNGKeyArray

from safebo._checks import check_count
from safebo._pytrees import replace
from safebo.belief import Belief
from safebo.domains import Finite, Point, grid
from safebo.errors import unknown_name
from safebo.kernels import RBF, Kernel, Linear, Matern32, Matern52
from safebo.lipschitz import Lipschitz
from safebo.model import Limit, Model, Prior
from safebo.targets import PotentialLevelSet
from safebo.tasks import Task, World

NOISE_STD = 0.1
_BUMPS = ((5.0, 0.4, 0.85), (1.45, 2.5, 0.9), (1.8, 3.2, 0.55), (4.5, 5.5, 0.93))  # mass, centre, deviation
_BUMPS_SEEDS = [340, 345, 353, 359, 362, 365, 370, 394]
_KERNELS: dict[str, Callable[[float], Kernel]] = {"rbf": RBF, "matern52": Matern52, "matern32": Matern32}


def square_grid(half_width: float = 3.0, steps: int = 50) -> Finite:
    """The paper's grid, which leaves out the upper end of each axis."""
    check_count("steps", steps, minimum=7)
    high = half_width * (1 - 2 / steps)
    return grid([-half_width] * 2, [high] * 2, steps)


def _bumps(point: Point) -> Array:
    return (
        jnp.asarray(sum(mass * norm.pdf(point, centre, deviation) for mass, centre, deviation in _BUMPS))
        - 0.95
    )


def bumps_1d() -> Task:
    """The best bump lies beyond a barely safe valley. One reading is both objective and constraint."""
    domain = grid([-2.0], [8.0], 500)
    return Task(
        domain,
        Model([Prior(RBF(1.0), NOISE_STD)], [Limit(0, at_least=0.0)]),
        World(_bumps, domain.points[np.array(_BUMPS_SEEDS)]),
        rounds=1000,
        beta=5.0,
        lipschitz=Lipschitz(1.54725186),  # The paper's; the steepest slope is in fact 1.685.
        estimated_lipschitz=Lipschitz(2.50495534),
    )


def _reef_and_island(point: Point) -> Array:
    x, y = point - 2
    reef = jnp.exp(-(x**2 - x * y + y**2) / 1.5) / (2 * math.pi * math.sqrt(0.75))  # A correlation of 1/2
    return jnp.stack([100 * reef, 100 * norm.pdf(point).prod() - 2.5])


class _Island(eqx.Module):
    starts: Float[Array, "starts 2"]

    def __call__(self, key: PRNGKeyArray) -> World:
        return World(
            _reef_and_island,
            jnp.asarray(self.starts)[jax.random.randint(key, (1,), 0, len(self.starts), jnp.int32)],
        )


def island_2d(steps: int = 50, kernel: str = "rbf") -> Task:
    """The objective peaks off the shore of a safe disc. `steps` is the number of points along each axis."""
    if kernel not in _KERNELS:
        raise unknown_name("kernel", kernel, _KERNELS)
    domain, prior = square_grid(steps=steps), Prior(_KERNELS[kernel](1.0), NOISE_STD)
    return Task(
        domain,
        Model([prior, prior], [Limit(1, at_least=0.0)]),
        _Island(domain.points[(np.abs(domain.points) <= 0.5).all(axis=1)]),
        rounds=100,
        beta=15.0,
        lipschitz=Lipschitz(7.8560165),
        estimated_lipschitz=Lipschitz(80.97604292),
    )


def _level_set_metrics(targets: PotentialLevelSet, belief: Belief, truth: Array) -> dict[str, Array]:
    truly_safe, objective = truth[1] >= 0, belief.objective
    undecided = (objective.lower <= targets.level) & (targets.level <= objective.upper)
    wrong = (objective.mean >= targets.level) != (truth[0] >= targets.level)
    return {"undecided": undecided.mean(where=truly_safe), "misclassified": wrong.mean(where=truly_safe)}


def level_set_2d(level: float = 3.0) -> Task:
    """On the island, find where the objective exceeds a level. Metrics are shares of the safe disc."""
    targets = PotentialLevelSet(level)
    return replace(island_2d(), targets=targets, metrics=jax.tree_util.Partial(_level_set_metrics, targets))


def _trend(point: Point) -> Array:
    return 0.1 * point[0]


def _wave(point: Point) -> Array:
    return _trend(point) + jnp.sin(point)


def _barrier_metrics(belief: Belief, truth: Array) -> dict[str, Array]:
    return {"certified_left": belief.safe.mean(where=(belief.points[:, 0] < 0) & (truth[0] >= 0))}


def barrier_1d() -> Task:
    """A safe bump left of zero, cut off by unsafe ground: only the kernel's structure can certify it."""
    return Task(
        grid([-8.0], [10.0], 500),
        Model([Prior(Linear(jnp.sin), NOISE_STD, mean=_trend)], [Limit(0, at_least=0.0)]),
        World(_wave, np.zeros((0, 1))),
        rounds=100,
        beta=2.0,
        lipschitz=Lipschitz(1.1),
        metrics=_barrier_metrics,
    )
