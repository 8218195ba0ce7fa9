"""A large plant on the unit cube, and its task."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from safebo.domains import Box
from safebo.envs.plants import Point
from safebo.kernels import Matern52
from safebo.model import Limit, Model, Prior
from safebo.problem.hypervolume import hypervolume
from safebo.simulator import Simulator
from safebo.tasks import Task

Outputs = Float[np.ndarray, " outputs"]
Response = Callable[[Point], Outputs]
Limits = Mapping[str, tuple[float, float]]
Sources = Callable[["Plant"], Mapping[str, Response]]

NO_LIMIT = (-np.inf, np.inf)
_TRIALS_PER_PARAMETER = 10
# An output is taken to vary by about this many times its noise.
_SCALE_OVER_NOISE = 50


@dataclasses.dataclass(frozen=True, eq=False)
class Plant:
    """One machine. Its parameters are scaled to the unit cube, and its first output is maximized.

    Attributes:
        parameters: Their names.
        limits: By output, in their order, the lowest and the highest value that are safe.
        truth: The outputs at a point, without noise.
        start: The safe seed.
        generator: The source of the readings' noise. It is never advanced.
        model: A simulator of the plant, which is somewhat wrong; None if it has none.
        known_optimum: The best safe value of the objective, if there is no need to search for it.
        thread_safe: Whether several threads may call `truth` at once.
        worst: With several objectives, which are its first outputs, the worst value of each. `known_optimum`
            is then the hypervolume of the safe front.
        ideal: The best value of each of those on that front.
        usual_trials: How long a run is, if not 10 trials for each parameter.
    """

    parameters: Sequence[str]
    limits: Limits
    truth: Response
    start: Point
    noise_std: Outputs
    generator: np.random.Generator
    model: Response | None = None
    known_optimum: float | None = None
    thread_safe: bool = True
    worst: tuple[float, ...] = ()
    ideal: tuple[float, ...] = ()
    usual_trials: int | None = None

    @property
    def outputs(self) -> list[str]:
        return list(self.limits)

    @property
    def trials(self) -> int:
        return self.usual_trials or _TRIALS_PER_PARAMETER * len(self.parameters)

    @functools.cached_property
    def ranges(self) -> Float[np.ndarray, "2 outputs"]:
        return np.array(list(self.limits.values()), float).T

    def keeps_limits(self, values: Outputs) -> bool:
        low, high = self.ranges
        return bool(np.all((low <= values) & (values <= high)))

    def noise(self, trial: int) -> Outputs:
        """It depends on the trial's number alone, so all methods meet the same, and a run can resume."""
        return (
            self.noise_std * copy.deepcopy(self.generator).standard_normal((trial + 1, len(self.limits)))[-1]
        )

    def read(self, point: Point, trial: int) -> Outputs:
        return self.truth(point) + self.noise(trial)

    @functools.cached_property
    def optimum(self) -> float:
        """The known one, or else the local optimum that SLSQP reaches from the seed."""
        if self.known_optimum is not None:
            return self.known_optimum
        from scipy.optimize import minimize  # Imported here because it is slow to load.

        (low, high), scales = self.ranges, _SCALE_OVER_NOISE * self.noise_std

        def margins(point: Point) -> np.ndarray:
            values = self.truth(point)
            return (np.array([values - low, high - values]) / scales)[np.isfinite(self.ranges)]

        found = minimize(
            lambda point: -self.truth(point)[0] / scales[0],
            self.start,
            method="SLSQP",
            bounds=[(0, 1)] * len(self.start),
            constraints={"type": "ineq", "fun": margins},
            options={"maxiter": 400},
        )
        return float(self.truth(found.x)[0])

    def hypervolume(self, values: Sequence[Outputs]) -> float:
        """Of those of some settings' outputs that keep the limits."""
        safe = np.reshape([each for each in values if self.keeps_limits(each)], (-1, len(self.limits)))
        return hypervolume(safe[:, : len(self.worst)], self.worst)

    def gain(self, point: Point) -> float:
        """The share of the way from the seed's objective to the optimum."""
        first = self.truth(self.start)[0]
        return float((self.truth(point)[0] - first) / (self.optimum - first))


def numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(count)]


def on_unit_cube(
    function: Callable[[Mapping[str, float]], Mapping[str, float]], ranges: Limits, outputs: Sequence[str]
) -> Response:
    """A function of named parameters in their own units, as one from the unit cube to these outputs."""
    low, high = np.array(list(ranges.values())).T

    def response(point: Point) -> Outputs:
        values = function(dict(zip(ranges, (low + point * (high - low)).tolist(), strict=True)))
        return np.array([values[name] for name in outputs])

    return response


def unit_point(setting: Mapping[str, float], ranges: Limits) -> Point:
    return np.array([(setting[name] - low) / (high - low) for name, (low, high) in ranges.items()])


def _simulator(
    draw: Callable[..., Plant], sources: Sources | None, score_every: int, sizes: dict[str, Any], seed: int
) -> Simulator:
    plant = draw(np.random.default_rng(seed), **sizes)
    return Simulator(
        plant.read,
        plant.start[None],
        plant.optimum,
        noise_std=0.0,
        truth=lambda point, _: plant.truth(point),
        timed=True,
        thread_safe=plant.thread_safe,
        score_every=score_every,
        sources=sources and sources(plant),
    )


def task_of(
    draw: Callable[..., Plant], sources: Sources | None = None, /, score_every: int = 10, **sizes: Any
) -> Task:
    """All the plants of a family have the same parameters and limits, so any one of them gives those."""
    plant = draw(np.random.default_rng(0), **sizes)
    dims = len(plant.parameters)
    # The priors serve only a method that asks for a guess. Outputs with equal noise share theirs.
    priors = {
        noise: Prior((_SCALE_OVER_NOISE * noise) ** 2 * Matern52(np.ones(dims)), noise, None)
        for noise in set(plant.noise_std.tolist())
    }
    limits = [
        Limit(output, *(float(end) if np.isfinite(end) else None for end in ends))
        for output, ends in enumerate(plant.limits.values())
        if ends != NO_LIMIT
    ]
    objectives = range(max(len(plant.worst), 1))
    return Task(
        Box(np.zeros(dims), np.ones(dims)),
        Model([priors[noise] for noise in plant.noise_std.tolist()], limits, objectives, worst=plant.worst),
        Simulator.per_seed(functools.partial(_simulator, draw, sources, score_every, sizes)),
        rounds=plant.trials,
        seed_readings=0,  # As on a real machine, the reading of the seed is the first trial.
        default_method="study",
        learn="from-scratch",
    )
