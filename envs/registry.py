"""Tasks by name."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from safebo.envs import cascade, classic, gp_samples, large, quadcopter, regions, rigs, synthetic
from safebo.errors import InputError, unknown_name
from safebo.rules.registry import import_object
from safebo.tasks import Task


class NamedTask(NamedTuple):
    summary: str
    build: Callable[..., Task]


TASKS: dict[str, NamedTask] = {
    "bumps-1d": NamedTask("the best bump lies beyond a barely safe valley", synthetic.bumps_1d),
    "island-2d": NamedTask("the objective peaks off the shore of a safe disc", synthetic.island_2d),
    "barrier-1d": NamedTask("a safe bump that only the kernel can certify", synthetic.barrier_1d),
    "level-set-2d": NamedTask(
        "safely find where the island's objective exceeds a level", synthetic.level_set_2d
    ),
    "gp-sample": NamedTask("random functions of known RKHS norm, in one dimension", gp_samples.gp_sample),
    **{
        f"gp-sample-{dims}d": NamedTask(
            f"the same in {dims} dimensions", functools.partial(gp_samples.gp_sample, dims)
        )
        for dims in (2, 6, 10)
    },
    "gp-sample-bounded": NamedTask(
        "the same with bounded noise and a wrong prior", gp_samples.gp_sample_bounded
    ),
    "camelback": NamedTask("the six-hump camelback, negated, at least 0", classic.camelback_task),
    "hartmann-6d": NamedTask("Hartmann's function, at least 0.3", classic.hartmann_6d),
    "gaussian-10d": NamedTask("a Gaussian bump in 10 dimensions, at least 0.2", classic.gaussian_10d),
    "quadcopter": NamedTask("tune four gains, as published", quadcopter.quadcopter),
    "quadcopter-cautious": NamedTask(
        "the same with wider bounds", functools.partial(quadcopter.quadcopter, cautious=True)
    ),
    "quadcopter-varied": NamedTask(
        "the same with a disturbance drawn for each seed",
        functools.partial(quadcopter.quadcopter, varied=True),
    ),
    "quadcopter-pid": NamedTask("also tune integral gains against a thrust bias", quadcopter.quadcopter_pid),
    "quadcopter-cascade": NamedTask(
        "tune eight gains of cascaded PIDs in wind, with learned priors", cascade.quadcopter_cascade
    ),
    "region": NamedTask("learn a fixed square, with no constraint", regions.region),
    "region-laplace": NamedTask("the same under a rough kernel", regions.region_laplace),
    "region-noisy": NamedTask("the same with a noisy centre", regions.region_noisy),
    "region-wide": NamedTask("the same in a much larger domain", regions.region_wide),
    "region-extrapolation": NamedTask("learn a region from outside it", regions.region_extrapolation),
    **{name: NamedTask(rig.summary, rig.task) for name, rig in rigs.RIGS.items()},
    **{
        name: NamedTask(family.summary, family.task) for name, family in (large.PLANTS | large.FRONTS).items()
    },
}


def make_task(name: str, **options: Any) -> Task:
    """A built-in task, or a user's own as `module:Name`: a task, or a function that returns one."""
    if name not in TASKS and ":" not in name:
        raise unknown_name("task", name, [*TASKS, "module:Name"])
    found = TASKS[name].build if name in TASKS else import_object(name)
    build = found if callable(found) else lambda: found
    signature = inspect.signature(build)
    try:
        signature.bind(**options)
    except TypeError as error:
        raise InputError(
            f"Task {name!r}: {error}. Its options are: {', '.join(signature.parameters) or 'none'}."
        ) from None
    task = build(**options)
    if not isinstance(task, Task):
        raise InputError(
            f"{name!r} gives a {type(task).__name__}. Name a Task, or a function that returns one."
        )
    return task
