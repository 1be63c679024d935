"""The server's routes, and the queue in which requests wait for the models."""

import asyncio
import json
import shlex
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import jinja2
from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from swm_jax.analyst.brief.result import STYLES
from swm_jax.analyst.explanations import Explanation
from swm_jax.interfaces import bodies
from swm_jax.interfaces.answers import Answers
from swm_jax.interfaces.glossary import describe_fields
from swm_jax.interfaces.web.guard import MAX_BODY, TOKEN_VARIABLE, Access, Guard, refusal, reply
from swm_jax.support.errors import SwmError, describe_fault
from swm_jax.support.progress import Advance

MAX_QUEUE = 32  # At most this many requests may wait for the models, counting the running one.
STATIC = Path(__file__).with_name("static")

_GONE = "The client disconnected before its answer was ready."
_NOT_JSON = "Send one JSON object in UTF-8, with Content-Type: application/json."
_REFUSALS: dict[int | str, dict[str, Any]] = {
    status: {"model": bodies.Fault, "description": description}
    for status, description in {
        401: f"The server requires its {TOKEN_VARIABLE}, and the request does not have it.",
        413: f"The body is over {MAX_BODY >> 10} KiB.",
        422: f"A field is wrong, or there are over {bodies.MAX_ITEMS} headlines or news items.",
        429: f"{MAX_QUEUE} requests are already waiting for the models.",
    }.items()
}


class Queue:
    """Limits how many requests wait, and drops the work of a client that leaves."""

    def __init__(self, answers: Answers) -> None:
        self._answers, self._length = answers, 0

    async def answer(
        self, request: Request, work: Callable[[Any, Advance], Any], body: Any
    ) -> Response:
        if self._length >= MAX_QUEUE:
            return refusal(429, "The models are busy. Try again shortly.", {"Retry-After": "2"})
        self._length += 1
        answer = asyncio.ensure_future(self._answers.in_turn(work, body))
        # The body has been read, so the only message that can follow says that the client has left.
        leaving = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answer, leaving], return_when=asyncio.FIRST_COMPLETED)
            return reply(answer.result()) if answer.done() else refusal(408, _GONE)
        finally:
            self._length -= 1
            answer.cancel()
            leaving.cancel()


def make_app(answers: Answers, access: Access) -> FastAPI:
    app = FastAPI(
        title="Social World Models",
        version=version("swm_jax"),
        description="An effect is a model's association, not proof of a cause.",
        docs_url=None,  # FastAPI's own documentation pages load scripts from other sites.
        redoc_url=None,
    )
    app.add_middleware(Guard, access=access)
    for kind in (SwmError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explained)
    app.include_router(_api(answers))

    @app.get("/static/brief.css", include_in_schema=False)
    async def styles() -> Response:
        return FileResponse(STYLES)

    app.mount("/static", StaticFiles(directory=STATIC))

    @app.get("/health", response_model=bodies.Health)
    async def health() -> Response:
        """Answers once the models are loaded and compiled. It needs no token."""
        return reply(bodies.Health("ok"))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    def docs(request: Request) -> Response:
        # This page needs no token, so it names a loaded market only if the API needs none either.
        found = [] if access.token else answers.search("").markets
        own = {"market_id": found[0].market_id} if found else {}
        return HTMLResponse(api_page(app.openapi(), str(request.base_url), bool(access.token), own))

    describe_fields(app.openapi())
    return app


def _api(answers: Answers) -> APIRouter:
    # This only lists the token in the OpenAPI document. `Guard` is what checks it.
    documented_token = Depends(HTTPBearer(auto_error=False))
    api = APIRouter(prefix="/api", responses=_REFUSALS, dependencies=[documented_token])
    queue, briefs = Queue(answers), Queue(answers)

    @api.post("/forecast", response_model=bodies.ForecastReply)
    async def forecast(body: bodies.ForecastBody, request: Request) -> Response:
        """Forecasts the next price, and gives each news item's weight and effect."""
        return await queue.answer(request, answers.forecast, body)

    @api.post("/simulate", response_model=bodies.SimulateReply)
    async def simulate(body: bodies.SimulateBody, request: Request) -> Response:
        """Gives the price's path after each hypothetical headline or timeline, and with no news."""
        return await queue.answer(request, answers.simulate, body)

    @api.post("/across", response_model=bodies.AcrossReply)
    async def across(body: bodies.AcrossBody, request: Request) -> Response:
        """Finds the open markets that each headline bears on, and ranks their expected moves."""
        return await queue.answer(request, answers.across, body)

    @api.post("/brief", response_model=bodies.BriefReply)
    async def brief(body: bodies.BriefBody, request: Request) -> Response:
        """Says what moved, why, and what may move next, with the track record."""
        return await briefs.answer(request, answers.brief, body)

    @api.get("/progress", response_model=bodies.Progress)
    async def progress(now: Annotated[str | None, Query(max_length=40)] = None) -> Response:
        """Gives the moves of the running brief with this `now`, long before its news is read."""
        return reply(answers.progress(now))

    @api.post("/explain", response_model=Explanation)
    async def explain(body: bodies.ExplainBody, request: Request) -> Response:
        """Ranks the news behind a loaded market's past move, or says why none explains it."""
        return await queue.answer(request, answers.explain, body)

    @api.get("/markets", response_model=bodies.Found)
    def markets(q: Annotated[str, Query(max_length=200)] = "") -> Response:
        """Lists up to 50 markets whose id is `q`, or whose question has most of its words."""
        return reply(answers.search(q))

    @api.get("/loaded", response_model=bodies.Loaded)
    def loaded() -> Response:
        """Describes the loaded models and calibration, and counts the loaded markets."""
        return reply(answers.loaded())

    return api


async def _explained(request: Request, error: Exception) -> Response:
    """Turns an error into a JSON refusal with one message."""
    if isinstance(error, HTTPException):
        if error.status_code == 400:  # FastAPI gives 400 for a body that it cannot decode.
            return refusal(422, _NOT_JSON)
        return refusal(error.status_code, f"{error.detail}. See /docs.", dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        if fault["type"] == "json_invalid" or not isinstance(error.body, dict | None):
            return refusal(422, _NOT_JSON)
        return reply(bodies.Fault(*describe_fault(fault | {"loc": fault["loc"][1:]})), 422)
    assert isinstance(error, SwmError)
    # The error's file is left out, so that clients do not learn the server's paths.
    return reply(bodies.Fault(error.message, error.field), 422)


def api_page(openapi: dict[str, Any], address: str, needs_token: bool, own: dict[str, str]) -> str:
    """`own` has this server's values for the examples' fields."""

    def curl(path: str, route: dict[str, Any]) -> str:
        parts = [f"curl -s {shlex.quote(address.rstrip('/') + path)}"]
        if needs_token and path.startswith("/api"):
            parts.append(f'-H "Authorization: Bearer ${TOKEN_VARIABLE}"')
        if body := route.get("requestBody"):
            name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
            fields = openapi["components"]["schemas"][name]["examples"][0]
            example = json.dumps({key: own.get(key, value) for key, value in fields.items()})
            parts += ["-H 'Content-Type: application/json'", f"-d {shlex.quote(example)}"]
        return " \\\n  ".join(parts)

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    return environment.get_template("api.html.jinja").render(api=openapi, curl=curl)
