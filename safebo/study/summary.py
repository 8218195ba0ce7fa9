"""A study in a few lines of HTML, for notebooks, and the wording that other displays share with it."""

from collections.abc import Iterable
from html import escape

from safebo.errors import SafeBOError
from safebo.problem.specification import Specification
from safebo.problem.values import FEW, describe
from safebo.study.service import Service

_HINDRANCES = {
    "noise": "the readings scatter too much for the margin that is left",
    "reach": "a learned prior is trusted only near its readings",
    "grid": "the next setting is too far away to certify",
    "budget": "max_violations leaves little or no room for risk",
    "trip": "it keeps away from where trials have failed",
}


def hindrance_text(specification: Specification, held_back_by: str | None) -> str:
    """A status's `held_back_by` with what it means, or nothing."""
    limits = {each.name: f"its limit is {each.limit_text}" for each in specification.outputs if each.sides}
    meaning = (_HINDRANCES | limits).get(held_back_by or "")
    return f"{held_back_by} ({meaning})" if meaning else held_back_by or ""


def limits_in_words(specification: Specification) -> dict[str, str]:
    """By constraint, and not by element, so that 200 monitors take one line."""
    texts: dict[str, list[str]] = {}
    for each in specification.outputs:
        if each.sides:
            texts.setdefault(each.element_of or each.name, []).append(each.limit_text)
    return {
        name: (own[0] if len(set(own)) == 1 else "each within its own limits")
        + f" ({len(own)} elements)" * (name in specification.sizes)
        for name, own in texts.items()
    }


def summary_html(service: Service) -> str:
    specification = service.specification
    aims = {1: "maximize", -1: "minimize"}
    rows = {
        "Parameters": ", ".join(specification.parameters),
        "Objective": ", ".join(
            f"{aims[each.direction]} {each.name}" for each in specification.outputs if each.direction
        ),
        "Limits": "; ".join(f"{name} {text}" for name, text in limits_in_words(specification).items()),
        "Observed": ", ".join(each.name for each in specification.observables),
    }
    try:
        rows |= _standing(service)
    except SafeBOError as error:  # Showing an object should not raise.
        rows["State"] = str(error)
    cell = 'style="text-align: left; vertical-align: top"'
    counts = {
        "Parameters": len(specification.parameters),
        "Limits": sum(bool(each.sides) for each in specification.outputs),
    }
    cells = {name: escape(text) for name, text in rows.items() if text}
    for name, count in counts.items():
        if count > FEW:
            cells[name] = f"<details><summary>{count} {name.lower()}</summary>{cells[name]}</details>"
    lines = (f"<tr><th {cell}>{name}</th><td {cell}>{text}</td></tr>" for name, text in cells.items())
    # Jupyter would otherwise set the text between two dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'


def _standing(service: Service) -> dict[str, str]:
    status, budget = service.status().value, service.specification.max_violations
    rows = {
        "State": str(status),
        "Held back by": hindrance_text(service.specification, status.held_back_by),
        "Trials": f"{status.complete} complete, {len(status.pending)} pending, {len(status.failed)} failed",
        "Violations": _counted(status.violations)
        + ("" if budget is None else f", with a budget of {budget}"),
        "Surprises": _counted(status.surprises) if status.surprises else "",
        "Sources": "; ".join(f"{name}: {each}" for name, each in status.sources.items()),
    }
    if status.best is not None and status.complete:
        best, objective = status.best, service.specification.outputs[0].name
        standing = "certified" if best.certified else "not certified"
        setting = describe(best.params | best.context) if len(best.params) <= FEW else "see best()"
        rows["Best"] = f"{setting}: {objective} about {best.value:.4g}, {standing}"
    if status.front_size and status.complete:
        rows["Front"] = f"{status.front_size} trade-off{'s' * (status.front_size > 1)}; see front()"
    return rows


def _counted(ids: Iterable[int]) -> str:
    ids = list(ids)
    listed = ", ".join(map(str, ids[-10:]))
    return f"{len(ids)} (trial {'…, ' * (len(ids) > 10)}{listed})" if ids else "0"
