"""VTL beside the `activeft` package: the same picks, and the time for 50 of 10,000 x 384 rows.

pip install activeft faiss-cpu wandb      # in an environment of its own; it brings PyTorch
python -m benchmarks.selection_activeft

Its exact VTL takes minutes at this size. Its lazy variant, given several targets, repeats rows early.
"""

import argparse
import functools
import importlib.metadata
import time

import numpy as np

import safebo
from benchmarks.timing import median_seconds

WIDTH, TARGETS, PICKS = 384, 10, 50


def _embeddings(count: int, topics: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Unit rows scattered round topics, as sentence embeddings are."""
    rows = topics[random.integers(len(topics), size=count)] + random.standard_normal((count, WIDTH))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def _agreement(ours: list[int], theirs: list[int]) -> str:
    repeat = next((n for n, index in enumerate(theirs) if index in theirs[:n]), len(theirs))
    same = next((n for n in range(len(ours)) if ours[n] != theirs[n]), len(ours))
    repeats = f"first repeats a row at pick {repeat + 1}" if repeat < len(theirs) else "repeats no row"
    return f"the first {same} picks are the same; it {repeats}: {'equal' if same >= repeat else 'DIFFERENT'}"


def _variance_left(picks: np.ndarray, targets: np.ndarray, noise_std: float) -> float:
    picks, targets = picks.astype(float), targets.astype(float)
    cross = picks @ targets.T
    explained = cross * np.linalg.solve(picks @ picks.T + noise_std**2 * np.eye(len(picks)), cross)
    return float(1 - explained.sum() / (targets**2).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--noise-std", type=float, default=1.0)
    options = parser.parse_args()

    import torch
    from activeft.acquisition_functions.lazy_vtl import LazyVTL
    from activeft.acquisition_functions.vtl import VTL

    random = np.random.default_rng(0)
    topics = random.standard_normal((100, WIDTH))
    pool, targets = _embeddings(options.rows, topics, random), _embeddings(TARGETS, topics, random)
    ours = {
        dtype: functools.partial(safebo.select, pool, targets, PICKS, "vtl", options.noise_std, dtype=dtype)
        for dtype in ("float64", "float32")
    }
    start = time.perf_counter()
    picks = ours["float64"]().indices.tolist()
    first = time.perf_counter() - start
    seconds = median_seconds(ours)
    print(f"activeft {importlib.metadata.version('activeft')}, torch {torch.__version__}")
    print(f"pool {options.rows} x {WIDTH}, {TARGETS} targets, k = {PICKS}, noise {options.noise_std:g}")
    print(
        f"safebo: {seconds['float64']:.3f} s in float64 (default), {seconds['float32']:.3f} s in float32; "
        f"first call, with compilation, {first:.2f} s; "
        f"target variance left {_variance_left(pool[picks], targets, options.noise_std):.4f}"
    )
    for name, peer in {"exact": VTL, "lazy": LazyVTL}.items():
        rule = peer(target=torch.from_numpy(targets), noise_std=options.noise_std, mini_batch_size=len(pool))
        start = time.perf_counter()
        theirs = rule.select_from_minibatch(PICKS, None, torch.from_numpy(pool), None)[0].tolist()
        elapsed = time.perf_counter() - start
        speed, same = (" (target: at least 20)", " (target: equal)") if name == "exact" else ("", "")
        left = _variance_left(pool[sorted(set(theirs))], targets, options.noise_std)
        print(
            f"activeft {name}, float32: {elapsed:.2f} s = {elapsed / seconds['float64']:.1f} x safebo"
            f"{speed}, {elapsed / first:.1f} x its first call\n  {_agreement(picks, theirs)}{same}\n"
            f"  {len(set(theirs))} distinct rows, which leave {left:.4f} of the target variance",
            flush=True,
        )


if __name__ == "__main__":
    main()
