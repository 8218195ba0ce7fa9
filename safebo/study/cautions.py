"""Warnings that need no model: a change that is valid, but may not be what the user meant.

They are found before the event is stored, and are kept in it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from safebo.problem.amendments import Amendment
from safebo.problem.values import describe, shown
from safebo.study.entries import Entry
from safebo.study.replay import Replay


def about_repeated_rows(replay: Replay, entries: Sequence[Entry]) -> list[str]:
    """The same file added again, perhaps after it has grown, would count its readings twice."""

    def content(facts: dict[str, Any]) -> frozenset[Any]:
        cells = facts["params"] | facts["context"] | facts.get("readings", {})
        return frozenset((name, cells.get(name)) for name in replay.specification.names)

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
    cautions = [
        f"{output.name} is no longer limited (it was {output.limit_text}). If it should be, undo, and list "
        "every constraint."
        for output in earlier.outputs
        if output.sides and output.name not in limited
    ]
    if earlier.objective and earlier.objective.name not in amended.output_names:
        cautions.append(
            f"{earlier.objective.name} is no longer an output, so its readings no longer count. An output "
            "cannot be renamed: if that was meant, undo."
        )
    for seed in [*earlier.safe_seeds, *filter(earlier.allows_seed, replay.added_seeds)]:
        restated = {name: value for name, value in (amendment.so_far | seed).items() if name in amended.names}
        if set(amended.parameters) <= set(restated) and not amended.allows_seed(restated):
            cautions.append(
                f"The seed {describe(seed)} lies outside the amended ranges or inequalities, so it is no "
                "longer a seed. Add another if the study needs one."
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


def about_trips(entries: Sequence[Entry]) -> list[str]:
    """What each trial with an infinite reading read."""
    infinite = (
        (entry["id"], name, value)
        for entry in entries
        for name, value in entry.get("readings", {}).items()
        if isinstance(value, str)
    )
    return [f"trial {number} read {name} = {shown(float(value))}" for number, name, value in infinite]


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
        "safe_seeds": "[]",
        "max_violations": "inf",
        "learn": "false",
    }
    return [
        f"The file leaves out {name}, so the study keeps what it had. To remove that, write {name} = {empty}."
        for name, empty in removals.items()
        if name not in arguments and present.get(name) not in (None, [])
    ]
