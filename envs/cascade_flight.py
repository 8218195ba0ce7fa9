"""The paper's rigid body under a cascade of position and attitude PIDs, as a real autopilot would fly it.

The position loop turns the distance to the target into an acceleration, and that into a thrust and a tilt.
The attitude loop turns the tilt into torques, which a mixer shares among four rotors. The controller reads
the state late, its rotors lag and saturate, it believes in too small a mass, and it cannot sense the wind.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from safebo.envs.quadcopter_flight import (
    GRAVITY,
    IXX,
    IYY,
    IZZ,
    MASS,
    START,
    TARGET,
    TORQUE_SCALES,
    rigid_body,
)

STEPS, TIME_STEP = 1600, 0.005

_ARM, _YAW_ARM = 0.086, 0.016  # Metres: torque per newton of a rotor's thrust, about a level axis and in yaw.
# From the four rotors' thrusts to the total thrust and the torques in roll, pitch and yaw.
_MIXER = np.array(
    [[1, 1, 1, 1], [0, _ARM, 0, -_ARM], [-_ARM, 0, _ARM, 0], _YAW_ARM * np.array([1, -1, 1, -1])]
)
_MOST_ROTOR_THRUST = 2 * MASS * GRAVITY / 4
_MOST_COMMANDED_TILT = np.radians(45.0).item()
_DRAG = 0.25  # Acceleration per unit of airspeed, in 1/s.
_WIND, _GUST, _GUST_PERIODS = (2.0, 1.0, 0.0), (0.4, 0.4, 0.2), (5.0, 3.7, 2.9)  # In m/s and seconds.
# Anti-windup: an integrator sees an error of at most this many metres or radians.
_INTEGRATED_DISTANCE, _INTEGRATED_ANGLE = 0.1, 0.1
# The gains that are not tuned: the attitude loop's integral gain, and the PD gains that hold the heading.
_ATTITUDE_KI, _YAW_KP, _YAW_KD = 20.0, 16.0, 8.0


class Gains(NamedTuple):
    """Each gives an acceleration, linear or angular, so a proportional gain is in 1/s²."""

    horizontal_kp: float
    horizontal_ki: float
    horizontal_kd: float
    vertical_kp: float
    vertical_ki: float
    vertical_kd: float
    attitude_kp: float
    attitude_kd: float


class Conditions(NamedTuple):
    """How the aircraft differs from an ideal one. Times are in seconds."""

    motor_lag: float = 0.03
    delay_steps: int = 4
    believed_mass: float = 0.85 * MASS
    wind_factor: float = 1.0


class Flight(NamedTuple):
    """A flight, which stays frozen from the moment of a crash.

    Attributes:
        tracking_error: The mean distance to the target, weighted by time as in the ITAE criterion, in metres.
        tilt: The largest angle between the thrust and the vertical, in degrees.
        overshoot: The furthest that it flies past the target along any axis, in metres.
        lowest_altitude: In metres.
        final_distance: To the target, in metres.
        crashed: Whether it touched the ground or turned over.
    """

    states: Float[Array, "steps+1 12"]
    tracking_error: Float[Array, ""]
    tilt: Float[Array, ""]
    overshoot: Float[Array, ""]
    lowest_altitude: Float[Array, ""]
    final_distance: Float[Array, ""]
    crashed: Bool[Array, ""]


def _upright(states: Float[Array, "*steps 12"]) -> Float[Array, "*steps"]:
    """The cosine of the tilt."""
    return jnp.cos(states[..., 6]) * jnp.cos(states[..., 7])


def _has_crashed(state: Float[Array, " 12"]) -> Bool[Array, ""]:
    return (state[2] <= 0) | (_upright(state) <= 0)


def _autopilot(
    gains: Gains, mass: float, sensed: Float[Array, " 12"], integrals: Float[Array, " 5"]
) -> tuple[Float[Array, " 4"], Float[Array, " 5"]]:
    """The thrust asked of each rotor, and the errors to integrate: three of position and two of attitude."""
    offset = jnp.asarray(TARGET[:3], sensed.dtype) - sensed[:3]
    level = gains.horizontal_kp * offset[:2] + gains.horizontal_ki * integrals[:2]
    level -= gains.horizontal_kd * sensed[3:5]
    climb = gains.vertical_kp * offset[2] + gains.vertical_ki * integrals[2] - gains.vertical_kd * sensed[5]
    thrust = mass * (GRAVITY + climb) / jnp.maximum(_upright(sensed), 0.5)

    # With the heading held at zero, pitch accelerates along x, and roll against y.
    lean = jnp.stack([-level[1], level[0]]) / GRAVITY
    lean *= _MOST_COMMANDED_TILT / jnp.maximum(jnp.hypot(*lean), _MOST_COMMANDED_TILT)
    misalignment = lean - sensed[6:8]
    turn = gains.attitude_kp * misalignment + _ATTITUDE_KI * integrals[3:] - gains.attitude_kd * sensed[9:11]
    yaw = -_YAW_KP * sensed[8] - _YAW_KD * sensed[11]

    wanted = jnp.stack([thrust, IXX * turn[0], IYY * turn[1], IZZ * yaw])
    rotors = (jnp.asarray(np.linalg.inv(_MIXER), sensed.dtype) * wanted[None]).sum(axis=1)
    errors = [
        jnp.clip(offset, -_INTEGRATED_DISTANCE, _INTEGRATED_DISTANCE),
        jnp.clip(misalignment, -_INTEGRATED_ANGLE, _INTEGRATED_ANGLE),
    ]
    return jnp.clip(rotors, 0, _MOST_ROTOR_THRUST), jnp.concatenate(errors)


@jax.jit(static_argnames="conditions")
def fly(gains: Gains, conditions: Conditions = Conditions()) -> Flight:  # noqa: B008
    """Fly for 8 s, from a hover at (1, 1, 1) to the target at (0, 0, 2), by explicit Euler steps."""
    dtype = jnp.result_type(*gains, 1.0)
    times = TIME_STEP * np.arange(STEPS + 1)
    gusts = np.multiply(_GUST, np.sin(2 * np.pi * times[:-1, None] / _GUST_PERIODS))
    winds = jnp.asarray(conditions.wind_factor * (gusts + _WIND), dtype)
    to_control = jnp.asarray(_MIXER / np.array([1, *TORQUE_SCALES])[:, None], dtype)
    follows = TIME_STEP / max(conditions.motor_lag, TIME_STEP)

    def advance(carry: tuple[Array, Array, Array], wind: Array) -> tuple[tuple[Array, Array, Array], Array]:
        recent, rotors, integrals = carry
        state = recent[-1]
        asked, errors = _autopilot(gains, conditions.believed_mass, recent[0], integrals)
        rotors += follows * (asked - rotors)
        rates = rigid_body(state, (to_control * rotors[None]).sum(axis=1))
        rates = rates.at[3:6].add(_DRAG * (wind - state[3:6]))
        state = jnp.where(_has_crashed(state), state, state + TIME_STEP * rates)
        return (jnp.concatenate([recent[1:], state[None]]), rotors, integrals + TIME_STEP * errors), state

    start = jnp.asarray(START, dtype)
    recent = jnp.tile(start, (conditions.delay_steps + 1, 1))
    hover = jnp.full(4, MASS * GRAVITY / 4, dtype)
    states = jnp.concatenate(
        [start[None], jax.lax.scan(advance, (recent, hover, jnp.zeros(5, dtype)), winds)[1]]
    )

    offsets = states[:, :3] - np.array([TARGET[:3]], dtype)
    distances = jnp.linalg.norm(offsets, axis=1)
    travel = np.sign(np.subtract([TARGET[:3]], START[:3])).astype(dtype)
    return Flight(
        states,
        tracking_error=distances @ (times / times.sum()).astype(dtype),
        tilt=jnp.degrees(jnp.arccos(_upright(states).min())),
        overshoot=jnp.maximum((offsets * travel).max(), 0),
        lowest_altitude=jnp.maximum(states[:, 2].min(), 0),
        final_distance=distances[-1],
        crashed=_has_crashed(states[-1]),
    )
