"""Two problems of COCO's bbob-constrained suite (Dufossé et al. 2022), from its own feasible points."""

import numpy as np

from safebo._extras import require_extra
from safebo.envs.large.plant import NO_LIMIT, Outputs, Plant, numbered
from safebo.envs.plants import Point
from safebo.errors import InputError

_DIMS, _INSTANCES, _SAMPLES = (2, 3, 5, 10, 20, 40), 15, 200


class _Problem:
    """COCO minimizes on [-5, 5], and its constraints hold at zero and below."""

    def __init__(self, function: int, dims: int, instance: int) -> None:
        import cocoex

        self._identity = function, dims, instance
        # A problem is freed with its suite, so the suite is kept.
        options = f"dimensions: {dims} function_indices: {function}"
        self._suite = cocoex.Suite("bbob-constrained", f"instances: {instance}", options)
        self._problem = self._suite[0]
        self.start: Point = (self._problem.initial_solution + 5) / 10

    def __reduce__(self) -> tuple[type, tuple[int, int, int]]:
        """COCO's own objects cannot be pickled, so a sweep's worker makes its own."""
        return type(self), self._identity

    def __call__(self, point: Point) -> Outputs:
        return np.append(-self._problem(10 * point - 5), self._problem.constraint(10 * point - 5))


def _plant(generator: np.random.Generator, function: int, dims: int) -> Plant:
    if dims not in _DIMS:
        raise InputError(f"COCO has no problems with dims={dims}. Choose from {', '.join(map(str, _DIMS))}.")
    require_extra("simulators", "A COCO plant", "cocoex")
    problem = _Problem(function, int(dims), int(generator.integers(1, _INSTANCES + 1)))
    # The noise is 2% of an output's spread near the seed, and at most a tenth of the seed's margin.
    nearby = np.clip(problem.start + 0.1 * generator.standard_normal((_SAMPLES, int(dims))), 0, 1)
    noise_std = 0.02 * np.std([problem(point) for point in nearby], axis=0)
    noise_std[1:] = np.minimum(noise_std[1:], -problem(problem.start)[1:] / 10)
    limits = {"f": NO_LIMIT} | dict.fromkeys(numbered("g", len(noise_std) - 1), (-np.inf, 0.0))
    names = numbered("x", int(dims))
    return Plant(names, limits, problem, problem.start, noise_std, generator, thread_safe=False)


def sphere(generator: np.random.Generator, dims: int = 20) -> Plant:
    return _plant(generator, 4, dims)


def slope(generator: np.random.Generator, dims: int = 20) -> Plant:
    return _plant(generator, 15, dims)
