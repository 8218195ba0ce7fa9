"""`safebo serve`: a study over HTTP, with a live page."""

import argparse
import contextlib
import functools
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from safebo._extras import require_extra
from safebo.cli._shared import Commands, Process
from safebo.cli._study import add_command, open_study, report
from safebo.errors import InputError

if TYPE_CHECKING:
    from safebo.study import Study

_PORT = 8642


def register(commands: Commands) -> None:
    parser = add_command(commands, "serve", "serve a study over HTTP, with a live page", run)
    parser.add_argument(
        "--port", type=int, default=_PORT, metavar="N", help=f"default {_PORT}; 0 takes a free one"
    )
    note = "where to listen (default: 127.0.0.1); any address but loopback needs a token"
    parser.add_argument("--host", default="127.0.0.1", metavar="ADDRESS", help=note)
    note = "a file that holds the token for clients to send (default: the variable SAFEBO_TOKEN, if set)"
    parser.add_argument("--token-file", metavar="FILE", help=note)
    note = "another name under which clients know this computer"
    parser.add_argument("--allow-host", action="append", default=[], metavar="NAME", help=note)
    parser.add_argument("--read-only", action="store_true", help="let clients watch, and change nothing")
    parser.add_argument("--rule", metavar="module:Name", help="the study's rule, if it is your own code")


def _token(path: str | None) -> str | None:
    """It is never an argument, which other users could read in the list of processes."""
    if path is None:
        return os.environ.get("SAFEBO_TOKEN", "").strip() or None
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        # The path is left out, in case it is the token itself.
        raise InputError(f"Cannot read the --token-file: {error.strerror}. Check its path.") from None


def _open_in_watcher(path: str, rule: str | None) -> "Study":
    Process.is_ours = True
    return open_study(path, rule)


def run(options: argparse.Namespace) -> None:
    require_extra("web", "safebo serve", "fastapi", "uvicorn", "plotly")
    from safebo.web.guards import Access

    access = Access(options.host, _token(options.token_file), options.allow_host, options.read_only)
    study = open_study(options.study, options.rule)
    study._service.while_working = contextlib.nullcontext  # Nobody waits at this terminal for a request.
    from safebo.web.app import create_app
    from safebo.web.server import address_of, listen, new_server
    from safebo.web.watcher import Watcher

    watcher = Watcher(functools.partial(_open_in_watcher, options.study, options.rule))
    server = new_server(create_app(study._service, watcher, access))
    with listen(options.host, options.port) as listener, contextlib.closing(watcher):
        address, terms = address_of(listener), " (read-only)" * options.read_only
        report(options, {"url": address}, f"Serving {options.study}{terms} at {address} until Ctrl-C")
        sys.stdout.flush()
        # The server finishes its requests and then raises the signal again. Either one is a normal end.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            server.run([listener])
