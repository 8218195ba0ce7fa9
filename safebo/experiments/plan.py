"""From the arguments of a sweep to a checked plan: which task, rules and seeds, under which settings."""

import contextlib
import dataclasses
import json
import numbers
import os
import re
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from safebo._checks import check_count, check_probability
from safebo._memory import require_memory
from safebo.domains import Finite
from safebo.envs.registry import make_task
from safebo.envs.table import TableTask, load_table_task
from safebo.errors import InputError, SafeBOError, unknown_name
from safebo.experiments.fingerprint import fingerprint, is_users_file
from safebo.experiments.methods import Method, MethodChoice, as_method, describe, name_of_rule
from safebo.experiments.protocol import build_optimizer, default_rule_for, load_certificate
from safebo.experiments.randomness import default_random_bits
from safebo.optimizer import Optimizer, RaySearch
from safebo.rules.base import as_rule
from safebo.rules.registry import RULES, find_rule
from safebo.tasks import Task
from safebo.tuner import Tuning

DTYPES = ("float64", "float32")
Rules = MethodChoice | Iterable[MethodChoice] | Mapping[str, MethodChoice]
TaskChoice = str | os.PathLike[str] | Task

_SEED_LIMIT = 2**32


@contextlib.contextmanager
def blamed_on(what: str | None) -> Iterator[None]:
    """Turn a fault in a user's own code into an error that says where it lies. None blames nobody."""
    try:
        yield
    except SafeBOError:
        raise
    except Exception as error:
        if what is None:
            raise
        frames = [each for each in traceback.extract_tb(error.__traceback__) if is_users_file(each.filename)]
        place = f" at {Path(frames[-1].filename).name}, line {frames[-1].lineno}" if frames else ""
        cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}"
        raise InputError(f"{what} failed{place}: {cause:.300}") from error


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that a process needs in order to compute any run of a sweep."""

    task: Task
    task_name: str
    task_is_users: bool
    methods: dict[str, Method]
    rounds: int
    batch: int
    beta: Any
    delta: float
    certificate: Any
    dtype: str

    @contextlib.contextmanager
    def working_on(self, name: str) -> Iterator[None]:
        """The plan's precision, which jax keeps per thread, and the blame for a rule's faults."""
        method = self.methods[name]
        is_users = self.task_is_users or not isinstance(method.rule, str) or bool(method._settings)
        is_users |= not isinstance(self.certificate, str)
        blame = f"Rule {name!r} on task {self.task_name!r}" if is_users else None
        with jax.enable_x64(self.dtype == "float64"), default_random_bits(), blamed_on(blame):
            yield

    def optimizer(self, name: str) -> Optimizer | Tuning:
        with self.working_on(name):
            return build_optimizer(
                self.task,
                self.methods[name],
                rounds=self.rounds,
                batch=self.batch,
                beta=self.beta,
                delta=self.delta,
                certificate=self.certificate,
            )

    def changes(self, name: str) -> str:
        """How a method differs from its rule under the task's own settings; blank if it does not."""
        ours = {"certificate": self.certificate, "beta": self.beta} | self.methods[name]._settings
        usual: dict[str, Any] = {
            "certificate": "default",
            "beta": self.task.beta,
            "safeguards": self.task.has_simulator,
            "learn": self.task.learn,
        }
        if isinstance(self.task.domain, Finite):
            ours.pop("search", None)
        elif ours.get("learn") or ours.get("safeguards") or self.task.has_simulator:
            usual["search"] = self.task.search or RaySearch()
        if ours.get("learn"):  # Learning brings the safeguards, so they go without saying.
            usual["safeguards"] = True
        return describe(
            {key: value for key, value in ours.items() if _plain(value) not in (None, _plain(usual.get(key)))}
        )

    def identity(self, name: str) -> Any:
        """All that a method's digest covers: its rule, with any settings."""
        method = self.methods[name]
        settings = method._settings | ({"delta": self.delta} if isinstance(method.beta, str) else {})
        return [method.rule, sorted(settings.items())] if settings else method.rule

    def digest(self, name: str) -> str:
        """What a result folder knows a method by. A built-in rule that changes nothing goes by its name."""
        identity = self.identity(name)
        return identity if isinstance(identity, str) else fingerprint(identity)

    def require_room_for(self, seeds: int) -> None:
        """Refuse a sweep whose records alone would not fit. Stacking them needs a second copy."""
        dims, outputs = self.task.domain.dims, len(self.task.model.priors)
        per_round = np.dtype(self.dtype).itemsize * (self.batch + 1) * (dims + 2 * outputs + 2)
        require_memory(
            2 * len(self.methods) * seeds * self.rounds * per_round,
            f"The results of {len(self.methods) * seeds:,} runs of {self.rounds:,} rounds",
            "Use fewer seeds or rounds.",
        )


def make_plan(
    task: TaskChoice,
    rules: Rules | None,
    options: Mapping[str, Any],
    *,
    rounds: int | None,
    batch: int,
    beta: Any,
    delta: float,
    certificate: Any,
    dtype: Any,
) -> tuple[Plan, dict[str, Any]]:
    """The plan, and its settings as JSON values: runs are comparable only if all of those are equal."""
    dtype = getattr(dtype, "__name__", str(dtype))
    if dtype not in DTYPES:
        raise unknown_name("dtype", dtype, DTYPES)
    check_count("batch", batch)
    check_probability("delta", delta)
    with jax.enable_x64(True), default_random_bits():
        task, name, digest, is_users = _find_task(task, options)
        default = default_rule_for(task)
        named = _named_methods((task.default_method or default) if rules is None else rules, default)
        certificate = _loaded(certificate)
    rounds = task.rounds if rounds is None else rounds
    check_count("rounds", rounds)
    settings = {
        "task": name,
        "options": {key: _plain(options[key]) for key in sorted(options)},
        "task_digest": digest,
        "rounds": int(rounds),
        "batch": int(batch),
        "beta": _plain(task.beta if beta is None else beta),
        "delta": float(delta) if isinstance(beta, str) else None,
        "certificate": _plain(certificate),
        "dtype": dtype,
    }
    if isinstance(task, TableTask):
        settings["options"].pop("csv", None)  # The data counts, wherever it lies.
        settings["data_digest"] = task.data_digest
    task = jax.tree.map(_on_host, task)
    plan = Plan(task, name, is_users, named, int(rounds), int(batch), beta, delta, certificate, dtype)
    return plan, settings


def describe_problem(task: Task) -> dict[str, Any]:
    """What figures need to know of a task, as JSON values."""
    return {
        "objective": task.model.objective,
        "limits": [[side.output, side.sign, float(side.threshold)] for side in task.model.sides],
        "references": {name: float(value) for name, value in task.references.items()},
        "harm_from": task.harm_from,
    } | ({"objectives": list(task.model.objectives)} if len(task.model.objectives) > 1 else {})


def _on_host(leaf: Any) -> Any:
    """Floats in float64 on the host, so that the sweep's dtype alone decides the precision."""
    is_floats = isinstance(leaf, np.ndarray | jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
    return np.asarray(leaf, np.float64) if is_floats else leaf


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        value = value.tolist()
    try:
        return json.loads(json.dumps(os.fspath(value) if isinstance(value, Path) else value, allow_nan=False))
    except (TypeError, ValueError):
        return f"{type(value).__name__} {fingerprint(value)}"


def _find_task(task: TaskChoice, options: Mapping[str, Any]) -> tuple[Task, str, str | None, bool]:
    """The task, its name, a digest unless it is built in, and whether it holds a user's code."""
    if isinstance(task, Task):
        if options:
            raise InputError("options go with a task's name. Build the Task object with them instead.")
        return task, task.name or "custom", fingerprint(task), True
    if not isinstance(task, str | os.PathLike):
        raise InputError(f"task must be a name such as 'bumps-1d', or a Task, but is {task!r:.60}.")
    name = os.fspath(task)
    if name.lower().endswith(".csv"):
        raise InputError(
            f"{name} needs a TOML file that states its objective and limits. See docs/tables.md."
        )
    if name.lower().endswith(".toml"):
        table = load_table_task(name, **options)
        return table, Path(name).stem, fingerprint(table), False
    is_users = ":" in name
    shown = ", ".join(f"{key}={value!r}" for key, value in options.items())
    with blamed_on(f"Task {name!r}" + (f" with {shown}" if shown else "") if is_users or options else None):
        found = make_task(name, **options)
    return found, name, fingerprint(found) if is_users else None, is_users


def _loaded(certificate: Any) -> Any:
    """A user's certificate as an object, so that a result folder notices when its code changes."""
    if not (isinstance(certificate, str) and ":" in certificate):
        return certificate
    with blamed_on(f"Certificate {certificate!r}"):
        return load_certificate(certificate)


def _name_of(choice: MethodChoice, default: str) -> str:
    if isinstance(choice, Method):
        rule, changes = _name_of(choice.rule or default, default), describe(choice._settings)
        return choice.name or (f"{rule} ({changes})" if changes else rule)
    return name_of_rule(choice)


def _resolved(choice: MethodChoice, default: str) -> Method:
    """The method, with the user's own code loaded. Only built-in rules stay as names."""
    with blamed_on(f"Rule {_name_of(choice, default)!r}"):
        method = as_method(choice)
        rule = default if method.rule is None else method.rule
        if not isinstance(rule, str):
            rule = as_rule(rule)
        elif rule not in RULES:
            rule = find_rule(rule).build()
    return dataclasses.replace(method, rule=rule, certificate=_loaded(method.certificate))


def rule_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def default_for(task: TaskChoice, options: Mapping[str, Any]) -> str:
    """The name of the method that a sweep runs on a task if none is given."""
    found = _find_task(task, options)[0]
    return found.default_method or default_rule_for(found)


def _named_methods(rules: Rules, default: str) -> dict[str, Method]:
    if isinstance(rules, str):
        rules = rule_names(rules)
    if isinstance(rules, Mapping):
        pairs = [(str(name), choice) for name, choice in rules.items()]
    else:
        choices = rules if isinstance(rules, Iterable) else [rules]
        pairs = [(_name_of(choice, default), choice) for choice in choices]
    if not pairs:
        raise InputError("No rule is named. Give at least one; `safebo list` shows them.")
    named: dict[str, Method] = {}
    for name, choice in pairs:
        if name in named:
            raise InputError(
                f"Two rules are called {name!r}. Leave one out or, in Python, give a dict of names to rules."
            )
        named[name] = _resolved(choice, default)
    return named


def checked_seeds(seeds: int | Iterable[int], plan: Plan) -> list[int]:
    """A count n means seeds 0 to n - 1."""
    if not isinstance(seeds, Iterable) or isinstance(seeds, str):
        check_count("seeds", seeds)
        assert isinstance(seeds, numbers.Integral)
        seeds = range(min(int(seeds), _SEED_LIMIT))
    listed = (
        seeds if isinstance(seeds, range) else list(seeds.tolist() if hasattr(seeds, "tolist") else seeds)
    )
    if not listed:
        raise InputError("seeds is empty. Give a count, or a list of whole numbers.")
    plan.require_room_for(len(listed))
    for seed in listed:
        check_count("A seed", seed, minimum=0)
        if seed >= _SEED_LIMIT:
            raise InputError(f"Seed {seed} is too large. Use seeds below 2**32.")
    return sorted(set(map(int, listed)))


def share_of(seeds: list[int], shard: str | tuple[int, int] | None) -> list[int]:
    """Every nth seed. Shard n is shard 0, so that job arrays may count from zero or from one."""
    if shard is None:
        return seeds
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not int(match[2]) or int(match[1]) > int(match[2]):
        raise InputError(f"shard must be i/n, with i from 0 to n - 1 or from 1 to n, but is {text!r}.")
    index, count = map(int, match.groups())
    return seeds[index % count :: count]
