"""Draws the page in each of its states, at three widths: python -m benchmarks.page_screenshots"""

import argparse
import os
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # As the command does: its threads slow jax down.

import numpy as np

from benchmarks.browser import chromium
from benchmarks.serve_speed import served
from safebo import Constraint, Objective, Range, Study
from safebo.envs.rigs import RIGS
from safebo.study import StudyWarning

SCREENS: dict[str, dict[str, Any]] = {
    "laptop": {"viewport": {"width": 1366, "height": 820}},
    "tablet": {"viewport": {"width": 768, "height": 1024}, "has_touch": True},
    "control-room": {"viewport": {"width": 1920, "height": 1080}, "color_scheme": "dark"},
}
GAINS = {"kp": 6.0, "ki": 3.0, "kd": 4.0}


def pid_loop(path: Path, trials: int = 0) -> Study:
    """The pid rig, in an engineer's units."""
    simulator = RIGS["rig-pid"].simulator(0)
    study = Study(
        {name: Range(0, high) for name, high in GAINS.items()},
        Objective("tracking error", minimize=True),
        [Constraint("overshoot", at_most=0.15)],
        [{"kp": 0.5, "ki": 0.12, "kd": 0.2}],
        max_violations=3,
        storage=path,
    )
    for number in range(trials):
        trial = study.ask()
        point = np.array([trial.params[name] / high for name, high in GAINS.items()])
        objective, margin = np.asarray(simulator.function(point, number)).tolist()
        study.tell(trial, {"tracking error": round(-objective, 3), "overshoot": round(0.15 - margin, 4)})
    return study


def running(path: Path) -> None:
    pid_loop(path, 32).ask()


def after_an_alarm(path: Path) -> None:
    study = pid_loop(path, 24)
    study.fail(study.ask())
    trial, _ = study.ask_batch(2)
    study.tell(trial, {"tracking error": 2.9, "overshoot": 1.8}, notes={"note": "Loud rattle from the valve"})


def stuck(path: Path) -> None:
    study = Study(
        {"pressure": Range(1, 9, steps=5), "feed": Range(10, 50, steps=5)},
        Objective("yield"),
        [Constraint("temperature", at_most=80)],
        [{"pressure": 3, "feed": 20}],
        storage=path,
    )
    noise = np.random.default_rng(0).normal(0, 0.3, (6, 2)).round(2)
    study.add([{"pressure": 3, "feed": 20, "yield": 61 + a, "temperature": 77 + b} for a, b in noise])


def nine_parameters(path: Path) -> None:
    """The priors are stated, since learning them from 2,000 trials takes many minutes."""
    names = [f"{kind} {number}" for kind in ("quadrupole", "corrector", "solenoid") for number in (1, 2, 3)]
    random, weights = np.random.default_rng(0), np.geomspace(1.5, 0.05, 9)
    study = Study(
        {name: Range(-5, 5) for name in names},
        Objective("pulse energy", noise_std=4.0, scale=100.0),
        [
            Constraint("beam loss", at_most=2.0, noise_std=0.03, scale=1.0),
            Constraint("orbit", at_least=-1.0, at_most=1.0, noise_std=0.02, scale=0.5),
        ],
        [dict.fromkeys(names, 0.0)],
        storage=path,
    )

    def read(setting: Mapping[str, float]) -> dict[str, float]:
        point, noise = np.array(list(setting.values())), random.normal(0, 1, 3)
        return {
            "pulse energy": 400 * np.exp(-weights @ (point - 1.5) ** 2 / 12) + 4 * noise[0],
            "beam loss": 0.4 + 0.125 * weights @ point**2 + 0.03 * noise[1],
            "orbit": 0.5 * np.sin(point[3] - point[1]) + 0.02 * noise[2],
        }

    points = np.linspace(0, 1.2, 2000)[:, None] + random.normal(0, 0.3, (2000, 9))
    settings = [dict(zip(names, point, strict=True)) for point in points.tolist()]
    study.add([setting | read(setting) for setting in settings])
    study.ask()


SCENES: dict[str, Callable[[Path], object]] = {
    "new": pid_loop,
    "running": running,
    "alarm": after_an_alarm,
    "stuck": stuck,
    "nine": nine_parameters,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--screens", nargs="+", choices=SCREENS, default=list(SCREENS))
    parser.add_argument("--out", type=Path, default=Path("results/page"), help="its studies are used again")
    options = parser.parse_args()
    warnings.simplefilter("ignore", StudyWarning)
    with chromium() as browser:
        for scene in options.scenes:
            path = options.out / scene / "tuning.db"
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                SCENES[scene](path)
            with served(path) as address:
                for screen in options.screens:
                    page, start = browser.new_page(**SCREENS[screen]), time.perf_counter()
                    page.on("pageerror", print)
                    page.goto(address)
                    page.wait_for_selector("#slices[aria-busy=false]", timeout=600_000)
                    print(f"{scene}, {screen}: drawn after {time.perf_counter() - start:.1f} s", flush=True)
                    page.screenshot(path=options.out / f"{scene}-{screen}.png", full_page=True)
                    page.close()


if __name__ == "__main__":
    main()
