"""Who may talk to the server. A reply can move a machine, so every request passes here first."""

import hmac
import ipaddress
import json
import re
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from safebo.errors import InputError

SHORTEST_TOKEN = 16

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::[0-9]+)?")
# Plotly needs inline styles, and draws its maps as images. No other page may frame this one, since a
# hidden frame could borrow the operator's clicks.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data: blob:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_REPLY_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
}


def json_reply(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Encoded as the commands print it. The line end lets a shell's `read` take it."""
    return Response(json.dumps(content, allow_nan=False) + "\n", status, headers, "application/json")


def refusal(
    status: int, sentence: str, name: str | None = None, headers: Mapping[str, str] | None = None
) -> Response:
    return json_reply({"error": " ".join(sentence.splitlines()), "field": name}, status, headers)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


@dataclass(frozen=True)
class Access:
    """The terms on which a server answers.

    Attributes:
        host: The address that it listens on.
        token: What every request for the study must carry, if anything.
        names: More host names under which clients know it.
    """

    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)
    names: Collection[str] = ()
    read_only: bool = False

    def __post_init__(self) -> None:
        if self.token is None and not all(map(_is_loopback, (self.host, *self.names))):
            raise InputError(
                "Other computers could drive the study, so it needs a token. Set SAFEBO_TOKEN, or give "
                "--token-file."
            )
        if self.token is not None and not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", self.token):
            raise InputError(
                f"The token must be at least {SHORTEST_TOKEN} ASCII characters, with no spaces. Make one "
                'with: python -c "import secrets; print(secrets.token_urlsafe())"'
            )

    def knows(self, host_header: str) -> bool:
        """A foreign site can point a name of its own at this server, but cannot own a bare address."""
        if not (found := _HOST.fullmatch(host_header)):
            return False
        host = found["address"] or found["name"]
        if _is_loopback(host) or host in (name.lower() for name in (self.host, *self.names)):
            return True
        return not _is_loopback(self.host) and (bool(_address(host)) or host == socket.gethostname().lower())

    def _is_own(self, origin: str, host: str, headers: Headers) -> bool:
        """A proxy may drop the port from Host, which leaves only the names to compare.

        A page on another port of this computer must then be kept out by other means: the browser says that
        the request is the page's own, or it needs the token, which a foreign page cannot send.
        """
        own = (f"http://{host}", f"https://{host}")
        is_vouched = self.token is not None or headers.get("sec-fetch-site") == "same-origin"
        return origin in own or (is_vouched and re.sub(r":[0-9]+$", "", origin) in own)

    def refusal_of(self, method: str, path: str, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        if not self.knows(host):
            return refusal(
                403, "The Host is not this server's. Use its address, or start it with --allow-host."
            )
        # The page's own files hold nothing of the study, and the page has to load to ask for the token.
        is_shell = method in ("GET", "HEAD") and (path == "/" or path.startswith("/static/"))
        # A browser sends no Origin with an image or a link, but then says which site asked.
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_shell
        origin = headers.get("origin")
        if is_foreign or (origin is not None and not self._is_own(origin.lower(), host, headers)):
            return refusal(
                403, "The request comes from a page of another Origin. Use this server's own page."
            )
        if self.token is not None and not is_shell:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                token.strip().encode(), self.token.encode()
            ):
                sentence = "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
                return refusal(401, sentence, headers={"www-authenticate": "Bearer"})
        if self.read_only and method not in ("GET", "HEAD") and path != "/api/predict":
            return refusal(403, "This server is read-only. Use one that was started without --read-only.")
        return None


class Guard:
    """Middleware that applies an `Access`, and tells browsers what a reply may be used for."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(_REPLY_HEADERS | {"cache-control": caching})
            await send(message)

        refused = self._access.refusal_of(scope["method"], scope["path"], Headers(scope=scope))
        await (refused or self._app)(scope, receive, send_with_headers)
