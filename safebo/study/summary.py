"""A study in a few lines of HTML, for notebooks."""

from collections.abc import Iterable
from html import escape

from safebo.errors import SafeBOError
from safebo.problem.values import describe
from safebo.study.service import Service


def summary_html(service: Service) -> str:
    specification = service.specification
    aims = {1: "maximize", -1: "minimize"}
    rows = {
        "Parameters": ", ".join(specification.parameters),
        "Objective": "".join(
            f"{aims[each.direction]} {each.name}" for each in specification.outputs if each.direction
        ),
        "Limits": "; ".join(f"{each.name} {each.limit_text}" for each in specification.outputs if each.sides),
    }
    try:
        rows |= _standing(service)
    except SafeBOError as error:  # Showing an object should not raise.
        rows["State"] = str(error)
    cell = 'style="text-align: left; vertical-align: top"'
    lines = (
        f"<tr><th {cell}>{name}</th><td {cell}>{escape(text)}</td></tr>"
        for name, text in rows.items()
        if text
    )
    # Jupyter would otherwise set the text between two dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'


def _standing(service: Service) -> dict[str, str]:
    status, budget = service.status().value, service.specification.max_violations
    rows = {
        "State": str(status),
        "Trials": f"{status.complete} complete, {len(status.pending)} pending, {len(status.failed)} failed",
        "Violations": _counted(status.violations)
        + ("" if budget is None else f", with a budget of {budget}"),
        "Surprises": _counted(status.surprises) if status.surprises else "",
    }
    if status.best is not None and status.complete:
        best, objective = status.best, service.specification.outputs[0].name
        standing = "certified" if best.certified else "not certified"
        rows["Best"] = (
            f"{describe(best.params | best.context)}: {objective} about {best.value:.4g}, {standing}"
        )
    return rows


def _counted(ids: Iterable[int]) -> str:
    ids = list(ids)
    listed = ", ".join(map(str, ids[-10:]))
    return f"{len(ids)} (trial {'…, ' * (len(ids) > 10)}{listed})" if ids else "0"
