"""`safebo fail`: close a trial that gave no reading."""

import argparse

from safebo.cli._shared import Commands
from safebo.cli._study import (
    add_command,
    add_notes_option,
    change,
    open_service,
    parse_texts,
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "fail", "close a trial that gave no reading", run)
    parser.add_argument(
        "id", nargs="?", metavar="ID", type=int, help="the trial's id, if several are pending"
    )
    parser.add_argument(
        "--retry", action="store_true", help="the setting was not at fault: it may come again"
    )
    add_notes_option(parser)


def run(options: argparse.Namespace) -> None:
    service, notes = open_service(options.study), parse_texts(options.note)
    fate = "may be suggested again" if options.retry else "will not be suggested again"
    change(
        options,
        lambda request: service.fail(options.id, options.retry, notes, request=request),
        lambda reply: f"Trial {reply.value.id} failed. Its setting {fate}.",
    )
