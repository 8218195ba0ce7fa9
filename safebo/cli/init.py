"""`safebo init`: create a study from a specification."""

import argparse

from safebo.cli._shared import Commands, configure_jax
from safebo.cli._study import add_command, print_alarms, report


def register(commands: Commands) -> None:
    parser = add_command(commands, "init", "create a study from a TOML specification", run)
    parser.add_argument("specification", metavar="SPEC", help="a TOML file that mirrors safebo.Study")


def run(options: argparse.Namespace) -> None:
    configure_jax()
    from safebo.study.replies import Reply
    from safebo.study.service import Service

    service = Service.from_toml(options.specification, storage=options.study)
    trials, specification = len(service.trials().value), service.specification
    content = {"study": options.study, "trials": trials, "specification": specification.to_json()}
    read = dict.fromkeys(each.element_of or each.name for each in specification.read_outputs)
    text = (
        f"{options.study} has {trials} trials. It sets {', '.join(specification.parameters)} and reads "
        f"{', '.join(read)}. Next: safebo ask {options.study}"
    )
    print_alarms(service.opening_alarms)
    report(options, Reply(None, content, service.opening_alarms).json(), text)
