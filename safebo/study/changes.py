"""From a call that changes a study to the event that records it.

Each function checks the call against the replay and returns the event's kind and data. None has an effect,
since it is called again if another process writes first.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from safebo.errors import InputError
from safebo.problem import amendments, values
from safebo.problem.documents import from_stored, own_parts
from safebo.problem.objects import Absent
from safebo.problem.priors import absent
from safebo.problem.space import Row
from safebo.problem.wording import change_in_words
from safebo.study import cautions, decisions, entries, repeats, source_input
from safebo.study.engine import Engine, require_room
from safebo.study.files import Imported
from safebo.study.records import INFINITE
from safebo.study.replay import Replay, restated
from safebo.study.storage import Entry


def _with_warnings(data: dict[str, Any], warnings: Sequence[str]) -> dict[str, Any]:
    return data | {"warnings": list(warnings)} if warnings else data


def ask(
    engine: Engine,
    replay: Replay,
    size: Any,
    context: Any,
    risk: Any,
    same: Any = None,
    consult: Callable[[Row], list[str]] = lambda context: [],
) -> Entry:
    """`consult` lets the sources speak, once the call is known to be valid, and gives any warnings."""
    space, rule = replay.specification.space, replay.specification.rule
    size, where = values.whole_number("The batch's size", size, 1, 256), entries.context_row(space, context)
    risk, shared = entries.own_risk(replay.specification, risk), entries.shared_axes(space, same)
    if isinstance(rule, Absent):
        raise absent("rule", rule, "rule=...", " On the command line, add --rule module:Name.")
    require_room(replay, size)
    warnings = consult(where)
    batch = decisions.suggest_batch(engine.at_risk(replay, risk), replay, where, size, shared)
    trials = [
        entries.setting_entry(space, number, row) | ({} if risk is None else {"risk": risk})
        for number, row in enumerate(batch, replay.next_id)
    ]
    data: dict[str, Any] = {"trials": trials} | (
        {"same": [space.names[at] for at in shared]} if shared else {}
    )
    data |= {"about_sources": len(warnings)} if warnings else {}
    return "ask", _with_warnings(data, warnings + repeats.about_repeats(engine, replay, where, batch))


def enqueue(replay: Replay, params: Any, context: Any) -> Entry:
    space, setting = replay.specification.space, values.mapping("params", params, '{"kp": 4.0}')
    setting |= values.mapping("context", context or {}, '{"load": 0.5}')
    row = space.row(values.by_name("parameter", setting, space.names), space.axes)
    require_room(replay, 1)
    return "ask", {"trials": [entries.setting_entry(space, replay.next_id, row)]}


def admit(engine: Engine, replay: Replay, params: Any, context: Any) -> Entry:
    kind, data = enqueue(replay, params, context)
    space, (entry,) = replay.specification.space, data["trials"]
    decisions.require_admitted(engine, replay, space.row(entry["params"] | entry["context"], space.axes))
    return kind, data


def tell(replay: Replay, trial: Any, *given: Any, **extras: Any) -> Entry:
    record = entries.pending_record(replay, trial)
    return "tell", {"trials": [entries.told_entry(replay.specification, record, *given, **extras)]}


def fail(replay: Replay, trial: Any, *given: Any, **extras: Any) -> Entry:
    record = entries.only_pending_record(replay) if trial is None else entries.pending_record(replay, trial)
    return "fail", {"trials": [entries.failed_entry(replay.specification, record, *given, **extras)]}


def add(replay: Replay, rows: Sequence[tuple[Any, ...]]) -> Entry:
    """Each of `rows` is a dict of parameters and readings, its noise, its notes, and perhaps `is_trip`."""
    require_room(replay, len(rows))
    added = []
    for at, row in enumerate(rows):
        with values.located(f"rows[{at}]"):
            added.append(entries.added_entry(replay.specification, replay.next_id + at, *row))
    return "add", _with_warnings({"trials": added}, cautions.about_distant_rows(replay, added))


def add_table(replay: Replay, table: Imported, noise_std: Any, notes: Any) -> Entry:
    noise_std, notes = entries.own_noise(replay.specification, noise_std), entries.checked_notes(notes)
    rows = [(row.values, noise_std | row.noise_std, notes | row.notes, row.is_trip) for row in table.rows]
    kind, data = add(replay, rows)
    repeats = cautions.about_repeated_rows(replay, data["trials"])
    warnings = [*table.warnings, *data.get("warnings", ()), *repeats]
    return kind, _with_warnings(data | {"left_out": table.left_out}, warnings)


def add_to_source(replay: Replay, given: source_input.Given) -> Entry:
    source_input.require_room(replay.sources, [given.block])
    block = given.block | {"suggestion": len(replay.records)}
    return "source", _with_warnings({"blocks": [block]}, given.warnings)


def state_sources(replay: Replay, stated: Sequence[source_input.Given], fresh: Sequence[str]) -> Entry:
    """The sources named in `fresh` start again without their rows."""
    blocks = [each.block for each in stated]
    source_input.require_room(replay.sources, blocks)
    data = {"blocks": blocks} | ({"dropped": list(fresh)} if fresh else {})
    return "source", _with_warnings(data, [text for each in stated for text in each.warnings])


def add_seed(engine: Engine, replay: Replay, seed: Any) -> Entry:
    checked = replay.specification.checked_seed(seed, len(replay.seeds))
    space, record = replay.specification.space, None
    # Without the user's own kernel there is no model to ask. A barred seed would not be suggested anyway.
    with contextlib.suppress(InputError):
        engine.follow(replay)
        record = decisions.barring_trial(
            engine,
            space.row({each.name: each.decode(each.low) for each in space.contexts} | checked, space.axes),
        )
    if record is not None:
        fate = "clearly broke a limit" if record.trial.readings else "failed"
        raise InputError(f"That setting {fate} in trial {record.trial.id}, and is barred. Choose another.")
    return "seed", {"seed": checked}


def correct(replay: Replay, trial: Any, *given: Any, **extras: Any) -> Entry:
    record = entries.find_record(replay, trial)
    entry = entries.corrected_entry(replay.specification, record, *given, **extras)
    old, new = _cells(record.facts), _cells(record.facts | entry)
    changed = [name for name in old | new if old.get(name) != new.get(name)]
    described = [change_in_words(name, old.get(name), new.get(name)) for name in changed]
    is_modelled = any(not name.startswith("the note ") for name in changed)
    warnings = cautions.about_stale_fit(replay, record.trial.id) if is_modelled else []
    return "correct", _with_warnings({"trials": [entry], "changes": described}, warnings)


def _cells(facts: Mapping[str, Any]) -> dict[str, Any]:
    cells: dict[str, Any] = facts["params"] | facts["context"]
    cells |= facts.get("readings") or facts.get("unused_readings") or {}
    if facts.get("readings") and not any(value in INFINITE for value in facts["readings"].values()):
        cells["the outcome"] = "read"
    else:
        cells["the outcome"] = "blameless" if facts.get("retry") and not facts.get("readings") else "tripped"
    cells |= {f"the noise_std of {name}": value for name, value in facts.get("noise_std", {}).items()}
    return cells | {f"the note {name!r}": value for name, value in facts.get("notes", {}).items()}


def discard(replay: Replay, trial: Any) -> Entry:
    number = entries.find_record(replay, trial).trial.id
    return "discard", _with_warnings({"trials": [{"id": number}]}, cautions.about_stale_fit(replay, number))


def amend(replay: Replay, given: Mapping[str, Any], so_far: Any, warnings: Sequence[str] = ()) -> Entry:
    earlier = replay.specification
    arguments = {name: value for name, value in given.items() if name != "sources"}
    has_past = bool(
        replay.records or replay.added_seeds or any(len(each.rows) for each in replay.sources.values())
    )
    amendment = amendments.amend(earlier, arguments, so_far, has_past=has_past)
    stored = amendment.specification.to_json()
    own_code = [*replay.own_code, *own_parts(amendment.specification)]
    # Try out what every replay will do, since an event that cannot be replayed would ruin the study.
    amended = from_stored(stored, own_code, earlier)
    restated(replay.records, amended, amendment.so_far)
    engine = Engine(amended)
    try:
        engine.check()
    except (TypeError, ValueError, AttributeError) as error:
        # An error in the user's own code keeps its traceback. Otherwise a part was put to the wrong use.
        if isinstance(error, InputError) or own_parts(amended):
            raise
        raise InputError(
            f"The rule, beta, certificate or a kernel cannot be used ({error}). Check them."
        ) from error
    # This changes nothing by itself, since the user's objects are used only where an event names them.
    replay.own_code = own_code
    data = {"specification": stored, "so_far": amendment.so_far, "changes": amendment.changes}
    if "sources" in given:
        stated = source_input.stated(amended, given["sources"], replay.sources)
        data |= _amended_sources(
            replay, list(source_input.named(given["sources"])), stated, amendment.changes
        )
        warnings = [*warnings, *(text for each in stated for text in each.warnings)]
    return "amend", _with_warnings(data, [*warnings, *cautions.about_amendment(replay, amendment)])


def _amended_sources(
    replay: Replay, names: list[str], stated: Sequence[source_input.Given], changes: Sequence[str]
) -> dict[str, Any]:
    kept, words = {name: each for name, each in replay.sources.items() if name in names}, list(changes)
    digests = {name: each.digest for name, each in kept.items()}
    blocks = [each.block for each in stated if digests.get(each.block["source"]) != each.block["digest"]]
    source_input.require_room(kept, blocks)
    if set(names) != set(replay.sources):
        words.append(change_in_words("the sources", list(replay.sources), names))
    words += [
        f"the table of the source {each['source']}"
        for each in blocks
        if each["rows"] and each["source"] in kept
    ]
    return {
        "dropped": [name for name in replay.sources if name not in kept],
        "blocks": blocks,
        "changes": words,
    }


def undo(replay: Replay, seen: Sequence[int]) -> Entry:
    """`seen` holds the number of the latest event that the caller saw standing, if there was one."""
    if (latest := replay.latest_change) is None:
        raise InputError("There is nothing to undo: the study is as it was created.")
    if [latest.number] != seen:
        raise InputError("Someone else has just changed the study. Look at it before you undo.")
    return "undo", {"event": seen[0]}
