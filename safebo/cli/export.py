"""`safebo export`: a study's trials as CSV or JSON."""

import argparse
import sys

from safebo.cli._shared import Commands, print_json
from safebo.cli._study import add_command, open_study, report, trial_json
from safebo.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "export", "write the trials of a study as CSV", run)
    parser.add_argument("file", nargs="?", metavar="CSV", help="where to write (default: standard output)")
    parser.add_argument("--out", metavar="CSV", help="the same, as an option")


def run(options: argparse.Namespace) -> None:
    if options.file and options.out:
        raise InputError("The output is named twice. Name it once.")
    study, path = open_study(options.study), options.file or options.out
    trials = study.trials
    if path:
        study.export(path)
        report(options, {"file": path, "trials": len(trials)}, f"Wrote {len(trials)} trials to {path}")
    elif options.json:
        print_json(list(map(trial_json, trials)))
    else:
        from safebo._tables import format_table
        from safebo.study.files import trial_table

        # The table ends its lines itself, and the terminal's encoding may lack a name's letters.
        sys.stdout.buffer.write(format_table(*trial_table(study._specification, trials)).encode())
