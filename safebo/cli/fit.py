"""`safebo fit`: fit a study's fixed priors to its readings."""

import argparse
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    change,
    open_service,
)

if TYPE_CHECKING:
    from safebo.study.replies import Reply


def register(commands: Commands) -> None:
    parser = add_command(commands, "fit", "fit the lengthscales and scales of a study's fixed priors", run)
    parser.add_argument("--noise", action="store_true", help="fit the noise too")


def _summary(reply: "Reply[Any]", names: list[str]) -> str:
    lines = []
    for name in filter(reply.value.get, names):
        fit = reply.value[name]
        lengths = "".join(
            f", lengthscale of {axis} {each:.3g}" for axis, each in (fit.lengthscale or {}).items()
        )
        held_back = " (as far from the stated values as a fit may go)" * fit.at_bounds
        lines.append(f"{name}: scale {fit.scale:.3g}, noise_std {fit.noise_std:.3g}{lengths}{held_back}")
    return "\n".join(lines) or "Nothing was fitted."


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    change(
        options,
        lambda request: service.fit(options.noise, request=request),
        lambda reply: _summary(reply, service.specification.output_names),
    )
