"""Says who a caller is and what their role allows, and checks tokens and signed addresses."""

import base64
import getpass
import hmac
import json
import os
from enum import StrEnum
from typing import NamedTuple
from urllib.parse import quote

from autoscaler.config.settings import ApiSettings, Settings
from autoscaler.model.errors import ConfigError


class Role(StrEnum):
    VIEWER = "viewer"
    SENDER = "sender"
    OPERATOR = "operator"
    ADMIN = "admin"


class Caller(NamedTuple):
    # As the history names the caller.
    actor: str
    role: Role

    def may(self, needed: Role) -> bool:
        if self.role is Role.OPERATOR:
            return needed is not Role.ADMIN
        return self.role in (needed, Role.ADMIN)


def local_caller() -> Caller:
    """Returns this machine's user, who has the Redis password and so may do anything."""
    try:
        return Caller(f"cli:{getpass.getuser()}", Role.ADMIN)
    except (KeyError, OSError):
        return Caller(f"cli:{os.getuid()}", Role.ADMIN)


def has_token(api: ApiSettings, authorization: str) -> bool:
    """Says whether the header holds the token, as a bearer token or as any user's password."""
    scheme, _, given = _bytes(authorization).partition(b" ")
    if scheme.lower() == b"basic":
        try:
            given = base64.b64decode(given).partition(b":")[2]
        except ValueError:
            return False
    elif scheme.lower() != b"bearer":
        return False
    return hmac.compare_digest(given.strip(), _bytes(api.token))


def is_signed(settings: Settings, cluster: str, action: str, signature: str) -> bool:
    return any(
        hmac.compare_digest(_bytes(signature), _sign(key, settings, cluster, action).encode())
        for key in settings.api.webhook_keys
    )


def webhook_url(settings: Settings, cluster: str, action: str) -> str:
    """Returns a signed address. `action` is spelt as in the path: `scale-out` or `scale-in`."""
    if not settings.api.webhook_keys:
        raise missing(settings, "webhook_keys")
    if not settings.api.public_url and settings.api.bind[0] in ("0.0.0.0", "::"):
        raise settings.sections["api"].error("public_url", "is required when bind names no host")
    signature = _sign(settings.api.webhook_keys[0], settings, cluster, action)
    base = settings.api.public_url.rstrip("/") or own_url(settings.api)
    return f"{base}/v1/clusters/{quote(cluster, safe='')}/{action}?signature={signature}"


def own_url(api: ApiSettings) -> str:
    host, port = api.bind
    scheme = "https" if api.tls_certificate else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def missing(settings: Settings, secret: str) -> ConfigError:
    return settings.sections["api"].error(secret, "is required; `openssl rand -hex 32` makes one")


def _sign(key: str, settings: Settings, cluster: str, action: str) -> str:
    # Addresses live on in other systems, so what is signed can never change.
    signed = json.dumps([settings.namespace, cluster, action]).encode()
    return hmac.new(_bytes(key), signed, "sha256").hexdigest()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
