"""A study at a glance: progress, margins to the limits, and slices of the safe set."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from safebo.errors import InputError, SafeBOError
from safebo.plotting.style import BLACK, BLUE, GREEN, GREY, ORANGE, RED, new_figure
from safebo.problem.outputs import Output
from safebo.problem.space import Axis
from safebo.problem.values import Setting, describe, refuse_unknown
from safebo.study import Prediction, Study, Trial

__all__ = ["plot_study"]

_COLUMNS, _DEFAULT_AXES = 3, 4
_LINE_POINTS, _MAP_POINTS = 200, 64
_REGIONS = {"breaks a limit": "#F2CBAE", "undecided": "#F2F2F2", "safe": "#A6DDCE"}


def plot_study(
    study: Study, *, axes: Sequence[str] | None = None, at: Mapping[str, Any] | None = None
) -> Figure:
    """The objective and each margin by trial, then a slice along each of `axes` and across each pair of them.

    Args:
        study: The study.
        axes: Parameters or contexts. By default the first four parameters.
        at: Values that the slices pass through. The rest are the best setting's, in the newest context.
    """
    space, outputs, trials = study._specification.space, study._specification.outputs, study.trials
    names = (
        [axis.name for axis in space.parameters[:_DEFAULT_AXES]]
        if axes is None
        else list(dict.fromkeys(axes))
    )
    refuse_unknown("parameter", [*names, *(at or {})], space.names)
    sliced = [space.axes[space.names.index(name)] for name in names]
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        raise InputError("The study has no readings to plot yet. Tell or add one first.")
    centre = _centre(study, complete, dict(at or {}))
    limited, pairs = [each for each in outputs if each.sides], list(itertools.combinations(sliced, 2))
    count = bool(outputs[0].direction) + len(limited) + len(sliced) + len(pairs)
    columns = min(count, _COLUMNS)
    # A dollar sign in a name is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure, panels = new_figure(-(-count // columns), columns, size=(4.6, 3.4))
        free = iter(panels)
        if outputs[0].direction:
            _progress(next(free), outputs[0], complete)
        for output in limited:
            _margins(next(free), output, trials)
        for axis in sliced:
            _line(next(free), study, axis, centre)
        for pair in pairs:
            _map(next(free), study, pair, centre, complete)
        for panel in free:
            panel.remove()
        figure.suptitle(f"Slices pass through {describe(centre)}", wrap=True)
        _legend(figure, columns)
    return figure


def _centre(study: Study, complete: list[Trial], at: Setting) -> Setting:
    context = {name: at.get(name, value) for name, value in complete[-1].context.items()}
    params = next((trial for trial in reversed(complete) if not trial.violations), complete[-1]).params
    with contextlib.suppress(SafeBOError):
        params = study.best(context).params
    return params | context | at


def _legend(figure: Figure, columns: int) -> None:
    entries: dict[str, Any] = {}
    for panel in figure.axes:
        handles, labels = panel.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    entries |= {label: Patch(facecolor=colour, edgecolor=GREY) for label, colour in _REGIONS.items()}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=2 * columns, frameon=False)


def _readings(panel: Axes, trials: Sequence[Trial], across: Sequence[Any], up: Sequence[Any]) -> None:
    broke = np.array([bool(trial.violations) for trial in trials], bool)
    for shown, style in (
        (~broke, {"marker": "o", "color": BLUE, "s": 12, "label": "trial"}),
        (broke, {"marker": "x", "color": RED, "s": 36, "label": "trial that broke a limit"}),
    ):
        if shown.any():
            panel.scatter(np.asarray(across)[shown], np.asarray(up)[shown], zorder=3, **style)  # type: ignore[arg-type]


def _by_trial(panel: Axes, output: Output, trials: Sequence[Trial]) -> tuple[list[Trial], np.ndarray]:
    read = [trial for trial in trials if trial.readings.get(output.name) is not None]
    panel.set_xlabel("trial")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return read, np.array([trial.readings[output.name] for trial in read], float)


def _progress(panel: Axes, objective: Output, trials: Sequence[Trial]) -> None:
    read, values = _by_trial(panel, objective, trials)
    ids = [trial.id for trial in read]
    _readings(panel, read, ids, values.tolist())
    kept = np.where([bool(trial.violations) for trial in read], np.nan, objective.direction * values)
    best = objective.direction * np.fmax.accumulate(kept)
    panel.step(ids, best, where="post", color=GREEN, label="best reading within limits")
    panel.set(
        title="Progress",
        ylabel=f"{objective.name} ({'higher' if objective.direction > 0 else 'lower'} is better)",
    )


def _margins(panel: Axes, output: Output, trials: Sequence[Trial]) -> None:
    read, values = _by_trial(panel, output, trials)
    _readings(panel, read, [trial.id for trial in read], output.margin(values))
    panel.axhline(0, color=RED, linestyle="--", linewidth=1, label="limit")
    for trial in trials:
        if trial.state == "failed":
            panel.axvline(trial.id, color=ORANGE, linestyle=":", label="failed trial")
    broken = sum(output.name in trial.violations for trial in read)
    panel.set(
        title=f"{output.name}, {output.limit_text}: broken {broken} of {len(read)}",
        ylabel="margin to the limit",
    )


def _ticks(axis: Axis, most: int) -> np.ndarray:
    if axis.levels is not None:
        return axis.levels[np.unique(np.linspace(0, len(axis.levels) - 1, most).round().astype(int))]
    return np.geomspace(axis.low, axis.high, most) if axis.log else np.linspace(axis.low, axis.high, most)


def _edges(axis: Axis, ticks: np.ndarray) -> np.ndarray:
    """Of the cells around the ticks."""
    places = np.log10(ticks) if axis.log else ticks
    half = np.diff(places) / 2 if len(places) > 1 else np.array([axis.span / 2])
    edges = np.concatenate(
        [[places[0] - half[0]], places[:-1] + half[: len(places) - 1], [places[-1] + half[-1]]]
    )
    return 10**edges if axis.log else edges


def _label(panel: Axes, side: str, axis: Axis, ticks: np.ndarray) -> None:
    panel.set(**{f"{side}label": axis.name, f"{side}scale": "log" if axis.log else "linear"})
    if axis.is_named:
        panel.set(**{f"{side}ticks": ticks, f"{side}ticklabels": [str(axis.decode(tick)) for tick in ticks]})
    elif axis.log:
        getattr(panel, f"{side}axis").set(major_formatter="{x:g}", minor_formatter="")


def _regions(study: Study, seen: Prediction) -> np.ndarray:
    """Each point's position in `_REGIONS`."""
    regions = np.ones(len(seen.safe), int)
    for output in study._specification.outputs:
        if output.sides:
            regions[output.margin(seen.upper[output.name], seen.lower[output.name]) < 0] = 0
    return np.where(seen.safe, 2, regions)


def _line(panel: Axes, study: Study, axis: Axis, centre: Setting) -> None:
    ticks, name = _ticks(axis, _LINE_POINTS), study._specification.outputs[0].name
    seen = study.predict([centre | {axis.name: axis.decode(tick)} for tick in ticks.tolist()])
    edges, colours, start = _edges(axis, ticks), list(_REGIONS.values()), 0
    for region, run in itertools.groupby(_regions(study, seen)):
        stop = start + len(list(run))
        panel.axvspan(edges[start], edges[stop], color=colours[region], linewidth=0)
        start = stop
    if axis.is_named:
        panel.vlines(ticks, seen.lower[name], seen.upper[name], color=BLACK, alpha=0.3, linewidth=6)
    else:
        panel.fill_between(
            ticks,
            seen.lower[name],
            seen.upper[name],
            color=BLACK,
            alpha=0.15,
            linewidth=0,
            label="confidence bounds",
        )
    panel.plot(ticks, seen.mean[name], "_" if axis.is_named else "-", color=BLACK, label="posterior mean")
    panel.axvline(axis.encode(centre[axis.name], anywhere=True), color=BLACK, linestyle=":", linewidth=1)
    _label(panel, "x", axis, ticks)
    panel.set(title=f"Along {axis.name}", ylabel=name, xlim=(edges[0], edges[-1]))


def _map(
    panel: Axes, study: Study, pair: tuple[Axis, Axis], centre: Setting, trials: Sequence[Trial]
) -> None:
    (first, second), (across, up) = pair, (_ticks(axis, _MAP_POINTS) for axis in pair)
    points = [
        centre | {first.name: first.decode(x), second.name: second.decode(y)}
        for y in up.tolist()
        for x in across.tolist()
    ]
    regions = _regions(study, study.predict(points)).reshape(len(up), len(across))
    colours = ListedColormap(list(_REGIONS.values()))
    panel.pcolormesh(_edges(first, across), _edges(second, up), regions, cmap=colours, vmin=0, vmax=2)
    settings = [trial.params | trial.context for trial in trials]
    xs, ys = ([axis.encode(each[axis.name], anywhere=True) for each in (*settings, centre)] for axis in pair)
    _readings(panel, trials, xs[:-1], ys[:-1])
    panel.scatter(xs[-1], ys[-1], marker="*", s=130, color=BLACK, zorder=4, label="where the slices pass")
    _label(panel, "x", first, across)
    _label(panel, "y", second, up)
    panel.set_title("Safe set" + (" (trials are projected)" if len(centre) > 2 else ""))
