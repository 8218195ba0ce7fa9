"""Learning curves of the selection experiments: their cache, their table and their figure."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from safebo import __version__
from safebo._files import write_atomically
from safebo.plotting.selection import plot_learning_curves
from safebo.plotting.style import save_figure


class Curve(NamedTuple):
    """One run: after so many `labels`, the accuracy on the target classes and the picks from them."""

    labels: list[int]
    accuracy: list[float]
    hits: list[int]


Results: TypeAlias = dict[str, list[Curve]]


def run_cached(
    run: Callable[[str, int], Curve],
    rules: Sequence[str],
    seeds: range,
    settings: Mapping[str, Any],
    out: Path,
) -> Results:
    """`run(rule, seed)` for each pair that `out` does not yet hold under these settings and this version."""
    described = json.dumps({"format": 1, "safebo": __version__, **settings}, sort_keys=True).encode()
    cache = out / "cache" / hashlib.sha256(described).hexdigest()[:12]
    cache.mkdir(parents=True, exist_ok=True)
    write_atomically(cache / "settings.json", described)
    results: Results = {rule: [] for rule in rules}
    for seed, rule in tqdm([(seed, rule) for seed in seeds for rule in rules], unit="run", disable=None):
        path = cache / f"{rule}-{seed}.json"
        if not path.exists():
            start = time.perf_counter()
            with threadpool_limits(1):  # The products are small, and idle BLAS threads spin against XLA's.
                curve = run(rule, seed)
            stored = {**curve._asdict(), "seconds": time.perf_counter() - start}
            write_atomically(path, json.dumps(stored).encode())
        stored = json.loads(path.read_text())
        results[rule].append(Curve(*(stored[field] for field in Curve._fields)))
    return results


def final_accuracy(curves: Sequence[Curve]) -> np.ndarray:
    return np.array([curve.accuracy[-1] for curve in curves])


def target_share(curves: Sequence[Curve]) -> np.ndarray:
    return np.array([curve.hits[-1] / curve.labels[-1] for curve in curves])


def percent(values: np.ndarray) -> str:
    """The mean over seeds, with its standard error."""
    error = f" ± {100 * values.std(ddof=1) / np.sqrt(len(values)):.1f}" if len(values) > 1 else ""
    return f"{100 * values.mean():.1f}{error}%"


def table(results: Results) -> str:
    """A Markdown table, the most accurate rule first."""
    lines = [
        "| rule | picks from the target classes | accuracy on them at the end | averaged over rounds |",
        "| --- | --- | --- | --- |",
    ]
    for rule, curves in sorted(results.items(), key=lambda item: -final_accuracy(item[1]).mean()):
        averaged = np.array([np.mean(curve.accuracy) for curve in curves])
        cells = (percent(values) for values in (target_share(curves), final_accuracy(curves), averaged))
        lines.append(f"| `{rule}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def draw(results: Results, title: str, path: Path) -> None:
    figure = plot_learning_curves(
        next(iter(results.values()))[0].labels,
        accuracy={rule: [curve.accuracy for curve in curves] for rule, curves in results.items()},
        hits={rule: [curve.hits for curve in curves] for rule, curves in results.items()},
        title=title,
    )
    save_figure(figure, path)
