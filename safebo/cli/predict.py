"""`safebo predict`: what the model expects at any settings."""

import argparse

from safebo.cli._shared import Commands, print_json
from safebo.cli._study import (
    add_all_option,
    add_command,
    add_context_option,
    format_values,
    open_service,
    parse_values,
    print_alarms,
    print_bounds,
    shown_outputs,
)
from safebo.errors import InputError


def register(commands: Commands) -> None:
    parser = add_command(commands, "predict", "say what a study expects at a setting, and if it is safe", run)
    parser.add_argument("values", nargs="*", metavar="NAME=VALUE", help="the value of each parameter")
    parser.add_argument(
        "--file", metavar="CSV", help="in place of those, a file with one setting in each row"
    )
    add_context_option(parser)
    add_all_option(parser)


def run(options: argparse.Namespace) -> None:
    if bool(options.values) == bool(options.file):
        raise InputError("Give either a setting, as name=value, or --file.")
    service = open_service(options.study)
    specification, context = service.specification, parse_values(service, options.context)
    if options.file:
        from safebo.study import StudyWarning
        from safebo.study.files import read_settings

        axes = [axis for axis in specification.space.axes if axis.name not in context]
        settings, warnings = read_settings(axes, options.file)
        print_alarms(map(StudyWarning, warnings))
    else:
        settings = [parse_values(service, options.values)]
    reply = service.predict(settings, context)
    if options.json:
        print_json(reply.json())
        return
    from safebo.problem.elements import at_setting

    seen = reply.value
    for at, setting in enumerate(settings):
        print(f"{format_values(setting)} ({'safe' if seen.safe[at] else 'not known to be safe'})")
        tables = [
            at_setting(each, specification.output_names, at) for each in (seen.mean, seen.lower, seen.upper)
        ]
        outputs = shown_outputs(options, specification, *tables)
        for output in outputs:
            if output.sides:
                print(f"chance that {output.name} breaks its limit: {seen.chance[output.name][at]:.2g}")
        print_bounds(outputs, *tables)
