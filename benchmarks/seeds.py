"""Running a benchmark's seeds in fresh processes, and keeping each run so that the benchmark can resume."""

import argparse
import functools
import json
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from safebo._files import write_atomically
from safebo.experiments.results import mean_and_error

Figures = dict[str, Any]


def _quietly(run: Callable[[int], Figures], seed: int) -> tuple[int, Figures]:
    with warnings.catch_warnings(action="ignore"):
        return seed, run(seed)


def each_seed(label: str, run: Callable[[int], Figures], options: argparse.Namespace) -> Iterator[Figures]:
    """The runs that are stored in the folder `label`, and then the others as they end. `run` must pickle."""
    folder, seeds = options.out and options.out / label, []
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        if folder and (file := folder / f"{seed}.json").exists():
            yield json.loads(file.read_bytes())
        else:
            seeds.append(seed)
    if not seeds:
        return
    with multiprocessing.get_context("spawn").Pool(min(options.workers, len(seeds))) as pool:
        for seed, figures in pool.imap_unordered(functools.partial(_quietly, run), seeds):
            text = ", ".join(f"{key} {value:.3g}" for key, value in figures.items())
            print(f"{label}, seed {seed}: {text}", file=sys.stderr, flush=True)
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                write_atomically(folder / f"{seed}.json", json.dumps(figures).encode())
            yield figures


def estimate(values: Any, digits: int) -> str:
    """The mean and its standard error."""
    mean, error = mean_and_error(values)
    return f"{mean:.{digits}f}" + (f" ± {error:.{digits}f}" if len(values) > 1 else "")
