"""Turns `transport_url` into the URLs that kombu connects to, and its errors into one line."""

from urllib.parse import quote, unquote, urlsplit

from autoscaler.config.settings import Settings
from autoscaler.model.errors import Unavailable
from autoscaler.model.values import shorten
from autoscaler.transport.rabbit.overrides import VERIFYING_SCHEME


def amqp_url(
    host: str, port: int | None, user: str | None, password: str | None, vhost: str
) -> str:
    user, password, vhost = (quote(part or "", safe="") for part in (user, password, vhost))
    host = f"[{host}]" if ":" in host else host
    return f"{VERIFYING_SCHEME}://{user}:{password}@{host}:{port or 5672}/{vhost}"


def broker_urls(settings: Settings) -> list[str]:
    """Returns one URL for each host. oslo.messaging's parser takes a second to load."""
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
    hosts = ", ".join(urlsplit(url).netloc.rpartition("@")[2] for url in broker_urls(settings))
    cause = "no answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
    return Unavailable(f"cannot use RabbitMQ at {hosts}: {shorten(' '.join(cause.split()), 300)}")
