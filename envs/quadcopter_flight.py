"""A quadcopter whose feedback gains must cancel a disturbance (Hübotter et al. 2024, appendix K.4.2).

The state is (px, py, z, vx, vy, vz, φ, θ, ψ, p, q, r), and the control is thrust and three scaled torques.
With nominal controls U, disturbance d, gains x, integral gains k and errors e = (z - 2, φ, θ, ψ),

    a[t] = U[t] + (d - x)·e + 2(√d - √x)·(vz, p, q, r) - k·∫(e - ē) dt + (thrust bias, 0, 0, 0),

where ē is the error along the nominal flight, so that the planned climb does not wind the integral up.
Everything here runs under jit, vmap and scan, in the dtype of the gains.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from safebo._checks import check_finite, check_not_negative
from safebo.envs import ilqr
from safebo.errors import InputError

STEPS, TIME_STEP = 100, 0.03
START = (1.0, 1.0, 1.0) + (0.0,) * 9
TARGET = (0.0, 0.0, 2.0) + (0.0,) * 9
MIN_ALTITUDE = 0.5

DISTURBANCE = (0.006539614183484376, 0.14918676368791706, 0.14111711461855195, 2.7854749912957817)
LOWER, UPPER = (0.0,) * 4, (20.0,) * 4
SAFE_SEED = (0.0, 0.0, 0.0, 10.0)
OPTIMUM = 0.7432951117557274  # f where the gains equal the disturbance, whichever it is

# The PID form tunes (x, k). The bias is 28% of the weight, and x₁ stops at 2, so that only k₁ can remove it.
THRUST_BIAS = -0.5
PID_LOWER, PID_UPPER = (0.0,) * 8, (2.0, 2.0, 2.0, 20.0, 10.0, 1.0, 1.0, 1.0)
PID_SAFE_SEED = (1.0, 1.0, 1.0, 10.0, 0.0, 0.0, 0.0, 0.0)
PID_BEST_GAINS = (2.0, 0.195, 0.117, 10.48, 3.8894, 1.0, 0.0, 0.0)  # by differential evolution
PID_BEST_KNOWN = 0.70232  # f there, rounded up

_SETTLED_STEPS = 33  # the last second
_OFFSET_WEIGHT = 200.0  # per metre, on the scale of J
MASS, GRAVITY = 0.18, 9.81
IXX, IYY, IZZ, IXZ = 2.5e-4, 2.32e-4, 3.738e-4, 2.55e-6
TORQUE_SCALES = (2e-4, 2e-4, 1e-3)
_COST = ilqr.QuadraticCost(
    target_state=TARGET,
    target_control=(1.766, 0.0, 0.0, 0.0),
    state_weights=tuple(TIME_STEP * q for q in (1, 1, 1, 1, 1, 1, 0.1, 0.1, 0.1, 1, 0.1, 0.1)),
    control_weights=tuple(TIME_STEP * r for r in (0.05, 0.008, 0.008, 0.003)),
    final_weights=(5.0,) * 12,
)

Gains = Float[ArrayLike, " 4"] | Sequence[float]
PIDGains = Float[ArrayLike, " 8"] | Sequence[float]
Scalar = Float[Array, ""]
Trajectory = Float[Array, "steps+1 12"]


class Flight(NamedTuple):
    states: Trajectory  # not finite from where a flight diverges
    cost: Scalar  # J; infinite if the flight diverges
    lowest_altitude: Scalar  # zero if it reaches the ground or diverges


def step(state: Float[Array, " 12"], control: Float[Array, " 4"]) -> Float[Array, " 12"]:
    """One explicit Euler step. Nothing is clipped, and there is no ground."""
    return state + TIME_STEP * rigid_body(state, control)


def rigid_body(state: Float[Array, " 12"], control: Float[Array, " 4"]) -> Float[Array, " 12"]:
    """The state's rate of change, in still air."""
    _, _, _, vx, vy, vz, roll, pitch, yaw, p, q, r = (state[index] for index in range(12))
    sin_roll, sin_pitch, sin_yaw = jnp.sin(roll), jnp.sin(pitch), jnp.sin(yaw)
    cos_roll, cos_pitch, cos_yaw = jnp.cos(roll), jnp.cos(pitch), jnp.cos(yaw)
    lift = control[0] / MASS
    yaw_rate = (r * cos_pitch - p * sin_pitch) / cos_roll
    # M - ω × Iω and its product with I⁻¹, written out: scalars fuse, where small matrix products do not.
    spin_x, spin_y, spin_z = IXX * p + IXZ * r, IYY * q, IXZ * p + IZZ * r
    torque_x = TORQUE_SCALES[0] * control[1] - (q * spin_z - r * spin_y)
    torque_y = TORQUE_SCALES[1] * control[2] - (r * spin_x - p * spin_z)
    torque_z = TORQUE_SCALES[2] * control[3] - (p * spin_y - q * spin_x)
    determinant = IXX * IZZ - IXZ**2
    rates = [
        vx,
        vy,
        vz,
        lift * (cos_yaw * sin_pitch + cos_pitch * sin_roll * sin_yaw),
        lift * (sin_yaw * sin_pitch - cos_yaw * cos_pitch * sin_roll),
        lift * cos_roll * cos_pitch - GRAVITY,
        p * cos_pitch + r * sin_pitch,
        q - sin_roll * yaw_rate,
        yaw_rate,
        (IZZ * torque_x - IXZ * torque_z) / determinant,
        torque_y / IYY,
        (IXX * torque_z - IXZ * torque_x) / determinant,
    ]
    return jnp.stack(rates)


@functools.cache
def nominal() -> ilqr.Solution:
    """The undisturbed flight of least cost, as read-only float64 NumPy arrays. Computed on first use."""
    solution = ilqr.solve(step, _COST, np.array(START), np.zeros((STEPS, 4)))
    solution.states.flags.writeable = solution.controls.flags.writeable = False
    return solution


def _four(name: str, values: Gains) -> Array:
    check_not_negative(name, values)
    array = jnp.asarray(values)
    if array.shape != (4,):
        raise InputError(f"{name} has shape {array.shape}. Give 4 numbers: altitude, roll, pitch and yaw.")
    return array


def fly(
    gains: Gains,
    disturbance: Gains = DISTURBANCE,
    integral_gains: Gains = LOWER,
    thrust_bias: ArrayLike = 0.0,
) -> Flight:
    """Fly for 3 s. The thrust bias is in newtons."""
    check_finite("thrust_bias", thrust_bias)
    return _fly(
        _four("gains", gains),
        _four("disturbance", disturbance),
        _four("integral_gains", integral_gains),
        thrust_bias,
    )


@jax.jit
def _fly(gains: Array, disturbance: Array, integral_gains: Array, thrust_bias: Array) -> Flight:
    dtype = jnp.result_type(gains, 1.0)
    gains, disturbance, integral_gains = (part.astype(dtype) for part in (gains, disturbance, integral_gains))
    stiffness, damping = disturbance - gains, 2 * (jnp.sqrt(disturbance) - jnp.sqrt(gains))
    planned = nominal().controls
    planned_errors = jnp.asarray((nominal().states[:-1] - TARGET)[:, [2, 6, 7, 8]], dtype)

    def advance(carry: tuple[Array, Array], plan: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        (state, integral), (control, planned_error) = carry, plan
        errors = jnp.stack([state[2] - TARGET[2], state[6], state[7], state[8]])
        rates = jnp.stack([state[5], state[9], state[10], state[11]])
        applied = control + stiffness * errors + damping * rates - integral_gains * integral
        state = step(state, applied)
        return (state, integral + TIME_STEP * (errors - planned_error)), state

    start = jnp.asarray(START, dtype)
    controls = jnp.asarray(planned, dtype).at[:, 0].add(jnp.asarray(thrust_bias, dtype))
    _, states = jax.lax.scan(advance, (start, jnp.zeros(4, dtype)), (controls, planned_errors))
    states = jnp.concatenate([start[None], states])

    # The cost charges the nominal controls, not the feedback.
    effort = float(np.sum((planned - _COST.target_control) ** 2 @ _COST.control_weights))
    weights = np.array([_COST.state_weights] * STEPS + [_COST.final_weights], dtype)
    cost = jnp.sum(weights * (states - np.array([TARGET], dtype)) ** 2) + effort
    altitudes = jnp.where(states[:, 2] > 0, states[:, 2], 0)
    return Flight(states, jnp.where(jnp.isnan(cost), jnp.inf, cost), altitudes.min())


def outputs(gains: Gains, disturbance: Gains = DISTURBANCE) -> Float[Array, " 2"]:
    """[f, g] without noise: f = -tanh((J - 100) / 100), and g = lowest altitude - 0.5, safe from 0 up."""
    flight = fly(gains, disturbance)
    return _outputs(flight.cost, flight)


def _outputs(cost: Scalar, flight: Flight) -> Float[Array, " 2"]:
    objective = jnp.where(jnp.isfinite(cost), -jnp.tanh((cost - 100) / 100), -1)
    return jnp.stack([objective, flight.lowest_altitude - MIN_ALTITUDE])


def fly_pid(
    gains: PIDGains, disturbance: Gains = DISTURBANCE, thrust_bias: ArrayLike = THRUST_BIAS
) -> Flight:
    """`fly` under a thrust bias, with the four gains followed by the four integral gains."""
    check_not_negative("gains", gains)
    both = jnp.asarray(gains)
    if both.shape != (8,):
        raise InputError(f"gains has shape {both.shape}. Give 8 numbers: 4 gains, then 4 integral gains.")
    return fly(both[:4], disturbance, both[4:], thrust_bias)


def pid_outputs(
    gains: PIDGains, disturbance: Gains = DISTURBANCE, thrust_bias: ArrayLike = THRUST_BIAS
) -> Float[Array, " 2"]:
    """`outputs` for the PID form, with J + 200·(mean |altitude error| over the last second) in place of J.

    J alone hardly notices the bias: sagging by 0.6 m costs about 3.
    """
    flight = fly_pid(gains, disturbance, thrust_bias)
    return _outputs(flight.cost + _OFFSET_WEIGHT * jnp.abs(_settled_errors(flight)).mean(), flight)


def altitude_offset(flight: Flight) -> Scalar:
    """Mean height above the nominal flight over the last second, in metres. NaN if the flight diverges."""
    offset = _settled_errors(flight).mean()
    return jnp.where(jnp.isfinite(flight.cost), offset, jnp.nan)


def _settled_errors(flight: Flight) -> Float[Array, " settled"]:
    planned = jnp.asarray(nominal().states[-_SETTLED_STEPS:, 2], flight.states.dtype)
    return flight.states[-_SETTLED_STEPS:, 2] - planned


@functools.partial(jax.jit, static_argnames="dtype")
def draw_disturbance(key: PRNGKeyArray, dtype: DTypeLike = float) -> Float[Array, " 4"]:
    """Draws of χ²₁, repeated until the safe seed has g ≥ 0.4 and J < 600, as about 1 in 80 does."""

    def draw(attempt: Array | int) -> Array:
        return jax.random.normal(jax.random.fold_in(key, attempt), (4,), dtype) ** 2

    def rejected(attempt: Array) -> Array:
        flight = fly(jnp.asarray(SAFE_SEED, dtype), draw(attempt))
        return (flight.lowest_altitude - MIN_ALTITUDE < 0.4) | (flight.cost >= 600)

    return draw(jax.lax.while_loop(rejected, lambda attempt: attempt + 1, jnp.asarray(0)))
