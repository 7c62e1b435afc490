"""Turns a request into an operation's arguments, and a result into a response."""

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from autoscaler.alarms.document import Document
from autoscaler.api import routes
from autoscaler.api.context import ApiContext
from autoscaler.api.routes import Body, Route
from autoscaler.model.alarms import MAX_MESSAGE_BYTES
from autoscaler.model.errors import BadInput
from autoscaler.model.values import shorten
from autoscaler.operations.base import Context, Operation
from autoscaler.operations.fleet import Export, uploaded
from autoscaler.operations.paging import Page

# For a request's headers, and again for each MiB of its body.
CLIENT_SECONDS = 10.0
MAX_BODY = {Body.FLEET: 64 * 2**20, Body.BACKUP: 1024 * 2**20}
# A project's fleet has no hosts, and parsing it takes time from every other request.
MAX_PROJECT_FLEET = 4 * 2**20
# Proxies refuse an answer with more than 4 KiB of headers.
_WARNINGS_BYTES = 3000
# Other names of options, such as the command line's singular ones.
_ALIASES = {"node": "nodes", "machine": "machines", "seconds": "for", "dryrun": "dry_run"}


@dataclass
class ApiRequest:
    """Holds one request, and the context in which its caller's operations run."""

    request: web.Request
    route: Route
    api: ApiContext
    context: Context
    warnings: list[str] = field(default_factory=list)

    async def body(self) -> bytes:
        request, limit = self.request, MAX_BODY.get(self.route.body, MAX_MESSAGE_BYTES)
        if self.route.body is Body.FLEET and self.context.caller.project is not None:
            limit = MAX_PROJECT_FLEET
        if (size := request.content_length or 0) > limit:
            raise web.HTTPRequestEntityTooLarge(limit, size)
        try:
            async with asyncio.timeout(CLIENT_SECONDS * max(size / 2**20, 1)):
                if "Expect" in request.headers and request.version == HttpVersion11:
                    await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
                return await request.clone(client_max_size=limit).read()
        except TimeoutError:
            raise web.HTTPRequestTimeout(text="the body did not arrive in time") from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise BadInput("the body is cut short or wrongly framed") from None

    def operation(self, body: bytes = b"") -> Operation[Any]:
        """Builds the route's operation. The path overrides the body, and that the query."""
        request, kind, route = self.request, self.route.operation, self.route
        assert kind
        query = {name: request.query.getall(name) for name in request.query}
        given = _by_name((name, each if each[1:] else each[0]) for name, each in query.items())
        fields = kind.__struct_encode_fields__
        if route.method == "GET":
            # Elsewhere a misspelt `dry_run` must not be passed over.
            given = {name: value for name, value in given.items() if name in fields}
        if route.body in (Body.OPTIONS, Body.ALARM):
            options = options_in(body)
            if "dry_run" in given and "dry_run" in options:
                # Neither may override the other, since one of them may be false.
                raise BadInput("dry_run: is given both in the query and in the body")
            given |= options
        given |= request.match_info
        if "id" in fields and (key := request.headers.get("Idempotency-Key")):
            given.setdefault("id", key)
        if "format" in fields and "application/json" in request.headers.get("Accept", ""):
            given.setdefault("format", "json")
        if "if_match" in fields and (tags := request.headers.get("If-Match", "*").strip()) != "*":
            # A proxy that compresses makes a tag weak.
            given["if_match"] = [
                each.strip().removeprefix("W/").strip('"') for each in tags.split(",")
            ]
        if route.body is Body.FLEET:
            return kind.of(
                given, files=uploaded(body, several=request.content_type == routes.FILES_TYPE)
            )
        return kind.of(given, backup=body) if route.body is Body.BACKUP else kind.of(given)

    def values_of(self, body: bytes, *options: str) -> list[object]:
        """Returns all that the query and the body give for these options, in any spelling."""
        pairs: list[tuple[str, object]] = list(self.request.query.items())
        with suppress(BadInput):
            pairs += _members(body)
        return [value for name, value in pairs if _spelt(name) in options]

    def response(self, result: object) -> web.Response:
        if isinstance(result, bytes):
            return web.Response(body=result, content_type="application/octet-stream")
        if isinstance(result, str):
            kind = "json" if isinstance(result, Export) and result.is_json else "yaml"
            response = web.Response(body=result.encode(), content_type=f"application/{kind}")
            response.etag = result.etag if isinstance(result, Export) else None
            return response
        response = json_response(result)
        if isinstance(result, Page) and result.cursor:
            following = self.request.rel_url.update_query(cursor=result.cursor)
            response.headers["Link"] = f'<{self.prefix}{following}>; rel="next"'
        elif isinstance(result, dict) and "etag" in result:
            response.etag = result["etag"]
        elif isinstance(result, dict) and result.get("status") == "queued":
            response.set_status(202)
            if result.get("message_id") and result.get("action") != "measure":
                id_ = quote(result["message_id"], safe="")
                response.headers["Location"] = f"{self.prefix}/v1/actions/{id_}"
        return response

    @property
    def prefix(self) -> str:
        """Returns the path under which a proxy serves the API."""
        return urlsplit(self.api.settings.api.public_url).path.rstrip("/")

    def warnings_header(self) -> dict[str, str]:
        shown = [shorten(each, 400) for each in self.warnings[:50]]
        while (
            len(text := json.dumps(shown + _rest(len(self.warnings) - len(shown))))
            > _WARNINGS_BYTES
        ):
            shown.pop()
        return {routes.WARNINGS_HEADER: text} if self.warnings else {}


def _rest(count: int) -> list[str]:
    return [f"and {count} more"] if count else []


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type="application/json")


def options_in(body: bytes) -> dict[str, object]:
    options = _by_name(_members(body))
    # Only a credential says who asks.
    options.pop("actor", None)
    return options


def _members(body: bytes) -> list[tuple[str, object]]:
    """Returns the members of a JSON object, with any that are repeated."""
    with suppress(ValueError, RecursionError):
        found = json.loads(body if body.strip() else "{}", object_pairs_hook=Document)
        if isinstance(found, Document):
            return found.pairs
    raise BadInput("the body must be a JSON object with the command's options, or empty")


def _by_name(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    options: dict[str, object] = {}
    for name, value in pairs:
        if (option := _spelt(name)) in options:
            raise BadInput("an option is given twice")
        options[option] = value
    return options


def _spelt(name: str) -> str:
    """Takes `dry-run`, `Dry_Run` or `dryRun` for `dry_run`."""
    plain = name.strip().lower().replace("-", "_")
    return _ALIASES.get(plain, plain)
