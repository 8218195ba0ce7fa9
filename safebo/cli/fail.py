"""`safebo fail`: close a trial that gave no reading."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    add_notes_option,
    add_values_option,
    change,
    open_service,
    parse_texts,
    parse_values,
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "fail", "close a trial that gave no reading", run)
    parser.add_argument(
        "id", nargs="?", metavar="ID", type=int, help="the trial's id, if several are pending"
    )
    parser.add_argument(
        "--retry", action="store_true", help="the setting was not at fault: it may come again"
    )
    note = "a parameter or context as it was really set, or what an output read before the failure"
    add_values_option(parser, "--ran", note)
    add_notes_option(parser)


def run(options: argparse.Namespace) -> None:
    service, notes = open_service(options.study), parse_texts(options.note)
    given = parse_values(service, options.ran)
    fate = "may be suggested again" if options.retry else "will not be suggested again"
    change(
        options,
        lambda request: service.fail(options.id, options.retry, notes, readings=given, request=request),
        lambda reply: f"Trial {reply.value.id} failed. Its setting {fate}.",
    )
