"""Resuming a result folder of an earlier format, whose digests today's safebo cannot compute.

The stored runs stand in for the digests: today's task and methods must give what they gave. The folder then
takes today's digests, each rule when a sweep first names it. Loading a folder needs none of this.
"""

import contextlib
import dataclasses
import re
import warnings
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from safebo._calls import Outcome, call
from safebo.domains import Finite, checked_seeds, find_rows
from safebo.errors import InputError
from safebo.experiments import folder as folders
from safebo.experiments.fingerprint import holds_own_objects
from safebo.experiments.methods import Method
from safebo.experiments.plan import Plan
from safebo.experiments.randomness import world_of
from safebo.experiments.results import Part, join
from safebo.experiments.simulator_run import Trial
from safebo.rules.registry import RULES
from safebo.simulator import Simulator
from safebo.tuner import Tuning

Compute = Callable[[Plan, Mapping[str, Sequence[int]], Collection[int]], Generator[Part | None, None, None]]

_SEEDS_CHECKED = 3
_DIGEST = r"[0-9a-f]{16}(\+[0-9a-f]{16})?"
_REPEATED_FIELDS = ("seeds", "queries", "readings", "violated", "recommendations", "regret", "safe_size")


class _Stored(NamedTuple):
    """One rule's folder."""

    place: Path
    header: dict[str, Any]
    parts: list[Part]

    @property
    def sample(self) -> Part:
        """The first few runs."""
        return join(self.parts, join(self.parts).seeds[:_SEEDS_CHECKED])

    @property
    def interrupted(self) -> list[int]:
        """The seeds of a simulator's unfinished runs."""
        return sorted(int(each.name) for each in self.place.glob("trials/*") if each.name.isdecimal())

    @property
    def has_runs(self) -> bool:
        return bool(self.parts or self.interrupted)


def migrate(
    path: Path, plan: Plan, settings: Mapping[str, Any], problem: Mapping[str, Any], compute: Compute
) -> None:
    """Bring the folder and the plan's rules to today's format, or refuse and leave them as they are."""
    folders.check_writable(path)
    if not (path / folders.SETTINGS).exists():
        return
    header = folders.read_header(path)
    places = sorted(file.parent for file in path.glob(f"runs/*/{folders.RULE}"))
    rules = {place: folders.read_rule(place) for place in places}
    named = {rule["name"]: place for place, rule in rules.items() if rule["name"] in plan.methods}
    is_old = header["version"] < folders.VERSION
    if not is_old and all(rules[place]["version"] == folders.VERSION for place in named.values()):
        return
    # All is read before any check, during which another shard may migrate the folder and add runs.
    found = {
        place: _Stored(place, rule, folders.read_parts(place, header, rule))
        for place, rule in rules.items()
        if rule["name"] in named or header["settings"] != settings
    }
    old = {name: found[place] for name, place in named.items() if rules[place]["version"] < folders.VERSION}

    comparable = _without_digests if is_old else dict
    folders.check_settings(path, comparable(header["settings"]), comparable(settings))
    for name in named.keys() - old.keys():
        if rules[named[name]]["digest"] != plan.digest(name):
            raise folders.changed_rule(name, named[name])
    with_runs = {name: stored for name, stored in old.items() if stored.has_runs}
    unproven = [name for name, stored in with_runs.items() if not _digest_proves(plan, name, stored)]
    guarded = [name for name in with_runs if isinstance(plan.optimizer(name), Tuning)]
    # A simulator is too costly to run again, and safeguards choose other queries in each release.
    repeatable = {} if plan.task.has_simulator else {n: s for n, s in with_runs.items() if n not in guarded}

    doubts = [f"rule {name!r}" for name in unproven if name not in repeatable]
    if header["settings"] == settings:
        _repeat(plan, {name: repeatable[name] for name in unproven if name in repeatable}, compute)
    elif not _check_task(path, plan, problem, header["problem"], list(found.values()), repeatable, compute):
        doubts.insert(0, "the task")

    # Warned of first, so that whoever makes warnings errors keeps the folder as it is.
    _warn(path, doubts, guarded)
    if is_old:
        folders.renew(path / folders.SETTINGS, header, "settings", settings)
    for name, stored in old.items():
        folders.renew(stored.place / folders.RULE, stored.header, "digest", plan.digest(name))


def _without_digests(settings: Mapping[str, Any]) -> dict[str, Any]:
    """An object among the settings is stored as its class's name and its digest."""

    def blanked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: blanked(each) for key, each in value.items()}
        return re.sub(rf"^(\w+) {_DIGEST}$", r"\1", value) if isinstance(value, str) else value

    return dict(blanked(dict(settings)), task_digest=bool(settings.get("task_digest")))


def _digest_proves(plan: Plan, name: str, stored: _Stored) -> bool:
    """Whether the stored digest shows that a method is unchanged. Raises if it is known to have changed."""
    then = stored.header["digest"]
    # Format 1 had two digests, of which the second is today's wherever safebo's classes play no part.
    if then.rpartition("+")[2] == plan.digest(name):
        return True
    # The first release stored the first digest alone, and no `changes`.
    changes = {part.changes for part in stored.parts}
    is_conclusive = None not in changes and not holds_own_objects(plan.identity(name))
    if is_conclusive or not re.fullmatch(_DIGEST, then) or changes - {None, plan.changes(name)}:
        raise folders.changed_rule(name, stored.place)
    return False


def _check_task(
    path: Path,
    plan: Plan,
    problem: Mapping[str, Any],
    stored_problem: Mapping[str, Any],
    every: Sequence[_Stored],
    repeatable: Mapping[str, _Stored],
    compute: Compute,
) -> bool:
    """Raises if the task has changed. Returns whether all of it could be checked, and not only its truth."""
    if not any(stored.has_runs for stored in every):
        return True
    with plan.working_on(next(iter(plan.methods))):
        is_same = (
            all(problem.get(key) == value for key, value in stored_problem.items())
            and all(_has_same_truth(plan, stored.sample) for stored in every if stored.parts)
            and (not plan.task.has_simulator or _returns_the_same(plan, every))
        )
    if not is_same:
        raise folders.other_settings(path, folders.TASK_CHANGED)
    if not (repeatable or plan.task.has_simulator):
        # A built-in rule that is stored under its name can be run again, though this sweep leaves it out.
        for stored in (each for each in every if each.parts and each.header["digest"] in RULES):
            name = stored.header["name"]
            witness = dataclasses.replace(plan, methods={name: Method(stored.header["digest"])})
            if not isinstance(witness.optimizer(name), Tuning):
                plan, repeatable = witness, {name: stored}
                break
    _repeat(plan, repeatable, compute)
    return bool(repeatable)


def _is_close(plan: Plan, stored: Any, ours: Any) -> bool:
    """Equal up to rounding, wherever the folder holds a value."""
    if stored is None:
        return True
    stored, ours = np.asarray(stored, float), np.asarray(ours, float)
    share = 1e-6 if plan.dtype == "float64" else 1e-3
    size = np.abs(stored).max(initial=0, where=np.isfinite(stored))
    return stored.shape == ours.shape and np.allclose(ours, stored, share, share * size, equal_nan=True)


def _repeat(plan: Plan, stored: Mapping[str, _Stored], compute: Compute) -> None:
    """Compute the first runs of these rules again, and refuse any that come out differently."""
    if not stored:
        return
    samples = {name: each.sample for name, each in stored.items()}
    wanted = {name: sample.seeds.tolist() for name, sample in samples.items()}
    pictured = {seed for sample in samples.values() for seed in sample.pictures}
    with contextlib.closing(compute(plan, wanted, pictured)) as stream:
        parts = [part for part in stream if part is not None]
    for name, then in samples.items():
        now = join([part for part in parts if part.rule == name])
        pairs = [(getattr(then.runs, field), getattr(now.runs, field)) for field in _REPEATED_FIELDS]
        pairs += [(values, now.runs.metrics.get(key)) for key, values in then.runs.metrics.items()]
        # The last bounds show a change of prior or β that happened to alter no query.
        for seed in then.pictures.keys() & now.pictures.keys():
            pairs.append((then.pictures[seed].lower, now.pictures[seed].lower))
        if now.runs.metrics.keys() != then.runs.metrics.keys() or not all(_is_close(plan, *p) for p in pairs):
            raise InputError(
                f"Rule {name!r} no longer gives the runs that an earlier safebo stored in "
                f"{stored[name].place}. The rule or the task has changed, or this machine rounds "
                "differently. Use another folder."
            )


def _has_same_truth(plan: Plan, part: Part) -> bool:
    """Whether the safe seeds, the optimum and the true outputs at the queries are as stored."""
    task, outputs, runs = plan.task, len(plan.task.model.priors), part.runs
    for row, seed in enumerate(part.seeds.tolist()):
        world = task.simulator(seed) if task.has_simulator else world_of(task, seed)
        if not _is_close(plan, runs.seeds[row], checked_seeds(task.domain, world.seeds, plan.dtype)):
            return False
        if runs.values is None or runs.query_regret is None:
            continue
        numbers, points, values = _known_values(plan, part, row)
        if not len(points):
            continue
        if world.optimum is not None and task.model.objective is not None:
            optima = runs.query_regret[row] + runs.values[row, ..., task.model.objective]
            if not _is_close(plan, np.fmax.reduce(optima, axis=None), world.optimum):
                return False
        if isinstance(world, Simulator):
            if world.truth is None:
                continue
            calls = (
                call(world.truth, world.arguments(*each), outputs)
                for each in zip(points, numbers, strict=True)
            )
            now: Any = [outcome.values or [np.nan] * outputs for outcome in calls]
        elif isinstance(task.domain, Finite):
            grid = jnp.asarray(task.domain.points, plan.dtype)
            rows = find_rows(grid, jnp.asarray(points))
            now = jnp.where(rows[:, None] >= 0, world.outputs_at(grid, outputs)[rows], jnp.nan)
        else:
            now = world.outputs_at(jnp.asarray(points), outputs)
        if not all(_is_close(plan, *each) for each in zip(values.T, np.asarray(now).T, strict=False)):
            return False
    return True


def _known_values(plan: Plan, part: Part, row: int) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The trial numbers, points and true outputs of those of a run's queries that have any."""
    runs: Any = part.runs
    points, values = (array[row].reshape(-1, array.shape[-1]) for array in (runs.queries, runs.values))
    known = np.flatnonzero(np.isfinite(values).all(axis=1))
    return (known + len(runs.seeds[row]) * plan.task.seed_readings).tolist(), points[known], values[known]


def _stored_calls(plan: Plan, every: Sequence[_Stored]) -> Iterator[tuple[int, int, Trial]]:
    """By seed and trial number, what the simulator's function returned. Each run's last trial comes first."""
    for stored in every:
        for part in stored.parts:
            seed = int(part.seeds[0])
            if plan.task.simulator(seed).truth is None:  # Otherwise the stored values are the truth's.
                for number, point, values in reversed(list(zip(*_known_values(plan, part, 0), strict=True))):
                    yield seed, number, Trial(point, Outcome(values.tolist()))
        for seed in stored.interrupted:
            for number, trial in sorted(folders.read_trials(stored.place, seed).items(), reverse=True):
                if trial.outcome.values is not None:
                    yield seed, number, trial


def _returns_the_same(plan: Plan, every: Sequence[_Stored]) -> bool:
    """Repeats one call, and once more if it differs: only a function that agrees with itself has changed."""
    found = next(_stored_calls(plan, every), None)
    if found is None:
        return True
    seed, number, (point, outcome) = found
    simulator = plan.task.simulator(seed)

    def read() -> list[float] | None:
        return call(
            simulator.function, simulator.arguments(point, number), len(plan.task.model.priors)
        ).values

    first = read()
    if first is None or outcome.values is None:
        return True
    is_same = len(first) == len(outcome.values) and all(map(partial(_is_close, plan), outcome.values, first))
    return is_same or read() != first


def _warn(path: Path, doubts: Sequence[str], guarded: Sequence[str]) -> None:
    if not (doubts or guarded):
        return
    message = f"An earlier safebo wrote {path}."
    if doubts:
        message += (
            f" Its runs cannot be repeated, so {' and '.join(doubts)} could be checked only in part. If you "
            "have changed a prior, a setting or any code since, use another folder."
        )
    if guarded:
        message += (
            f" The stored runs of {', '.join(map(repr, guarded))} had that release's safeguards. New runs "
            "have today's, which choose other queries. To keep the two apart, use another folder."
        )
    warnings.warn(message, RuntimeWarning, stacklevel=4)
