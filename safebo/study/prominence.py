"""What to show first of a large study: the limits that bind, and the parameters that matter.

Up to `FEW` limits or parameters are shown whole, in the order in which they were stated. None of this decides
what is safe.
"""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from safebo.problem.axis import Axis
from safebo.problem.elements import at_setting
from safebo.problem.outputs import Output
from safebo.problem.values import FEW, Setting
from safebo.study.results import OutputModel

if TYPE_CHECKING:
    from safebo.study.service import Service

_LEADING = 6
Item = TypeVar("Item")
Figures = Mapping[str, float]


class Ordered(NamedTuple, Generic[Item]):
    """What is shown at once, and the rest. Both begin with the most prominent."""

    leading: list[Item]
    rest: list[Item]

    @property
    def all(self) -> list[Item]:
        return self.leading + self.rest


def outputs_by_room(
    outputs: Sequence[Output], mean: Figures, lower: Figures, upper: Figures
) -> Ordered[Output]:
    """The objective, then the limits with the least room at one setting, then any output that has neither.

    Room is the margin over the width of the confidence interval. It has no unit, and it is what the gate
    runs out of.
    """

    def room(output: Output) -> float:
        if not output.sides:
            return math.inf
        width = upper[output.name] - lower[output.name]
        return float(output.margin(mean[output.name]) / width) if 0 < width < math.inf else 0.0

    objectives = [each for each in outputs if each.direction]
    others = [each for each in outputs if not each.direction]
    if len(others) <= FEW:
        return Ordered(list(outputs), [])
    others.sort(key=room)
    return Ordered(objectives + others[:_LEADING], others[_LEADING:])


def outputs_at(service: "Service", setting: Setting | None) -> Ordered[Output]:
    """`outputs_by_room` at a setting with its context. Without one, they keep their order."""
    outputs = service.specification.outputs
    if setting is None or len(outputs) <= FEW:
        alike = dict.fromkeys((each.name for each in outputs), 0.0)
        return outputs_by_room(outputs, alike, alike, alike)
    seen = service.predict([setting]).value
    tables = (seen.mean, seen.lower, seen.upper)
    return outputs_by_room(
        outputs, *(at_setting(table, [each.name for each in outputs], 0) for table in tables)
    )


def axes_by_effect(
    axes: Sequence[Axis], outputs: Sequence[Output], models: Mapping[str, OutputModel]
) -> Ordered[Axis]:
    """By their effects on `outputs`. The objective counts as much as all the limits together."""
    if len(axes) <= FEW:
        return Ordered(list(axes), [])
    limits = sum(not each.direction for each in outputs)
    weights = dict.fromkeys((axis.name for axis in axes), 0.0)
    for output in outputs:
        model = models[output.name]
        # Effects that are lost in the noise count for little, even if they are the output's largest.
        largest = max([model.noise_std.value, *model.effect.values()]) or 1.0
        for name in weights:
            weights[name] += model.effect.get(name, 0.0) / largest / (1 if output.direction else limits)
    ordered = sorted(axes, key=lambda axis: -weights[axis.name])
    return Ordered(ordered[:_LEADING], ordered[_LEADING:])
