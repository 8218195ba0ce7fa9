"""The best safe value on rig-motor, by differential evolution on its exact outputs. It takes a minute."""

from scipy.optimize import differential_evolution

from safebo.envs.motor import current_step
from safebo.envs.plants import Point


def penalized_error(point: Point) -> float:
    objective, margin = current_step(point)
    return -objective if margin >= 0 else 100 - margin


if __name__ == "__main__":
    found = differential_evolution(
        penalized_error, [(0, 1)] * 4, popsize=8, maxiter=90, tol=1e-3, seed=0, polish=False
    )
    print(f"At {found.x.round(4).tolist()}, [objective, margin] = {current_step(found.x).round(4).tolist()}")
