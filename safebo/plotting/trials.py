"""One run trial by trial, as the engineer at the machine would see it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from safebo.errors import InputError
from safebo.experiments import Results
from safebo.plotting.curves import first_rule
from safebo.plotting.sets import role_of
from safebo.plotting.style import BLACK, BLUE, GREEN, GREY, PINK, RED, new_figure

_MOST_OUTPUTS, _LIMITS_OF_MANY = 12, 4


def _shown_outputs(readings: np.ndarray, problem: Mapping[str, Any]) -> list[int]:
    """All of them or, of too many, the objective and the limits whose margins have shrunk the most."""
    outputs = readings.shape[-1]
    if outputs <= _MOST_OUTPUTS:
        return list(range(outputs))
    share_left = np.full(outputs, np.inf)
    for output, sign, threshold in problem["limits"]:
        margins = sign * (readings[..., output] - threshold)
        if (margins := margins[np.isfinite(margins)]).size:
            share_left[output] = min(share_left[output], margins.min() / (abs(margins[0]) or 1))
    shown = [
        *problem.get("objectives", [problem["objective"]]),
        *np.argsort(share_left, kind="stable")[:_LIMITS_OF_MANY].tolist(),
    ]
    return [output for output in dict.fromkeys(shown) if output is not None]


def plot_trials(results: Results, rule: str | None = None, seed: int | None = None) -> Figure:
    """One run's readings, with the limits and the recommendation's true value; by default, the first.

    Of more than 12 outputs, it shows the objective and the four limits whose margins have shrunk the most.
    """
    rule = first_rule(results) if rule is None else rule
    seed = int(results.seeds.get(rule, [0])[0]) if seed is None else seed
    run: Any = results.run(rule, seed)
    if run.readings is None:
        raise InputError(
            "These runs were stored without their readings. Run the sweep again in a new folder."
        )
    (rounds, batch, _), shown = run.readings.shape, _shown_outputs(run.readings, results.problem)
    steps = np.arange(1, rounds + 1)
    at = np.repeat(steps, batch).reshape(rounds, batch)
    figure, panels = new_figure(len(shown), 1, size=(7.0, 1.0 + 1.6 * (1 + 1 / len(shown))))
    for output, panel in zip(shown, panels, strict=True):
        readings, recommended = run.readings[..., output], run.recommended_values[:, output]
        panel.plot(at[~run.violated], readings[~run.violated], ".", color=BLACK, label="reading")
        if (broke := run.violated & ~run.tripped).any():
            panel.plot(at[broke], readings[broke], "x", color=RED, label="violation")
        if run.tripped.any():
            along_the_bottom: Any = {"transform": panel.get_xaxis_transform(), "label": "trip"}
            panel.plot(at[run.tripped], np.full(run.tripped.sum(), 0.03), "^", color=RED, **along_the_bottom)
        if "objectives" not in results.problem:
            panel.plot(
                steps, recommended, drawstyle="steps-post", color=BLUE, label="recommendation's true value"
            )
        if output == results.problem["objective"] and np.isfinite(best := recommended[-1] + run.regret[-1]):
            panel.axhline(best, color=GREEN, linestyle="--", linewidth=1, label="best safe value")
        for limited, _, threshold in results.problem["limits"]:
            if limited == output:
                panel.axhline(threshold, color=RED, linestyle=":", label="limit")
        for step in steps[run.changed]:
            panel.axvline(step, color=PINK, linestyle="-.", linewidth=1, label="change declared")
        panel.set_ylabel(role_of(output, results.problem))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        panel.grid(axis="y", color=GREY, alpha=0.15)
    panels[-1].set_xlabel("trial" if batch == 1 else "round")
    lines = {str(line.get_label()): line for panel in panels for line in panel.lines}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=4, frameon=False, fontsize="small")
    figure.suptitle(
        f"{results.task}: {rule}, seed {seed}; violations: {run.violated.sum()}", fontsize="medium"
    )
    return figure
