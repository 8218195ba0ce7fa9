"""Seeds per second on this machine's default devices, and their agreement with its CPU. Needs no download.

    python -m benchmarks.accelerator [--dtype float32] [--seeds 1024]

With no accelerator, the accelerator's code path (seeds side by side) runs on the CPU.
"""

import argparse
import os
import time
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import print_table, use_one_blas_thread

if TYPE_CHECKING:
    from safebo.experiments import Results


def timed_sweep(task: str, rule: str, **settings: Any) -> tuple["Results", float, float]:
    """The results, the seconds that compiling added to the first sweep, and seeds per second in the next."""
    from safebo.experiments import sweep

    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        results = sweep(task, rule, pictures=0, **settings)
        seconds.append(time.perf_counter() - start)
    return results, max(seconds[0] - seconds[1], 0), len(results.seeds[rule]) / seconds[1]


def compare(rule: str, options: argparse.Namespace) -> list[object]:
    import jax
    import numpy as np

    on_cpu = jax.default_backend() == "cpu"
    seeds = options.seeds or (8 if on_cpu else 256 * jax.local_device_count())
    shared = min(seeds, options.cpu_seeds)
    common = {"task": options.task, "rule": rule, "rounds": options.rounds}
    ours, compiling, speed = timed_sweep(**common, seeds=seeds, dtype=options.dtype, vectorize=True)
    reference, _, cpu_speed = timed_sweep(**common, seeds=shared, devices=jax.local_devices(backend="cpu"))
    runs, expected = jax.tree.map(lambda array: array[:shared], ours[rule]), reference[rule]
    same = np.isclose(runs.queries, expected.queries, rtol=1e-5, atol=1e-5, equal_nan=True).all(
        axis=(1, 2, 3)
    )
    return [
        rule,
        seeds,
        f"{compiling:.1f}",
        f"{speed:.2f}",
        f"{cpu_speed:.2f}",
        f"{same.sum()} of {shared}",
        f"{np.nanmean(runs.regret):.4f} / {np.nanmean(expected.regret):.4f}",
        f"{runs.violated.sum()} / {expected.violated.sum()}",
        f"{ours[rule].violated.sum()}",
        f"{np.count_nonzero(ours[rule].status)}",
    ]


def keep_cpu_backend() -> None:
    """Call it before jax loads. The reference runs on the CPU, and the first platform stays the default."""
    platforms = os.environ.get("JAX_PLATFORMS")
    if platforms and "cpu" not in platforms.split(","):
        os.environ["JAX_PLATFORMS"] = f"{platforms},cpu"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--task", default="island-2d")
    parser.add_argument("--rules", default="vtl,itl")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--seeds", type=int, help="default: 256 for each accelerator, or 8 without one")
    parser.add_argument("--cpu-seeds", type=int, default=8, help="how many of them the CPU repeats")
    parser.add_argument("--dtype", choices=("float64", "float32"), help="default: float32 on a TPU only")
    options = parser.parse_args()
    use_one_blas_thread()
    keep_cpu_backend()
    import jax

    devices = jax.local_devices()
    options.dtype = options.dtype or ("float32" if devices[0].platform == "tpu" else "float64")
    print(f"device: {len(devices)} x {devices[0].device_kind} ({devices[0].platform}), jax {jax.__version__}")
    if devices[0].platform == "cpu":
        print("No accelerator was found, so both sides ran on the CPU.")
    print(f"{options.task} in {options.dtype}, seeds side by side / on the CPU in float64, seeds in turn")
    header = [
        "rule",
        "seeds",
        "compile s",
        "seeds/s",
        "CPU seeds/s",
        "identical runs",
        "mean regret",
        "violations",
    ]
    print_table(
        [*header, "violations, all seeds", "failed"],
        [compare(rule, options) for rule in options.rules.split(",")],
    )


if __name__ == "__main__":
    main()
