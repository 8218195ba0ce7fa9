"""Pictures of a run's last posterior and safe sets, in one and two dimensions."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from safebo.errors import InputError
from safebo.experiments import Results, Run
from safebo.experiments.plan import describe_problem
from safebo.plotting.curves import first_rule
from safebo.plotting.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY
from safebo.tasks import Task

_RULED_OUT, _UNDECIDED = "#F2F2F2", "#F5DFA8"
# A stated height spares matplotlib measuring every tick label to find one.
_TITLE: dict[str, Any] = {"fontsize": "medium", "y": 1.0}
_MARKS: dict[str, dict[str, Any]] = {
    "query": {"marker": ".", "color": BLACK, "markersize": 4},
    "violation": {"marker": "x", "color": RED, "markersize": 7, "markeredgewidth": 1.8},
    "safe seed": {"marker": "s", "color": "white", "markeredgecolor": BLACK, "markersize": 5},
    "recommendation": {"marker": "*", "color": ORANGE, "markeredgecolor": BLACK, "markersize": 13},
}


def plot_sets(results: Results, rule: str | None = None, seed: int | None = None) -> Figure:
    """The last posterior and safe sets of one run of a sweep; by default, the first rule's first."""
    rule = first_rule(results) if rule is None else rule
    return _plot(results.run(rule, seed), results.problem, f"{rule} on {results.task}, after")


def plot_run(run: Run, task: Task) -> Figure:
    """The last posterior and safe sets of a run that `simulate` returned."""
    return _plot(jax.device_get(run), describe_problem(task), "After")


def _plot(run: Any, problem: Mapping[str, Any], title: str) -> Figure:
    if run.picture is None:
        raise InputError(
            "This run has no picture. Pictures need a finite domain of one or two dimensions and at most "
            "40,000 points, and a sweep keeps those of its first `pictures` seeds."
        )
    figure, extras = (_plot_line if run.picture.points.shape[1] == 1 else _plot_plane)(run, problem)
    lines = {str(line.get_label()): line for panel in figure.axes for line in panel.lines}
    handles = [*extras, *(line for label, line in lines.items() if not label.startswith("_"))]
    figure.legend(
        handles=handles,
        loc="outside lower center" if figure.get_layout_engine() else "lower center",
        ncols=min(len(handles), 5),
        frameon=False,
        fontsize="small",
    )
    figure.suptitle(f"{title} {len(run.queries)} rounds; violations: {run.violated.sum()}", fontsize="medium")
    return figure


def role_of(output: int, problem: Mapping[str, Any]) -> str:
    roles = ["objective"] * (output in problem.get("objectives", [problem["objective"]]))
    roles += ["constraint"] * any(output == limited for limited, _, _ in problem["limits"])
    return f"output {output}" + (f" ({', '.join(roles)})" if roles else "")


def _marked_points(run: Any) -> dict[str, np.ndarray]:
    groups = (run.queries[~run.violated], run.queries[run.violated], run.seeds, run.recommendations[-1:])
    known = {name: rows[np.isfinite(rows).all(axis=1)] for name, rows in zip(_MARKS, groups, strict=True)}
    return {name: rows for name, rows in known.items() if len(rows)}


def _plot_line(run: Any, problem: Mapping[str, Any]) -> tuple[Figure, list[Artist]]:
    picture, outputs = run.picture, len(run.picture.truth)
    order = picture.points[:, 0].argsort()
    x = picture.points[order, 0]
    figure = Figure(figsize=(8.0, 2.2 + 2.6 * outputs), layout="constrained")
    *panels, strip = figure.subplots(outputs + 1, sharex=True, height_ratios=[2.6] * outputs + [1])
    for output, panel in enumerate(panels):
        truth, mean = picture.truth[output, order], picture.mean[output, order]
        panel.fill_between(
            x, picture.lower[output, order], picture.upper[output, order], color=SKY, alpha=0.35, linewidth=0
        )
        panel.plot(x, truth, color=BLACK, linewidth=1, label="truth")
        panel.plot(x, mean, color=BLUE, linestyle="--", label="posterior mean")
        for limited, _, threshold in problem["limits"]:
            if limited == output:
                panel.axhline(threshold, color=RED, linestyle=":", label="limit")
        for name, rows in _marked_points(run).items():
            panel.plot(rows[:, 0], np.interp(rows[:, 0], x, truth), linestyle="", label=name, **_MARKS[name])
        # Far from the readings, the bounds would dwarf the function.
        shown = np.concatenate([truth, mean])
        shown = shown[np.isfinite(shown)]
        if len(shown) and (margin := 0.4 * np.ptp(shown)):
            panel.set_ylim(shown.min() - margin, shown.max() + margin)
        panel.set_ylabel(role_of(output, problem), fontsize="small")
    sets = {
        "targets": (picture.targets, PINK),
        "certified safe": (picture.safe, GREEN),
        "possibly safe": (picture.maybe_safe, ORANGE),
        "truly safe": (picture.truly_safe, GREY),
    }
    for row, (members, colour) in enumerate(sets.values()):
        edges = np.concatenate([x[:1], (x[1:] + x[:-1]) / 2, x[-1:]])
        strip.stairs(
            row - 0.35 + 0.7 * members[order],
            edges,
            baseline=row - 0.35,
            fill=True,
            color=colour,
            linewidth=0,
        )
    strip.set_yticks(range(len(sets)), list(sets), fontsize="small")
    strip.set(xlabel="x", ylim=(-0.6, len(sets) - 0.4))
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, [Patch(color=SKY, alpha=0.35, label="confidence bounds")]


class _Plane:
    """Draws values at points of a plane: as an image where they form a grid, and as dots otherwise."""

    def __init__(self, points: np.ndarray) -> None:
        self._points = points
        (self._x, self._column), (self._y, self._row) = (
            np.unique(axis, return_inverse=True) for axis in points.T
        )
        self.is_grid = len(self._x) * len(self._y) == len(points) and min(len(self._x), len(self._y)) > 1

    def _image(self, values: np.ndarray) -> np.ndarray:
        image = np.full((len(self._y), len(self._x)), np.nan)
        image[self._row, self._column] = values
        return image

    def _dots(self, panel: Axes, members: np.ndarray | slice, **style: Any) -> Artist:
        return panel.scatter(self._points[members, 0], self._points[members, 1], **style)

    def fill(self, panel: Axes, values: np.ndarray, **style: Any) -> Any:
        if self.is_grid:
            return panel.pcolormesh(self._x, self._y, self._image(values), shading="nearest", **style)
        return self._dots(panel, slice(None), c=values, s=45, linewidths=0, **style)

    def outline(self, panel: Axes, members: np.ndarray, colour: str, label: str) -> list[Artist]:
        """Outline a set, and return its entry for the legend; none if it has no edge."""
        if members.all() or not members.any():
            return []
        if self.is_grid:
            panel.contour(self._x, self._y, self._image(members), [0.5], colors=colour, linewidths=1.4)
            return [Line2D([], [], color=colour, label=label)]
        return [self._dots(panel, members, s=70, facecolors="none", edgecolors=colour, label=label)]

    def hatch(self, panel: Axes, members: np.ndarray, colour: str, label: str) -> list[Artist]:
        """For a set whose outline alone would not tell inside from outside."""
        if not members.any():
            return []
        if not self.is_grid:
            return [self._dots(panel, members, s=25, marker="+", color=colour, linewidths=0.6, label=label)]
        region = panel.contourf(
            self._x, self._y, self._image(members), [0.5, 1.5], colors="none", hatches=["//"]
        )
        region.set(edgecolor=(colour, 0.6), linewidth=0.6)
        return [Patch(facecolor="none", edgecolor=colour, hatch="////", label=label)]


def _plane_panels(columns: int) -> tuple[Figure, list[Axes]]:
    """Two rows of panels, with room for a colour bar beside each.

    They are placed by hand, since an automatic layout takes longer than the runs that it shows.
    """
    side, column_width, row_height, left, bottom = 2.8, 4.5, 3.65, 0.8, 1.1  # In inches.
    width, height = column_width * columns, 2 * row_height + 1.0
    figure = Figure(figsize=(width, height))
    corners = [
        ((left + column * column_width) / width, (bottom + row * row_height) / height)
        for row in (1, 0)
        for column in range(columns)
    ]
    panels = [figure.add_axes((x, y, side / width, side / height)) for x, y in corners]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _plot_plane(run: Any, problem: Mapping[str, Any]) -> tuple[Figure, list[Artist]]:
    picture, plane = run.picture, _Plane(run.picture.points)
    outputs = len(picture.truth)
    figure, panels = _plane_panels(outputs + 1)
    (*means, sets), (*widths, truth) = panels[: outputs + 1], panels[outputs + 1 :]

    def paint(panel: Axes, values: np.ndarray, colours: str) -> None:
        place = panel.get_position()
        bar = figure.add_axes((place.x1 + 0.04 * place.width, place.y0, 0.05 * place.width, place.height))
        figure.colorbar(plane.fill(panel, values, cmap=colours), cax=bar)

    for output, (mean, width) in enumerate(zip(means, widths, strict=True)):
        paint(mean, picture.mean[output], "viridis")
        mean.set_title(f"posterior mean: {role_of(output, problem)}", **_TITLE)
        paint(width, picture.upper[output] - picture.lower[output], "cividis")
        width.set_title(f"width of the bounds: output {output}", **_TITLE)
    shown = problem["objective"] or 0
    paint(truth, picture.truth[shown], "viridis")
    truth.set_title(f"truth: {role_of(shown, problem)}", **_TITLE)
    plane.outline(truth, picture.truly_safe, RED, "truly safe")

    kinds = {"ruled out": _RULED_OUT, "undecided": _UNDECIDED, "certified safe": "#7FCEB9"}
    kind = np.where(picture.safe, 2, picture.maybe_safe.astype(int))
    plane.fill(sets, kind, cmap=ListedColormap(list(kinds.values())), vmin=-0.5, vmax=2.5)
    sets.set_title("sets and queries", **_TITLE)
    handles: list[Artist] = [
        Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in kinds.items()
    ]
    handles += plane.outline(sets, picture.truly_safe, RED, "truly safe")
    handles += plane.hatch(sets, picture.targets, BLUE, "targets")
    for name, rows in _marked_points(run).items():
        sets.plot(*rows.T, linestyle="", label=name, **_MARKS[name])
    for panel in panels:
        panel.set(xlabel="x₁", ylabel="x₂")
    return figure, handles
