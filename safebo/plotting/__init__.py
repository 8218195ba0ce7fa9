"""Figures. This is the only part of safebo that imports matplotlib."""

from safebo.plotting.curves import plot_metrics, plot_regret, plot_safe_size, plot_violations
from safebo.plotting.flight import plot_tuned_flight
from safebo.plotting.report import save_figures
from safebo.plotting.sets import plot_run, plot_sets

__all__ = [
    "plot_metrics",
    "plot_regret",
    "plot_run",
    "plot_safe_size",
    "plot_sets",
    "plot_tuned_flight",
    "plot_violations",
    "save_figures",
]
