"""A quadcopter's flight before and after tuning."""

import jax
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from safebo.envs.quadcopter import Aircraft
from safebo.envs.quadcopter_flight import Flight
from safebo.envs.registry import make_task
from safebo.errors import InputError
from safebo.experiments import Results
from safebo.experiments.randomness import world_of
from safebo.plotting.curves import first_rule
from safebo.plotting.style import BLACK, BLUE, GREY, ORANGE, RED, new_figure

__all__ = ["plot_flight"]

_FARTHEST = 50.0  # metres; a flight that diverges would otherwise set the scale


def plot_flight(
    before: ArrayLike,
    after: ArrayLike,
    *,
    time_step: float = 0.03,
    target: tuple[float, float, float] = (0.0, 0.0, 2.0),
    min_altitude: float = 0.5,
) -> Figure:
    """Altitude, distance to the target and the path from above.

    A trajectory has one row per time step, beginning with x, y and altitude in metres. One that diverges
    is drawn until it is 50 m from the target, and marked with a cross.
    """
    figure, (altitude, distance, above) = new_figure(1, 3, size=(4.0, 3.6))
    for name, trajectory, colour, line in (("before", before, ORANGE, "--"), ("after", after, BLUE, "-")):
        path = np.asarray(trajectory, dtype=float)
        if path.ndim != 2 or path.shape[1] < 3 or not len(path):
            raise InputError(f"{name} has shape {path.shape}. Give a row of x, y and altitude per time step.")
        gaps = np.hypot.reduce(path[:, :3] - target, axis=1)
        drawn = np.logical_and.accumulate(gaps <= _FARTHEST)
        path, gaps, times = path[drawn], gaps[drawn], time_step * np.flatnonzero(drawn)
        label = f"{name} tuning" if drawn.all() else f"{name} tuning (diverges)"
        style = {"color": colour, "linestyle": line, "marker": "" if drawn.all() else "x", "markevery": [-1]}
        altitude.plot(times, path[:, 2], label=label, **style)  # type: ignore[arg-type]
        distance.plot(times, gaps, **style)  # type: ignore[arg-type]
        above.plot(path[:, 0], path[:, 1], **style)  # type: ignore[arg-type]
        above.plot(path[:1, 0], path[:1, 1], "o", color=BLACK, label="start" if name == "after" else None)

    altitude.axhline(target[2], color=GREY, linestyle=":", label="target altitude")
    altitude.axhline(min_altitude, color=RED, linestyle="-.", label="lowest safe altitude")
    altitude.set(xlabel="time (s)", ylabel="altitude (m)")
    distance.set(xlabel="time (s)", ylabel="distance to the target (m)", ylim=(0, None))
    above.plot(target[0], target[1], "*", color=GREY, markersize=12, label="target", zorder=1)
    above.set(xlabel="x (m)", ylabel="y (m)")
    above.set_aspect("equal", adjustable="datalim")
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    return figure


def has_flights(results: Results) -> bool:
    is_built_in = results.settings.get("task_digest") is None  # A table may bear a built-in task's name.
    return is_built_in and results.task.startswith("quadcopter")


def tuned_flights(results: Results, rule: str, seed: int) -> tuple[Flight, Flight]:
    """One run's flights with the seed's gains and with the recommended ones."""
    if not has_flights(results):
        raise InputError(f"Task {results.task!r} has no flights. Give the results of a quadcopter task.")
    run = results.run(rule, seed)
    with jax.enable_x64(results.settings["dtype"] == "float64"):
        aircraft = world_of(make_task(results.task, **results.settings["options"]), seed).truth
        assert isinstance(aircraft, Aircraft)
        return jax.device_get((aircraft.fly(run.seeds[0]), aircraft.fly(run.recommendations[-1])))


def plot_tuned_flight(results: Results, rule: str | None = None, seed: int | None = None) -> Figure:
    """The flight before and after tuning, in one run of a quadcopter task; by default, the first."""
    rule = first_rule(results) if rule is None else rule
    seed = int(results.seeds.get(rule, [0])[0]) if seed is None else seed
    before, after = tuned_flights(results, rule, seed)
    figure = plot_flight(before.states, after.states)
    figure.suptitle(f"{results.task}: {rule}, seed {seed}", fontsize="medium")
    return figure
