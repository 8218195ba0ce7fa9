"""Checks on learned priors, through `Study`.

python -m benchmarks.learned calibration [--plot FILE]   worlds drawn from the hierarchical prior
python -m benchmarks.learned stopping                    when status says "converged" on rig-pid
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

from safebo import Constraint, Objective, Range, Study, constants  # noqa: E402
from safebo._tables import Column, read_table  # noqa: E402
from safebo.envs.rigs import RIGS  # noqa: E402
from safebo.experiments.results import mean_and_error  # noqa: E402
from safebo.rules.registry import RULES  # noqa: E402

_BINS = np.array([1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0])


class Drifting:
    """One output drawn from the hierarchical prior, in two dimensions, and revealed as it is asked about."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random, self._rows, self._values = random, np.zeros((0, 3)), np.zeros(0)
        spreads = constants.LENGTHSCALE_SPREAD * random.normal() + constants.RELEVANCE_SPREAD * random.normal(
            size=2
        )
        self._lengths = np.exp(spreads) / constants.LENGTHSCALES_PER_RANGE
        self._scale = (constants.SCALE_FREEDOM / random.chisquare(constants.SCALE_FREEDOM)) ** 0.5
        self.noise = self._scale * constants.NOISE_RATIO * np.exp(constants.NOISE_SPREAD * random.normal())
        self._drift = random.choice(list(constants.DRIFTS), p=list(constants.DRIFTS.values()))

    def _kernel(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        offsets = first[:, None] - second[None]
        distance = np.sqrt(5) * np.linalg.norm(offsets[..., :2] / self._lengths, axis=2)
        lag = self._drift * np.abs(offsets[..., 2])
        fading = (1 + lag) * np.exp(-distance - lag)
        return self._scale**2 * (1 + distance + distance**2 / 3) * fading

    def draw(self, points: np.ndarray, trial: int, *, keep: bool) -> np.ndarray:
        """Values at these points, each consistent with all that were kept."""
        rows = np.column_stack([points, np.full(len(points), trial)])
        cross = self._kernel(self._rows, rows)
        jitter = 1e-11 * self._scale**2 * np.eye(len(self._rows))
        weights = np.linalg.solve(self._kernel(self._rows, self._rows) + jitter, cross)
        std = np.sqrt(np.maximum(self._scale**2 - (weights * cross).sum(axis=0), 0))
        values = self._values @ weights + std * self._random.normal(size=len(rows))
        if keep:
            self._rows, self._values = np.vstack([self._rows, rows]), np.append(self._values, values)
        return values


def _one_world(
    seed: int, risk: float, trials: int
) -> tuple[list[tuple[float, bool]], list[tuple[float, bool]]]:
    """The predicted chance and the outcome: of each suggestion but the seed, and of probes around them."""
    random, start = np.random.default_rng(seed), np.full((1, 2), 0.5)
    while (first := (limited := Drifting(random)).draw(start, 0, keep=True)[0]) < 0:
        pass
    objective, guess = Drifting(random), {"noise_std": 0.03, "scale": 1.0, "mean": 0.0}
    study = Study(
        {"a": Range(0, 1), "b": Range(0, 1)},
        Objective("f", **guess),  # type: ignore[arg-type]
        [Constraint("g", at_least=0, **guess)],  # type: ignore[arg-type]
        [{"a": 0.5, "b": 0.5}],
        learn=True,
        risk=risk,
        seed=seed,
    )
    suggestions, probes = list[tuple[float, bool]](), list[tuple[float, bool]]()
    for number in range(trials):
        trial = study.ask()
        point = np.array([list(trial.params.values())])
        around = np.clip(point + random.normal(0, 0.08, (10, 2)), 0, 1)
        chances = study.predict(dict(zip("ab", np.vstack([point, around]).T, strict=True))).chance["g"]
        if number:
            probes += zip(chances[1:], limited.draw(around, number, keep=False) < 0, strict=True)
        margin = limited.draw(point, number, keep=True)[0] if number else first
        if (point != start).any():
            suggestions.append((chances[0], margin < 0))
        value = objective.draw(point, number, keep=True)[0]
        study.tell(
            trial, {"f": random.normal(value, objective.noise), "g": random.normal(margin, limited.noise)}
        )
        if not study.predict({"a": 0.5, "b": 0.5}).safe[0]:
            break  # The seed's margin was lost in the noise, and its reading broke the limit.
    return suggestions, probes


def calibration(seeds: range, plot: Path | None) -> None:
    worlds = [_one_world(seed, 0.05, 25) for seed in seeds]
    suggested = [np.array(world[0], float).reshape(-1, 2) for world in worlds]
    share, error = _ratio([each[:, 1].sum() for each in suggested], list(map(len, suggested)))
    every = np.concatenate(suggested)
    print(
        f"{len(every)} suggestions: {share:.2%} ± {error:.2%} violate; "
        f"{every[:, 0].mean():.2%} were predicted to."
    )
    probes, rows = [np.array(world[1], float).reshape(-1, 2) for world in worlds], []
    for low, high in zip(_BINS[:-1], _BINS[1:], strict=True):  # noqa: RUF007
        inside = [each[(low < each[:, 0]) & (each[:, 0] <= high)] for each in probes]
        counts = list(map(len, inside))
        rows.append(
            (
                sum(counts),
                np.concatenate(inside)[:, 0].mean(),
                *_ratio([each[:, 1].sum() for each in inside], counts),
            )
        )
    print_table(
        ["probes", "predicted", "observed", "error"],
        [[row[0], *(f"{each:.4f}" for each in row[1:])] for row in rows],
    )
    if plot is not None:
        from safebo.plotting.style import BLUE, GREY, new_figure, save_figure

        figure, (panel,) = new_figure(1, 1, size=(4.4, 3.8))
        _, predicted, observed, errors = np.array(rows).T
        panel.plot([2e-4, 1], [2e-4, 1], color=GREY, linestyle="--", label="perfect calibration")
        panel.errorbar(predicted, observed, errors, fmt="o", color=BLUE, label="± 1 standard error")
        panel.set(
            xscale="log", yscale="log", xlabel="predicted chance of a violation", ylabel="observed share"
        )
        panel.legend()
        save_figure(figure, plot)


def _ratio(counts: list[float], totals: list[int]) -> tuple[float, float]:
    """A pooled share, and its standard error over worlds."""
    share = sum(counts) / sum(totals)
    return share, float(np.linalg.norm(np.array(counts) - share * np.array(totals)) / sum(totals))


def stopping(seeds: range) -> None:
    stops, regrets, names = [], [], ["kp", "ki", "kd"]
    for seed in seeds:
        rig: Any = RIGS["rig-pid"].simulator(seed)
        start = np.asarray(rig.seeds)[0]
        study = Study(
            dict.fromkeys(names, Range(0, 1)),
            Objective("f"),
            [Constraint("g", at_least=0)],
            [dict(zip(names, start, strict=True))],
            seed=seed,
        )
        for number in range(100):
            trial = study.ask()
            study.tell(
                trial,
                dict(zip("fg", rig.function(np.array(list(trial.params.values())), number), strict=True)),
            )
            if number % 5 == 4 and (status := study.status()).state == "converged" and status.best:
                best, first = (
                    rig.truth(each, 0)[0] for each in (np.array(list(status.best.params.values())), start)
                )
                stops.append(number + 1)
                regrets.append((rig.optimum - best) / (rig.optimum - first))
                break
    print(f"Asked after every fifth trial, status said converged in {len(stops)} of {len(seeds)} runs.")
    print(f"It did so after {np.median(stops):.0f} trials (median; {min(stops)} to {max(stops)}).")
    print(
        f"The regret was then under 5% of the whole gain in {np.sum(np.less(regrets, 0.05))}, "
        f"and at most {max(regrets):.1%}."
    )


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

    statuses = {seed: tune(0.00135, seed, 1).status() for seed in seeds}
    named = {
        seed: each.risk_to_move
        for seed, each in statuses.items()
        if each.state == "stuck" and each.risk_to_move
    }
    moves = sum(moved(tune(risk, seed, 2)) for seed, risk in named.items())
    print(f"After one reading, {len(named)} of {len(seeds)} studies said stuck and named a risk,")
    print(
        f"from {min(named.values())} to {max(named.values())}. At that risk, {moves} moved on the next trial."
    )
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
    parser.add_argument("part", choices=["calibration", "stopping", "table", "rules"])
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--csv", type=Path, help="the lnp3 table of the Olympus collection")
    options = parser.parse_args()
    configure_jax()
    warnings.simplefilter("ignore")
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.part == "calibration":
        calibration(seeds, options.plot)
    elif options.part == "stopping":
        stopping(seeds)
    elif options.part == "table":
        table(options.csv, seeds)
    else:
        rules()


if __name__ == "__main__":
    main()
