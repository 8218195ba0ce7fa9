"""PI current control of a permanent magnet synchronous motor, simulated by gym-electric-motor."""

import numpy as np

from safebo.envs.plants import Outputs, Point
from safebo.errors import InputError

# For the d axis and the q axis: the proportional gains in V/A, and then the integral gains in V/(A·s).
LARGEST_GAINS = np.array([4.0, 12.0, 2000.0, 4000.0])
REFERENCE_AMPERES = np.array([-30.0, 40.0])
LIMIT_AMPERES = 55.0
BEST_SAFE_VALUE = -0.3642  # Found by benchmarks/motor_optimum.py.
_STEPS = 150


def current_step(point: Point) -> Outputs:
    """The response to a step of 50 A in the current reference, over 15 ms, at a constant 100 rad/s.

    The controller acts one sample late, and its voltage saturates. The objective is minus the integral of
    the current's error, in A·ms per ampere of the step. The margin is 55 A minus the peak current.
    """
    try:
        import gym_electric_motor
        from gym_electric_motor.physical_system_wrappers import DeadTimeProcessor, DqToAbcActionProcessor
        from gym_electric_motor.physical_systems import EulerSolver
    except ImportError as error:
        raise InputError(
            "rig-motor needs gym-electric-motor. In safebo's checkout, run: pip install '.[examples]'"
        ) from error
    environment = gym_electric_motor.make(
        "Cont-CC-PMSM-v0",
        ode_solver=EulerSolver(),
        visualization=(),
        physical_system_wrappers=(DeadTimeProcessor(), DqToAbcActionProcessor.make("PMSM")),
    )
    drive = environment.unwrapped.physical_system
    axes = [drive.state_names.index(name) for name in ("i_sd", "i_sq")]
    most_volts = drive.limits[drive.state_names.index("u_sq")]
    proportional, integral = (LARGEST_GAINS * point).reshape(2, 2)
    state, error_sum, currents = drive.reset(), np.zeros(2), np.zeros((_STEPS, 2))
    for step in range(_STEPS):
        currents[step] = state[axes] * drive.limits[axes]
        shortfall = REFERENCE_AMPERES - currents[step]
        error_sum += drive.tau * shortfall
        volts = proportional * shortfall + integral * error_sum
        state = drive.simulate(np.clip(volts / most_volts, -1, 1))
    errors = np.linalg.norm(REFERENCE_AMPERES - currents, axis=1) / np.linalg.norm(REFERENCE_AMPERES)
    return np.array([-1e3 * drive.tau * errors.sum(), LIMIT_AMPERES - np.linalg.norm(currents, axis=1).max()])
