"""`safebo report`: a study as one HTML file."""

import argparse

from safebo._extras import require_extra
from safebo.cli._shared import Commands
from safebo.cli._study import add_command, open_study, report
from safebo.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "report", "write a study as one HTML file that needs no network", run)
    parser.add_argument("file", metavar="FILE.html", help="the file to write")


def run(options: argparse.Namespace) -> None:
    require_extra("web", "safebo report", "plotly")
    if not options.file.lower().endswith((".html", ".htm")):
        raise InputError(f"{options.file} must end in .html. Give the study first, and then the report.")
    study = open_study(options.study)
    study._service.refuse_overwriting(options.file)
    from safebo._files import write_atomically
    from safebo.cli._waits import explained_wait
    from safebo.web.report import report_html

    with explained_wait("drawing"):
        write_atomically(options.file, report_html(study).encode())
    report(options, {"file": options.file}, f"Wrote {options.file}")
