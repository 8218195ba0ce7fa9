"""`safebo run`: compare rules on a task."""

import argparse
import contextlib
import itertools
import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safebo.cli._figures import Figures
from safebo.cli._results import explain, report
from safebo.cli._shared import Commands, add_json_flag, collect_garbage_rarely, configure_jax
from safebo.errors import InputError, SafeBOError, StorageError

if TYPE_CHECKING:
    from safebo.experiments import Results
    from safebo.experiments.progress import Progress


def _seeds(text: str) -> int | range:
    if not (match := re.fullmatch(r"(\d+)(?:-(\d+))?", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a range such as 10-19")
    return int(match[1]) if match[2] is None else range(int(match[1]), min(int(match[2]), 2**32) + 1)


def _beta(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    except ValueError:
        return name, _beta(value)


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "run", help="compare rules on a task", description="Compare rules on a task."
    )
    add = parser.add_argument
    add("task", metavar="TASK", help="a name from `safebo list`, module:Name, or a table's TOML file")
    add("--rules", metavar="A,B", help="names from `safebo list`, or module:Name (default: the default rule)")
    add(
        "--seeds",
        type=_seeds,
        default=10,
        metavar="N",
        help="a count, or a range such as 10-19 (default: 10)",
    )
    add("--rounds", type=int, metavar="T", help="rounds in each run (default: the task's)")
    add("--out", type=Path, metavar="DIR", help="folder to fill or resume (default: a new one in results/)")
    add(
        "--set", type=_option, action="append", default=[], metavar="NAME=VALUE", help="an option of the task"
    )
    add("--batch", type=int, default=1, metavar="B", help="readings in each round (default: 1)")
    add("--beta", type=_beta, help="width of the bounds: a number, or 'theory' (default: the task's)")
    add("--delta", type=float, default=0.05, help="the theory width's probability of failure (default: 0.05)")
    add(
        "--certificate",
        default="default",
        metavar="NAME",
        help="'lipschitz' for bounded noise, module:Name, or 'default'",
    )
    add("--learn", action="store_const", const=True, help="learn the priors, starting from the task's")
    add(
        "--risk",
        type=float,
        metavar="P",
        help="with learned priors, the accepted chance of a violation per trial",
    )
    add("--sources", nargs="+", metavar="NAME", help="consult these of the task's simulators, such as model")
    add("--max-violations", type=int, metavar="K", help="a budget of violations and trips for each run")
    add("--no-plots", action="store_true", help="draw no figures; `safebo plot DIR` draws them later")
    add("--quiet", action="store_true", help="show no progress")
    add_json_flag(parser)
    add = parser.add_argument_group("devices and clusters").add_argument
    add("--dtype", choices=("float64", "float32"), help="precision (default: float64; float32 on a TPU)")
    add("--threads", type=int, metavar="N", help="cores to keep busy (default: all)")
    add("--chunk", type=int, metavar="N", help="most seeds for one device at a time (default: what fits)")
    add("--shard", metavar="I/N", help="compute only every Nth seed; all shards share one --out")
    add("--scheduler", metavar="ADDRESS", help="compute on the workers of a Dask scheduler")
    parser.set_defaults(run=run)


def _new_folder(task: str) -> Path:
    """results/TASK, or results/TASK-2 and so on: made here, so that two commands never share one."""
    name = re.sub(r"[^\w-]+", "-", Path(task).name.removesuffix(".toml"))[:60].strip("-") or "task"
    for number in itertools.count(1):
        folder = Path("results", name if number == 1 else f"{name}-{number}")
        try:
            folder.parent.mkdir(exist_ok=True)
            if not os.path.lexists(folder):
                with contextlib.suppress(FileExistsError):
                    folder.mkdir()
                    break
        except OSError as error:
            raise StorageError(
                f"Cannot create {folder}: {error.strerror}. Name a folder with --out."
            ) from error
    return folder


def _methods(options: argparse.Namespace) -> Any:
    """The rules as they were named, or as methods if a flag changes them."""
    from safebo.experiments.methods import varied
    from safebo.experiments.plan import default_for, rule_names

    flags = {
        key: value
        for key in ("learn", "risk", "max_violations", "sources")
        if (value := getattr(options, key)) is not None
    }
    if not flags:
        return options.rules
    names = default_for(options.task, dict(options.set)) if options.rules is None else options.rules
    return [varied(name, flags) for name in rule_names(names)]


def _sweep(options: argparse.Namespace, folder: Path, progress: "Progress") -> "Results":
    from safebo.experiments import sweep

    passed = ("seeds", "rounds", "batch", "beta", "delta", "certificate", "dtype", "shard", "scheduler")
    # Whatever a user's module prints must not break the JSON.
    with contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout):
        return sweep(
            options.task,
            _methods(options),
            options=dict(options.set),
            out=folder,
            progress=progress,
            **{name: getattr(options, name) for name in (*passed, "threads", "chunk")},
        )


def _refuse_if_all_failed(results: "Results") -> None:
    for row in results.overview():
        if "ok" not in row["statuses"]:
            raise SafeBOError(f"Every run of {row['rule']!r} failed. {explain(next(iter(row['statuses'])))}")


def _sweep_and_draw(options: argparse.Namespace, folder: Path) -> tuple["Results", list[Path]]:
    from safebo.experiments.progress import for_standard_error

    with for_standard_error(options.task, quiet=options.quiet) as progress:
        if options.no_plots:
            return _sweep(options, folder, progress), []
        with Figures(folder, progress) as figures:
            results = _sweep(options, folder, progress)
            return results, figures.finish() if results.rules else []


def run(options: argparse.Namespace) -> None:
    if options.shard is not None and options.out is None:
        raise InputError("--shard needs --out, a folder that all the shards share.")
    collect_garbage_rarely()
    configure_jax()
    folder = options.out or _new_folder(options.task)
    try:
        results, figures = _sweep_and_draw(options, folder)
    except KeyboardInterrupt:
        if any(folder.glob("runs/*/rule.json")):
            print(
                f"Finished runs are kept. To resume, repeat the command with --out {folder}", file=sys.stderr
            )
        raise
    finally:
        if options.out is None:
            with contextlib.suppress(OSError):  # They go only if they are empty.
                folder.rmdir()
                folder.parent.rmdir()
    report(results, folder, figures, options.json)
    _refuse_if_all_failed(results)
