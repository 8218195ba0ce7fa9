"""Figures for data selection: the gain of each pick, and learning curves by rule."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from safebo.errors import InputError
from safebo.plotting.style import new_figure, new_grid, plot_band, rule_styles
from safebo.selection import RULES, Selection
from safebo.selection.registry import find_rule

__all__ = ["plot_gains", "plot_learning_curves"]

_CROWDED = 10


def plot_gains(selections: Mapping[str, Selection]) -> Figure:
    """Gain against pick, by rule. Each rule has its own panel, since their gains differ in units."""
    if not selections:
        raise InputError("There is nothing to plot. Give a selection by rule, such as {'vtl': selection}.")
    figure, panels = new_grid(len(selections))
    styles = rule_styles(selections)
    for panel, (rule, selection) in zip(panels, selections.items(), strict=True):
        panel.plot(
            np.arange(1, len(selection) + 1), selection.gains, ".-", color=styles[rule]["color"], label=rule
        )
        panel.set(title=rule, xlabel="pick", ylabel="gain")
        panel.set_ylim(bottom=selection.gains.min(initial=0))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return figure


def plot_learning_curves(
    labels: ArrayLike, accuracy: Mapping[str, ArrayLike], hits: Mapping[str, ArrayLike], title: str = ""
) -> Figure:
    """Accuracy on the target classes and the count of picks from them, against the number of labels.

    Each rule has one row per seed. Bands are one standard error, and the legend is sorted by accuracy.
    """
    if not accuracy or set(accuracy) != set(hits):
        raise InputError("accuracy and hits must name the same rules, and at least one.")
    for rule, runs in [*accuracy.items(), *hits.items()]:
        if np.shape(runs)[1:] != np.shape(labels):
            raise InputError(
                f"The curves of {rule} have shape {np.shape(runs)}. "
                f"Give one row per seed, of {np.size(labels)} values."
            )
    ranked = sorted(accuracy, key=lambda rule: -np.asarray(accuracy[rule])[:, -1].mean())
    groups, styles = _groups(ranked), rule_styles(accuracy)
    figure, panels = new_figure(len(groups), columns=2, size=(5.8, 3.8))
    for rules, left, right in zip(groups, panels[::2], panels[1::2], strict=True):
        for rule in rules:
            plot_band(left, labels, accuracy[rule], styles[rule])
            plot_band(right, labels, hits[rule], styles[rule])
        left.set(xlabel="labels", ylabel="accuracy on the target classes")
        left.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        right.set(xlabel="labels", ylabel="picks from the target classes")
        right.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, handlelength=4)
    figure.suptitle(title)
    return figure


def _groups(ranked: list[str]) -> list[list[str]]:
    """Too many rules for one panel are split by kind. The best rule and `random` stand beside each kind."""
    if len(ranked) <= _CROWDED:
        return [ranked]
    references = {ranked[0], "random"}
    undirected = {rule for rule in ranked if rule in RULES and not find_rule(rule).needs_targets}
    kinds = [kind for kind in (set(ranked) - undirected, undirected) if kind - references]
    return [[rule for rule in ranked if rule in kind | references] for kind in kinds]
