"""What a study returns: plain Python and NumPy, in the user's units.

In a dict by output, one with a size has a list, or an array with one more axis. Its elements can also be
looked up, as in `best.mean["voltage[3]"]`.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float

from safebo.problem.values import Setting

ByOutput = dict[str, Float[np.ndarray, "points *size"]]


@dataclass(frozen=True)
class Trial:
    """One experiment, as it stood when it was returned.

    Attributes:
        id: Its number, which is never used again, even after `undo`.
        params: The setting: as it was run, if the rig reported that, and otherwise as suggested.
        context: The contexts' values.
        readings: By output; None for one that was not read. Empty until the trial is complete. An
            objective with a formula has the value that the other readings give it.
        suggested: The setting that `ask` gave; None for a trial that was added.
        violations: The constraints whose limits the readings broke, or their elements.
        retry: For a failed trial, whether its setting may be suggested again.
        time: When it was closed or, while it is pending, asked for; in UTC. A correction keeps it.
        noise_std: By output, the noise of each reading that came with its own.
        notes: Whatever else was stored with the trial. The model never sees it.
        unused_readings: For a failed trial, what was read all the same, with "inf" or "-inf" for a reading
            that ran off the scale. The model never sees these either.
        risk: The risk that `ask` was given for this trial; None if it took the study's.
    """

    id: int
    params: Setting
    context: Setting
    state: Literal["pending", "complete", "failed"]
    readings: dict[str, Any]
    suggested: Setting | None
    violations: tuple[str, ...] = ()
    retry: bool = False
    time: str = field(default="", compare=False, repr=False)
    noise_std: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    unused_readings: dict[str, Any] = field(default_factory=dict)
    risk: float | None = None


@dataclass(frozen=True)
class HistoryEntry:
    """One event in a study's log.

    Attributes:
        time: When it was stored, in UTC.
        kind: "ask", "tell", "add", "fail", "seed", "fit", "amend", "correct", "discard", "change", "source",
            "calls" (of a source's function) or "undo".
        text: What it did, in words.
        trials: The ids of the trials that it concerns.
        undone: Whether `undo` has taken it back.
    """

    number: int
    time: str
    kind: str
    text: str
    trials: tuple[int, ...]
    undone: bool


@dataclass(frozen=True, eq=False)
class Prediction:
    """The model's view of some settings.

    Attributes:
        safe: Whether the gate would pass each, step limits apart: it is certified or is a seed, lies inside
            the ranges, and no bar, trip or budget rules it out. For a pending `Trial`, whether it may still
            be run, at its own risk.
        mean: The posterior mean of each output.
        std: Its standard deviation, without the noise of a reading.
        lower: The lower confidence bound that the gate uses.
        upper: The upper one. For a learned output, both are quantiles at the study's `risk`.
        chance: For each constraint, the model's probability that its limit is broken.
    """

    safe: Bool[np.ndarray, " points"]
    mean: ByOutput
    std: ByOutput
    lower: ByOutput
    upper: ByOutput
    chance: ByOutput = field(default_factory=dict)


@dataclass(frozen=True)
class Best:
    """The safe setting with the best guaranteed objective, and what is believed of each output there.

    Attributes:
        value: The objective's posterior mean. Of several, the one that was left free; on a front, the first.
        certified: False for a seed whose margin is too thin to certify, so that only the user's word holds.
    """

    params: Setting
    context: Setting
    value: float
    mean: dict[str, Any]
    lower: dict[str, Any]
    upper: dict[str, Any]
    certified: bool


@dataclass(frozen=True)
class SourceStatus:
    """How one simulator or earlier machine has fared. `Study.model` has its trust for each output.

    Attributes:
        rows: How many the study holds, of which `failed` give no output.
        trust: From 0 to 1, as a mean over the `outputs` that it gives; None if it gives none.
        wrong: Those of them in which the readings have contradicted it.
    """

    rows: int
    failed: int
    trust: float | None
    outputs: tuple[str, ...]
    wrong: tuple[str, ...]

    def __str__(self) -> str:
        parts = [
            f"{self.rows:,} row{'s' * (self.rows != 1)}" + f" ({self.failed:,} failed)" * bool(self.failed)
        ]
        parts += [] if self.trust is None else [f"trust {self.trust:.2f}"]
        return ", ".join([*parts, *filter(None, [self.verdict])])

    @property
    def verdict(self) -> str:
        """In what it has been found wrong; empty if in nothing."""
        if len(self.wrong) in (0, len(self.outputs)):
            return "found wrong" if self.wrong else ""
        more = f" and {len(self.wrong) - 3} more" if len(self.wrong) > 3 else ""
        return f"found wrong about {', '.join(self.wrong[:3])}{more}"


@dataclass(frozen=True)
class StudyStatus:
    """Where a study stands.

    With several objectives there is no `best`, and `gap` and `expected_gain` are shares of the hypervolume.

    Attributes:
        reason: Why it is in that state, and the remedy if it is stuck.
        gap: The most by which a setting that can be reached safely may beat `best`, in the objective's units.
            It is infinite until the readings can bound that, and None without an objective or while a
            seed awaits its reading.
        complete: How many trials have readings.
        pending: The ids of the trials that await readings; likewise `failed`, `violations` and `surprises`.
        safe_settings: How many of a finite set of `settings` are safe. Both are None on other spaces.
        expected_gain: What the next 20 trials are likely to add to the objective at `best`. None until there
            are enough readings to tell.
        risk_to_move: If a learned study can only repeat itself, a risk below 0.5 at which `ask(risk=)`
            suggests a new setting.
        violations_left: How much of `max_violations` is not yet spent; None without a budget.
        changes: The ids of the trials that showed the machine to have changed.
        held_back_by: What most hinders progress: a constraint's name, "noise", "reach", "grid", "budget" or
            "trip". None if nothing does, as once it has converged.
        sources: By name, how far each is trusted.
        front_size: With several objectives, how many settings `front` gives.
        front_left: The share of the safe front's hypervolume that those are likely to miss.
    """

    state: Literal["progressing", "converged", "stuck"]
    reason: str
    gap: float | None
    best: Best | None
    complete: int
    pending: tuple[int, ...]
    failed: tuple[int, ...]
    violations: tuple[int, ...]
    surprises: tuple[int, ...]
    safe_settings: int | None
    settings: int | None
    expected_gain: float | None = None
    risk_to_move: float | None = None
    violations_left: int | None = None
    changes: tuple[int, ...] = ()
    held_back_by: str | None = None
    sources: dict[str, SourceStatus] = field(default_factory=dict, hash=False)
    front_size: int | None = None
    front_left: float | None = None

    def __str__(self) -> str:
        return f"{self.state}: {self.reason}"


@dataclass(frozen=True)
class Fitted:
    """One output's hyperparameters after `fit`.

    Attributes:
        lengthscale: By numeric parameter; None for a kernel object, whose own fields were fitted.
        at_bounds: Whether the fit wanted to go further from the stated values than it may.
    """

    scale: float
    noise_std: float
    lengthscale: dict[str, float] | None
    at_bounds: bool


@dataclass(frozen=True)
class Estimate:
    """A hyperparameter's likeliest value and its plausible interval. A fixed one has all three equal."""

    value: float
    lower: float
    upper: float

    def __str__(self) -> str:
        return f"{self.value:.3g}" + (f" ({self.lower:.3g} to {self.upper:.3g})" * (self.lower < self.upper))


@dataclass(frozen=True)
class OutputModel:
    """What is assumed or has been learned about one output, in the user's units.

    Attributes:
        lengthscale: By numeric parameter and context; empty for a kernel object or a formula.
        drift: The rate at which the output changes by itself, in scales per trial.
        effect: By parameter and context, how much it changes the output where the study has been: the span
            of the posterior mean as it alone moves over the values tried, averaged over the settings tried.
        trust: By each source that gives this output, how far the readings bear it out, from 0 to 1.
    """

    learned: bool
    lengthscale: dict[str, Estimate]
    scale: Estimate
    noise_std: Estimate
    drift: Estimate
    # Two models are equal if their priors are. The effects follow from those and the readings.
    effect: dict[str, float] = field(default_factory=dict, compare=False)
    trust: dict[str, float] = field(default_factory=dict, compare=False)
