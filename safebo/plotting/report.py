"""Every figure that suits a sweep's results, as files."""

import functools
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from matplotlib.figure import Figure

from safebo.errors import StorageError
from safebo.experiments import Results
from safebo.experiments.folder import file_name
from safebo.plotting.curves import has_regret, plot_metrics, plot_regret, plot_safe_size, plot_violations
from safebo.plotting.flight import has_flights, plot_tuned_flight
from safebo.plotting.sets import plot_sets
from safebo.plotting.style import save_figure
from safebo.plotting.trials import plot_trials


def _figures(results: Results) -> Iterator[tuple[str, Callable[[Results], Figure]]]:
    if has_regret(results):
        yield "regret", plot_regret
    if results.problem["limits"]:
        yield "violations", plot_violations
        yield "safe-set", plot_safe_size
    if any(results[rule].metrics for rule in results.rules):
        yield "metrics", plot_metrics
    if has_flights(results):
        yield "flight", plot_tuned_flight
    for rule in results.rules:
        if results.run(rule).picture is not None:
            yield _name_of_sets(rule), functools.partial(plot_sets, rule=rule)
        elif results[rule].readings is not None:
            yield f"trials-{file_name(rule)}", functools.partial(plot_trials, rule=rule)


def _name_of_sets(rule: str) -> str:
    return f"sets-{file_name(rule)}"


def save_sets(results: Results, rule: str, folder: Path) -> Path:
    """Write the figure of one rule's sets, which needs no run but its first."""
    path = folder / f"{_name_of_sets(rule)}.png"
    save_figure(plot_sets(results, rule), path)
    return path


def save_figures(results: Results, folder: str | os.PathLike[str]) -> list[Path]:
    """Write the figures that `safebo run` writes, as PNG files, and return their paths."""
    return save_other_figures(results, folder, ())


def save_other_figures(
    results: Results, folder: str | os.PathLike[str], written: Collection[Path]
) -> list[Path]:
    """`save_figures`, but leaving the files that are `written` as they are."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot create the folder {folder}: {error.strerror}. Name another.") from error
    paths = []
    for name, plot in _figures(results):
        paths.append(Path(folder, f"{name}.png"))
        if paths[-1] not in written:
            save_figure(plot(results), paths[-1])
    return paths
