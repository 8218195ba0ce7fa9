"""Figures for active ranking."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from safebo.bandit import Runs, roc_curve, scores_of
from safebo.plotting.style import BLACK, new_figure, plot_band, rule_styles

__all__ = ["plot_auc", "plot_labels", "plot_regret", "plot_roc"]

_LEGEND_COLUMN_INCHES = 2.4


def legend_below(figure: Figure, panel: Axes) -> None:
    handles, labels = panel.get_legend_handles_labels()
    columns = int(figure.get_figwidth() / _LEGEND_COLUMN_INCHES)
    rows = max(math.ceil(len(labels) / columns), 1)
    layout = {"ncols": max(math.ceil(len(labels) / rows), 1), "handlelength": 3.5, "frameon": False}
    figure.legend(handles, labels, loc="outside lower center", **layout)


def decimal_ticks(panel: Axes) -> None:
    """On a log scale: 0.02 and 0.05, where matplotlib would label one power of ten or write 2 × 10⁻²."""
    decades = np.ptp(np.log10(panel.get_ylim()))
    if decades > 0.5:
        panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    else:
        panel.yaxis.set_major_locator(MaxNLocator(5))
    panel.yaxis.set_major_formatter("{x:g}")
    panel.yaxis.set_minor_formatter(NullFormatter())


def _nest_lines(panel: Axes) -> None:
    """Draw earlier methods thicker, since methods often coincide: active-rank starts as passive does."""
    lines = [line for line in panel.lines if not str(line.get_label()).startswith("_")]
    for line, width in zip(lines[::-1], np.linspace(1.2, 3.6, len(lines)), strict=True):
        line.set_linewidth(width)


def regret_axes(panel: Axes, quantity: str) -> None:
    """Log scales for what is already drawn."""
    panel.set(xscale="log", xlabel="labels", ylabel=quantity)
    if panel.dataLim.ymin > 1e-3:
        panel.set_yscale("log")
        decimal_ticks(panel)
    else:  # Regret reaches exactly 0, which a plain log scale cannot show.
        panel.set_yscale("symlog", linthresh=1e-3, linscale=0.4)
        panel.set_ylim(-1e-4, 1.5 * max(panel.dataLim.ymax, 1e-3))
        panel.yaxis.set_major_formatter("{x:g}")
    panel.xaxis.set_major_locator(LogLocator(subs=(1, 3) if np.ptp(np.log10(panel.get_xlim())) < 3 else (1,)))
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.xaxis.set_minor_formatter(NullFormatter())


def plot_regret(runs: Mapping[str, Runs], epsilon: float | None = None) -> Figure:
    """Mean regret and certificate against labels, from runs with checkpoints. A dot marks the mean stop."""
    figure, panels = new_figure(1, 2, size=(5.2, 4.2))
    finished = [run.labels.max() for run in runs.values() if (run.status == "finished").all()]
    horizon = 3 * max(finished, default=np.inf)
    for run, style in zip(runs.values(), rule_styles(runs).values(), strict=True):
        stop = run.labels.mean()
        shown = run.checkpoints < min(stop, horizon)
        for panel, curve, final in zip(
            panels, (run.regret_curve, run.certificate_curve), (run.regret, run.certificate), strict=True
        ):
            if stop > horizon:
                plot_band(panel, run.checkpoints[shown], curve[:, shown], style)
                continue
            plot_band(
                panel, [*run.checkpoints[shown], stop], np.column_stack([curve[:, shown], final]), style
            )
            if (run.status == "finished").all():
                panel.plot(stop, final.mean(), "o", color=style["color"])
    for panel, quantity in zip(panels, ("true regret d∞", "certified bound on d∞"), strict=True):
        _nest_lines(panel)
        if epsilon is not None:
            panel.axhline(epsilon, color=BLACK, linewidth=0.8, linestyle=":", label=f"ε = {epsilon:g}")
        regret_axes(panel, quantity)
    legend_below(figure, panels[0])
    return figure


def plot_roc(runs: Mapping[str, Runs], rates: ArrayLike, weights: ArrayLike | None = None) -> Figure:
    """The final ROC curve of each method's median run, and its gap to the best curve."""
    figure, (curves, gaps) = new_figure(1, 2, size=(5.2, 4.2))
    best = roc_curve(rates, rates, weights)
    for run, style in zip(runs.values(), rule_styles(runs).values(), strict=True):
        median = np.argsort(run.regret)[len(run.regret) // 2]
        own = roc_curve(scores_of(run.ranking[median]), rates, weights)
        curves.plot(*own, **style)
        corners = np.union1d(own.false_positive_rate, best.false_positive_rate)
        gaps.plot(corners, np.interp(corners, *best) - np.interp(corners, *own), **style)
    _nest_lines(curves)
    _nest_lines(gaps)
    curves.plot(*best, color=BLACK, linewidth=7, alpha=0.15, zorder=1, label="best possible")
    curves.set(xlabel="false positive rate", ylabel="true positive rate")
    gaps.set(xlabel="false positive rate", ylabel="gap to the best curve")
    gaps.set_ylim(top=max(gaps.get_ylim()[1], 1e-3))
    legend_below(figure, curves)
    return figure


def plot_auc(labels: ArrayLike, areas: Mapping[str, ArrayLike]) -> Figure:
    """Held-out AUC against the number of `labels`. Each method's `areas` have one row per seed."""
    figure, (panel,) = new_figure()
    for curves, style in zip(areas.values(), rule_styles(areas).values(), strict=True):
        plot_band(panel, labels, curves, style)
    panel.set(xlabel="labels", ylabel="held-out AUC")
    panel.legend(frameon=False, loc="lower right")
    return figure


def draw_labels(panel: Axes, counts: Mapping[str, np.ndarray], rates: ArrayLike) -> None:
    """Each method's share of labels by cell, from its mean `counts`."""
    order = np.argsort(np.asarray(rates), kind="stable")
    for mean, style in zip(counts.values(), rule_styles(counts).values(), strict=True):
        panel.plot(mean[order] / max(mean.sum(), 1), drawstyle="steps-mid", **style)
    panel.set(xlabel="cells, by rising rate", ylabel="share of the method's labels")
    panel.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    if any(mean.any() for mean in counts.values()):
        panel.set_yscale("log")
        # Cells that a method has abandoned leave the panel, so as not to flatten the other methods.
        shares = np.concatenate([np.asarray(line.get_ydata()) for line in panel.lines])
        panel.set_ylim(shares[shares > 1e-3 / len(order)].min() / 1.3, shares.max() * 1.3)
        decimal_ticks(panel)
    _nest_lines(panel)


def plot_labels(runs: Mapping[str, Runs], rates: ArrayLike) -> Figure:
    """Where the labels went, beside the cells' rates."""
    figure, (truth, spent) = new_figure(1, 2, size=(5.2, 4.2))
    truth.plot(np.sort(np.asarray(rates)), ".", color=BLACK)
    truth.set(xlabel="cells, by rising rate", ylabel="rate of positives")
    truth.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    draw_labels(spent, {name: run.counts.mean(axis=0) for name, run in runs.items()}, rates)
    legend_below(figure, spent)
    return figure
