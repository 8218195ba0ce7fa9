"""A quadcopter's flight before and after tuning."""

from collections.abc import Sequence

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from safebo.envs import cascade, cascade_flight
from safebo.envs.quadcopter import Aircraft
from safebo.envs.quadcopter_flight import TARGET, Flight
from safebo.envs.registry import make_task
from safebo.errors import InputError
from safebo.experiments import Results
from safebo.experiments.randomness import world_of
from safebo.plotting.curves import first_rule
from safebo.plotting.style import BLACK, BLUE, GREY, ORANGE, RED, new_figure

__all__ = ["plot_flight"]

_LOOKS = (("before", ORANGE, "--"), ("after", BLUE, "-"))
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
    figure, panels = new_figure(1, 3, size=(4.0, 3.6))
    _draw_paths(panels, (before, after), time_step, target, min_altitude)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    return figure


def _draw_paths(
    panels: Sequence[Axes],
    trajectories: Sequence[ArrayLike],
    time_step: float,
    target: Sequence[float],
    min_altitude: float,
) -> None:
    altitude, distance, above = panels
    for trajectory, (name, colour, line) in zip(trajectories, _LOOKS, strict=True):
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
    above.locator_params(axis="x", nbins=5)  # Equal scales widen the range, and more labels would touch.


def _plot_cascade(*flights: cascade_flight.Flight) -> Figure:
    """The panels of `plot_flight`, with the tilt beside its limit, and each flight's figures."""
    figure, (altitude, distance, tilt, above) = new_figure(2, 2, size=(4.6, 3.0))
    paths = [flight.states for flight in flights]
    _draw_paths(
        (altitude, distance, above), paths, cascade_flight.TIME_STEP, TARGET[:3], cascade.LEAST_ALTITUDE
    )
    for row, (flight, (name, colour, line)) in enumerate(zip(flights, _LOOKS, strict=True)):
        degrees = np.degrees(np.arccos(np.cos(flight.states[:, 6]) * np.cos(flight.states[:, 7])))
        tilt.plot(cascade_flight.TIME_STEP * np.arange(len(degrees)), degrees, color=colour, linestyle=line)
        ending = "crashes" if flight.crashed else f"ends {100 * flight.final_distance:.1f} cm away"
        note = f"{name}: tracking error {100 * flight.tracking_error:.1f} cm, {ending}"
        distance.text(1, 0.95 - 0.08 * row, note, transform=distance.transAxes, ha="right", size="small")
    tilt.axhline(cascade.MOST_TILT, color=RED, linestyle=":", label="largest safe tilt")
    tilt.set(xlabel="time (s)", ylabel="tilt (degrees)", ylim=(0, None))
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def has_flights(results: Results) -> bool:
    is_built_in = results.settings.get("task_digest") is None  # A table may bear a built-in task's name.
    return is_built_in and results.task.startswith("quadcopter")


def tuned_flights(results: Results, rule: str, seed: int) -> tuple[Flight, Flight]:
    """One run's flights on one of the paper's tasks, with the seed's gains and with the recommended ones."""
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
    if results.task == "quadcopter-cascade" and has_flights(results):
        run = results.run(rule, seed)
        figure = _plot_cascade(cascade.flight_at(run.seeds[0]), cascade.flight_at(run.recommendations[-1]))
    else:
        before, after = tuned_flights(results, rule, seed)
        figure = plot_flight(before.states, after.states)
    figure.suptitle(f"{results.task}: {rule}, seed {seed}", fontsize="medium")
    return figure
