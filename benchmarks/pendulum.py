"""Tune a PD controller on gymnasium's Pendulum under a speed limit: python -m benchmarks.pendulum

The pendulum is released 0.3 rad from upright. Stiff gains bring it up sooner, but too fast; weak ones let it
fall. The controller sees a noisy angle and speed, so repeated trials differ.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import safebo
from safebo.cli._shared import print_table
from safebo.study import StudyWarning

SPEED_LIMIT = 0.5  # rad/s
SAFE_SEED = {"kp": 7.0, "kd": 4.0}
RELEASE_ANGLE, STEPS, SENSOR_NOISE = 0.3, 100, 0.005


def run_trial(gains: dict[str, Any], random: np.random.Generator) -> dict[str, float]:
    """Five seconds of control: the simulator's own cost, and the highest speed."""
    with gymnasium.make("Pendulum-v1") as environment:
        pendulum: Any = environment.unwrapped
        environment.reset(seed=0)
        pendulum.state = np.array([RELEASE_ANGLE, 0.0])
        angle, speed, cost, peak = RELEASE_ANGLE, 0.0, 0.0, 0.0
        for angle_error, speed_error in random.normal(0, SENSOR_NOISE, (STEPS, 2)):
            torque = -gains["kp"] * (angle + angle_error) - gains["kd"] * (speed + speed_error)
            (cosine, sine, speed), reward, *_ = environment.step(np.array([torque], np.float32))
            angle, cost, peak = np.arctan2(sine, cosine), cost - float(reward), max(peak, abs(float(speed)))
    return {"cost": cost, "peak_speed": peak}


def tune(seed: int, trials: int, rule: str | None = None) -> safebo.Study:
    study = safebo.Study(
        parameters={"kp": safebo.Range(6, 30), "kd": safebo.Range(1, 6)},
        objective=safebo.Objective("cost", minimize=True, noise_std=0.03, scale=1.0),
        constraints=[safebo.Constraint("peak_speed", at_most=SPEED_LIMIT, noise_std=0.01, scale=0.2)],
        safe_seeds=[SAFE_SEED],
        rule=rule,
        seed=seed,
    )
    random = np.random.default_rng(seed)
    study.optimize(lambda gains: run_trial(gains, random), trials=trials)
    return study


def check(gains: dict[str, Any], repeats: int = 20) -> tuple[float, float]:
    """The mean cost and the highest speed over fresh trials, which the study never saw."""
    random = np.random.default_rng(12345)
    runs = [run_trial(gains, random) for _ in range(repeats)]
    return float(np.mean([run["cost"] for run in runs])), max(run["peak_speed"] for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--rule", help="default: the default rule")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the last study")
    options = parser.parse_args()
    warnings.simplefilter("ignore", StudyWarning)  # They are counted below.
    rows, costs, violations, worst = [], [], 0, 0.0
    for seed in range(options.seeds):
        study = tune(seed, options.trials, options.rule)
        best, status = study.best().params, study.status()
        cost, peak = check(best)
        figures = (f"{figure:.3f}" for figure in (*best.values(), cost, peak))
        rows.append((seed, *figures, len(status.violations), len(status.surprises)))
        costs.append(cost)
        violations += len(status.violations)
        worst = max(worst, *(trial.readings["peak_speed"] or 0.0 for trial in study.trials))
    print_table(("seed", "kp", "kd", "cost", "peak speed", "violations", "surprises"), rows)
    print(f"cost of the safe seed: {check(SAFE_SEED)[0]:.3f}")
    print(f"cost after {options.trials} trials: {np.mean(costs):.3f} on average, {max(costs):.3f} at worst")
    print(f"violations: {violations} of {options.seeds * options.trials} trials")
    print(f"highest speed in any trial: {worst:.3f} rad/s (limit {SPEED_LIMIT})")
    if options.plot:
        from safebo.plotting.study import plot_study
        from safebo.plotting.style import save_figure

        save_figure(plot_study(study), options.plot)


if __name__ == "__main__":
    main()
