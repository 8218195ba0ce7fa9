"""`safebo amend`: change a study's specification from now on."""

import argparse
from typing import TYPE_CHECKING

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    add_values_option,
    change,
    open_service,
    parse_for_axes,
)

if TYPE_CHECKING:
    from safebo.study.replies import Reply


def register(commands: Commands) -> None:
    parser = add_command(commands, "amend", "change the ranges, limits or priors of a study", run)
    note = "a TOML file as for init; a key that it leaves out keeps its value"
    parser.add_argument("specification", metavar="SPEC", help=note)
    add_values_option(parser, "--so-far", "the value that a new parameter or context has had so far")


def _summary(reply: "Reply[list[str]]") -> str:
    return "\n".join(f"Changed {each}." for each in reply.value) or "The specification is the same as before."


def run(options: argparse.Namespace) -> None:
    service, so_far = open_service(options.study), {}
    if options.so_far:
        from safebo.problem.documents import read_axes

        so_far = parse_for_axes(read_axes(options.specification), options.so_far)
    change(
        options,
        lambda request: service.amend_from_toml(options.specification, so_far, request=request),
        _summary,
    )
