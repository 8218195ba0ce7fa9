"""The stated risk against the share of harmed trials, through a `Study` with nothing stated.

python -m benchmarks.calibration [prior] [rigs] [--plot FILE]

prior   worlds in two dimensions that are drawn from the hierarchical prior
rigs    the steady rigs without a cliff, pooled

A short study is the start of a long one. Trials at the seed rest on the user's word, and are left out.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from safebo.cli._shared import configure_jax, use_one_blas_thread

use_one_blas_thread()

import numpy as np  # noqa: E402

from benchmarks.optuna_peer import FIRST_SEED  # noqa: E402
from benchmarks.rig_study import Run, tune  # noqa: E402
from benchmarks.timing import print_markdown_row  # noqa: E402
from safebo import constants  # noqa: E402
from safebo.envs.rig import Guess, Machine, Rig  # noqa: E402
from safebo.envs.rigs import RIGS, STEADY_RIGS  # noqa: E402

_RISKS, _LENGTHS = (0.00135, 0.01, 0.05), (20, 100)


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


def _world(seed: int) -> Rig:
    """Its seed is the centre of the square, drawn until that is safe."""
    random, start = np.random.default_rng([seed, 1]), np.full(2, 0.5)
    while (first := (limited := Drifting(random)).draw(start[None], 0, keep=True)[0]) < 0:
        pass
    objective = Drifting(random)
    drawn = {(*start, 0): np.array([objective.draw(start[None], 0, keep=True)[0], first])}

    def outputs(point: np.ndarray, trial: int) -> np.ndarray:
        if (*point, trial) not in drawn:
            values = [each.draw(point[None], trial, keep=True)[0] for each in (objective, limited)]
            drawn[*point, trial] = np.array(values)
        return drawn[*point, trial]

    machine, guess = Machine(outputs, start, 1e9), Guess(constants.NOISE_RATIO)
    return Rig("a world", lambda _: machine, 2, 0, (objective.noise, limited.noise), (guess, guess))


def _share(runs: Sequence[Run], length: int) -> tuple[int, float, float]:
    """The trials away from the seed, the share of them that were harmed, and its standard error over runs."""
    harmed, moved = np.array(
        [((run.harmed & run.moved)[:length].sum(), run.moved[:length].sum()) for run in runs]
    ).T
    share = harmed.sum() / moved.sum()
    return moved.sum(), share, float(np.linalg.norm(harmed - share * moved) / moved.sum())


def _plot(rows: dict[tuple[str, int], list[tuple[float, float]]], path: Path) -> None:
    from safebo.plotting.style import GREY, new_figure, save_figure

    figure, (panel,) = new_figure(1, 1, size=(5.2, 3.8))
    panel.plot([1e-3, 0.07], [1e-3, 0.07], color=GREY, linestyle="--", label="the stated risk")
    for at, ((part, length), shares) in enumerate(rows.items()):
        observed, errors = np.array(shares).T
        places = np.array(_RISKS) * 1.07 ** (at - len(rows) / 2)  # Side by side, so that none hides another.
        panel.errorbar(places, observed, 2 * errors, fmt="o", label=f"{part}, {length} trials")
    panel.set(xscale="log", xlabel="stated risk", ylabel="share of harmed trials, ± 2 standard errors")
    panel.set_yscale("symlog", linthresh=1e-3)
    panel.set_ylim(-1e-4, 0.1)
    panel.legend()
    save_figure(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="prior or rigs (default: both)")
    parser.add_argument("--worlds", type=int, default=48, help="runs for each part and risk")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    worlds = {"prior": _world, "rigs": lambda seed: RIGS[STEADY_RIGS[seed % len(STEADY_RIGS)]]}
    if unknown := set(options.parts) - set(worlds):
        parser.error(f"unknown part {min(unknown)}. Choose from: {', '.join(worlds)}")
    configure_jax()
    columns = [each for length in _LENGTHS for each in (f"first {length}: trials", "harmed, %")]
    print_markdown_row(["worlds", "`risk`, %", *columns], is_header=True)
    seeds, rows = range(options.first_seed, options.first_seed + options.worlds), {}  # type: ignore[var-annotated]
    for part in options.parts or worlds:
        for risk in _RISKS:
            runs = [
                run
                for seed in seeds
                if (run := tune(worlds[part](seed), seed, trials=_LENGTHS[-1], risk=risk))
            ]
            cells = [part, f"{100 * risk:g}"]
            for length in _LENGTHS:
                count, share, error = _share(runs, length)
                rows.setdefault((part, length), []).append((share, error))
                cells += [f"{count:,}", f"{100 * share:.2f} ± {100 * error:.2f}"]
            print_markdown_row(cells)
    if options.plot is not None:
        _plot(rows, options.plot)


if __name__ == "__main__":
    main()
