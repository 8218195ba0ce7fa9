"""Tuning a quadcopter's feedback gains without letting it drop below 0.5 m (Hübotter et al. 2024)."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpy.typing import ArrayLike

from safebo._pytrees import replace
from safebo.domains import Box
from safebo.envs import quadcopter_flight as simulator
from safebo.kernels import Kernel, Matern52
from safebo.lipschitz import Lipschitz
from safebo.model import Limit, Model, Prior
from safebo.searches import LineSearch
from safebo.tasks import Task, World

Gains = Float[Array, " gains"]


class Aircraft(eqx.Module):
    """A world's truth: the objective and the altitude margin of a flight with given gains."""

    disturbance: Float[Array | np.ndarray, " 4"]
    integral_action: bool = eqx.field(default=False, static=True)

    def __call__(self, gains: Gains) -> Float[Array, " 2"]:
        return (simulator.pid_outputs if self.integral_action else simulator.outputs)(gains, self.disturbance)

    def fly(self, gains: ArrayLike) -> simulator.Flight:
        return (simulator.fly_pid if self.integral_action else simulator.fly)(
            jnp.asarray(gains), self.disturbance
        )


def _world(disturbance: Array | np.ndarray) -> World:
    return World(Aircraft(disturbance), np.array([simulator.SAFE_SEED], float), simulator.OPTIMUM)


def _varied_world(key: PRNGKeyArray) -> World:
    return _world(simulator.draw_disturbance(key))


def _model(kernel: Kernel, noise_std: float = 0.1) -> Model:
    return Model([Prior(kernel, noise_std), Prior(kernel, noise_std, mean=-0.5)], [Limit(1, at_least=0.0)])


def quadcopter(cautious: bool = False, varied: bool = False) -> Task:
    """Four gains, with the settings of the paper's published code.

    Args:
        cautious: Wider bounds and a longer lengthscale, on lines through the recommendation.
        varied: Draw a disturbance for each seed, among those for which the seed flies safely.
    """
    task = Task(
        Box(simulator.LOWER, simulator.UPPER),
        _model(Matern52(0.1)),
        _varied_world if varied else _world(np.array(simulator.DISTURBANCE)),
        beta=1.0,
        seed_readings=10,
        search=LineSearch("coordinate", 2000, anchor="query", refine=False),
        lipschitz=Lipschitz(5.514),  # The paper's; at the cliff the slope is above 24.
    )
    if cautious:
        return replace(
            task, model=_model(Matern52(0.5)), beta=2.0, search=LineSearch("coordinate", 500, refine=False)
        )
    return task


def quadcopter_pid() -> Task:
    """Eight gains: the four above, and integral gains that must cancel a constant loss of thrust."""
    aircraft = Aircraft(np.array(simulator.DISTURBANCE), integral_action=True)
    return Task(
        Box(simulator.PID_LOWER, simulator.PID_UPPER),
        _model(Matern52(0.3 * np.array(simulator.PID_UPPER)), noise_std=0.05),
        World(aircraft, np.array([simulator.PID_SAFE_SEED], float), simulator.PID_BEST_KNOWN),
        rounds=150,
        beta=2.0,
        seed_readings=10,
        search=LineSearch("coordinate", 100),
    )
