"""The page as one file, with its scripts and the study's figures inside it."""

import base64
import datetime
import hashlib
import json
import re
from typing import Any

from safebo.study import Study
from safebo.web.assets import PLOTLY, STATIC
from safebo.web.views import Views

_SCRIPT = re.compile(r'<script src="static/([\w.]+)"></script>\n')
_STYLE = '<link rel="stylesheet" href="static/page.css">'


def report_html(study: Study) -> str:
    views = Views(study)
    with views.service.current():
        content: dict[str, Any] = {"overview": views.overview(), "slices": views.every_slice()}
    content["time"] = datetime.datetime.now(datetime.UTC).isoformat()
    # With no "<" in it, no name or note can end the element that holds the data.
    data = json.dumps(content, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")

    page = (STATIC / "index.html").read_text(encoding="utf-8")
    paths = (PLOTLY if name == PLOTLY.name else STATIC / name for name in _SCRIPT.findall(page))
    scripts = [path.read_text(encoding="utf-8") for path in paths]
    hashes = " ".join(f"'sha256-{_digest(script)}'" for script in scripts)
    # The browser itself then refuses every request, and every script but these.
    policy = f"default-src 'none'; script-src {hashes}; style-src 'unsafe-inline'; img-src data: blob:"
    style = (STATIC / "page.css").read_text(encoding="utf-8")
    head = f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n<style>\n{style}</style>'
    body = f'<script id="report" type="application/json">{data}</script>\n'
    body += "".join(f"<script>{script}</script>\n" for script in scripts)
    return _SCRIPT.sub("", page).replace(_STYLE, head).replace("</body>", f"{body}</body>")


def _digest(script: str) -> str:
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
