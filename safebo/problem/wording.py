"""Changes to a specification, in an engineer's words."""

from collections.abc import Iterator, Mapping
from typing import Any

from safebo.problem.specification import DEFAULT_RISK

_MOST_LISTED, _LONGEST_TEXT = 6, 80
_FIELDS = {
    "low": "the lower end",
    "high": "the upper end",
    "steps": "the number of steps",
    "max_step": "the largest step",
    "at_least": "the lower limit",
    "at_most": "the upper limit",
    "size": "the size",
    "formula": "the formula",
    "worst": "the worst value",
}
_ARGUMENTS = {
    "max_violations": "the budget of violations",
    "risk": "the risk",
    "rule": "the rule",
    "certificate": "the certificate",
    "safe_seeds": "the safe seeds",
    "candidates": "the candidates",
    "inequalities": "the inequalities",
    "seed": "the random seed",
}
_NAMED = ("parameters", "contexts", "objective", "constraints", "observables")


def _text(value: Any) -> str:
    """A value from a specification or a trial, short enough for a sentence."""
    if isinstance(value, Mapping):
        return "(" + ", ".join(f"{name} = {_text(item)}" for name, item in value.items()) + ")"
    if isinstance(value, list):
        is_short = len(value) <= _MOST_LISTED
        return (", ".join(map(_text, value)) or "none") if is_short else f"a list of {len(value):,}"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "none" if value is None else f"{value!s:.{_LONGEST_TEXT}}"


def change_in_words(what: str, old: Any, new: Any) -> str:
    before, after = _text(old), _text(new)
    # The two may differ only in what was cut short.
    return f"{what} from {before} to {'another' if before == after else after}"


def _by_name(part: Any) -> dict[str, dict[str, Any]]:
    """Parameters, contexts, or outputs of one kind, each without its name among its fields."""
    if isinstance(part, list):
        return {each["name"]: {key: each[key] for key in each if key != "name"} for each in part}
    return part or {}


def _named_changes(argument: str, old: Any, new: Any) -> Iterator[str]:
    if argument == "objective":
        old, new = ([each] if isinstance(each, dict) else each for each in (old, new))
    old, new = _by_name(old), _by_name(new)
    if list(old) != list(new):
        yield change_in_words(f"the {argument}", list(old), list(new))
    for name, fields in new.items():
        earlier = old.get(name, {})
        # Of a new parameter or output, only the range or the limits are worth telling.
        for field in earlier | fields if name in old else _FIELDS:
            if earlier.get(field) != fields.get(field):
                is_switch = isinstance(fields.get(field, earlier.get(field)), bool)
                what = (
                    f"{field} for {name}" if is_switch else f"{_FIELDS.get(field, 'the ' + field)} of {name}"
                )
                yield change_in_words(what, earlier.get(field), fields.get(field))


def changes_in_words(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Each difference between two specifications in JSON, as a phrase that can follow "Changed"."""
    old, new = ({"risk": DEFAULT_RISK, "learn": False, **each} for each in (old, new))
    found: list[str] = []
    for argument in old | new:
        before, after = old.get(argument), new.get(argument)
        if argument in _NAMED:
            found += _named_changes(argument, before, after)
        elif before != after:
            found.append(change_in_words(_ARGUMENTS.get(argument, argument), before, after))
    return list(dict.fromkeys(found))  # An objective that is also a constraint states its prior twice.
