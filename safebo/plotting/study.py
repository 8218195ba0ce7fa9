"""A study at a glance: progress, margins to the limits, and slices of the safe set."""

import contextlib
import itertools
import math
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
from safebo.problem.axis import Axis
from safebo.problem.outputs import Output
from safebo.problem.values import FEW, Setting, describe, refuse_unknown
from safebo.study import Study, Trial, prominence, slices

__all__ = ["plot_study"]

_PANELS_IN_A_ROW, _MOST_MAPPED, _MOST_LABELS = 3, 4, 8
_SHOWN_OF_MANY = 4
_LINE_POINTS, _MAP_POINTS = 200, 64
_REGIONS = dict(zip(slices.REGIONS, ("#F2CBAE", "#F2F2F2", "#A6DDCE"), strict=True))


def plot_study(
    study: Study, *, axes: Sequence[str] | None = None, at: Mapping[str, Any] | None = None
) -> Figure:
    """The objective and each margin by trial, every output along each of `axes`, and maps of the safe set.

    Of more than 12 limits, it shows the four that have the least room where the slices pass.

    Args:
        study: The study.
        axes: Parameters or contexts; by default every parameter or, of more than 12, the four with the
            largest effects. The safe set is mapped over each pair of them. By default, with more than four
            parameters, they are paired off in their order.
        at: Values that the slices pass through. The rest are the best setting's, in the newest context.
    """
    space, trials = study._specification.space, study.trials
    refuse_unknown("parameter", [*(axes or ()), *(at or {})], space.names)
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        raise InputError("The study has no readings to plot yet. Tell or add one first.")
    centre = slices.centre_of(study, complete, at or {})
    outputs, others = prominence.outputs_at(study._service, centre)
    if others:
        outputs = outputs[: sum(bool(each.direction) for each in outputs) + _SHOWN_OF_MANY]
    if axes is None:
        sliced = list(filter(slices.varies, space.parameters))
        if len(sliced) > FEW:
            sliced = prominence.axes_by_effect(sliced, outputs, study.model()).leading[:_SHOWN_OF_MANY]
    else:
        sliced = [space.axes[space.names.index(name)] for name in dict.fromkeys(axes)]
    pairs = list(itertools.combinations(sliced, 2))
    if axes is None and (len(sliced) > _MOST_MAPPED or (others and len(sliced) > 2)):
        pairs = list(zip(sliced[::2], [*sliced[1::2], sliced[0]], strict=False))
    limited = [each for each in outputs if each.sides]
    objectives = [each for each in outputs if each.direction]
    trade_offs = list(itertools.combinations(objectives, 2))
    first_row = len(objectives) + len(trade_offs) + len(limited)
    count = first_row + len(sliced) * len(outputs) + len(pairs)
    # A row holds whole groups of slices, so that each column of them shows one output.
    columns = min(count, len(outputs) * math.ceil(_PANELS_IN_A_ROW / len(outputs)))
    skipped = -first_row % len(outputs)
    # A dollar sign in a name is not mathematics.
    with matplotlib.rc_context({"text.parse_math": False}):
        figure, panels = new_figure(math.ceil((count + skipped) / columns), columns, size=(4.2, 3.0))
        free = iter(panels)
        for output in objectives:
            _progress(next(free), output, complete)
        if trade_offs:
            _fronts([(next(free), *pair) for pair in trade_offs], study, centre, complete)
        for output in limited:
            _margins(next(free), output, trials)
        for panel in itertools.islice(free, skipped):
            panel.remove()
        for axis in sliced:
            _lines([(next(free), each) for each in outputs], study, axis, centre, complete)
        for pair in pairs:
            _map(next(free), study, pair, centre, complete)
        for panel in free:
            panel.remove()
        figure.suptitle(_title(study, centre, sliced, len(outputs)), wrap=True)
        _legend(figure, columns)
    return figure


def _title(study: Study, centre: Setting, sliced: Sequence[Axis], outputs: int) -> str:
    named = centre if len(centre) <= FEW else {axis.name: centre[axis.name] for axis in sliced}
    title = f"Slices pass through {describe(named)}"
    if held := len(centre) - len(named):
        title += f", with {held} more parameters held still"
    if hidden := len(study._specification.outputs) - outputs:
        title += f". The {hidden} outputs that are not shown have more room there"
    return title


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


def _fronts(
    panels: Sequence[tuple[Axes, Output, Output]], study: Study, centre: Setting, trials: Sequence[Trial]
) -> None:
    front = []
    with contextlib.suppress(SafeBOError):
        front = study.front({name: centre[name] for name in study._specification.contexts})
    for panel, *pair in panels:
        read = [trial for trial in trials if all(trial.readings.get(each.name) is not None for each in pair)]
        _readings(panel, read, *([trial.readings[each.name] for trial in read] for each in pair))
        across, up = ([point.mean[each.name] for point in front] for each in pair)
        panel.scatter(across, up, color=GREEN, marker="D", s=10, zorder=4, label="certified front")
        panel.set(title="Trade-off", xlabel=pair[0].name, ylabel=pair[1].name)


def _margins(panel: Axes, output: Output, trials: Sequence[Trial]) -> None:
    read, values = _by_trial(panel, output, trials)
    _readings(panel, read, [trial.id for trial in read], output.margin(values))
    panel.axhline(0, color=RED, linestyle="--", linewidth=1, label="limit")
    for trial in trials:
        if trial.state == "failed" and not trial.retry:
            panel.axvline(trial.id, color=ORANGE, linestyle=":", label="failed trial")
    broken = sum(output.name in trial.violations for trial in read)
    panel.set(
        title=f"{output.name}, {output.limit_text}: broken {broken} of {len(read)}",
        ylabel="margin to the limit",
    )


def _label(panel: Axes, side: str, axis: Axis, ticks: np.ndarray) -> None:
    panel.set(**{f"{side}label": axis.name, f"{side}scale": "log" if axis.log else "linear"})
    if axis.is_named:
        panel.set(**{f"{side}ticks": ticks, f"{side}ticklabels": [str(axis.decode(tick)) for tick in ticks]})
    elif slices.is_listed(axis):
        edges = slices.edges_around(axis, ticks)
        knots = np.array([edges[0], *ticks, edges[-1]])
        places = np.array([-0.5, *range(len(ticks)), len(ticks) - 0.5])
        evenly = (lambda at: np.interp(at, knots, places), lambda at: np.interp(at, places, knots))
        getattr(panel, f"set_{side}scale")("function", functions=evenly)
        labelled = ticks[:: math.ceil(len(ticks) / _MOST_LABELS)]
        panel.set(**{f"{side}ticks": labelled, f"{side}ticklabels": [f"{tick:g}" for tick in labelled]})
        panel.set(**{f"{side}lim": knots[[0, -1]]})
    elif axis.log:
        getattr(panel, f"{side}axis").set(major_formatter="{x:g}", minor_formatter="")


def _settings(trials: Sequence[Trial]) -> list[Setting]:
    return [trial.params | trial.context for trial in trials]


def _lines(
    panels: Sequence[tuple[Axes, Output]], study: Study, axis: Axis, centre: Setting, trials: Sequence[Trial]
) -> None:
    """Each output along one axis, over the colours of the safe set."""
    count = slices.affordable_ticks(_LINE_POINTS, 1, len(study._specification.outputs))
    ((_, ticks),) = slices.grid_through(study, centre, [axis], count, _settings(trials))
    seen, regions = slices.slice_through(study, centre, [(axis, ticks)])
    edges, colours = slices.edges_around(axis, ticks), list(_REGIONS.values())
    starts = np.flatnonzero(np.diff(regions, prepend=-1))
    for panel, output in panels:
        for start, stop in itertools.pairwise([*starts, len(ticks)]):
            panel.axvspan(edges[start], edges[stop], color=colours[regions[start]], linewidth=0)
        lower, mean, upper = (table[output.name] for table in (seen.lower, seen.mean, seen.upper))
        if axis.is_named:
            panel.vlines(ticks, lower, upper, color=BLACK, alpha=0.3, linewidth=6)
        else:
            panel.fill_between(
                ticks, lower, upper, color=BLACK, alpha=0.15, linewidth=0, label="confidence bounds"
            )
        panel.plot(ticks, mean, "_" if axis.is_named else "-", color=BLACK, label="posterior mean")
        for _, limit in output.sides:
            panel.axhline(limit, color=RED, linestyle="--", linewidth=1, label="limit")
        panel.axvline(slices.place(axis, centre[axis.name]), color=BLACK, linestyle=":", linewidth=1)
        _label(panel, "x", axis, ticks)
        panel.set(title=f"{output.name} along {axis.name}", ylabel=output.name, xlim=(edges[0], edges[-1]))


def _map(
    panel: Axes, study: Study, pair: tuple[Axis, Axis], centre: Setting, trials: Sequence[Trial]
) -> None:
    settings = _settings(trials)
    count = slices.affordable_ticks(_MAP_POINTS, 2, len(study._specification.outputs))
    grid = slices.grid_through(study, centre, pair, count, settings)
    regions = slices.slice_through(study, centre, grid).regions.reshape(-1, len(grid[0][1]))
    edges = (slices.edges_around(axis, ticks) for axis, ticks in grid)
    panel.pcolormesh(*edges, regions, cmap=ListedColormap(list(_REGIONS.values())), vmin=0, vmax=2)
    xs, ys = ([slices.place(axis, each[axis.name]) for each in (*settings, centre)] for axis in pair)
    _readings(panel, trials, xs[:-1], ys[:-1])
    panel.scatter(xs[-1], ys[-1], marker="*", s=130, color=BLACK, zorder=4, label="where the slices pass")
    _label(panel, "x", *grid[0])
    _label(panel, "y", *grid[1])
    panel.set_title("Safe set" + (" (trials are projected)" if len(centre) > 2 else ""))
