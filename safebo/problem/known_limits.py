"""A study's inequalities as the tuner's limits, and whether any setting can keep them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from safebo.errors import InputError
from safebo.formula import Formula
from safebo.problem.axis import ROUNDING, Axis
from safebo.problem.parameters import Inequality
from safebo.problem.values import by_name
from safebo.tuner import Axes, FormulaLimit, KnownLimits, LinearEqualities, LinearLimits, within

_STARTS = 256


def limits_of(stated: Inequality, axes: Sequence[Axis], size: int) -> list[KnownLimits]:
    """`size` says how many of the axes are parameters."""
    columns = {axis.name: at for at, axis in enumerate(axes[:size]) if not axis.is_named}
    low, high = np.array([(axis.low, axis.high) for axis in axes]).T
    sides = [side for side in ((1, stated.at_most), (-1, stated.at_least)) if side[1] is not None]
    if stated.formula is not None:
        formula = Formula(stated.formula, columns, "numeric parameter")
        if stated.equal_to is None:
            return [FormulaLimit(formula, limit, sign) for sign, limit in sides if limit is not None]
        probes = low + (high - low) * np.random.RandomState(0).uniform(size=(_STARTS, len(low)))
        slopes = np.abs(formula.linearize(probes.T[formula.columns])[1])
        usual = float(np.median((high - low)[formula.columns] @ slopes))
        return [FormulaLimit(formula, stated.equal_to, 0, ROUNDING * (high - low), ROUNDING * usual)]
    coefficients = by_name("numeric parameter", dict(stated.coefficients), columns)  # type: ignore[arg-type]
    row = np.array([[coefficients.get(axis.name, 0.0) for axis in axes]])
    # Without this slack, 0.1 + 0.2 <= 0.3 would rule out a setting on the boundary.
    slack = 1e-14 * np.abs(row) @ np.maximum(np.abs(low), np.abs(high))
    if stated.equal_to is not None:
        tolerance = slack + ROUNDING * np.abs(row) @ (high - low)
        return [LinearEqualities(row, np.array([stated.equal_to]), tolerance)]
    return [LinearLimits(sign * row, sign * limit + slack) for sign, limit in sides if limit is not None]


def require_feasible(
    stated: Sequence[Inequality],
    limits: Sequence[Sequence[KnownLimits]],
    axes: Axes,
    grid: Float[np.ndarray, "points dims"] | None,
) -> None:
    """Raise unless some setting keeps every limit, and name the fewest that clash.

    A grid is tried in full, and any other space is searched from many starts.
    """
    shares = np.random.RandomState(0).uniform(size=(_STARTS, len(axes.low)))
    starts = axes.settable(axes.low + (axes.high - axes.low) * shares)

    def is_feasible(chosen: Sequence[int]) -> bool:
        own = [each for at in chosen for each in limits[at]]
        points = within(axes, own, starts) if grid is None else grid
        return not np.any([each.excludes(axes, points, points[:0]) for each in own] or False, axis=0).all()

    clashing = list(range(len(limits)))
    if is_feasible(clashing):
        return
    for at in range(len(limits)):
        if not is_feasible(others := [each for each in clashing if each != at]):
            clashing = others
    listing = " together with ".join(f"inequalities[{at}] ({stated[at].text})" for at in clashing)
    remedy = " If you know such a setting, give it as a seed." * (grid is None)
    raise InputError(
        f"No setting within the parameters' ranges and steps keeps {listing}. Relax "
        f"{'one of them' if len(clashing) > 1 else 'it'}, or change the ranges.{remedy}"
    )
