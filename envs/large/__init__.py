"""Large plants: machines with tens of parameters, up to hundreds of limits, and a simulator of their own."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from safebo.envs.large import battery, beams, coco, fronts, grid, peaks
from safebo.envs.large.misleading import flattering, mirrored, noisy, sources_of, steep
from safebo.envs.large.plant import Plant, task_of
from safebo.errors import InputError, unknown_name
from safebo.tasks import Task

__all__ = [
    "FRONTS",
    "PLANTS",
    "Plant",
    "draw_plant",
    "flattering",
    "mirrored",
    "noisy",
    "sources_of",
    "steep",
]


@dataclasses.dataclass(frozen=True)
class Family:
    """`draw(generator, **sizes)` gives one plant."""

    summary: str
    draw: Callable[..., Plant]

    @property
    def sizes(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.draw).parameters.values())[1:]

    @property
    def task(self) -> Callable[..., Task]:
        """The task's builder. Its signature names the sizes, for `safebo list` and for checking `--set`."""
        build: Any = functools.partial(task_of, self.draw, sources_of)
        score_every = inspect.signature(task_of).parameters["score_every"]
        build.__signature__ = inspect.Signature([*self.sizes, score_every])
        return build


PLANTS = {
    "orbit": Family("centre a beam with 24 magnets, within 32 two-sided limits", beams.orbit),
    "laser": Family("raise a pulse's energy with 40 coupled parameters", peaks.laser),
    "losses": Family("raise a beam's current under 200 limits that are flat and then steep", beams.losses),
    "sparse": Family("Hartmann's six parameters among 24 that do nothing", peaks.sparse),
    "coco-sphere": Family("COCO's sphere, with 20 parameters and 24 limits", coco.sphere),
    "coco-slope": Family("COCO's linear slope, with 20 parameters and 9 limits", coco.slope),
    "battery": Family("charge a lithium-ion cell in six steps, simulated by PyBaMM", battery.plant),
    "grid": Family("feed a power grid from 18 set points within 31 limits, by pandapower", grid.plant),
}
FRONTS = {
    "battery-front": Family("the battery's charge against its heat", fronts.battery_front),
    "pid-front": Family("the PID loop's error against the peak of its control signal", fronts.pid_front),
    "bowls": Family("the distances to three centres, from within a ball", fronts.bowls),
}


def draw_plant(name: str, seed: int, **sizes: Any) -> Plant:
    """The plant that the task of this name meets in a sweep's run with this seed."""
    if name not in (families := PLANTS | FRONTS):
        raise unknown_name("plant", name, families)
    known = [each.name for each in families[name].sizes]
    if unknown := set(sizes) - set(known):
        raise InputError(f"{name} has no option {min(unknown)!r}. Its options are: {', '.join(known)}.")
    return families[name].draw(np.random.default_rng(seed), **sizes)
