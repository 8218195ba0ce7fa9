"""What a sweep compares: a rule, with the settings that it runs under."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from safebo.confidence import Width
from safebo.errors import InputError
from safebo.model import Prior
from safebo.optimizer import LineSearch
from safebo.rules.base import RuleFunction
from safebo.rules.registry import import_object
from safebo.safety import Certificate


@dataclasses.dataclass(frozen=True, eq=False)
class Method:
    """A rule with its own certificate, β, priors and search. It is accepted wherever a sweep takes a rule.

    Whatever is left as None is the sweep's, or else the task's. So an ablation is a list of methods:

        sweep("bumps-1d", ["vtl", Method("vtl", beta=2), Method("vtl", certificate=NoGate(), name="ungated")])

    Attributes:
        rule: A name as in `safebo list`, `module:Name`, a rule or a function; by default, the default rule.
        name: Its name in tables, figures and folders; by default, the rule's followed by what was changed.
        certificate: A certificate, `module:Name`, "lipschitz" or "default".
        beta: A number, a `Width`, or "theory".
        priors: One `Prior` per output. The readings keep the noise of the task's own priors.
        search: How a box is searched.
    """

    rule: str | RuleFunction | None = None
    _: dataclasses.KW_ONLY
    name: str | None = None
    certificate: Certificate | str | None = None
    beta: ArrayLike | Width | str | None = None
    priors: Sequence[Prior] | None = None
    search: LineSearch | None = None

    def __post_init__(self) -> None:
        if isinstance(self.rule, Method):
            raise InputError("A Method takes a rule, not a Method. Use dataclasses.replace to vary one.")
        if not (self.name is None or (isinstance(self.name, str) and self.name.strip())):
            raise InputError(f"A Method's name must be some text, but is {self.name!r:.60}.")

    @property
    def _settings(self) -> dict[str, Any]:
        """What was stated besides the rule and the name."""
        stated = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            key: value for key, value in stated.items() if key not in ("rule", "name") and value is not None
        }


MethodChoice = str | RuleFunction | Method


def as_method(choice: MethodChoice | None) -> Method:
    """A rule is a method that changes nothing. A name of the form `module:Name` may stand for either."""
    if isinstance(choice, str) and ":" in choice and isinstance(found := import_object(choice), Method):
        return found
    return choice if isinstance(choice, Method) else Method(choice)


def describe(settings: Mapping[str, Any]) -> str:
    """Settings as short text, such as "beta=2, certificate=NoGate"."""

    def shown(value: Any) -> str:
        if isinstance(value, str | bool):
            return str(value)
        if isinstance(value, list | tuple) and any(isinstance(each, Prior) for each in value):
            return "own"
        if np.asarray(value).dtype.kind in "iuf":
            return "/".join(f"{number:g}" for number in np.ravel(value))
        return type(value).__name__

    return ", ".join(f"{key}={shown(value)}" for key, value in settings.items())
