"""Listening for requests."""

import socket

import uvicorn
from fastapi import FastAPI

from safebo.errors import InputError

_SECONDS_TO_FINISH = 5
_IDLE_SECONDS = 600  # A rig may keep its connection open while it measures.


def listen(host: str, port: int) -> socket.socket:
    """Connections queue from now on, so the address can be announced before the server runs."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # With both stacks, "::" means every address, those of IPv4 too.
    is_dual = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=is_dual)
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (")[0].rstrip(".")
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. Check --host and --port.") from None
    # Otherwise each reply's body waits some 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"http://{host}:{port}"


def new_server(app: FastAPI) -> uvicorn.Server:
    """Requests are not logged: the study's own log is the record, and holds no token."""
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    return uvicorn.Server(config)
