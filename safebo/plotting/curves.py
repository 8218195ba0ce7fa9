"""Curves over the rounds of a sweep: each rule's mean over seeds, with a band of one standard error."""

import math
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from safebo.errors import InputError
from safebo.experiments import Results, Run
from safebo.experiments.results import mean_and_error
from safebo.plotting.style import BLACK, GREY, OLIVE, new_figure, rule_style

_SIZE = (7.0, 4.0)
_SPARE_STYLES = [(colour, line) for line in ("--", "-.", ":", "-") for colour in (OLIVE, BLACK, GREY)]


def _styles(results: Results) -> dict[str, dict[str, object]]:
    """The rules' usual styles, except that users' own rules must not look alike."""
    styles = {rule: rule_style(rule) for rule in results.rules}
    taken: list[tuple[str, str]] = []
    for style in styles.values():
        look = (style["color"], style["linestyle"])
        if look in taken:
            look = next((spare for spare in _SPARE_STYLES if spare not in taken), look)
        style["color"], style["linestyle"] = look
        taken.append(look)
    return styles


def _draw(panel: Axes, results: Results, curves: Callable[[Run], np.ndarray], label: str) -> None:
    """`curves` gives one row per seed, from round 0 on. NaN is a value that was not measured."""
    if not results.rules:
        raise InputError("These results hold no runs yet, so there is nothing to draw.")
    for rule, style in _styles(results).items():
        mean, error = mean_and_error(curves(results[rule]))
        (rounds,) = np.isfinite(mean).nonzero()
        mean, error = mean[rounds], np.nan_to_num(error[rounds])
        panel.plot(rounds, mean, marker="o" if len(rounds) == 1 else None, **style)  # type: ignore[arg-type]
        panel.fill_between(rounds, mean - error, mean + error, color=style["color"], alpha=0.15, linewidth=0)
    panel.set(xlabel="round", ylabel=label, xlim=(0, results.settings["rounds"]))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=6, steps=[1, 2, 5, 10]))


def _finish(figure: Figure, results: Results, notes: dict[str, str] | None = None) -> Figure:
    entries = {
        label + (notes or {}).get(label, ""): line
        for panel in figure.axes
        for line in panel.lines
        for label in [str(line.get_label())]
    }
    figure.legend(entries.values(), entries.keys(), loc="outside right center", frameon=False)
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
    if log:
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
    names = list(results[results.rules[0]].metrics) if results.rules else []
    if not names:
        raise InputError(f"Task {results.task!r} has no metrics of its own. Use plot_regret.")
    columns = min(len(names), 3)
    figure, panels = new_figure(math.ceil(len(names) / columns), columns, size=(4.0 + 2.5 / columns, 3.8))
    for name, panel in zip(names, panels, strict=False):

        def curves(runs: Run, name: str = name) -> np.ndarray:
            return np.pad(np.asarray(runs.metrics[name]), ((0, 0), (1, 0)), constant_values=np.nan)

        _draw(panel, results, curves, name.replace("_", " "))
        reference = results.problem["references"].get(name)
        values = np.concatenate([np.asarray(line.get_ydata()) for line in panel.lines])
        if len(values) and 0 < 20 * values.min() < values.max():
            panel.set_yscale("log")
        if reference is not None and (reference > 0 or panel.get_yscale() != "log"):
            panel.axhline(reference, color=BLACK, linewidth=0.8, linestyle=(0, (6, 3)), label="reference")
    for panel in panels[len(names) :]:
        panel.remove()
    return _finish(figure, results, _troubles(results))
