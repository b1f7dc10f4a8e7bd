"""The routes."""

import hmac
import ipaddress
import logging
import os
import time
import traceback
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

import prometheus_client as prometheus
from fastapi import FastAPI, Request, Response
from prometheus_client.multiprocess import MultiProcessCollector
from pydantic_core import from_json, to_json
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from ledgerformer.errors import suggest
from ledgerformer.serving import contract
from ledgerformer.serving.backends import Unavailable
from ledgerformer.serving.decisions import Decisions
from ledgerformer.serving.scorer import Scorer
from ledgerformer.serving.values import Refusal

log = logging.getLogger("ledgerformer")
MAX_BYTES = 4 * 2**20
QUICK_BYTES = 8_000  # a plain request this small is answered without the cost of a thread
SECONDS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SCORE = ("key", "as_of", "features", "events", "keys", "profile", "reasons")
Handler = Callable[[Request], Awaitable[Any]]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def app_of(scorer: Scorer, api_key: str | None, decisions: Decisions | None) -> FastAPI:
    app = FastAPI(
        title="Ledgerformer",
        version=version("ledgerformer"),
        summary=f"Model {scorer.version}",
        redoc_url=None,
    )
    registry = prometheus.CollectorRegistry()
    answers = prometheus.Counter("ledgerformer_requests", "Answers.", ["route", "status"], registry=registry)
    seconds = prometheus.Histogram(
        "ledgerformer_request_seconds", "Time to answer.", ["route"], buckets=SECONDS, registry=registry
    )
    rows = prometheus.Counter("ledgerformer_events", "Posted rows.", ["outcome"], registry=registry)
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        MultiProcessCollector(registry := prometheus.CollectorRegistry())  # type: ignore[no-untyped-call]

    def route(
        method: str, path: str, extra: dict[str, Any], guarded: bool = True
    ) -> Callable[[Handler], None]:
        def register(handler: Handler) -> None:
            name, timer = handler.__name__, seconds.labels(handler.__name__)

            async def endpoint(request: Request) -> Response:
                start = time.perf_counter()
                response = await _answered(handler, request, api_key if guarded else "")
                timer.observe(time.perf_counter() - start)
                answers.labels(name, response.status_code).inc()
                return response

            secured: dict[str, Any] = extra | ({"security": [{"key": []}]} if api_key and guarded else {})
            app.add_api_route(
                path,
                endpoint,
                methods=[method],
                name=name,
                description=handler.__doc__,
                openapi_extra=secured,
            )

        return register

    def decide(body: dict[str, Any]) -> dict[str, Any]:
        if decisions is None:
            return scorer.score(**body)
        asked = body.get("reasons", False)
        body["reasons"] = True if asked is False else asked
        answer = scorer.score(**body)
        answer["decision"] = decisions.write(body["key"], answer)
        return (
            answer
            if asked
            else {
                name: own for name, own in answer.items() if name not in ("reasons", "reference", "explains")
            }
        )

    @route("POST", "/v1/score", contract.score_operation(scorer))
    async def score(request: Request) -> Any:
        """Score one decision. Rows in `events` count for this request only."""
        body, size = await _body(request, _SCORE)
        if scorer.is_quick and size < QUICK_BYTES and not (decisions or body.get("reasons")):
            return decide(body)
        return await run_in_threadpool(decide, body)

    @route("POST", "/v1/events", contract.events_operation(scorer))
    async def events(request: Request) -> Any:
        """Store events: all of them, or none. A row that is sent again with its id changes nothing."""
        counts = await run_in_threadpool(scorer.add, (await _body(request, ("events",)))[0]["events"])
        for outcome, count in counts.items():
            rows.labels(outcome).inc(count)
        return counts

    parameters = [
        {
            "name": "key",
            "in": "path",
            "required": True,
            "schema": contract.KEY | {"type": "string", "examples": ["17850"]},
        },
        *([{"name": "column", "in": "query", "schema": {"enum": scorer.spaces}}] if scorer.spaces else []),
    ]

    @route("DELETE", "/v1/customers/{key:path}", contract.erase_operation() | {"parameters": parameters})
    async def erase(request: Request) -> Any:
        """Delete a customer's state and posted events or, with `column`, those of another key."""
        return await run_in_threadpool(
            scorer.erase, request.path_params["key"], request.query_params.get("column")
        )

    @route("GET", "/healthz", {}, guarded=False)
    async def health(request: Request) -> Any:
        """200 while the store answers and has this model's states, and otherwise 503."""
        return await run_in_threadpool(scorer.health)

    @route("GET", "/metrics", {"responses": {"200": {"content": {"text/plain": {}}}}})
    async def metrics(request: Request) -> Any:
        """In Prometheus's text format, summed over the workers."""
        return Response(prometheus.generate_latest(registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    if api_key:
        app.openapi()["components"] = {"securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}}
    return app


async def _answered(handler: Handler, request: Request, api_key: str | None) -> Response:
    try:
        if api_key != "":
            _require_allowed(request, api_key)
        found = await handler(request)
        return (
            found if isinstance(found, Response) else Response(to_json(found), media_type="application/json")
        )
    except Refusal as refusal:
        return _problem(refusal.status, refusal.field, refusal.cause)
    except Unavailable as error:
        log.warning("%s", error)
        return _problem(503, None, "The store or the decision log is not available. Try again.")
    except Exception as error:  # its message could quote a customer's data, so only its place is logged
        log.error(
            "%s in %s\n%s",
            type(error).__name__,
            handler.__name__,
            "".join(traceback.format_tb(error.__traceback__)),
        )
        return _problem(500, None, "The service failed. Its log says where.")


def _problem(status: int, field: str | None, detail: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}.get(status)
    return Response(to_json({"field": field, "detail": detail}), status, headers, "application/json")


def _require_allowed(request: Request, api_key: str | None) -> None:
    headers = request.headers
    if api_key:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        given = token if scheme.lower() == "bearer" else headers.get("x-api-key", "")
        if not hmac.compare_digest(given.strip().encode("latin-1"), api_key.encode()):
            raise Refusal("Authorization", "send the API key as a bearer token.", 401)
        return
    # A web page can make a browser call loopback, under the page's own origin or host name.
    host = headers.get("host", "")
    name = host[1:].partition("]")[0] if host[:1] == "[" else host.partition(":")[0]
    if not is_loopback(name.lower()) or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise Refusal("Host", "without an API key, only this host's own programs are served.", 403)


async def _body(request: Request, names: tuple[str, ...]) -> tuple[dict[str, Any], int]:
    """The fields of its JSON object, of which the first is required, and its size."""
    raw, size = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async for chunk in request.stream():
            raw += chunk
            if max(size, len(raw)) > MAX_BYTES:
                raise Refusal("body", f"a request has at most {MAX_BYTES:,} bytes. Split it.", 413)
        body = from_json(raw, cache_strings=False)
    except ClientDisconnect:
        raise Refusal("body", "it was cut short.", 400) from None
    except Refusal:
        raise
    except ValueError as error:
        raise Refusal("body", f"not valid JSON: {error}.", 400) from None
    if not isinstance(body, dict):
        raise Refusal("body", "expected an object.")
    for name in body.keys() - names:
        raise Refusal(name[:64], f"there is no such field. {suggest(name[:64], names)}")
    if names[0] not in body:
        raise Refusal(names[0], "this field is required.")
    return body, len(raw)
