"""Every figure that suits a sweep's results, as files."""

import os
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from safebo.errors import StorageError
from safebo.experiments import Results
from safebo.experiments.folder import file_name
from safebo.plotting.curves import plot_metrics, plot_regret, plot_safe_size, plot_violations
from safebo.plotting.flight import has_flights, plot_tuned_flight
from safebo.plotting.sets import plot_sets
from safebo.plotting.style import save_figure
from safebo.plotting.trials import plot_trials


def _figures(results: Results) -> Iterator[tuple[str, Figure]]:
    if results.problem["objective"] is not None:
        yield "regret", plot_regret(results)
    if results.problem["limits"]:
        yield "violations", plot_violations(results)
        yield "safe-set", plot_safe_size(results)
    if any(results[rule].metrics for rule in results.rules):
        yield "metrics", plot_metrics(results)
    if has_flights(results):
        yield "flight", plot_tuned_flight(results)
    for rule in results.rules:
        if results.run(rule).picture is not None:
            yield f"sets-{file_name(rule)}", plot_sets(results, rule)
        elif results[rule].readings is not None:
            yield f"trials-{file_name(rule)}", plot_trials(results, rule)


def save_figures(results: Results, folder: str | os.PathLike[str]) -> list[Path]:
    """Write the figures that `safebo run` writes, as PNG files, and return their paths."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot create the folder {folder}: {error.strerror}. Name another.") from error
    paths = []
    for name, figure in _figures(results):
        paths.append(Path(folder, f"{name}.png"))
        save_figure(figure, paths[-1])
    return paths
