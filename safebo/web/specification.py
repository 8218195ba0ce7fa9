"""A specification in plain words."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from safebo.problem.outputs import Output
from safebo.problem.parameters import Choice, Range
from safebo.problem.specification import Specification
from safebo.study.summary import limits_in_words

_MOST_CHOICES_LISTED = 12
_PRIOR = ("noise_std", "scale", "lengthscale", "mean", "lipschitz", "noise_bound")


def specification_rows(specification: Specification) -> list[tuple[str, str, str]]:
    """What each row is, the user's name for it if any, and what was stated."""
    return list(_rows(specification))


def _rows(specification: Specification) -> Iterator[tuple[str, str, str]]:
    for kind, axes in (("Parameter", specification.parameters), ("Context", specification.contexts)):
        yield from ((kind, name, _axis_text(stated)) for name, stated in axes.items())
    if specification.candidates:
        yield "Candidates", "", f"only {len(specification.candidates):,} listed settings"
    limits = limits_in_words(specification)
    worst = {
        each.name: f"of no interest beyond {_text(each.worst)}"
        for each in specification.objectives
        if each.worst is not None
    }
    for name, alike in itertools.groupby(specification.outputs, lambda each: each.element_of or each.name):
        first, *others = alike
        kind = "Objective" if first.direction else "Limit" if first.sides else "Observable"
        limit = limits.get(name, f"{len(others) + 1} elements" if first.element_of else "")
        yield kind, name, _output_text(first, others, ", ".join(filter(None, (worst.get(name), limit))))
    yield from (("Known limit", "", each.text) for each in specification.inequalities)
    yield from (("Safe to start", "", _text(seed)) for seed in specification.safe_seeds)
    if any(output.learned and output.sides for output in specification.outputs):
        yield (
            "Risk",
            "",
            f"by the model, a trial breaks a limit with a chance of at most {100 * specification.risk:.3g}%",
        )
    if specification.max_violations is not None:
        yield "Budget", "", f"at most {specification.max_violations} trials may break a limit or trip"
    stored = specification.to_json()
    yield "Method", "", _text({name: stored[name] for name in ("rule", "beta", "certificate", "seed")})


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} = {_nested(item)}" for name, item in value.items())
    if isinstance(value, float):
        return f"{value:.12g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _nested(value: Any) -> str:
    return f"({_text(value)})" if isinstance(value, dict) else _text(value)


def _axis_text(stated: Range | Choice) -> str:
    if isinstance(stated, Choice):
        more = len(stated.values) - _MOST_CHOICES_LISTED
        return (
            f"one of {', '.join(map(_text, stated.values[:_MOST_CHOICES_LISTED]))}"
            + f" and {more:,} more" * (more > 0)
        )
    if stated.low == stated.high:
        return f"fixed at {_text(stated.low)}"
    parts = (
        f"from {_text(stated.low)} to {_text(stated.high)}",
        stated.steps and f"{stated.steps:,} steps",
        stated.integer and "whole numbers",
        stated.log and "logarithmic",
        stated.periodic and "periodic",
        stated.max_step and f"moving by at most {_text(stated.max_step)} a trial",
    )
    return ", ".join(part for part in parts if isinstance(part, str))


def _output_text(output: Output, others: list[Output], limit: str) -> str:
    """`others` are the further elements of its list."""
    aim = {1: "as high as possible", -1: "as low as possible", 0: ""}[output.direction]
    prior = {name: getattr(output, name) for name in _PRIOR if getattr(output, name) is not None}
    for name in _PRIOR:
        if any(getattr(each, name) != getattr(output, name) for each in others):
            prior[name] = "by element"
    if output.kernel != "matern52":
        prior["kernel"] = output.kernel if isinstance(output.kernel, str) else type(output.kernel).__name__
    stated = f"; {'first guess' if output.learned else 'stated'}: {_text(prior)}" if prior else ""
    formula = f"worked out as {output.formula.text}" if output.formula else ""
    return (", ".join(filter(None, (aim, limit, formula))) or "modelled, with no limit") + stated
