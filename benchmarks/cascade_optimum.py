"""The best safe gains on quadcopter-cascade, and how much of its box is safe. It takes a minute."""

import jax
import numpy as np
from scipy.optimize import differential_evolution

from safebo.cli._shared import configure_jax
from safebo.envs import cascade
from safebo.envs.cascade_flight import Flight, Gains, fly

_DIMS = len(Gains._fields)
_fly_all = jax.jit(jax.vmap(lambda gains: fly(Gains(*gains))))


def flights(points: np.ndarray) -> Flight:
    return jax.device_get(_fly_all(np.array([cascade.gains_at(point) for point in points])))


def excesses(flown: Flight) -> np.ndarray:
    """How far each limit is broken, as a share of the limit."""
    shares = [
        flown.tilt / cascade.MOST_TILT - 1,
        flown.overshoot / cascade.MOST_OVERSHOOT - 1,
        1 - flown.lowest_altitude / cascade.LEAST_ALTITUDE,
    ]
    return np.maximum(shares, 0)


def penalized_errors(columns: np.ndarray) -> np.ndarray:
    flown = flights(columns.T)
    excess = excesses(flown).sum(axis=0)
    return np.where(excess > 0, 10 + excess, np.log(flown.tracking_error))


if __name__ == "__main__":
    configure_jax()
    anywhere = flights(np.random.default_rng(0).uniform(size=(2000, _DIMS)))
    broken = excesses(anywhere) > 0
    print(f"Of 2000 random settings, {1 - broken.any(axis=0).mean():.1%} are safe.")
    print(f"{anywhere.crashed.mean():.1%} crash, and each limit is broken by {broken.mean(axis=1)}.")
    found = differential_evolution(
        penalized_errors,
        [(0, 1)] * _DIMS,
        popsize=8,
        maxiter=400,
        tol=1e-4,
        seed=0,
        polish=False,
        vectorized=True,
        updating="deferred",
    )
    print(cascade.gains_at(found.x))
    print(
        {
            name: float(value)
            for name, value in cascade.flight_at(found.x)._asdict().items()
            if name != "states"
        }
    )
