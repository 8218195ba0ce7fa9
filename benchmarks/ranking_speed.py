"""Speed and memory of active ranking, beside their targets: `python -m benchmarks.ranking_speed`."""

import time

import jax
import numpy as np

from benchmarks.timing import median_seconds, peak_gigabytes
from safebo.bandit import certificate, simulate
from safebo.bandit.bound import certify
from safebo.cli._shared import print_table
from safebo.confidence import Interval
from safebo.envs.ranking import scenario


def _intervals(cells: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    rates = np.sort(generator.random(cells))[::-1]
    return rates * generator.uniform(0.9, 1, cells), 1 - (1 - rates) * generator.uniform(0.9, 1, cells)


def _bytes_per_cell(cells: int) -> float:
    """All the memory that XLA plans for one certificate: arguments, results and scratch."""
    with jax.enable_x64():
        lower, upper = jax.device_put(_intervals(cells))
        plan = certify.lower(np.arange(cells), Interval(lower, upper), lower).compile().memory_analysis()
    assert plan is not None
    return (plan.argument_size_in_bytes + plan.output_size_in_bytes + plan.temp_size_in_bytes) / cells


def _row(name: str, value: float, unit: str, target: float | None = None) -> list[str]:
    verdict = ["", ""] if target is None else [f"< {target:g}{unit}", "met" if value < target else "MISSED"]
    return [name, f"{value:.3g}{unit}", *verdict]


def main() -> None:
    rows = []
    for method in ("certified", "active-rank", "active-rank-proof"):
        start = time.perf_counter()
        labels = simulate(scenario(2), method, seeds=100).labels.mean()
        name = f"100 seeds of scenario 2, {method} ({labels:.2g} labels each), first call"
        rows.append(_row(name, time.perf_counter() - start, " s", 10))
    small, large = _intervals(10_000), _intervals(100_000)
    start = time.perf_counter()
    certificate(*large)
    first = time.perf_counter() - start
    seconds = median_seconds(
        {
            "seeds": lambda: simulate(scenario(2), seeds=100),
            "small": lambda: certificate(*small),
            "large": lambda: certificate(*large),
        },
        repeats=3,
    )
    per_cell = _bytes_per_cell(100_000)
    rows += [
        _row("100 seeds of scenario 2, certified, compiled", seconds["seeds"], " s", 10),
        _row("certificate, K = 100,000, compiled", seconds["large"], " s", 1),
        _row("certificate, K = 100,000, first call", first, " s"),
        _row("certificate time, K = 100,000 over K = 10,000", seconds["large"] / seconds["small"], "x"),
        _row("certificate memory per cell, K = 100,000", per_cell, " B"),
        _row("the same, K = 1,000,000 over K = 100,000", _bytes_per_cell(1_000_000) / per_cell, "x", 1.1),
        _row("peak memory of this process", peak_gigabytes(), " GB"),
    ]
    print_table(["what (a first call includes compiling)", "measured", "target", ""], rows)


if __name__ == "__main__":
    main()
