"""`safebo init`: create a study from a specification."""

import argparse

from safebo.cli._shared import Commands, configure_jax
from safebo.cli._study import add_command, alarms, report


def register(commands: Commands) -> None:
    parser = add_command(commands, "init", "create a study from a TOML specification", run)
    parser.add_argument("specification", metavar="SPEC", help="a TOML file that mirrors safebo.Study")


def run(options: argparse.Namespace) -> None:
    configure_jax()
    from safebo.study import Study

    with alarms() as raised:
        study = Study.from_toml(options.specification, storage=options.study)
    trials, specification = len(study.trials), study._specification
    content = {"study": options.study, "trials": trials, "specification": specification.to_json()}
    text = (
        f"{options.study} has {trials} trials. It sets {', '.join(specification.parameters)} and reads "
        f"{', '.join(output.name for output in specification.outputs)}. Next: safebo ask {options.study}"
    )
    report(options, content | {"warnings": raised}, text)
