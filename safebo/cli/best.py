"""`safebo best`: the best safe setting so far."""

import argparse
import dataclasses

from safebo.cli._shared import Commands, print_json, print_table
from safebo.cli._study import add_command, add_context_option, format_values, open_study, parse_values


def register(commands: Commands) -> None:
    add_context_option(add_command(commands, "best", "print the best safe setting of a study", run))


def run(options: argparse.Namespace) -> None:
    study = open_study(options.study)
    best = study.best(parse_values(study, options.context))
    if options.json:
        print_json(dataclasses.asdict(best))
        return
    print(f"{format_values(best.params)} ({'certified' if best.certified else 'a seed: not certified'})")
    rows = [
        (
            each.name,
            *(f"{table[each.name]:.6g}" for table in (best.mean, best.lower, best.upper)),
            each.limit_text,
        )
        for each in study._specification.outputs
    ]
    print_table(("output", "mean", "lower", "upper", "limit"), rows)
