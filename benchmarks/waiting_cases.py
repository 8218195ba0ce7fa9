"""One case of `benchmarks.waiting`, in a process of its own: python waiting_cases.py CASE KIND NUMBER FILE

It prints its figures as JSON. It imports nothing else from benchmarks, so that it can time another checkout.
"""

import time

BEGAN = time.perf_counter()

import json  # noqa: E402
import resource  # noqa: E402
import statistics  # noqa: E402
import sys  # noqa: E402
import warnings  # noqa: E402
from typing import Any  # noqa: E402

import numpy as np  # noqa: E402

from safebo import Constraint, Objective, Range, Study  # noqa: E402

NOISE = 0.05
random = np.random.default_rng(0)


def new_study(kind: str, storage: str) -> Study:
    """Stated priors on a "grid" of 2,500 settings or on a "box", or "learned" priors on that box."""
    prior: dict[str, Any] = {} if kind == "learned" else {"noise_std": NOISE, "scale": 1.0}
    return Study(
        {name: Range(0, 4.9, steps=50 if kind == "grid" else None) for name in "xy"},
        Objective("f", **prior),
        [Constraint("g", at_least=0, **prior)],
        [{"x": 2.0, "y": 2.0}],
        storage=storage,
    )


def read(params: dict[str, float], random: np.random.Generator = random) -> dict[str, float]:
    """The limit is a ball around the seed, and the optimum lies near its edge."""
    point, noise = np.array(list(params.values())), random.normal(0, NOISE, 2)
    return {
        "f": float(np.exp(-np.mean((point - 3.0) ** 2) / 2) + noise[0]),
        "g": float(2 * np.exp(-np.mean((point - 2.0) ** 2) / 2) - 1 + noise[1]),
    }


def old_rows(kind: str, count: int) -> list[dict[str, float]]:
    points = random.normal(2.0, 0.4, (count, 2)).clip(1, 3).round(1 if kind == "grid" else 6)
    settings = [{"x": x, "y": y} for x, y in points.tolist()]
    return [params | read(params) for params in settings]


def timed_rounds(study: Study, count: int) -> list[float]:
    """Seconds of each ask plus tell."""
    rounds = []
    for _ in range(count):
        began = time.perf_counter()
        trial = study.ask()
        study.tell(trial, read(trial.params))
        rounds.append(time.perf_counter() - began)
    return rounds


def campaign(limits: int) -> dict[str, float]:
    """100 trials of six parameters, with a status after every 25th. Each limit is a gently curved wall."""
    names, walls = [f"x{axis}" for axis in range(6)], random.normal(size=(limits, 6))
    constraints = [Constraint(f"g{number}", at_most=1) for number in range(limits)]
    study = Study(dict.fromkeys(names, Range(0, 1)), Objective("f"), constraints, [dict.fromkeys(names, 0.3)])
    rounds, harmed = [], 0
    for number in range(1, 101):
        began = time.perf_counter()
        trial = study.ask()
        step = np.array(list(trial.params.values())) - 0.3
        truth = np.append(-((step - 0.4) ** 2).sum(), walls @ step + 0.3 * (walls @ step) ** 2)
        readings = (truth + random.normal(0, 0.01, limits + 1)).tolist()
        study.tell(trial, dict(zip(["f", *(each.name for each in constraints)], readings, strict=True)))
        rounds.append(time.perf_counter() - began)
        harmed += int(truth[1:].max() > 1)
        if number % 25 == 0:
            study.status()
    return {
        "slowest": max(rounds[3:]),
        "round": statistics.median(rounds),
        "harmed": harmed,
        "best": study.best().value,
    }


def figures(case: str, kind: str, number: int, storage: str) -> dict[str, float]:
    if case == "campaign":
        return campaign(number)
    study = new_study(kind, storage)
    if case == "start":
        timed_rounds(study, number - 1)
        study.ask()
    elif case == "add":
        study.add(old_rows(kind, number))
        trial = study.ask()
        seconds = time.perf_counter() - BEGAN
        study.tell(trial, read(trial.params))
        return {"seconds": seconds, "round": statistics.median(timed_rounds(study, 3))}
    elif case == "fill":
        for row in old_rows(kind, number):
            study.add(row)
    elif case == "stalls":
        rounds = timed_rounds(study, number)
        slowest, usual = 3 + int(np.argmax(rounds[3:])), statistics.median(rounds[-20:])
        over = sum(each > 10 * usual for each in rounds[3:])
        return {"slowest": rounds[slowest], "trial": slowest, "round": usual, "over": over}
    return {"seconds": time.perf_counter() - BEGAN}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    case, kind, number, storage = sys.argv[1:]
    found = figures(case, kind, int(number), storage)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps(found | {"gigabytes": peak / 1e9, "cpu_seconds": time.process_time()}))
