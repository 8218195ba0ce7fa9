"""The best setting, and the front of trade-offs between several objectives, in the user's words."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from safebo.errors import InputError
from safebo.gate import Status
from safebo.problem import documents, values
from safebo.problem.elements import gathered
from safebo.problem.outputs import Constraint, Output, merge_outputs
from safebo.problem.space import Row, Rows
from safebo.problem.specification import Specification
from safebo.problem.values import describe, located
from safebo.study import decisions
from safebo.study.engine import Engine
from safebo.study.errors import NoSafeSettingError
from safebo.study.replay import Replay
from safebo.study.results import Best

Wishes = dict[int, Output]
"""Limits that hold for one call, by the place of their output."""


def checked_wishes(specification: Specification, subject_to: Any) -> Wishes:
    """From `Constraint` objects, or from a dict such as {"heat": {"at_most": 60}}."""
    if isinstance(subject_to, Mapping):
        example = '{"at_most": 60}'
        subject_to = [
            documents.build(
                Constraint,
                "subject_to",
                values.mapping(f"subject_to.{name}", ends, example) | {"name": name},
                ("name",),
            )
            for name, ends in subject_to.items()
        ]
    given = [subject_to] if isinstance(subject_to, Constraint) else () if subject_to is None else subject_to
    known, limits = [*specification.output_names, *specification.sizes], []
    for each in values.listed("subject_to", given, "Constraint objects"):
        with located("subject_to"):
            if not isinstance(each, Constraint):
                raise InputError(f"It holds {each!r:.60}. Give Constraint(name, at_most=...).")
            (name,) = values.by_name("output", {each.name: each}, known)
            limits.append(dataclasses.replace(each, name=name, size=specification.sizes.get(name)))
    with located("subject_to"):
        merged = merge_outputs(limits, specification.space.names)
    return {specification.output_names.index(each.name): each for each in merged}


def _free_objective(specification: Specification, wishes: Wishes) -> int:
    names = [each.name for each in specification.objectives]
    if not names:
        raise InputError(
            "This study has no objective, so no setting is best. Use predict to see which are safe, or "
            "start a study with an objective."
        )
    free = [at for at in range(len(names)) if at not in wishes or len(names) == 1]
    if len(free) != 1:
        raise InputError(
            f"This study trades {' against '.join(names)}, so no one setting is best. Choose one from front, "
            f"or limit every objective but one with subject_to (on the command line, --at-most or "
            f"--at-least). Now {len(free) or 'none'} are free."
        )
    return free[0]


def _in_tuner_units(engine: Engine, wishes: Wishes) -> tuple[np.ndarray, np.ndarray]:
    ends = np.outer([-np.inf, np.inf], np.ones(len(engine.outputs)))
    for at, output in wishes.items():
        for sign, limit in output.sides:
            ends[int(sign < 0), at] = limit
    low, high = np.sort((ends - engine.units.origin) / engine.units.unit, axis=0)
    return low, high


def _require_readings(engine: Engine, outputs: Sequence[int]) -> None:
    first = engine.replay.first_readings()
    for output in outputs:
        formula = engine.outputs[output].formula
        for at in [output] if formula is None else formula.columns - len(engine.space.axes):
            if at >= 0 and first[at] is None:
                raise InputError(
                    f"No setting is best, since {engine.outputs[at].name} has no reading yet. Tell one first."
                )


def _nothing_certified(engine: Engine, context: Row) -> NoSafeSettingError:
    rows = engine.candidates(context, len(engine.replay.records))
    view = engine.view(rows)
    if not view.safe.any() and not len(context):
        return decisions.refusal(engine, context, 0)
    where = f"at {describe(engine.space.context(context))}" if len(context) else "yet"
    return NoSafeSettingError(
        f"Nothing is certified {where}: {decisions.nearest_miss(engine, rows, view)}. Run a trial"
        f"{' in or near that context' if len(context) else ''} first."
    )


def described(engine: Engine, rows: Rows, objective: int = 0) -> list[Best]:
    seen, specification, found = engine.view(rows), engine.specification, []
    for at, row in enumerate(rows):
        mean, lower, upper = (
            gathered(
                specification.sizes, dict(zip(specification.output_names, table[:, at].tolist(), strict=True))
            )
            for table in (seen.mean, seen.lower, seen.upper)
        )
        setting = engine.space.params(row), engine.space.context(row)
        found.append(
            Best(*setting, float(seen.mean[objective, at]), mean, lower, upper, bool(seen.proven[at]))
        )
    return found


def _best_row(engine: Engine, context: Row, objective: int, wishes: Wishes) -> Row:
    point = engine.context_point(context)
    proposal = engine.tuner.recommend(point, objective, _in_tuner_units(engine, wishes) if wishes else None)
    is_found = proposal.status == Status.OK
    if not is_found and not (wishes and engine.tuner.recommend(point, objective).status == Status.OK):
        raise _nothing_certified(engine, context)
    _require_readings(engine, [objective, *wishes])
    if not is_found:
        wanted = " and ".join(f"{each.name} {each.limit_text}" for each in wishes.values())
        raise NoSafeSettingError(
            f"No certified setting is known to meet subject_to ({wanted:.300}), which the confidence bounds "
            "must keep. Relax it, or run more trials."
        )
    return decisions.row_of(engine, proposal, context)


def best(engine: Engine, replay: Replay, context: Row, subject_to: Any = None) -> Best:
    """The highest guaranteed objective among the certified settings and the seeds read in this context."""
    wishes = checked_wishes(replay.specification, subject_to)
    objective = _free_objective(replay.specification, wishes)
    engine.follow(replay)
    return described(engine, _best_row(engine, context, objective, wishes)[None], objective)[0]


def _front_rows(engine: Engine, replay: Replay, context: Row) -> Rows:
    count = len(replay.specification.objectives)
    engine.follow(replay)
    if count < 2:
        return _best_row(engine, context, _free_objective(replay.specification, {}), {})[None]
    if not len(points := engine.tuner.front(engine.context_point(context))):
        raise _nothing_certified(engine, context)
    _require_readings(engine, range(count))
    return engine.space.with_context(engine.rows(points)[:, : engine.space.size], context)


def front(engine: Engine, replay: Replay, context: Row) -> list[Best]:
    """From the best in the first objective to the worst. With one objective, it is `best` alone."""
    return described(engine, _front_rows(engine, replay, context))


def leading_rows(engine: Engine, replay: Replay, context: Row) -> Rows:
    """The settings of `front`, or none where that would raise."""
    try:
        return _front_rows(engine, replay, context)
    except (NoSafeSettingError, InputError):
        return np.zeros((0, len(engine.space.axes)))
