"""Figures. This is the only part of safebo that imports matplotlib."""

from safebo.plotting.curves import (
    plot_cumulative_regret,
    plot_metrics,
    plot_regret,
    plot_safe_size,
    plot_violations,
)
from safebo.plotting.flight import plot_tuned_flight
from safebo.plotting.report import save_figures
from safebo.plotting.sets import plot_run, plot_sets
from safebo.plotting.trials import plot_trials

__all__ = [
    "plot_cumulative_regret",
    "plot_metrics",
    "plot_regret",
    "plot_run",
    "plot_safe_size",
    "plot_sets",
    "plot_trials",
    "plot_tuned_flight",
    "plot_violations",
    "save_figures",
]
