"""Creating a study, and opening a stored one that agrees with what the caller states."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from safebo._devices import own_settings
from safebo.errors import InputError, StorageError
from safebo.problem.amendments import without_unusable_seeds
from safebo.problem.documents import Difference, OwnCode, code_parts, differences, from_stored, own_parts
from safebo.problem.objects import encode_part
from safebo.problem.specification import Specification
from safebo.problem.values import mapping, refuse_unknown
from safebo.study.engine import Engine
from safebo.study.shared_log import MALFORMED, SharedLog
from safebo.study.storage import FileLog, MemoryLog

Path = str | os.PathLike[str]


def begin(arguments: Mapping[str, Any], storage: Path | None) -> SharedLog:
    """A new study, or the stored one if `arguments` are its first ones or those after an amendment."""
    try:
        specification = Specification(**arguments)
    except InputError:
        if (shared := _resume_without_dropped_seeds(arguments, storage)) is None:
            raise
        return shared
    with own_settings():
        Engine(specification).check()
    own_code = own_parts(specification)
    if storage is None:
        return SharedLog(specification, own_code, MemoryLog())
    log = FileLog(storage, specification.to_json())
    shared = _open(log, own_code)
    with shared.current() as replay:
        _require_one_match(log, [_difference(each, specification) for each in replay.versions])
    return shared


def _resume_without_dropped_seeds(arguments: Mapping[str, Any], storage: Path | None) -> SharedLog | None:
    """An amendment drops the seeds that it rules out, and the arguments that made it may still list them."""
    try:
        specification = without_unusable_seeds(arguments)
        shared = _open(FileLog(storage or ""), own_parts(specification))
    except (InputError, StorageError):
        return None
    with shared.current() as replay:
        return (
            shared if any(_difference(each, specification) is None for each in replay.versions[1:]) else None
        )


def load(path: Path, kernels: Mapping[str, Any] | None = None, **parts: Any) -> SharedLog:
    """A stored study. `parts` may pass its rule, beta and certificate again."""
    log, kernels = FileLog(path), mapping("kernels", kernels or {}, '{"error": kernel}')
    own_code = [(name, part) for name, part in parts.items() if part is not None]
    own_code += [(f"kernel for {name}", kernel) for name, kernel in kernels.items()]
    shared = _open(log, own_code)
    with shared.current() as replay:
        refuse_unknown(
            "output", kernels, sorted({part.name for each in replay.versions for part in each.stated_outputs})
        )
        versions = [dict(code_parts(vars(each))) for each in replay.versions]
    for name, part in own_code:
        where = f"{name.removeprefix('kernel for ')}.kernel" if name.startswith("kernel for ") else name
        found = (
            differences(encode_part(each[name]), encode_part(part), where)
            for each in versions
            if name in each
        )
        _require_one_match(log, [next(each, None) for each in found])
    return shared


def _open(log: FileLog, own_code: OwnCode) -> SharedLog:
    try:
        return SharedLog(from_stored(log.specification, own_code), own_code, log)
    except InputError as error:
        raise StorageError(f"{log.name} has a specification that this safebo cannot use: {error}") from error
    except MALFORMED as error:
        raise log.damaged(f"its specification makes no sense ({error})") from error


def _difference(stored: Specification, given: Specification) -> Difference | None:
    """A stored study keeps its rule when none is stated, even if the default has changed since."""
    found: Iterable[Difference] = differences(stored.to_json(), given.to_json())
    return next((each for each in found if given.states_rule or each.where.split(".")[0] != "rule"), None)


def _require_one_match(log: FileLog, found: list[Difference | None]) -> None:
    """`found` has the first difference from each version. The message gives that from the present one."""
    if all(found) and (difference := found[-1]):
        where, stored, given = difference.where, *difference.texts
        remedy = "amend, or add_seed for a new seed" if where.startswith("safe_seeds") else "amend"
        raise StorageError(
            f"{log.name} holds a study with another specification: its {where} "
            f"{'are' if isinstance(difference.old, list) else 'is'} {stored}, not {given}. Open it as it is "
            f"with Study.load and change it with {remedy}, or use another file."
        )
