"""Curves over the rounds of a sweep: each rule's mean over seeds, with a band of one standard error."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from safebo._checks import check_positive
from safebo.errors import InputError, unknown_name
from safebo.experiments import Results, Run
from safebo.plotting.style import BLACK, new_figure, new_grid, plot_band, rule_styles

_SIZE = (6.4, 4.0)
_LEGEND_LINE_INCHES, _LEGEND_LETTER_INCHES = 0.22, 0.08
_PRINT_POINTS, _PRINT_LETTER_INCHES, _PRINT_HANDLE_INCHES = 8, 0.062, 0.55


def first_rule(results: Results) -> str:
    """Refuses results that have none."""
    if not results.rules:
        raise InputError("These results hold no runs yet, so there is nothing to draw.")
    return results.rules[0]


def _from_round_one(curves: Any) -> np.ndarray:
    return np.pad(np.asarray(curves), ((0, 0), (1, 0)), constant_values=np.nan)


def _draw(panel: Axes, results: Results, curves: Callable[[Run], np.ndarray], label: str) -> None:
    """`curves` gives one row per seed, from round 0 on. NaN is a value that was not measured."""
    first_rule(results)
    for rule, style in rule_styles(results.rules).items():
        runs = curves(results[rule])
        plot_band(panel, np.arange(runs.shape[1]), runs, style)
    panel.set(xlabel="round", ylabel=label, xlim=(0, results.settings["rounds"]))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6, steps=[1, 2, 5, 10]))


def _label(results: Results, rule: str) -> str:
    """A rule that ran under another certificate or β must not pass for the published one."""
    changes = results.changes(rule) if rule in results.rules else ""
    return rule if changes in rule else f"{rule} ({changes})"


def _troubles(results: Results) -> dict[str, str]:
    """A rule must not look good in a figure that hides how it got there."""
    notes = {}
    for row in results.overview():
        failed = row["seeds"] - row["statuses"].get("ok", 0)
        counts = {"violations": row["violations"], "failed runs": failed}
        notes[row["rule"]] = "".join(f"\n({name}: {count})" for name, count in counts.items() if count)
    return notes


def _legend_entries(panels: Sequence[Axes], results: Results, notes: dict[str, str]) -> dict[str, Line2D]:
    lines = {str(line.get_label()): line for panel in panels for line in panel.lines}
    return {
        (_label(results, name) + notes.get(name, "")).replace("$", r"\$"): line
        for name, line in lines.items()
        if name in results.rules or not name.startswith("_")
    }


def _finish_for_screen(figure: Figure, results: Results, entries: dict[str, Line2D]) -> None:
    figure.legend(entries.values(), entries.keys(), loc="outside right center", frameon=False, handlelength=4)
    # The figure grows with its legend, which would otherwise run off the page or squeeze the panels.
    width, height = figure.get_size_inches()
    lines = [line for label in entries for line in label.splitlines()]
    needed = _LEGEND_LINE_INCHES * len(lines) + 0.8
    extra = _LEGEND_LETTER_INCHES * max(map(len, lines)) + min(max(needed - height, 0), 3)
    figure.set_size_inches(width + extra, max(height, needed))
    counts = sorted({len(seeds) for seeds in results.seeds.values()})
    seeds = f"{counts[0]}" if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    spread = "one seed" if counts == [1] else f"mean ± standard error over {seeds} seeds"
    figure.suptitle(f"{results.task}: {spread}", fontsize="medium")


def _finish_for_print(figure: Figure, entries: dict[str, Line2D], width_cm: float) -> None:
    """Exactly that wide, with 8-point text, the legend below, and no title: a paper has a caption."""
    check_positive("width_cm", width_cm)
    width, labels = width_cm / 2.54, [label.replace("\n", " ") for label in entries]
    for panel in figure.axes:
        panel.tick_params(which="both", labelsize=_PRINT_POINTS)
        if panel.get_yscale() == "linear":
            # Ticks that follow the panel's size can widen after the layout is fixed, and cut the label off.
            panel.yaxis.set_major_locator(MaxNLocator(nbins=5, steps=[1, 2, 5, 10]))
        for axis in (panel.xaxis, panel.yaxis):
            axis.label.set_fontsize(_PRINT_POINTS)
            axis.get_offset_text().set_fontsize(_PRINT_POINTS)
        for line in panel.lines:
            line.set(linewidth=min(line.get_linewidth(), 1.1), markersize=3.5)
    letters = max(int((width - _PRINT_HANDLE_INCHES) / _PRINT_LETTER_INCHES), 10)
    labels = [textwrap.fill(label, letters) for label in labels]
    longest = max(len(line) for label in labels for line in label.splitlines())
    columns = max(1, int(width / (_PRINT_HANDLE_INCHES + _PRINT_LETTER_INCHES * longest)))
    legend = figure.legend(
        entries.values(),
        labels,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        fontsize=_PRINT_POINTS,
        handlelength=2.8,
        columnspacing=1.0,
        labelspacing=0.3,
    )
    grid = figure.axes[0].get_gridspec()
    assert grid is not None
    panels_height = max(0.62 * width / grid.ncols, 1.5) * grid.nrows
    figure.set_size_inches(width, panels_height + legend.get_window_extent().height / figure.dpi)


def _panel(ax: Axes | None, width_cm: float | None) -> Axes:
    if ax is not None and width_cm is not None:
        raise InputError("Give ax or width_cm, not both: your own figure has its own width.")
    return new_figure(size=_SIZE)[1][0] if ax is None else ax


def _finish(
    panels: Sequence[Axes], results: Results, notes: dict[str, str], ax: Axes | None, width_cm: float | None
) -> Figure:
    figure, entries = panels[0].figure.figure, _legend_entries(panels, results, notes)
    assert isinstance(figure, Figure)
    if ax is not None:
        ax.legend(entries.values(), entries.keys(), frameon=False, fontsize="small", handlelength=3)
    elif width_cm is not None:
        _finish_for_print(figure, entries, width_cm)
    else:
        _finish_for_screen(figure, results, entries)
    return figure


def has_regret(results: Results) -> bool:
    """Whether `plot_regret` has anything to show."""
    if "objectives" in results.problem:
        return not all(np.isnan(results[rule].regret).all() for rule in results.rules)
    return results.problem["objective"] is not None


def _require_regret(results: Results) -> None:
    if results.problem["objective"] is None:
        raise InputError(f"Task {results.task!r} has no objective, and so no regret. Use plot_metrics.")
    if not has_regret(results):
        raise InputError(
            f"Task {results.task!r} has no hypervolume regret. State the worst value of every objective and "
            "the optimum, or use plot_metrics."
        )


def plot_regret(
    results: Results, *, log: bool = False, ax: Axes | None = None, width_cm: float | None = None
) -> Figure:
    """Simple regret by round, or hypervolume regret with several objectives.

    The legend counts the violations and failed runs of any rule that has them.
    Where the task states no optimum, it shows the recommendation's true value instead.

    Args:
        log: Whether the vertical axis is logarithmic.
        ax: Your own axes to draw in. Their figure is left as it is.
        width_cm: Lay the figure out for print at this width, such as 8.5 for a column.
    """
    _require_regret(results)
    panel, objective = _panel(ax, width_cm), results.problem["objective"]

    def values(runs: Any) -> np.ndarray:
        return _from_round_one(runs.recommended_values[..., objective])

    every, has_front = [results[rule] for rule in results.rules], "objectives" in results.problem
    if not has_front and all(
        np.isnan(runs.regret).all() and runs.recommended_values is not None for runs in every
    ):
        _draw(panel, results, values, "objective at the recommendation")
        return _finish([panel], results, _troubles(results), ax, width_cm)
    _draw(
        panel,
        results,
        lambda runs: np.column_stack([runs.first_regret, runs.regret]),
        "hypervolume regret" if has_front else "simple regret",
    )
    if log and panel.dataLim.ymax > 0:
        panel.set_yscale("log")
    elif panel.get_ylim()[0] > 0:
        panel.set_ylim(bottom=0)
    return _finish([panel], results, _troubles(results), ax, width_cm)


def plot_cumulative_regret(
    results: Results, *, ax: Axes | None = None, width_cm: float | None = None
) -> Figure:
    """The regret of the queries, summed so far. `ax` and `width_cm` are as in `plot_regret`."""
    _require_regret(results)
    panel = _panel(ax, width_cm)
    _draw(panel, results, lambda runs: _from_round_one(runs.cumulative_regret), "cumulative regret")
    return _finish([panel], results, _troubles(results), ax, width_cm)


def plot_violations(results: Results, *, ax: Axes | None = None, width_cm: float | None = None) -> Figure:
    """How many of a run's queries have broken a limit so far. The legend gives the totals over all seeds."""
    panel = _panel(ax, width_cm)
    _draw(
        panel,
        results,
        lambda runs: np.pad(np.asarray(runs.violated).sum(axis=2).cumsum(axis=1), ((0, 0), (1, 0))),
        "violations per run so far",
    )
    rows = results.overview()
    if not any(row["violations"] for row in rows):
        panel.set_ylim(-0.05, 1)
        panel.text(0.5, 0.5, "no query broke a limit", ha="center", transform=panel.transAxes)
    notes = {row["rule"]: f": {row['violations']} in all" for row in rows}
    return _finish([panel], results, notes, ax, width_cm)


def plot_safe_size(results: Results, *, ax: Axes | None = None, width_cm: float | None = None) -> Figure:
    """The growth of the safe set. On a box, it counts the round's candidates."""
    panel = _panel(ax, width_cm)
    _draw(
        panel,
        results,
        lambda runs: np.column_stack([runs.first_safe_size, runs.safe_size]),
        "points certified safe",
    )
    panel.set_ylim(bottom=0)
    return _finish([panel], results, _troubles(results), ax, width_cm)


def plot_metrics(
    results: Results, metric: str | None = None, *, ax: Axes | None = None, width_cm: float | None = None
) -> Figure:
    """A panel for each of the task's own metrics, or for one, with the limit that the task states for it."""
    names = list(results[first_rule(results)].metrics)
    if not names:
        raise InputError(f"Task {results.task!r} has no metrics of its own. Use plot_regret.")
    if metric is not None and metric not in names:
        raise unknown_name("metric", metric, names)
    names = names if metric is None else [metric]
    if ax is not None and len(names) > 1:
        raise InputError(f"ax has room for one metric. Name one of: {', '.join(names)}.")
    panels = new_grid(len(names))[1] if ax is None else [_panel(ax, width_cm)]
    for name, panel in zip(names, panels, strict=True):

        def curves(runs: Run, name: str = name) -> np.ndarray:
            return _from_round_one(runs.metrics[name])

        _draw(panel, results, curves, name.replace("_", " "))
        reference = results.problem["references"].get(name)
        values = np.concatenate([np.asarray(line.get_ydata()) for line in panel.lines])
        if len(values) and 0 < 20 * values.min() < values.max():
            panel.set_yscale("log")
        if reference is not None and (reference > 0 or panel.get_yscale() != "log"):
            panel.axhline(reference, color=BLACK, linewidth=0.8, linestyle=(0, (6, 3)), label="reference")
    return _finish(panels, results, _troubles(results), ax, width_cm)
