"""The safe fronts of the battery and of the pid rig, which envs/large/fronts.py keeps.

python -m benchmarks.front_optima
"""

import functools

import numpy as np
from scipy.optimize import NonlinearConstraint, differential_evolution, minimize

from safebo.envs import plants
from safebo.envs.large import battery
from safebo.envs.large.plant import Outputs, unit_point


def battery_front() -> tuple[list[float], list[float]]:
    """The least heat at each charge, from the seed's to the most that is safe."""
    plant = battery.plant(np.random.default_rng(0), heat=True)
    truth = functools.cache(lambda *point: plant.truth(np.array(point)))
    point, best = plant.start, truth(*unit_point(battery.BEST_SETTING, battery.RANGES))
    first = truth(*point)[0]
    charges, heats = first + (best[0] - first) * np.array([0, 0.2, 0.4, 0.6, 0.75, 0.85, 0.92, 0.97]), []

    def margins(point: np.ndarray, charge: float) -> Outputs:
        values, (low, high) = truth(*point), plant.ranges
        room = (np.array([values - low, high - values]) / plant.noise_std)[np.isfinite(plant.ranges)]
        return np.append(room / 50, values[0] - charge)

    for charge in charges:
        limits = {"type": "ineq", "fun": margins, "args": (charge,)}
        options = {"eps": 1e-3, "ftol": 1e-5, "maxiter": 25}
        found = minimize(
            lambda x: truth(*x)[-1],
            point,
            method="SLSQP",
            bounds=[(0, 1)] * 6,
            constraints=limits,
            options=options,
        )
        point = found.x
        heats.append(found.fun)
    return [*charges, best[0]], [*heats, best[-1]]


def pid_front() -> tuple[list[float], list[float]]:
    """The least error at each peak of the control signal."""
    peaks = [0.85, 0.9, 0.95, 0.98, 1.0, 1.03, 1.1, 1.2, 1.35, 1.5, 1.75, 2.0, 2.25, 2.5, 2.75, 3.0, 3.5, 4.0]

    def least_error(peak: float) -> float:
        limits = NonlinearConstraint(lambda x: [peak - plants.pid_peak(x), plants.pid_loop(x)[1]], 0, np.inf)
        bounds = [(0, min(peak / 6, 1)), (0, 1), (0, 1)]  # The signal's first step alone is kp.
        return float(
            differential_evolution(
                lambda x: -plants.pid_loop(x)[0], bounds, constraints=limits, seed=0, tol=1e-3, polish=False
            ).fun
        )

    return peaks, list(map(least_error, peaks))


if __name__ == "__main__":
    for names, front in (
        (("_PEAKS", "_LEAST_ERRORS"), pid_front),
        (("_CHARGES", "_LEAST_HEATS"), battery_front),
    ):
        for name, numbers in zip(names, front(), strict=True):
            print(f"{name} = {tuple(round(float(each), 4) for each in numbers)}", flush=True)
