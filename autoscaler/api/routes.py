"""Maps each address to an operation. To add one, write its handler and list it in openapi.yaml.

A route needs the token unless it is named OPEN or SIGNED. A handler may raise BadInput (400),
Unavailable (503) or one of aiohttp's errors.
"""

import asyncio
import base64
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from importlib import resources
from typing import TypeVar

import yaml
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError
from prometheus_client import generate_latest

from autoscaler.alarms.envelope import wrap
from autoscaler.api.backends import Backends
from autoscaler.api.scrape import Scrape
from autoscaler.config.settings import Settings
from autoscaler.model.alarms import MAX_MESSAGE_BYTES, Event
from autoscaler.model.errors import BadInput, Unavailable
from autoscaler.operations.actions import ListActions
from autoscaler.operations.base import Query
from autoscaler.operations.clusters import CheckCluster, ListClusters
from autoscaler.operations.nodes import ListNodes
from autoscaler.operations.overview import GetHostOverview, GetOverview, GetTimeline

T = TypeVar("T")

SETTINGS = web.AppKey("settings", Settings)
BACKENDS = web.AppKey("backends", Backends)
OPEN, SIGNED = ("health", "description"), "scale"
# For a request's headers, and again for its body.
CLIENT_SECONDS = 10.0
# Senders are promised an answer in 5 seconds. The rest is for a busy machine.
_QUEUE_SECONDS = 4.0
_LOOK_UP_SECONDS = 0.5
_CLUSTERS_KEPT, _HOSTS_KEPT = 5, 60
_CLUSTER = "/v1/clusters/{cluster:[A-Za-z0-9._-]{1,63}}"

routes = web.RouteTableDef()


async def _defer_expect(_request: web.Request) -> None:
    """Ignores `Expect`, which aiohttp would answer by inviting the body before any check."""


@routes.get("/healthz", name="health")
async def health(_request: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


@routes.get("/openapi.json", name="description")
async def description(_request: web.Request) -> web.Response:
    return web.json_response(_description())


@routes.post("/v1/alarms", expect_handler=_defer_expect)
@routes.post(_CLUSTER + "/{action:scale-out|scale-in}", name=SIGNED, expect_handler=_defer_expect)
async def alarm(request: web.Request) -> web.Response:
    body = await _body(request)
    deadline = time.monotonic() + _QUEUE_SECONDS
    if cluster := request.match_info.get("cluster"):
        # Without Redis a broker takes the alarm all the same, and a worker checks it later.
        with suppress(Unavailable):
            await _about_cluster(request, CheckCluster, _LOOK_UP_SECONDS)
    message = await asyncio.to_thread(
        wrap,
        body,
        now=time.time(),
        cluster=cluster,
        action=Event(request.match_info["action"]) if cluster else None,
        count=request.query.get("count") if cluster else None,
        request_id=request.headers.get("X-Openstack-Request-Id"),
    )
    await request.app[BACKENDS].publish(message, deadline - time.monotonic())
    return web.json_response({"status": "queued"}, status=202)


@routes.get("/v1/clusters")
async def clusters(request: web.Request) -> web.Response:
    return web.json_response(await request.app[BACKENDS].read(ListClusters()))


@routes.get(_CLUSTER + "/history")
async def history(request: web.Request) -> web.Response:
    return web.json_response(await _about_cluster(request, ListActions))


@routes.get(_CLUSTER + "/nodes")
async def nodes(request: web.Request) -> web.Response:
    return web.json_response(await _about_cluster(request, ListNodes))


@routes.get(_CLUSTER + "/timeline")
async def timeline(request: web.Request) -> web.Response:
    return web.json_response(await _about_cluster(request, GetTimeline))


@routes.get("/v1/overview")
async def deployment(request: web.Request) -> web.Response:
    return web.json_response(await request.app[BACKENDS].read_cached(GetOverview(), _CLUSTERS_KEPT))


@routes.get("/v1/overview/hosts")
async def hosts(request: web.Request) -> web.Response:
    return web.json_response(
        await request.app[BACKENDS].read_cached(GetHostOverview(), _HOSTS_KEPT)
    )


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    backends = request.app[BACKENDS]
    found = await asyncio.gather(
        _unless_unavailable(backends.read_cached(GetOverview(), _CLUSTERS_KEPT)),
        _unless_unavailable(backends.read_cached(GetHostOverview(), _HOSTS_KEPT)),
        _unless_unavailable(backends.queued()),
    )
    body = await asyncio.to_thread(generate_latest, Scrape(*found))
    return web.Response(body=body, content_type="text/plain; version=0.0.4", charset="utf-8")


@routes.get("/")
async def page(_request: web.Request) -> web.Response:
    html, policy = _page()
    headers = {"Content-Security-Policy": policy, "Cache-Control": "no-store"}
    return web.Response(text=html, content_type="text/html", headers=headers)


async def _unless_unavailable(answer: Awaitable[T]) -> T | None:
    with suppress(Unavailable):
        return await answer
    return None


async def _about_cluster(
    request: web.Request, query: Callable[[str], Query[T]], seconds: float = 4
) -> T:
    cluster = request.match_info["cluster"]
    try:
        return await request.app[BACKENDS].read(query(cluster), seconds)
    except BadInput as error:
        raise web.HTTPNotFound(text=str(error)) from None


async def _body(request: web.Request) -> bytes:
    if (request.content_length or 0) > MAX_MESSAGE_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_MESSAGE_BYTES, request.content_length or 0)
    try:
        async with asyncio.timeout(CLIENT_SECONDS):
            if "Expect" in request.headers and request.version == HttpVersion11:
                await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            return await request.read()
    except TimeoutError:
        raise web.HTTPRequestTimeout(text="the body did not arrive in time") from None
    except (OSError, HttpProcessingError, web.RequestPayloadError):
        raise BadInput("the body is cut short or wrongly framed") from None


@cache
def _page() -> tuple[str, str]:
    """Returns the page in one piece, and a policy that lets just its own style and script work."""
    folder = resources.files(__package__) / "page"
    html, style, script = ((folder / f"page.{x}").read_text("utf-8") for x in ("html", "css", "js"))

    def digest(text: str) -> str:
        return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"

    return html.format(style=style, script=script), (
        f"default-src 'none'; script-src {digest(script)}; style-src {digest(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )


@cache
def _description() -> object:
    return yaml.safe_load((resources.files(__package__) / "openapi.yaml").read_bytes())
