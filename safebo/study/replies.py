"""What the service returns, and its shape as JSON for the commands and the server."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from safebo.study.errors import StudyWarning

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True)
class Reply(Generic[Value]):
    """The result of one call.

    Attributes:
        value: The result for Python.
        content: The same for JSON. It may hold dataclasses and arrays.
        alarms: Warnings, which were not raised. None for a call that never has any.
        is_final: Whether the alarms were known before the change was stored, and `content` has any.
    """

    value: Value
    content: Any
    alarms: list[StudyWarning] | None = None
    is_final: bool = False

    @property
    def is_checked(self) -> bool:
        """Whether its alarms come from a check that follows the change."""
        return self.alarms is not None and not self.is_final

    def json(self) -> Any:
        """Strict JSON, in which NaN and infinity are null, with any alarms under `warnings`."""
        content = as_json(self.content)
        return (
            content | {"warnings": list(map(alarm_json, self.alarms or ()))} if self.is_checked else content
        )


class Request(NamedTuple):
    """How a caller wants one change handled.

    Attributes:
        key: An idempotency key. It is stored in the event, and a call that repeats it gets the first reply.
        digest: Identifies what was asked for, so that a key cannot be used for something else.
        on_stored: Called with the reply, still without alarms, as soon as the event is on the disk. Checking
            for alarms takes model work, which may be slow or be interrupted.
    """

    key: str | None = None
    digest: str = ""
    on_stored: Callable[[Reply[Any]], None] | None = None


def alarm_json(alarm: StudyWarning) -> dict[str, str]:
    return {"kind": type(alarm).__name__.removesuffix("Warning").lower(), "message": str(alarm)}


def as_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
