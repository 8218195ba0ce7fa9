"""What a sweep compares: a rule, with the settings that it runs under."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import ArrayLike

from safebo._checks import check_count, check_probability
from safebo.confidence import Width
from safebo.errors import InputError
from safebo.gp.hyperprior import Learned
from safebo.lipschitz import Lipschitz
from safebo.model import Prior
from safebo.rules.base import RuleFunction
from safebo.rules.registry import RULES, build_rule, import_object
from safebo.safeguards import Safeguards
from safebo.safety import Certificate, ConfidenceBounds
from safebo.searches import RaySearch, Search
from safebo.tuner.exclusions import Exclusion

FROM_SCRATCH = "from-scratch"
_STUDY_SETTINGS = {"beta": 3.0, "search": RaySearch(), "learn": FROM_SCRATCH, "safeguards": True}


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
        learn: True to learn the priors, with the task's as first guesses. "from-scratch" ignores those too,
            as a `Study` that states nothing does. Learning brings the safeguards.
        safeguards: True or a `Safeguards` for a `Study`'s protocol, and False for the papers'. By default a
            `Simulator` has them, since it may trip, and a `World` does not.
        risk: The accepted chance that one trial breaks a limit of a learned output.
        max_violations: A budget of violations and trips for each run.
        surrogates: In place of `learn`, `Learned()` or None for each output.
        exclusions: More reasons to pass over settings, such as a `StepLimit`.
        sources: What to consult before each round, as a `Study` consults a function among its sources: one or
            more names of the `Simulator`'s sources, such as "model", or a dict of such functions.
    """

    rule: str | RuleFunction | None = None
    _: dataclasses.KW_ONLY
    name: str | None = None
    certificate: Certificate | str | None = None
    beta: ArrayLike | Width | str | None = None
    priors: Sequence[Prior] | None = None
    search: Search | None = None
    learn: bool | str | None = None
    safeguards: Safeguards | bool | None = None
    risk: float | None = None
    max_violations: int | None = None
    surrogates: Sequence[Learned | None] | None = None
    exclusions: Sequence[Exclusion] | None = None
    sources: str | Sequence[str] | Mapping[str, Callable[..., Any]] | None = None

    @classmethod
    def study(cls, rule: str | RuleFunction | None = None, **settings: Any) -> Self:
        """Exactly what a `Study` does when it is given only ranges, limits and safe seeds.

        `settings` change it. With `learn=False`, it is a Study that states the task's priors.
        """
        name = "study" if rule is None else f"study {name_of_rule(rule)}"
        if changes := describe({key: value for key, value in settings.items() if key != "name"}):
            name += f" ({changes})"
        usual: dict[str, Any] = {"name": name, **_STUDY_SETTINGS}
        if isinstance(rule, str) and rule in RULES and build_rule(rule, lipschitz=Lipschitz(1.0))[1]:
            usual["certificate"] = ConfidenceBounds()  # A Study ignores a rule's published certificate.
        return cls(rule, **usual | settings)

    def __post_init__(self) -> None:
        if isinstance(self.rule, Method):
            raise InputError("A Method takes a rule, not a Method. Use dataclasses.replace to vary one.")
        if not (self.name is None or (isinstance(self.name, str) and self.name.strip())):
            raise InputError(f"A Method's name must be some text, but is {self.name!r:.60}.")
        if not (isinstance(self.learn, bool | None) or self.learn == FROM_SCRATCH):
            raise InputError(f"learn must be True, False or {FROM_SCRATCH!r}, but is {self.learn!r:.60}.")
        if not isinstance(self.safeguards, Safeguards | bool | None):
            raise InputError(
                f"safeguards must be True, False or a Safeguards, but is {self.safeguards!r:.60}."
            )
        if not isinstance(self.search, Search | None):
            raise InputError(f"search must be one such as RaySearch(), but is {self.search!r:.60}.")
        if self.learn and self.surrogates is not None:
            raise InputError("learn chooses every output's surrogate. Give learn or surrogates, not both.")
        if isinstance(self.sources, Mapping):
            is_valid = all(map(callable, self.sources.values()))
        else:
            is_valid = isinstance(self.sources, Sequence | None) and all(
                isinstance(each, str) for each in self.sources or ()
            )
        if not is_valid:
            raise InputError(f"sources must be names, or a dict of functions, but is {self.sources!r:.60}.")
        if self.risk is not None:
            check_probability("risk", self.risk)
        if self.max_violations is not None:
            check_count("max_violations", self.max_violations, minimum=0)

    @property
    def _settings(self) -> dict[str, Any]:
        """What was stated besides the rule and the name."""
        stated = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {
            key: value for key, value in stated.items() if key not in ("rule", "name") and value is not None
        }


MethodChoice = str | RuleFunction | Method


class NamedMethod(NamedTuple):
    summary: str
    settings: dict[str, Any]


METHODS = {
    "study": NamedMethod("exactly what a Study does with no prior stated", {}),
    "study-guess": NamedMethod(
        "a Study that learns, with the task's priors as first guesses", {"learn": True}
    ),
    "study-fixed": NamedMethod("a Study that takes the task's priors as they are", {"learn": False}),
}


def as_method(choice: MethodChoice | None) -> Method:
    """A rule is a method that changes nothing. A name may stand for either."""
    if isinstance(choice, str) and choice in METHODS:
        return Method.study(name=choice, **METHODS[choice].settings)
    if isinstance(choice, str) and ":" in choice and isinstance(found := import_object(choice), Method):
        return found
    return choice if isinstance(choice, Method) else Method(choice)


def varied(name: str, settings: Mapping[str, Any]) -> Method:
    """A named rule or method with more settings, under a name that shows them."""
    return dataclasses.replace(as_method(name), name=f"{name} ({describe(settings)})", **settings)


def name_of_rule(rule: str | RuleFunction) -> str:
    return rule if isinstance(rule, str) else getattr(rule, "__name__", type(rule).__name__)


def describe(settings: Mapping[str, Any]) -> str:
    """Settings as short text, such as "beta=2, certificate=NoGate"."""

    def shown(value: Any) -> str:
        if isinstance(value, str | bool):
            return str(value)
        if (
            isinstance(value, list | tuple | Mapping)
            and value
            and all(isinstance(each, str) for each in value)
        ):
            return "/".join(value)
        if isinstance(value, list | tuple) and any(isinstance(each, Prior) for each in value):
            return "own"
        if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
            return "/".join(type(each).__name__ for each in value)
        if np.asarray(value).dtype.kind in "iuf":
            return "/".join(f"{number:g}" for number in np.ravel(value))
        return type(value).__name__

    return ", ".join(f"{key}={shown(value)}" for key, value in settings.items())
