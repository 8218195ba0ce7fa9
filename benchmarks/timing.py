"""Timing on a noisy machine: contenders take turns, and each is judged by its median."""

import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence


def median_seconds(contenders: Mapping[str, Callable[[], object]], repeats: int = 5) -> dict[str, float]:
    """Each contender must block until its work is done. Its first call, which compiles, is not counted."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def peak_gigabytes() -> float:
    """This process's peak resident memory."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def print_markdown_row(cells: Sequence[str], *, is_header: bool = False) -> None:
    for row in (cells, ["---"] * len(cells))[: 1 + is_header]:
        print(f"| {' | '.join(row)} |", flush=True)
