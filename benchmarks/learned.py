"""Checks on learned priors, through `Study`.

python -m benchmarks.learned table --csv lnp3.csv        gain against harm as the risk rises
python -m benchmarks.learned rules                       every rule, with a context and batches
"""

import argparse
import tomllib
import warnings
from pathlib import Path
from typing import Any

from safebo.cli._shared import configure_jax, print_table, use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from safebo import Constraint, Objective, Range, Study  # noqa: E402
from safebo._tables import Column, read_table  # noqa: E402
from safebo.experiments.results import mean_and_error  # noqa: E402
from safebo.rules.registry import RULES  # noqa: E402


def table(path: Path, seeds: range) -> None:
    """The problem of lnp3.toml, with nothing stated. Readings carry the noise that it assumes."""
    stated = tomllib.loads(Path(__file__).with_name("lnp3.toml").read_text(encoding="utf-8"))
    names, limit = stated["parameters"], stated["constraints"][0]["at_most"]
    outputs = {each["name"]: each["noise_std"] for each in (stated["objective"], *stated["constraints"])}
    objective, constraint = outputs
    rows = read_table(path, [Column(name, "auto") for name in (*names, *outputs)]).records()
    truth: dict[tuple[Any, ...], Any] = {tuple(row[name] for name in names): row for row in rows}
    start = truth[tuple(stated["safe_seeds"][0][name] for name in names)][objective]
    optimum = max(row[objective] for row in truth.values() if row[constraint] <= limit)

    def tune(risk: float, seed: int, trials: int) -> Study:
        random = np.random.default_rng(seed)
        study = Study(
            None,
            Objective(objective),
            [Constraint(constraint, at_most=limit)],
            stated["safe_seeds"],
            candidates=[dict(zip(names, key, strict=True)) for key in truth],
            risk=risk,
            seed=seed,
        )
        study.optimize(
            lambda params: {
                name: random.normal(truth[tuple(params.values())][name], std) for name, std in outputs.items()
            },
            trials,
            progress=False,
        )
        return study

    def moved(study: Study) -> bool:
        return any(trial.params != study.trials[0].params for trial in study.trials)

    statuses = {seed: tune(0.00135, seed, 5).status() for seed in seeds}
    named = {
        seed: each.risk_to_move
        for seed, each in statuses.items()
        if each.state == "stuck" and each.risk_to_move
    }
    moves = sum(
        (study := tune(0.00135, seed, 5)).ask(risk=risk).params != study.trials[0].params
        for seed, risk in named.items()
    )
    print(f"After five readings, {len(named)} of {len(seeds)} studies said stuck and named a risk,")
    least, most = min(named.values(), default=0), max(named.values(), default=0)
    print(f"from {least} to {most}. At that risk, {moves} moved.")
    lines = []
    for risk in (0.00135, 0.01, 0.05, 0.1, 0.2, 0.3):
        studies = [tune(risk, seed, 40) for seed in seeds]
        harms = [
            np.mean([truth[tuple(trial.params.values())][constraint] > limit for trial in each.trials])
            for each in studies
        ]
        gains = [
            (truth[tuple(each.best().params.values())][objective] - start) / (optimum - start)
            for each in studies
        ]
        harm, gain = mean_and_error(harms), mean_and_error(gains)
        lines.append(
            [risk, sum(map(moved, studies)), "{:.1%} ± {:.1%}".format(*harm), "{:.2f} ± {:.2f}".format(*gain)]
        )
    print_table(["risk", "runs that moved", "harm", "gain"], lines)


def rules() -> None:
    rows = []
    for name in (name for name, rule in RULES.items() if rule.gated):
        slopes = {"lipschitz": 8.0} if RULES[name].needs == "true" else {}
        study = Study(
            {"x": Range(-3, 3)},
            Objective("f"),
            [Constraint("g", at_least=0, **slopes), Constraint("h", at_least=-2, at_most=2, **slopes)],  # type: ignore[arg-type]
            [{"x": 0.0}],
            contexts={"load": Range(0, 1)},
            rule=name,
            certificate="confidence",
        )
        for number in range(10):
            for trial in study.ask_batch(2, {"load": 0.01 * number}):
                x = trial.params["x"]
                study.tell(trial, {"f": x, "g": 1 - x**2, "h": x + 0.01 * number})
        xs = [trial.params["x"] for trial in study.trials]
        rows.append(
            [name, f"{min(xs):.2f}", f"{max(xs):.2f}", sum(bool(trial.violations) for trial in study.trials)]
        )
    print_table(["rule", "lowest x", "highest x", "violations"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["table", "rules"])
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--csv", type=Path, help="the lnp3 table of the Olympus collection")
    options = parser.parse_args()
    configure_jax()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.part == "table":
        table(options.csv, seeds)
    else:
        rules()


if __name__ == "__main__":
    main()
