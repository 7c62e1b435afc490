"""Serves the console's files, and signs its users in and out."""

from functools import cache, partial
from importlib import resources
from pathlib import PurePath

from aiohttp import web

from autoscaler.api import authentication
from autoscaler.api.request import ApiRequest, json_response, options_in
from autoscaler.model.access import Right
from autoscaler.model.errors import BadInput, Forbidden, NotFound
from autoscaler.operations import access

_TYPES = {".css": "text/css", ".js": "text/javascript", ".html": "text/html"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_SECONDS = 4


def page(status: int = 200) -> web.Response:
    """Returns the page. It holds no data, and shows the sign-in form when it is refused."""
    return _response("index.html", status)


async def show_page(_call: ApiRequest) -> web.Response:
    return page()


async def show_asset(call: ApiRequest) -> web.Response:
    if (name := call.request.match_info["file"]) not in _files() or name == "index.html":
        raise NotFound("the console has no such file")
    return _response(name)


async def sign_in(call: ApiRequest) -> web.Response:
    request, api = call.request, call.api
    authentication.refuse_cross_site(request, api.settings, needs_header=True)
    if not isinstance(secret := options_in(await call.body()).get("token"), str):
        raise BadInput("token: is required")
    if (caller := await authentication.holder_of(secret.strip(), api)) is None:
        raise web.HTTPUnauthorized(text="this token is unknown, revoked or expired")
    if not caller.may(Right.READ):
        raise Forbidden("a sender's token cannot read; sign in with a viewer's")
    start = partial(api.credentials.sign_in, access.digest_of(secret.strip()))
    response = json_response({"actor": caller.actor})
    response.set_cookie(
        authentication.cookie_name(api.settings),
        await api.look_up(start, _SECONDS),
        max_age=access.SESSION_SECONDS,
        # Behind a proxy that ends TLS, only the browser knows of it.
        secure=request.secure or request.headers.get("Origin", "").startswith("https:"),
        path=_cookie_path(call),
        httponly=True,
        samesite="Strict",
    )
    return response


async def sign_out(call: ApiRequest) -> web.Response:
    request, api = call.request, call.api
    authentication.refuse_cross_site(request, api.settings, needs_header=True)
    name = authentication.cookie_name(api.settings)
    if session := request.cookies.get(name):
        await api.look_up(partial(api.credentials.sign_out, session), _SECONDS)
    response = json_response({"actor": None})
    response.del_cookie(name, path=_cookie_path(call))
    return response


def _cookie_path(call: ApiRequest) -> str:
    """Keeps the cookie from other applications on a proxy's host, if the browser uses that."""
    origin = call.request.headers.get("Origin")
    proxied = origin and call.api.settings.api.public_url.startswith(f"{origin}/")
    return f"{call.prefix}/" if proxied else "/"


def _response(name: str, status: int = 200) -> web.Response:
    return web.Response(
        body=_files()[name],
        status=status,
        content_type=_TYPES[PurePath(name).suffix],
        charset="utf-8",
        headers={"Content-Security-Policy": _POLICY, "Referrer-Policy": "same-origin"},
    )


@cache
def _files() -> dict[str, bytes]:
    found = (resources.files(__package__) / "static").iterdir()
    return {each.name: each.read_bytes() for each in found if PurePath(each.name).suffix in _TYPES}
