"""Runs the HTTP server, which limits, authenticates, counts and logs requests."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from functools import partial

import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError, RawRequestMessage
from aiohttp.typedefs import Handler

from autoscaler import metrics
from autoscaler.api import routes
from autoscaler.api.backends import Backends
from autoscaler.config.settings import Settings
from autoscaler.model.alarms import MAX_MESSAGE_BYTES
from autoscaler.model.errors import AutoscalerError, BadInput, Unavailable
from autoscaler.operations import access

log = structlog.get_logger()

_BACKLOG = 1024
WIND_DOWN_SECONDS = 5
_REMIND_EVERY = 10
_LOGGED_AT = web.AppKey("logged_at", dict[object, float])
_BAD_TARGET = web.RequestKey("bad_target", bool)
_NOT_HTTP = "the request is not valid HTTP"


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise AutoscalerError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    # aiohttp would wait for ever on a client that does not read its answers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000)
    return listener


class Server:
    """Serves the API on a socket. `open` and `close` run on the same event loop."""

    def __init__(self, settings: Settings, backends: Backends, listener: socket.socket) -> None:
        self._listener, self._tls = listener, tls_context(settings)
        app = web.Application(
            middlewares=[_count, _authenticate], client_max_size=MAX_MESSAGE_BYTES
        )
        app[routes.SETTINGS], app[routes.BACKENDS], app[_LOGGED_AT] = settings, backends, {}
        app.add_routes(routes.routes)
        self._app = app
        logging.getLogger("aiohttp.server").addFilter(_quotes_no_request)

    async def open(self) -> None:
        self._runner = web.AppRunner(self._app, shutdown_timeout=WIND_DOWN_SECONDS)
        await self._runner.setup()
        app, server = self._app, self._runner.server
        assert server
        server.request_factory = partial(_make_request, server.request_factory)
        server.request_handler = partial(_refuse_malformed, app, server.request_handler)
        self._site = await asyncio.get_running_loop().create_server(
            partial(_Connection, app, server), sock=self._listener, ssl=self._tls, backlog=_BACKLOG
        )

    async def close(self) -> None:
        self._site.close()
        await self._runner.cleanup()


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.api.tls_certificate:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # With no password given, OpenSSL would ask the terminal for an encrypted key's.
        context.load_cert_chain(settings.api.tls_certificate, settings.api.tls_key or None, "")
    except OSError as error:
        problem = f"and tls_key must be a PEM certificate and its unencrypted key: {error.strerror}"
        raise settings.sections["api"].error("tls_certificate", problem) from None
    return context


def _quotes_no_request(record: logging.LogRecord) -> bool:
    """Drops a parser's errors from the log: the line that they quote may hold a credential."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | web.RequestPayloadError)


class _Connection(web.RequestHandler):
    """Handles one client, and refuses what it cannot parse like any other bad request."""

    def __init__(self, app: web.Application, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            # Its lines would hold the signature.
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            # This also ends a connection whose headers never finish.
            keepalive_timeout=routes.CLIENT_SECONDS,
        )
        self._app = app

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status >= 500:
            return super().handle_error(request, status, exc, message)
        return _unrouted_refusal(self._app, request, status, _NOT_HTTP)


def _make_request(
    make: Callable[..., web.BaseRequest], message: RawRequestMessage, *rest: object
) -> web.BaseRequest:
    """Flags a target whose host cannot be decoded. aiohttp would never answer or hang up."""
    try:
        return make(message, *rest)
    except ValueError:
        request = make(message._replace(url=message.url.relative()), *rest)
        request[_BAD_TARGET] = True
        return request


async def _refuse_malformed(
    app: web.Application,
    handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    request: web.BaseRequest,
) -> web.StreamResponse:
    """Refuses a malformed request before it is routed."""
    if request.get(_BAD_TARGET):
        return _unrouted_refusal(app, request, 400, _NOT_HTTP)
    # aiohttp would quote it before any middleware runs, and fail on bytes that are not UTF-8.
    if request.headers.get("Expect", "").lower() not in ("", "100-continue"):
        return _unrouted_refusal(app, request, 417, "Expect can only be 100-continue")
    return await handler(request)


@web.middleware
async def _count(request: web.Request, handler: Handler) -> web.StreamResponse:
    status = 500
    try:
        response = await handler(request)
        status = response.status
        return response
    finally:
        metrics.REQUESTS.labels(_route(request) or "", status).inc()


def _route(request: web.Request) -> str | None:
    """Returns the route's pattern, which holds no text of the client's."""
    resource = request.match_info.route.resource
    return None if resource is None else resource.canonical


@web.middleware
async def _authenticate(request: web.Request, handler: Handler) -> web.StreamResponse:
    if not _admitted(request):
        challenge = {"WWW-Authenticate": 'Basic realm="autoscaler"'}
        return _refusal(request, 401, "needs the token or a signed address", challenge)
    try:
        return await handler(request)
    except BadInput as error:
        return _refusal(request, 400, str(error), {})
    except Unavailable as error:
        return _refusal(request, 503, str(error), {"Retry-After": "1"})
    except web.HTTPClientError as error:
        allow = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else {}
        return _refusal(request, error.status, error.text or error.reason, allow)


def _admitted(request: web.Request) -> bool:
    settings, path = request.app[routes.SETTINGS], request.match_info
    if path.route.name in routes.OPEN:
        return True
    if access.has_token(settings.api, request.headers.get("Authorization", "")):
        return True
    return path.route.name == routes.SIGNED and access.is_signed(
        settings, path["cluster"], path["action"], request.query.get("signature", "")
    )


def _refusal(request: web.Request, status: int, why: str, headers: dict[str, str]) -> web.Response:
    _log_refusal(request.app, request, _route(request), status, why)
    response = web.json_response({"error": why}, status=status, headers=headers)
    if not request.content.is_eof():
        response.force_close()
    return response


def _unrouted_refusal(
    app: web.Application, request: web.BaseRequest, status: int, why: str
) -> web.Response:
    """Counts, logs and answers a request that is too malformed to reach the middlewares."""
    metrics.REQUESTS.labels("", status).inc()
    _log_refusal(app, request, None, status, why)
    response = web.json_response({"error": why}, status=status)
    response.force_close()
    return response


def _log_refusal(
    app: web.Application, request: web.BaseRequest, route: str | None, status: int, why: str
) -> None:
    # The log gets the route's pattern and no text of the client's, and no client can flood it.
    logged_at = app[_LOGGED_AT]
    if time.monotonic() >= logged_at.get((status, route), -_REMIND_EVERY) + _REMIND_EVERY:
        logged_at[status, route] = time.monotonic()
        cause = {"reason": why} if status == 503 else {}
        log.warning("request refused", status=status, route=route, client=request.remote, **cause)
