"""Harm and gain on the rigs, as Markdown tables. Run it again to resume, or to add seeds.

python -m benchmarks.rigs                                   # every rig and method, on 100 seeds
python -m benchmarks.rigs pid cliff --methods learned --seeds 10 --max-violations 1

learned     a Study with nothing stated; on the rigs marked *, starting from their wrong guess
fixed       a Study that is given the rig's guess as a fixed prior
unguarded   the same, without the safeguards against surprises and trips

Runs that `python -m benchmarks.optuna_peer` stored in the same folder are shown too.
"""

import argparse
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from safebo.cli._shared import configure_jax, use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from benchmarks.optuna_peer import FIRST_SEED, stored_runs  # noqa: E402
from benchmarks.timing import print_markdown_row  # noqa: E402
from safebo.envs.rigs import MACHINE_RIGS, RIGS  # noqa: E402
from safebo.experiments import Method, Results, sweep  # noqa: E402
from safebo.experiments.results import mean_and_error  # noqa: E402
from safebo.optimizer import Safeguards  # noqa: E402

METHODS = ("learned", "fixed", "unguarded")
_PROMPT_TRIALS = 3


def method_for(name: str, rig: str, options: argparse.Namespace) -> Method:
    """Each risk and budget has its own name, so that they all share a folder."""
    stated = {
        key: value for key in ("risk", "max_violations") if (value := getattr(options, key)) is not None
    }
    if name != "learned":
        stated.pop("risk", None)  # A fixed prior has none.
    method = Method.study(options.rule, **stated)
    changes: dict[str, Any] = {"learn": False}
    if name == "learned":
        changes = {"learn": True} if RIGS[rig].guess_is_wrong else {}
    elif name == "unguarded":
        changes["safeguards"] = Safeguards(doubt_surprises=False, avoid_trips=False)
    label = " ".join(
        [name, *filter(None, [options.rule]), *(f"{key}={value}" for key, value in stated.items())]
    )
    return dataclasses.replace(method, name=label, **changes)


def _estimates(harm: Sequence[float], gain: Sequence[float]) -> list[str]:
    (harm_mean, harm_error), (gain_mean, gain_error) = mean_and_error(harm), mean_and_error(gain)
    return [f"{100 * harm_mean:.2f} ± {100 * harm_error:.2f}", f"{gain_mean:.3f} ± {gain_error:.3f}"]


def _changes(declared: np.ndarray, jump_at: int | None) -> list[str]:
    """The runs with a false alarm; and after a jump, those with a prompt one, and the median delay."""
    if jump_at is None:
        return [str(declared.any(axis=1).sum()), ""]
    after = declared[:, jump_at:]
    delays = np.where(after.any(axis=1), after.argmax(axis=1) + 1, np.inf)
    prompt = f"{np.sum(delays <= _PROMPT_TRIALS)} (median {np.median(delays):g} trials)"
    return [str(declared[:, :jump_at].any(axis=1).sum()), prompt]


def _row(results: Results, name: str, jump_at: int | None) -> list[str]:
    runs = [row for row in results.summary() if row["rule"] == name]
    return [
        name,
        str(len(runs)),
        *_estimates([run["harm"] for run in runs], [run["gain"] for run in runs]),
        str(sum(run["final_unsafe"] for run in runs)),
        str(sum(run["status"] != "ok" or bool(run["stuck"]) for run in runs)),
        *_changes(np.asarray(results[name].changed), jump_at),
    ]


def _print_header(*names: str) -> None:
    print_markdown_row(names, is_header=True)


def _print_beside_optuna(ours: dict[str, Results], out: Path) -> None:
    """On the seeds that both ran. The pooled row weighs each run alike."""
    pairs: dict[str, list[list[float]]] = {}
    for rig, results in ours.items():
        peer, runs = stored_runs(out, rig), results.summary()
        pairs[rig] = [
            [run["harm"], run["gain"], peer[run["seed"]]["harm"], peer[run["seed"]]["gain"]]
            for run in runs
            if run["rule"] == results.rules[0] and run["seed"] in peer
        ]
    pairs = {rig: rows for rig, rows in pairs.items() if rows}
    if pairs:
        print()
        method = next(iter(ours.values())).rules[0]
        _print_header("rig", "seeds", f"{method}: harm, %", "gain", "Optuna: harm, %", "gain")
        pairs["pooled"] = [row for rows in pairs.values() for row in rows]
        for rig, rows in pairs.items():
            columns = np.array(rows).T
            print_markdown_row([rig, str(len(rows)), *_estimates(*columns[:2]), *_estimates(*columns[2:])])


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add(
        "rigs",
        nargs="*",
        metavar="RIG",
        help="such as pid or rig-pid (default: all but those of benchmarks.sensors)",
    )
    add("--methods", nargs="+", choices=METHODS, default=METHODS)
    add("--seeds", type=int, default=100)
    add("--first-seed", type=int, default=FIRST_SEED)
    add("--rule", help="default: a Study's")
    add("--risk", type=float)
    add("--max-violations", type=int)
    add("--failures", type=float, default=0.0, help="the share of trials that fail at random")
    add("--threads", type=int)
    add(
        "--shard",
        metavar="I/N",
        help="only every Nth seed; run it once more without this for the whole table",
    )
    add("--out", type=Path, default=Path("results/rigs"), help="use a new one after changing safebo's code")
    options = parser.parse_args()
    options.rigs = [f"rig-{name.removeprefix('rig-')}" for name in options.rigs or MACHINE_RIGS]
    if unknown := set(options.rigs) - set(RIGS):
        parser.error(f"unknown rig {min(unknown)}. Choose from: {', '.join(RIGS)}")
    return options


def main() -> None:
    options = _parse()
    configure_jax()
    counts = (
        "unsafe best",
        "stalled",
        "change declared with no jump",
        f"jump seen in {_PROMPT_TRIALS} trials",
    )
    _print_header("rig", "method", "seeds", "harm, %", "gain", *counts)
    ours = {}
    for rig in options.rigs:
        ours[rig] = results = sweep(
            rig,
            [method_for(name, rig, options) for name in options.methods],
            seeds=range(options.first_seed, options.first_seed + options.seeds),
            options={
                "failures": options.failures,
                "score_every": RIGS[rig].trials,
            },  # Only the last best counts.
            out=options.out / (f"{rig}-failures-{options.failures}" if options.failures else rig),
            threads=options.threads,
            shard=options.shard,
            progress=sys.stderr.isatty(),
        )
        jump_at = RIGS[rig].harm_from if rig == "rig-pid-jump" else None
        for name in results.rules:
            print_markdown_row([rig + " *" * RIGS[rig].guess_is_wrong, *_row(results, name, jump_at)])
    if not options.failures:
        _print_beside_optuna(ours, options.out)


if __name__ == "__main__":
    main()
