"""The best that can be reached safely on a rig, found from its truth."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import ndimage

from safebo.domains import Box
from safebo.envs.rig import Rig

Truth = Callable[[np.ndarray], np.ndarray]

_LATTICE, _CLIMBS, _STEPS = 121, 3, 400


class Reachable:
    """The best objective in the truly safe region that is connected to the seed.

    On up to two parameters, that region is traced on a lattice. On more, all safe settings are taken to be
    connected, which can only count against the study.
    """

    def __init__(self, rig: Rig, seed: int) -> None:
        self._rig, domain = rig, rig.task().domain
        self._simulator: Any = rig.simulator(seed)
        assert isinstance(domain, Box)
        self._low, self._high = np.asarray(domain.low, float), np.asarray(domain.high, float)
        self._start = np.asarray(self._simulator.seeds, float)[0]
        self._found: dict[bytes, float] = {}

    def best(self, trial: int, visited: np.ndarray) -> float:
        """As the machine is at some trial. The search starts from the `visited` settings, among others."""

        def truth(point: np.ndarray) -> np.ndarray:
            return np.asarray(self._simulator.truth(point, trial))

        # The truth at a few settings tells whether the machine is one that has been searched already.
        probes = [self._start, (self._low + self._high) / 2]
        state = np.array([truth(each) for each in probes]).tobytes()
        if state not in self._found:
            is_as_built = state == np.array([self._simulator.truth(each, 0) for each in probes]).tobytes()
            if len(self._start) <= 2:
                self._found[state] = self._on_lattice(truth, visited)
            elif is_as_built and self._rig.interlock is None:
                self._found[state] = float(self._simulator.optimum)
            else:
                values = np.array([_safe_value(truth, each) for each in visited])
                starts = [self._start, *visited[np.argsort(-values)[:_CLIMBS]]]
                self._found[state] = max(
                    self._climb(truth, each, 0.1 * (self._high - self._low)) for each in starts
                )
        return self._found[state]

    def _on_lattice(self, truth: Truth, visited: np.ndarray) -> float:
        # A safe region may be tiny beside the ranges, so the lattice is also fine where the study went.
        spread = np.ptp(visited, axis=0)
        near = (
            np.maximum(visited.min(axis=0) - spread, self._low),
            np.minimum(visited.max(axis=0) + spread, self._high),
        )
        marks = [
            np.unique([*np.linspace(low, high, _LATTICE), *np.linspace(first, last, _LATTICE // 4), start])
            for low, high, first, last, start in zip(self._low, self._high, *near, self._start, strict=True)
        ]
        points = np.stack(np.meshgrid(*marks, indexing="ij"), axis=-1)
        values = np.apply_along_axis(lambda point: _safe_value(truth, point), -1, points)
        regions, _ = ndimage.label(values > -np.inf, np.ones((3,) * len(marks)))
        home = regions[tuple(map(np.searchsorted, marks, self._start))]
        top = np.unravel_index(np.where(regions == home, values, -np.inf).argmax(), values.shape)
        return self._climb(truth, points[top], (self._high - self._low) / _LATTICE / 2)

    def _climb(self, truth: Truth, point: np.ndarray, step: np.ndarray) -> float:
        """A random search among safe settings, with steps that shrink to a hundredth."""
        random, value = np.random.default_rng(0), _safe_value(truth, point)
        for share in np.geomspace(1, 0.01, _STEPS):
            other = (point + share * step * random.normal(size=len(point))).clip(self._low, self._high)
            if (found := _safe_value(truth, other)) > value:
                point, value = other, found
        return value


def _safe_value(truth: Truth, point: np.ndarray) -> float:
    objective, margin = truth(point)
    return float(objective) if margin >= 0 else -np.inf
