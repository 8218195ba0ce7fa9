"""The kinds of event in a study's log. A new kind is one more entry in `KINDS`.

docs/study-storage.md lists the data that each kind holds.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from safebo.problem.elements import describe_readings
from safebo.problem.values import FEW, Setting, describe, describe_briefly
from safebo.study.storage import Event


class Replaying(Protocol):
    """What an event may do to a `Replay`, which documents each of these."""

    fits: dict[str, Any]
    restart: int

    def update(self, event: Event, entry: Mapping[str, Any]) -> None: ...
    def arrive(self, event: Event, ids: list[int] | None) -> None: ...
    def rewrite(self, event: Event, ids: Iterable[int] = ()) -> None: ...
    def add_seed(self, seed: Setting) -> None: ...
    def discard(self, number: int) -> None: ...
    def amend(self, event: Event) -> None: ...
    def take_sources(self, event: Event) -> None: ...


class Kind(NamedTuple):
    """What an event means.

    Attributes:
        apply: Changes a replay. It is called for each event that stands, in order, and again after an undo,
            so it must depend on nothing but its arguments.
        describe: Names the event in a phrase that can follow "Took back".
        is_change: Whether someone made it, so that `undo` may take it back.
    """

    apply: Callable[[Replaying, Event], None]
    describe: Callable[[Event], str]
    is_change: bool = True


def trial_ids(event: Event) -> list[int]:
    return [entry["id"] for entry in event.data.get("trials", ())]


def _ask(replay: Replaying, event: Event) -> None:
    for entry in event.data["trials"]:
        replay.update(event, entry | {"asked": entry["params"] | entry["context"]})


def _close(replay: Replaying, event: Event) -> None:
    for entry in event.data["trials"]:
        replay.update(event, entry)
    replay.arrive(event, trial_ids(event))


def _correct(replay: Replaying, event: Event) -> None:
    for entry in event.data["trials"]:
        replay.update(event, entry)
    replay.rewrite(event, trial_ids(event))


def _discard(replay: Replaying, event: Event) -> None:
    for number in trial_ids(event):
        replay.discard(number)
    replay.rewrite(event, trial_ids(event))


def _amend(replay: Replaying, event: Event) -> None:
    replay.amend(event)
    replay.take_sources(event)
    replay.rewrite(event)


def _fit(replay: Replaying, event: Event) -> None:
    replay.fits, replay.restart = event.data["outputs"], event.number


def _which(event: Event) -> str:
    ids = trial_ids(event)
    return f"trial {ids[0]}" if len(ids) == 1 else f"trials {ids[0]} to {ids[-1]}"


def _describe_trials(event: Event) -> str:
    first, *others = event.data["trials"]
    readings = describe_readings(first["readings"]) if "readings" in first and not others else None
    is_shown = readings is not None and readings.count(" = ") <= FEW
    return f"the {event.kind} of {_which(event)}" + f" ({readings})" * is_shown


def _describe_ask(event: Event) -> str:
    risk = event.data["trials"][0].get("risk")
    shared = f" with the same {', '.join(event.data['same'])}" if "same" in event.data else ""
    return _describe_trials(event) + shared + ("" if risk is None else f" (at {describe({'risk': risk})})")


def _describe_failure(event: Event) -> str:
    return f"the fail of {_which(event)} ({'blameless' if event.data['trials'][0]['retry'] else 'a trip'})"


def _describe_sources(event: Event) -> str:
    noun = "call" if event.kind == "calls" else "row"
    counts = ((len(block["rows"]), block["source"]) for block in event.data["blocks"])
    return " and ".join(
        f"the source {name}" + f" ({count:,} {noun}{'s' * (count > 1)})" * bool(count)
        for count, name in counts
    )


def _listing(event: Event) -> str:
    return "; ".join(event.data["changes"]) or "no difference"


KINDS = {
    "ask": Kind(_ask, _describe_ask),
    "tell": Kind(_close, _describe_trials),
    "add": Kind(_close, _describe_trials),
    "fail": Kind(_close, _describe_failure),
    "correct": Kind(_correct, lambda event: f"the correction of {_which(event)} ({_listing(event)})"),
    "discard": Kind(_discard, _describe_trials),
    "amend": Kind(_amend, lambda event: f"the amendment ({_listing(event)})"),
    "fit": Kind(_fit, lambda event: "the fit"),
    "seed": Kind(
        lambda replay, event: replay.add_seed(event.data["seed"]),
        lambda event: f"the seed {describe_briefly(event.data['seed'])}",
    ),
    "change": Kind(
        lambda replay, event: replay.arrive(event, None), lambda event: "the marked change of the machine"
    ),
    "source": Kind(lambda replay, event: replay.take_sources(event), _describe_sources),
    # What a function returned stays true, and may have taken long, so an undo passes over it.
    "calls": Kind(lambda replay, event: replay.take_sources(event), _describe_sources, is_change=False),
    # An undo is never applied. The replay starts again without the event that it names.
    "undo": Kind(lambda replay, event: None, lambda event: f"the undo of event {event.data['event']}"),
}


def describe_event(event: Event) -> str:
    return KINDS[event.kind].describe(event)
