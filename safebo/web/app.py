"""The routes: a thin shell over the study's service. docs/serve.md describes them."""

import hashlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from fastapi import FastAPI, Header, Query, Request
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, Response
from starlette.staticfiles import StaticFiles

from safebo._version import __version__
from safebo.errors import InputError, SafeBOError, StorageError
from safebo.study import Best, StudyStatus, Trial, service
from safebo.study.entries import as_rows
from safebo.study.errors import ClosedTrialError, ReusedKeyError, UnknownTrialError
from safebo.study.service import Reply, Service
from safebo.web.assets import PLOTLY, STATIC
from safebo.web.bodies import MAX_BODY_BYTES, Body, parse_object
from safebo.web.guards import Access, Guard, json_reply, refusal
from safebo.web.watcher import Watcher

_LONGEST_KEY = 255
_STATUSES = (
    (UnknownTrialError, 404),
    ((ClosedTrialError, ReusedKeyError), 409),
    (InputError, 400),
    (StorageError, 503),
    (SafeBOError, 409),  # Such as an ask when no setting is safe.
)
_DESCRIPTION = f"""Ask for a safe setting, run it, and tell its readings.

A 2xx reply means that the change is on the disk; alarms come in its `warnings`. A 4xx reply has changed
nothing. A body holds at most {MAX_BODY_BYTES:,} bytes."""


@dataclass
class Refusal:
    """One sentence, and the output or parameter that it is about, if any."""

    error: str
    field: str | None


class _Change(NamedTuple):
    summary: str
    method: Callable[..., Reply]
    body: Body = Body()
    reply: Any = dict[str, Any]


def _add(study: Service, /, *, request: service.Request, **content: Any) -> Reply:
    if content.keys() == {"seed"}:
        return study.add_seed(content["seed"], request=request)
    if "seed" in content or "rows" not in content:
        raise InputError("Give either rows, a list of finished experiments, or a seed alone.")
    if "source" in content:
        if content.keys() != {"source", "rows"}:
            raise InputError("noise_std and notes describe trials. Leave them out for a source.")
        # As a list, the rows can never be taken for a path.
        return study.add_to_source(content["source"], as_rows("rows", content["rows"]), request=request)
    return study.add(**content, request=request)


_EXTRAS = ("params", "context", "noise_std", "notes")
_FAILURE = Body((), ("id", "retry", "readings", "params", "context", "notes"))
_CORRECTION = Body(("id",), ("readings", "retry", "since", *_EXTRAS))
_AMENDABLE = (
    "parameters",
    "objective",
    "constraints",
    "observables",
    "inequalities",
    "risk",
    "max_violations",
    "so_far",
)
_CHANGES = {
    "ask": _Change(
        "Suggest the next safe setting", Service.ask, Body((), ("count", "context", "risk", "same")), Any
    ),
    "tell": _Change("Store a trial's readings", Service.tell, Body(("id", "readings"), _EXTRAS), Trial),
    "fail": _Change("Close a trial with no reading", Service.fail, _FAILURE, Trial),
    "add": _Change(
        "Add experiments, a source's rows, or a seed",
        _add,
        Body((), ("rows", "noise_std", "notes", "source", "seed")),
    ),
    "correct": _Change("Mend a past trial", Service.correct, _CORRECTION, Trial),
    "discard": _Change("Drop a past trial", Service.discard, Body(("id",))),
    "amend": _Change("Change the specification", Service.amend_from, Body((), _AMENDABLE, is_open=True)),
    "change": _Change("Say that the machine has changed", Service.mark_change),
    "fit": _Change("Fit the stated priors to the readings", Service.fit, Body((), ("noise",))),
    "undo": _Change("Take back the latest change", Service.undo, Body((), ("event",))),
}
# The page sends only the fields that were edited, so that it never reverts what another client has amended.
_PAGE_AMENDMENT = _Change(
    "Amend single fields",
    Service.amend_fields,
    Body(("fields",), ("risk", "max_violations", "beta", "learn")),
)
_PREDICT = Body(("points",), ("context",))

_Key = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=_LONGEST_KEY,
        description="A request repeated with the same key gets the first reply, and does nothing again.",
    ),
]
_Context = Annotated[str | None, Query(description='A JSON object, such as {"load": 0.2}.')]
_SubjectTo = Annotated[str | None, Query(description='More limits, such as {"heat": {"at_most": 60}}.')]
_Risk = Annotated[float | None, Query(description="For this call alone: above 0 and below 0.5.")]


def create_app(study: Service, watcher: Watcher, access: Access) -> FastAPI:
    app = FastAPI(
        title="safebo",
        version=__version__,
        description=_DESCRIPTION,
        docs_url=None,  # Those two pages load their scripts from the internet.
        redoc_url=None,
        responses={"4XX": {"model": Refusal}, 503: {"model": Refusal}},
        generate_unique_id_function=lambda route: route.path.rpartition("/")[2],
    )
    for name, change in _CHANGES.items():
        app.post(
            f"/api/{name}",
            summary=change.summary,
            responses={200: {"model": change.reply}},
            openapi_extra={"requestBody": change.body.described()},
        )(_handler(study, name, change))
    _route_reading(app, watcher)
    _route_page(app, study, watcher, access)
    for kind in (SafeBOError, HTTPException, RequestValidationError, ClientDisconnect):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(Exception, _apologize)
    app.add_middleware(Guard, access=access)
    if access.token is not None:
        description = app.openapi()
        description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        description["security"] = [{"token": []}]
    return app


def _handler(study: Service, name: str, change: _Change) -> Callable[..., Awaitable[Response]]:
    async def handle(request: Request, key: _Key = None) -> Response:
        content = await change.body.read(request)
        digest = hashlib.sha256(json.dumps([name, content], sort_keys=True).encode()).hexdigest()
        sent = service.Request(key=key, digest=digest)
        if "id" in change.body.required + change.body.optional:
            content["trial"] = content.pop("id", None)
        if change.body.is_open:
            content = {"so_far": content.pop("so_far", None), "content": content}
        return await run_in_threadpool(
            lambda: json_reply(change.method(study, **content, request=sent).json())
        )

    return handle


async def _watch(watcher: Watcher, question: str, **arguments: Any) -> Response:
    return Response(await watcher.answer(question, **arguments), media_type="application/json")


def _route_reading(app: FastAPI, watcher: Watcher) -> None:
    def parsed(request: Request, context: str | None, *others: str) -> dict[str, Any] | None:
        # A context that was ignored would give the answer for another.
        if unknown := request.query_params.keys() - {"context", *others}:
            raise InputError(
                f'Unknown query {min(unknown)!r:.60}. Give a context as context={{"load": 0.2}}.'
            )
        return None if context is None else parse_object("context", context)

    @app.get("/api/status", summary="Where the study stands", responses={200: {"model": StudyStatus}})
    async def status(request: Request, context: _Context = None, tolerance: float | None = None) -> Response:
        return await _watch(
            watcher, "status", context=parsed(request, context, "tolerance"), tolerance=tolerance
        )

    @app.get("/api/best", summary="The best safe setting", responses={200: {"model": Best}})
    async def best(
        request: Request, context: _Context = None, risk: _Risk = None, subject_to: _SubjectTo = None
    ) -> Response:
        where = parsed(request, context, "risk", "subject_to")
        limits = None if subject_to is None else parse_object("subject_to", subject_to)
        return await _watch(watcher, "best", context=where, risk=risk, subject_to=limits)

    @app.get("/api/front", summary="The certified trade-offs", responses={200: {"model": list[Best]}})
    async def front(request: Request, context: _Context = None, risk: _Risk = None) -> Response:
        return await _watch(watcher, "front", context=parsed(request, context, "risk"), risk=risk)

    @app.get("/api/queries", summary="The settings at which to run a simulator before the next ask")
    async def queries(request: Request, source: str, context: _Context = None) -> Response:
        return await _watch(watcher, "queries", source=source, context=parsed(request, context, "source"))

    @app.get("/api/trials", summary="Every trial, oldest first", responses={200: {"model": list[Trial]}})
    async def trials() -> Response:
        return await _watch(watcher, "trials")

    @app.get("/api/model", summary="What was learned about each output")
    async def model() -> Response:
        return await _watch(watcher, "model")

    @app.get(
        "/api/export",
        summary="The trials as CSV",
        response_class=Response,
        responses={200: {"content": {"text/csv": {}}}},
    )
    async def export() -> Response:
        return Response(await watcher.answer("export"), media_type="text/csv")

    @app.post(
        "/api/predict", summary="Predict any settings", openapi_extra={"requestBody": _PREDICT.described()}
    )
    async def predict(request: Request) -> Response:
        return await _watch(watcher, "predict", **await _PREDICT.read(request))


def _route_page(app: FastAPI, study: Service, watcher: Watcher, access: Access) -> None:
    """These serve the page alone, and may change with it."""

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(STATIC / "index.html")

    @app.get(f"/static/{PLOTLY.name}", include_in_schema=False)
    async def plotly() -> Response:
        return FileResponse(PLOTLY)

    @app.get("/view/revision", include_in_schema=False)
    def revision() -> Response:
        return json_reply({"stamp": study.log.stamp(), "read_only": access.read_only})

    @app.get("/view/overview", include_in_schema=False)
    async def overview() -> Response:
        return await _watch(watcher, "overview")

    @app.get("/view/slice", include_in_schema=False)
    async def one_slice(first: int, second: int) -> Response:
        return await _watch(watcher, "slice", first=first, second=second)

    app.post("/view/amend", include_in_schema=False)(_handler(study, "amend fields", _PAGE_AMENDMENT))
    app.mount("/static", StaticFiles(directory=STATIC))


async def _apologize(request: Request, error: Exception) -> Response:
    return refusal(500, "The server met a fault of its own, and printed it. A change may have been stored.")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, SafeBOError):
        status = next(status for kind, status in _STATUSES if isinstance(error, kind))
        return refusal(status, str(error), getattr(error, "field", None))
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return refusal(400, f"{first['loc'][-1]} is not valid. {first['msg']}.")
    if not isinstance(error, HTTPException):
        return refusal(400, "The request was cut short. Send it again.")
    if error.status_code in (404, 405):
        sentence = (
            f"There is no route {request.method} {request.scope['path']:.100}. /openapi.json lists them."
        )
        return refusal(error.status_code, sentence, headers=error.headers)
    return refusal(error.status_code, error.detail)
