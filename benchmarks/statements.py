"""How often what `Study.status` says is true, along runs of the rigs with nothing stated.

python -m benchmarks.statements [RIG ...] [--seeds 5] [--first-seed 2000]
python -m benchmarks.statements --shard 1/2 --save first.json     half of the runs; then
python -m benchmarks.statements --load first.json second.json     one table of both

A statement is right if:
  at most        `gap` is no less than what `best` lacks of the best that can be reached safely
  converged      that is under 5% of the whole gain, which is counted from the seed
  stuck          it is said again after the horizon's trials, and they have gained under 1%
The expected gain is compared with what those trials add to the truth at `best`. Both count as at least 1% of
the whole gain, and the pairs that are both below that are left out.
"""

import argparse
import contextlib
import itertools
import json
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from safebo.cli._shared import configure_jax, use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from benchmarks.reachable import Reachable  # noqa: E402
from safebo import Constraint, Objective, Range, Study  # noqa: E402
from safebo.envs.rigs import RIGS  # noqa: E402
from safebo.study import NoSafeSettingError, StudyStatus  # noqa: E402
from safebo.study.progress import HORIZON  # noqa: E402

_SHARE_LEFT, _NO_GAIN = 0.05, 0.01
_TRIALS, _TRIALS_IN_PLANE, _EVERY, _EARLY = 100, 70, 10, (2, 5)


class Statement(NamedTuple):
    """One status, and the truth. Gains are shares of the whole gain, and NaN if unsaid or unknown.

    Attributes:
        gained: What the next `HORIZON` trials brought, after which the state was `later`.
    """

    rig: str
    seed: int
    trials: int
    state: str
    gap: float
    expected: float
    left: float
    gained: float
    later: str | None


def tune(name: str, seed: int) -> tuple[dict[int, StudyStatus], np.ndarray]:
    """The status after some numbers of trials, and the settings that were tried."""
    simulator: Any = RIGS[name].simulator(seed)
    domain: Any = RIGS[name].task().domain
    ends = zip(np.asarray(domain.low).tolist(), np.asarray(domain.high).tolist(), strict=True)
    ranges = {f"x{at}": Range(*each) for at, each in enumerate(ends)}
    start = dict(zip(ranges, np.asarray(simulator.seeds)[0].tolist(), strict=True))
    study = Study(ranges, Objective("f"), [Constraint("g", at_least=0)], [start], seed=seed)
    statuses = {}
    for count in range(1, 1 + (_TRIALS if len(ranges) > 2 else _TRIALS_IN_PLANE)):
        with contextlib.suppress(NoSafeSettingError):
            trial = study.ask()
            try:
                readings = simulator.function(np.array(list(trial.params.values())), count - 1)
            except RuntimeError:
                study.fail(trial)
            else:
                study.tell(trial, dict(zip("fg", readings, strict=True)))
        if count % _EVERY == 0 or count in _EARLY or count - HORIZON in _EARLY:
            statuses[count] = study.status()
    return statuses, np.array([list(trial.params.values()) for trial in study.trials])


def score(name: str, seed: int) -> list[Statement]:
    (statuses, tried), statements = tune(name, seed), []
    simulator: Any = RIGS[name].simulator(seed)
    reachable = Reachable(RIGS[name], seed)
    for count, status in statuses.items():
        if count - HORIZON in _EARLY:
            continue
        later = statuses.get(count + HORIZON)
        bests = [each and each.best and np.array(list(each.best.params.values())) for each in (status, later)]
        # A machine that drifts is judged as it was when the statement was made.
        first, now, then = (
            float(simulator.truth(tried[0] if point is None else point, count - 1)[0])
            for point in (None, *bests)
        )
        top = reachable.best(count - 1, tried)
        gains = status.gap, status.expected_gain, top - now, later and then - now
        gap, expected, left, gained = (np.array(gains, float) / (top - first)).tolist()
        after = None if later is None else later.state
        statements.append(Statement(name, seed, count, status.state, gap, expected, left, gained, after))
    return statements


def _right(verdicts: list[bool]) -> str:
    return f"{sum(verdicts)} of {len(verdicts)} ({np.mean(verdicts):.0%})" if verdicts else "never said"


def _row(label: str, statements: list[Statement]) -> list[str]:
    bounded = [each for each in statements if np.isfinite(each.gap)]
    converged = [each for each in statements if each.state == "converged"]
    stuck = [each for each in statements if each.state == "stuck" and each.later]
    pairs = np.array([(each.expected, each.gained) for each in statements]).clip(_NO_GAIN)
    pairs = pairs[pairs.max(axis=1) > _NO_GAIN]
    logs = np.log(pairs[:, 0] / pairs[:, 1])
    runs, said_gap, said_end = ({each[:2] for each in kind} for kind in (statements, bounded, converged))
    return [
        label,
        str(len(statements)),
        _right([each.gap >= each.left for each in bounded]),
        f"{np.median([each.gap for each in bounded]):.2f}" if bounded else "",
        _right([each.left < _SHARE_LEFT for each in converged]),
        f"{len(said_gap & said_end)} of {len(runs)}",
        _right([each.later == "stuck" and each.gained < _NO_GAIN for each in stuck]),
        str(len(logs)),
        *(f"{np.exp(np.median(each)):.2f}" if len(logs) else "" for each in (logs, np.abs(logs))),
    ]


def print_table(statements: list[Statement]) -> None:
    header = ["rig", "statuses", "at most: right", "median gap / whole gain", "converged: right"]
    header += [
        "runs that said both",
        "stuck: right",
        "forecasts",
        "median expected / gained",
        "median factor off",
    ]
    names = [name for name in RIGS if any(each.rig == name for each in statements)]
    rows = [_row(name, [each for each in statements if each.rig == name]) for name in names]
    for row in [header, ["---"] * len(header), *rows, _row("all", statements)]:
        print(f"| {' | '.join(row)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rigs", nargs="*", metavar="RIG", help="by default, all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--shard", default="1/1", metavar="I/N", help="do every Nth run, from the Ith")
    parser.add_argument("--save", type=Path, help="also write the statements to this JSON file")
    parser.add_argument("--load", type=Path, nargs="+", help="run nothing, and read these files instead")
    options = parser.parse_args()
    if unknown := [name for name in options.rigs if name not in RIGS]:
        parser.error(f"There is no rig {unknown[0]}. Choose from: {', '.join(RIGS)}.")
    shard, _, shards = options.shard.partition("/")
    if not (shard.isdigit() and shards.isdigit() and 1 <= int(shard) <= int(shards)):
        parser.error(f"--shard must be like 1/2 or 2/2, but is {options.shard}.")
    configure_jax()
    warnings.simplefilter("ignore")
    if options.load:
        statements = [Statement(*row) for path in options.load for row in json.loads(path.read_text("utf-8"))]
    else:
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        runs = list(itertools.product(options.rigs or RIGS, seeds))[int(shard) - 1 :: int(shards)]
        statements = [statement for run in runs for statement in score(*run)]
    if not statements:
        parser.error("That leaves no run. Give more seeds, or fewer shards.")
    if options.save:
        options.save.write_text(json.dumps(statements), "utf-8")
    print_table(statements)


if __name__ == "__main__":
    main()
