"""What the adapters have in common. They translate, and leave every decision to the study."""

import inspect
import math
import warnings
from collections.abc import Iterable, Mapping
from types import FrameType
from typing import Any

from safebo.errors import InputError
from safebo.problem.elements import spread
from safebo.problem.specification import Specification
from safebo.problem.values import is_number, number, plain
from safebo.study import StudyWarning


def refuse_arguments(adapter: str, given: Mapping[str, Any], reasons: Mapping[str, str]) -> None:
    for name, reason in reasons.items():
        if name in given:
            raise InputError(f"{adapter} takes no {name}: {reason}. Leave it out.")


def host_call(module: str, *functions: str) -> FrameType | None:
    """The innermost call of one of a host's functions that is under way in this thread.

    Neither host tells its plug-in why a trial ended or who is asking, and only the stack shows that.
    """
    frame = inspect.currentframe()
    while frame and not (frame.f_code.co_name in functions and frame.f_globals.get("__name__") == module):
        frame = frame.f_back
    return frame


def is_missing(value: Any) -> bool:
    return value is None or (is_number(value := plain(value)) and math.isnan(value))


def readings_from(specification: Specification, results: Mapping[str, Any]) -> dict[str, float | None] | None:
    """The readings to tell, or None for a trial that failed.

    Other tools write NaN for what was not read, and an infinite objective for a run that diverged. Their
    value of an objective that has a formula is not used.
    """
    results, readings = spread(specification.sizes, results), dict[str, float | None]()
    for output in specification.read_outputs:
        value = plain(results.get(output.name))
        if is_missing(value):
            readings[output.name] = None
        elif is_number(value) and math.isinf(value):
            if any(sign * value < 0 for sign, _ in output.sides):
                return None
            readings[output.name] = None
        else:
            readings[output.name] = number(output.name, value)
    return readings if any(value is not None for value in readings.values()) else None


def warn(alarms: Iterable[StudyWarning]) -> None:
    for alarm in alarms:
        warnings.warn(alarm, stacklevel=3)
