"""Curves over the rounds of a sweep: each rule's mean over seeds, with a band of one standard error."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from safebo.errors import InputError
from safebo.experiments import Results, Run
from safebo.plotting.style import BLACK, new_figure, new_grid, plot_band, rule_styles

_SIZE = (6.4, 4.0)
_LEGEND_LINE_INCHES, _LEGEND_LETTER_INCHES = 0.22, 0.08


def first_rule(results: Results) -> str:
    """Refuses results that have none."""
    if not results.rules:
        raise InputError("These results hold no runs yet, so there is nothing to draw.")
    return results.rules[0]


def _draw(panel: Axes, results: Results, curves: Callable[[Run], np.ndarray], label: str) -> None:
    """`curves` gives one row per seed, from round 0 on. NaN is a value that was not measured."""
    first_rule(results)
    for rule, style in rule_styles(results.rules).items():
        runs = curves(results[rule])
        plot_band(panel, np.arange(runs.shape[1]), runs, style)
    panel.set(xlabel="round", ylabel=label, xlim=(0, results.settings["rounds"]))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6, steps=[1, 2, 5, 10]))


def _labelled(results: Results, label: str) -> str:
    """A rule that ran under another certificate or β must not pass for the published one."""
    changes = results.changes(label) if label in results.rules else ""
    return label if changes in label else f"{label} ({changes})"


def _finish(figure: Figure, results: Results, notes: dict[str, str] | None = None) -> Figure:
    entries = {
        _labelled(results, label) + (notes or {}).get(label, ""): line
        for panel in figure.axes
        for line in panel.lines
        for label in [str(line.get_label())]
    }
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
    return figure


def _troubles(results: Results) -> dict[str, str]:
    """A rule must not look good in a figure that hides how it got there."""
    notes = {}
    for row in results.overview():
        failed = row["seeds"] - row["statuses"].get("ok", 0)
        counts = {"violations": row["violations"], "failed runs": failed}
        notes[row["rule"]] = "".join(f"\n({name}: {count})" for name, count in counts.items() if count)
    return notes


def plot_regret(results: Results, *, log: bool = False) -> Figure:
    """Simple regret by round. The legend counts the violations and failed runs of any rule that has them."""
    if results.problem["objective"] is None:
        raise InputError(f"Task {results.task!r} has no objective, and so no regret. Use plot_metrics.")
    figure, (panel,) = new_figure(size=_SIZE)
    _draw(panel, results, lambda runs: np.column_stack([runs.first_regret, runs.regret]), "simple regret")
    if log and panel.dataLim.ymax > 0:
        panel.set_yscale("log")
    elif panel.get_ylim()[0] > 0:
        panel.set_ylim(bottom=0)
    return _finish(figure, results, _troubles(results))


def plot_violations(results: Results) -> Figure:
    """How many of a run's queries have broken a limit so far. The legend gives the totals over all seeds."""
    figure, (panel,) = new_figure(size=_SIZE)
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
    return _finish(figure, results, {row["rule"]: f": {row['violations']} in all" for row in rows})


def plot_safe_size(results: Results) -> Figure:
    """The growth of the safe set. On a box, it counts the round's candidates."""
    figure, (panel,) = new_figure(size=_SIZE)
    _draw(
        panel,
        results,
        lambda runs: np.column_stack([runs.first_safe_size, runs.safe_size]),
        "points certified safe",
    )
    panel.set_ylim(bottom=0)
    return _finish(figure, results, _troubles(results))


def plot_metrics(results: Results) -> Figure:
    """A panel for each of the task's own metrics, with the limit that the task states for it."""
    names = list(results[first_rule(results)].metrics)
    if not names:
        raise InputError(f"Task {results.task!r} has no metrics of its own. Use plot_regret.")
    figure, panels = new_grid(len(names))
    for name, panel in zip(names, panels, strict=True):

        def curves(runs: Run, name: str = name) -> np.ndarray:
            return np.pad(np.asarray(runs.metrics[name]), ((0, 0), (1, 0)), constant_values=np.nan)

        _draw(panel, results, curves, name.replace("_", " "))
        reference = results.problem["references"].get(name)
        values = np.concatenate([np.asarray(line.get_ydata()) for line in panel.lines])
        if len(values) and 0 < 20 * values.min() < values.max():
            panel.set_yscale("log")
        if reference is not None and (reference > 0 or panel.get_yscale() != "log"):
            panel.axhline(reference, color=BLACK, linewidth=0.8, linestyle=(0, (6, 3)), label="reference")
    return _finish(figure, results, _troubles(results))
