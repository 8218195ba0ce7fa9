"""The `safebo` command.

Each command is a module with `register(commands)`, which adds its parser and sets `run` as a default.
Those modules import jax only inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from safebo._version import __version__
from safebo.cli._shared import Process, leave_accelerators_alone, use_one_blas_thread
from safebo.errors import SafeBOError

_COMMANDS = (
    "run",
    "list",
    "plot",
    "init",
    "ask",
    "tell",
    "add",
    "queries",
    "fail",
    "correct",
    "discard",
    "amend",
    "change",
    "fit",
    "undo",
    "best",
    "front",
    "status",
    "predict",
    "model",
    "history",
    "export",
    "serve",
    "report",
    "rank",
    "select",
)
_USE_ACCELERATORS = ("run", "select")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"safebo: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="safebo", description="Safe Bayesian optimization.")
    parser.add_argument("--version", action="version", version=f"safebo {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)
    for name in _COMMANDS:
        importlib.import_module(f"safebo.cli.{name}").register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. A user's mistake is one line on standard error and exit status 1 or 2."""
    use_one_blas_thread()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name need not fit the terminal's encoding.
    Process.is_ours = arguments is None
    options = _parser().parse_args(arguments)
    if Process.is_ours and options.command not in _USE_ACCELERATORS:
        leave_accelerators_alone()
    try:
        options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again at exit.
        return 141
    except SafeBOError as error:
        print(f"safebo: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("safebo: interrupted.", file=sys.stderr)
        return 130
    return 0
