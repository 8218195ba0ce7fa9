"""The JSON that each route takes. Only the keys are checked here: the service judges the values, so that
a mistake gets the same sentence as in Python and on the command line."""

import json
from collections import Counter
from typing import Any, NamedTuple

from starlette.exceptions import HTTPException
from starlette.requests import Request

from safebo.errors import InputError
from safebo.problem.values import refuse_unknown

MAX_BODY_BYTES = 2**20
_MAX_DEPTH = 32


def _by_name(description: str, *types: str) -> dict[str, Any]:
    value = {"type": list(types)} | ({"items": {"type": ["number", "null"]}} if "array" in types else {})
    return {"type": "object", "description": description, "additionalProperties": value}


_VALUE = ("number", "string", "boolean")
_SCHEMAS: dict[str, dict[str, Any]] = {
    "id": {"type": "integer", "minimum": 0, "description": "The trial's id, as ask gave it."},
    "count": {"type": "integer", "minimum": 1, "maximum": 256, "description": "Ask for a list of trials."},
    "same": {
        "type": "array",
        "items": {"type": "string"},
        "description": "Parameters that have one value in all of those trials.",
    },
    "context": _by_name("The value of each context.", *_VALUE),
    "params": _by_name("The values that the rig really had, where they differ.", *_VALUE),
    "readings": _by_name(
        'By output: a number, null if not read, or "inf" or "-inf". A list of those if it has a size.',
        *("number", "null", "string", "array"),
    ),
    "noise_std": _by_name("By output, the noise of this reading.", "number", "array"),
    "notes": {"type": "object", "description": "Anything worth keeping. It is never modelled."},
    "retry": {"type": "boolean", "description": "The setting was not to blame, and may come again."},
    "rows": {
        "type": "array",
        "items": _by_name("A setting and its readings.", *_VALUE, "null", "object", "array"),
    },
    "source": {"type": "string", "description": "The rows come from this simulator or earlier machine."},
    "seed": _by_name("In place of rows, a setting that you vouch for.", *_VALUE),
    "points": {"type": "array", "items": _by_name("A setting.", *_VALUE)},
    "event": {"type": "integer", "minimum": 1, "description": "Refuse unless this is the latest change."},
    "since": {
        "type": "integer",
        "minimum": 0,
        "description": "Refuse if the trial changed after this event.",
    },
    "noise": {"type": "boolean", "description": "Fit the noise too."},
    "so_far": _by_name("The value that each new parameter had in earlier trials.", *_VALUE),
    "parameters": _by_name("Each parameter's range or values, as in a TOML specification.", "object"),
    "objective": {"type": ["object", "array"], "items": {"type": "object"}},
    "constraints": {"type": "array", "items": {"type": "object"}},
    "observables": {"type": "array", "items": {"type": ["string", "object"]}},
    "inequalities": {"type": "array", "items": {"type": "object"}},
    "risk": {"type": "number", "description": "The accepted chance that a trial breaks a learned limit."},
    "max_violations": {"type": ["integer", "null"], "minimum": 0},
}


class Body(NamedTuple):
    """The keys of a request. If it `is_open`, the service knows of more."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    is_open: bool = False

    def described(self) -> dict[str, Any]:
        """In OpenAPI's terms."""
        schema = {
            "type": "object",
            "properties": {name: _SCHEMAS[name] for name in (*self.required, *self.optional)},
            "required": list(self.required),
            "additionalProperties": self.is_open,
        }
        return {"required": bool(self.required), "content": {"application/json": {"schema": schema}}}

    async def read(self, request: Request) -> dict[str, Any]:
        """The body is JSON whatever its Content-Type says, since `curl -d` calls everything a form."""
        sent = await _bytes_within_limit(request)
        content = parse_object("The body", sent) if sent.strip() else {}
        keys = (*self.required, *self.optional)
        if content and not keys:
            raise InputError(f"{request.url.path} takes no keys. Send {{}}.")
        if not self.is_open:
            refuse_unknown("key", content, keys)
        for name in self.required:
            if name not in content:
                raise InputError(f"The body has no {name}. Give {' and '.join(self.required)}.")
        return content


async def _bytes_within_limit(request: Request) -> bytes:
    too_large = HTTPException(413, f"The body is over {MAX_BODY_BYTES:,} bytes. Send it in smaller parts.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    received = bytearray()
    async for chunk in request.stream():  # A body sent in chunks states no length.
        received += chunk
        if len(received) > MAX_BODY_BYTES:
            raise too_large
    return bytes(received)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(content := dict(pairs)) < len(pairs):
        ((name, _),) = Counter(name for name, _ in pairs).most_common(1)
        raise InputError(f"{name!r:.60} is given twice. Give it once.")
    return content


def _require_shallow(content: Any) -> None:
    level = [content]
    for _ in range(_MAX_DEPTH):
        nested = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in nested for item in items if isinstance(item, dict | list)]
    if level:
        raise RecursionError


def parse_object(what: str, text: str | bytes) -> dict[str, Any]:
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
        if not isinstance(content, dict):
            raise InputError(f"{what} is not a JSON object. Send names and values in braces.")
        _require_shallow(content)
        json.dumps(content, ensure_ascii=False).encode()  # Half a surrogate pair could never be exported.
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{what} is nested more than {_MAX_DEPTH} deep. Send something flatter.") from None
    except ValueError as error:
        raise InputError(f"{what} is not valid JSON in UTF-8: {error}.") from None
    return content
