"""`safebo best`: the best safe setting so far."""

import argparse

from safebo.cli._shared import Commands, print_json
from safebo.cli._study import (
    add_all_option,
    add_command,
    add_context_option,
    add_risk_option,
    add_values_option,
    format_values,
    open_service,
    parse_values,
    print_bounds,
    shown_outputs,
)


def register(commands: Commands) -> None:
    parser = add_command(commands, "best", "print the best safe setting of a study", run)
    add_context_option(parser)
    add_risk_option(parser)
    for flag, end in (("--at-least", "lower"), ("--at-most", "upper")):
        add_values_option(parser, flag, f"by output, one more {end} limit, for this call alone")
    add_all_option(parser)


def run(options: argparse.Namespace) -> None:
    service = open_service(options.study)
    subject_to: dict[str, dict[str, object]] = {}
    for side in ("at_least", "at_most"):
        for name, limit in parse_values(service, getattr(options, side)).items():
            subject_to.setdefault(name, {})[side] = limit
    reply = service.best(parse_values(service, options.context), options.risk, subject_to)
    if options.json:
        print_json(reply.json())
        return
    best = reply.value
    certified = "certified" if options.risk is None else f"certified at risk={options.risk:g}"
    print(f"{format_values(best.params)} ({certified if best.certified else 'a seed: not certified'})")
    names = service.specification.output_names
    tables = [{name: table[name] for name in names} for table in (best.mean, best.lower, best.upper)]
    print_bounds(shown_outputs(options, service.specification, *tables), *tables)
