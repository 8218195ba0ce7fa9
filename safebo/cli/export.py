"""`safebo export`: a study's trials as CSV or JSON."""

import argparse
import sys

from safebo.cli._shared import Commands, print_json
from safebo.cli._study import (
    add_command,
    open_service,
    report,
)
from safebo.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", "write the trials of a study as CSV", run)
    parser.add_argument("file", nargs="?", metavar="CSV", help="where to write (default: standard output)")
    parser.add_argument("--out", metavar="CSV", help="the same, as an option")


def run(options: argparse.Namespace) -> None:
    if options.file and options.out:
        raise InputError("The output is named twice. Name it once.")
    service, path = open_service(options.study), options.file or options.out
    if path:
        reply = service.export(path)
        report(options, reply.json(), f"Wrote {reply.value} trials to {path}")
    elif options.json:
        print_json(service.trials().json())
    else:
        # The table ends its lines itself, and the terminal's encoding may lack a name's letters.
        sys.stdout.buffer.write(service.export_text().value.encode())
