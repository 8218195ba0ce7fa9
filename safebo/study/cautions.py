"""Warnings that need no model: a change that is valid, but may not be what the user meant.

Those about a change's input are found before its event is stored, and are kept in it.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from safebo.confidence import ConstantWidth
from safebo.problem.amendments import Amendment
from safebo.problem.priors import choose_units
from safebo.problem.specification import Specification
from safebo.problem.values import describe_briefly
from safebo.safety import ConfidenceBounds, LipschitzBounds
from safebo.study.entries import Entry
from safebo.study.replay import Replay

# A floor, a count or a pass is a round number. One with more digits than this, at so many settings, is not.
_ROUND_DIGITS, _SETTINGS = 3, 4


def about_constant_readings(replay: Replay) -> list[str]:
    """A sensor that froze before it had varied looks to the model like a floor. Only its digits tell."""
    records, found = replay.in_state("complete"), []
    for at, output in enumerate(replay.specification.outputs):
        value = records[-1].readings[at] if records else np.nan
        is_repeat = len(records) > 1 and records[-2].readings[at] == value
        if not (output.sides and is_repeat) or float(f"{value:.{_ROUND_DIGITS}g}") == value:
            continue
        settings = [each.row.tobytes() for each in records if each.readings[at] == value]
        has_varied = len({each.readings[at] for each in records}) > 2
        if len(set(settings)) == _SETTINGS > len(set(settings[:-1])) and not has_varied:
            found.append(
                f"A sensor may have frozen: {output.name} has read {value:g} at {_SETTINGS} settings, to the "
                "last digit. The study cannot tell that from an output that is constant, and goes on. If it "
                "should have varied, repair the sensor, and discard those trials."
            )
    return found


def about_repeated_rows(replay: Replay, entries: Sequence[Entry]) -> list[str]:
    """The same file added again, perhaps after it has grown, would count its readings twice."""

    specification = replay.specification
    names = [*specification.space.names, *(output.name for output in specification.read_outputs)]

    def content(facts: dict[str, Any]) -> frozenset[Any]:
        cells = facts["params"] | facts["context"] | facts.get("readings", {})
        return frozenset((name, cells.get(name)) for name in names)

    known = {content(record.facts) for record in replay.records.values()}
    repeated = sum(content(entry) in known for entry in entries)
    which = "Every row" if repeated == len(entries) else f"{repeated} of the {len(entries)} rows"
    text = (
        f"{which} had the same setting and readings as a trial that the study already held. Counting a "
        "reading twice makes the model too sure of it. If this table was added before, undo this add."
    )
    return [text] if repeated else []


def about_distant_rows(replay: Replay, entries: Sequence[Entry]) -> list[str]:
    settings = [entry["params"] | entry["context"] for entry in entries]
    cautions = []
    for axis in replay.specification.space.axes:
        if not axis.is_named:
            furthest = max((setting[axis.name] for setting in settings), key=axis.spans_outside)
            if axis.spans_outside(furthest) > 1:
                remedy = "The row was added. If its unit is wrong, undo this add."
                cautions.append(str(axis.outside(furthest, "well outside", remedy)))
    return cautions


def about_amendment(replay: Replay, amendment: Amendment) -> list[str]:
    earlier, amended = replay.specification, amendment.specification
    limited = {output.name for output in amended.outputs if output.sides}
    lost = [output for output in earlier.outputs if output.sides and output.name not in limited]
    cautions = []
    for _, alike in itertools.groupby(lost, lambda output: output.element_of or output.name):
        first, *others = alike
        cautions.append(
            f"{first.name} is no longer limited (it was {first.limit_text})"
            + f", nor are {len(others)} more of its list" * bool(others)
            + ". If it should be, undo, and list every constraint."
        )
    cautions += [
        f"{each.name} is no longer an output, so its readings no longer count. An output cannot be renamed: "
        "if that was meant, undo."
        for each in earlier.objectives
        if each.name not in amended.output_names
    ]
    for seed in [*earlier.safe_seeds, *filter(earlier.allows_seed, replay.added_seeds)]:
        restated = {name: value for name, value in (amendment.so_far | seed).items() if name in amended.names}
        if set(amended.parameters) <= set(restated) and not amended.allows_seed(restated):
            cautions.append(
                f"The seed {describe_briefly(seed)} lies outside the amended ranges or inequalities, so "
                "it is no longer a seed. Add another if the study needs one."
            )
    return cautions


def about_stale_fit(replay: Replay, number: int) -> list[str]:
    """Call it before trial `number` is corrected or discarded."""
    fitted_at = max((event.number for event in replay.standing if event.kind == "fit"), default=0)
    was_used = replay.fits and any(
        step.kind == "readings" and step.event < fitted_at and record.trial.id == number
        for step in replay.steps
        for record in step.records
    )
    return [f"The latest fit used the old readings of trial {number}. Call fit again."] if was_used else []


def about_omissions(replay: Replay, arguments: Mapping[str, Any]) -> list[str]:
    """Deleting a line from a whole specification file looks like a way to remove what the line stated."""
    if not (
        arguments.keys() & {"parameters", "candidates"} and arguments.keys() & {"objective", "constraints"}
    ):
        return []
    present = replay.specification.to_json()
    removals = {
        "constraints": "[]",
        "inequalities": "[]",
        "observables": "[]",
        "safe_seeds": "[]",
        "max_violations": "inf",
        "learn": "false",
    }
    return [
        f"The file leaves out {name}, so the study keeps what it had. To remove that, write {name} = {empty}."
        for name, empty in removals.items()
        if name not in arguments and present.get(name) not in (None, [])
    ]


def about_priors(specification: Specification, fits: Mapping[str, Any] | None = None) -> list[str]:
    """A prior that lies well inside a limit certifies settings about which nothing is known."""
    outputs, beta, stated = specification.outputs, specification.beta, specification.certificate
    names: dict[type, str] = {ConfidenceBounds: "confidence", LipschitzBounds: "lipschitz"}
    certificate = stated if isinstance(stated, str) else names.get(type(stated))
    # On a grid, a Lipschitz set passes from one safe setting to the next without a reading.
    spreads = certificate == "lipschitz" and specification.space.is_fixed_grid
    if not (certificate == "confidence" or spreads) or not isinstance(beta, float | ConstantWidth):
        return []
    betas = np.resize(np.asarray(beta if isinstance(beta, float) else beta.beta), len(outputs))
    means, cautions = choose_units(outputs, [None] * len(outputs)).origin, dict[str, str]()
    for output, mean, width in zip(outputs, means, betas, strict=True):
        scale = (fits or {}).get(output.name, vars(output))["scale"]
        if output.sides and not output.learned and output.margin(mean) >= width * scale:
            remedy = f"raise scale above {output.margin(mean) / width:.3g}"
            cautions.setdefault(  # One element stands for its whole list.
                output.element_of or output.name,
                f"The prior alone {'may certify' if spreads else 'certifies'} {output.name} at every "
                f"setting: its mean, {mean:g}, is more than beta × scale inside the limit "
                f"({output.limit_text}). If the limit can be broken, "
                f"{remedy if scale == output.scale else 'undo the fit'}.",
            )
    return list(cautions.values())
