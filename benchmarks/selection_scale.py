"""Select 100 of 1,000,000 x 128 rows: peak memory beside the pool's, time beside 100 products with it.

python -m benchmarks.selection_scale [--rules vtl,itl] [--rows N]
"""

import argparse
import functools
import time

import numpy as np

import safebo
from benchmarks.timing import median_seconds, peak_gigabytes

WIDTH, TARGETS, PICKS = 128, 10, 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", default="vtl,itl,mm-itl,ctl")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    random = np.random.default_rng(0)
    pool = random.standard_normal((options.rows, WIDTH), dtype=np.float32)
    targets = random.standard_normal((TARGETS, WIDTH), dtype=np.float32)
    product = np.empty(options.rows, dtype=np.float32)

    def products() -> None:
        for _ in range(PICKS):
            np.matmul(pool, targets[0], out=product)

    print(f"pool {options.rows} x {WIDTH}, {pool.nbytes / 1e9:.3f} GB; {TARGETS} targets, k = {PICKS}")
    for rule in options.rules.split(","):
        choose = functools.partial(safebo.select, pool, targets, PICKS, rule, dtype="float32")
        start = time.perf_counter()
        choose()
        first = time.perf_counter() - start
        seconds = median_seconds({"products": products, "select": choose}, options.repeats)
        print(
            f"{rule:7} {seconds['select']:.2f} s = {seconds['select'] / seconds['products']:.2f} x "
            f"{PICKS} products (target: at most 3); first call, with compilation, "
            f"{first / seconds['products']:.2f} x; peak memory so far {peak_gigabytes():.3f} GB = "
            f"{peak_gigabytes() * 1e9 / pool.nbytes:.2f} x the pool (target: at most 2)"
        )


if __name__ == "__main__":
    main()
