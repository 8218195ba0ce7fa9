"""`safebo add`: import finished experiments or a source's rows, or vouch for one more seed."""

import argparse
from typing import TYPE_CHECKING, Any

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    add_reading_options,
    change,
    format_values,
    open_service,
    parse_texts,
    parse_values,
)
from safebo.errors import InputError

if TYPE_CHECKING:
    from safebo.study.replies import Reply


def register(commands: Commands) -> None:
    parser = add_command(commands, "add", "add finished experiments, a source's rows or a safe seed", run)
    note = "a CSV file or a workbook, with one column per parameter, context and output"
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("data", nargs="?", metavar="FILE", help=note)
    source.add_argument("--seed", nargs="+", metavar="NAME=VALUE", help="a setting that you know to be safe")
    note = "the file, which may be a study, holds no trials, but rows of this simulator or earlier machine"
    parser.add_argument("--source", metavar="NAME", help=note)
    parser.add_argument("--sheet", metavar="NAME", help="which sheet of a workbook to read")
    add_reading_options(parser)


def _summary(reply: "Reply[Any]") -> str:
    ids, left_out = reply.content["ids"], reply.content["left_out"]
    which = f"trial {ids[0]}" if len(ids) == 1 else f"{len(ids)} trials"
    which += f", {ids[0]} to {ids[-1]}" if len(ids) > 1 else ""
    return f"Added {which}." + (f" Left out {left_out} without usable readings." if left_out else "")


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    if options.source is not None:
        if options.seed or options.noise_std or options.note:
            raise InputError(
                "--seed, --noise-std and --note describe real trials. Leave them out for a source."
            )
        change(
            options,
            lambda request: service.add_to_source(
                options.source, options.data, options.sheet, request=request
            ),
            lambda reply: (
                f"Added {reply.value} row{'s' * (reply.value != 1)} to the source {options.source}."
            ),
        )
        return
    if options.seed:
        if options.sheet or options.noise_std or options.note:
            raise InputError("--sheet, --noise-std and --note describe a file. Leave them out for a seed.")
        seed = parse_values(service, options.seed)
        change(
            options,
            lambda request: service.add_seed(seed, request=request),
            lambda reply: f"Added the seed {format_values(reply.value)}",
        )
        return
    extras = (options.sheet, parse_values(service, options.noise_std), parse_texts(options.note))
    change(options, lambda request: service.add_table(options.data, *extras, request=request), _summary)
