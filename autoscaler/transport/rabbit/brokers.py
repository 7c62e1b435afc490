"""From `transport_url` to what kombu connects to, and from its errors to one line."""

import ssl
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from kombu.transport import TRANSPORT_ALIASES, pyamqp

from autoscaler.config.settings import Settings
from autoscaler.model.errors import Unavailable
from autoscaler.model.values import shorten

_SCHEME = "autoscaler-amqp"


class VerifyingTransport(pyamqp.Transport):
    """AMQP whose TLS always checks the certificate, against the host that is being tried.

    Left alone, kombu checks nothing without a CA file, and keeps the first host's name for all.
    """

    def establish_connection(self) -> Any:
        client: Any = self.client
        name = client.hostname
        if client.ssl:
            given = client.ssl if isinstance(client.ssl, dict) else {}
            client.ssl = given | {"cert_reqs": ssl.CERT_REQUIRED, "server_hostname": name}
        try:
            return super().establish_connection()  # type: ignore[no-untyped-call]
        finally:
            # kombu turns `localhost` into an address, which the certificate may not name.
            client.hostname = name


TRANSPORT_ALIASES[_SCHEME] = f"{__name__}:VerifyingTransport"


def is_standalone(settings: Settings) -> bool:
    return settings.transport_url.startswith("redis://")


def amqp_url(
    host: str, port: int | None, user: str | None, password: str | None, vhost: str
) -> str:
    user, password, vhost = (quote(part or "", safe="") for part in (user, password, vhost))
    host = f"[{host}]" if ":" in host else host
    return f"{_SCHEME}://{user}:{password}@{host}:{port or 5672}/{vhost}"


def broker_urls(settings: Settings) -> list[str]:
    """One URL for each host. oslo.messaging's parser would add a second to every command."""
    if is_standalone(settings):
        return [settings.transport_url]
    url = urlsplit(settings.transport_url)
    return [
        amqp_url(
            host.hostname or "localhost",
            host.port,
            unquote(host.username or ""),
            unquote(host.password or ""),
            unquote(url.path[1:]),
        )
        for host in (urlsplit(f"//{part}") for part in url.netloc.split(","))
    ]


def unavailable(settings: Settings, error: BaseException | str) -> Unavailable:
    server = "Redis" if is_standalone(settings) else "RabbitMQ"
    hosts = ", ".join(urlsplit(url).netloc.rpartition("@")[2] for url in broker_urls(settings))
    cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
    return Unavailable(f"cannot use {server} at {hosts}: {shorten(' '.join(cause.split()), 300)}")
