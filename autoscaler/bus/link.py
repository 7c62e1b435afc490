"""One connection to the alarm queue, on which no wait is endless."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from kombu.connection import Connection
from kombu.messaging import Producer

from autoscaler.bus.brokers import broker_urls, is_standalone, unavailable
from autoscaler.config.settings import Settings

# Seconds for one operation, connecting included.
PATIENCE = 3.5
# The broker refuses a declaration with other arguments, so these can never change. Without
# a limit RabbitMQ 4 drops a message after 21 deliveries, and 3.10 takes -1 for "at once".
_QUEUE_ARGUMENTS = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000}


class Link:
    """Not thread-safe."""

    def __init__(self, settings: Settings, *, heartbeat: int = 0) -> None:
        self._settings = settings
        self._urls = broker_urls(settings)
        self._options = _options(settings) | {"heartbeat": heartbeat}
        self.amqp = not is_standalone(settings)
        self.queue = f"{settings.namespace}.alarms"
        self.connection: Any = None
        self.channel: Any = None

    def open(self, deadline: float) -> None:
        """Connects to the first host that answers, and declares the queue."""
        for untried in range(len(self._urls), 0, -1):
            share = _left(deadline) / untried
            try:
                self.connection = Connection(self._urls[0], connect_timeout=share, **self._options)
                self.connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
                self.limit(deadline)
                self.channel = self.connection.channel()
                break
            except Exception:
                self.drop()
                self._urls.append(self._urls.pop(0))
                if untried == 1:
                    raise
        self.declare()

    def declare(self) -> tuple[int, int]:
        """Returns how many messages are ready, and how many consumers there are."""
        _, messages, consumers = self.channel.queue_declare(
            self.queue, durable=True, auto_delete=False, arguments=dict(_QUEUE_ARGUMENTS)
        )
        if self.amqp:
            exchange = self._settings.namespace
            self.channel.exchange_declare(exchange, "topic", durable=True, auto_delete=False)
            self.channel.queue_bind(self.queue, exchange, "alarms.#")
        return messages, consumers

    def producer(self) -> Any:
        return Producer(self.channel)

    @property
    def socket(self) -> Any:
        # kombu's public attribute would reconnect.
        return getattr(getattr(self.connection._connection, "_transport", None), "sock", None)

    def limit(self, deadline: float) -> None:
        if self.socket:
            self.socket.settimeout(_left(deadline))

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Any failure, of the many kinds that these libraries have, ends the connection."""
        try:
            yield
        except Exception as error:
            self.drop()
            raise unavailable(self._settings, error) from error

    def close(self) -> None:
        """Says goodbye, so that the last acknowledgement arrives, but does not wait long."""
        if self.connection:
            with contextlib.suppress(Exception):
                self.limit(time.monotonic() + 0.25)
                self.connection.release()
        self.drop()

    def drop(self) -> None:
        if self.connection:
            with contextlib.suppress(Exception):
                self.limit(0)
                self.connection.collect()
        self.connection = self.channel = None


def _left(deadline: float) -> float:
    # A timeout of zero would make the socket non-blocking.
    return max(deadline - time.monotonic(), 0.01)


def _options(settings: Settings) -> dict[str, Any]:
    if is_standalone(settings):
        return {
            "transport_options": {
                "global_keyprefix": f"{settings.namespace}:bus:",
                # How long a killed consumer's messages stay out of sight.
                "visibility_timeout": 5,
                "socket_timeout": PATIENCE / 2,
                "socket_connect_timeout": PATIENCE / 2,
            }
        }
    options: dict[str, Any] = {"transport_options": {"confirm_publish": True}}
    sections = settings.conf.list_all_sections()
    if "oslo_messaging_rabbit" in sections or urlsplit(settings.transport_url).query:
        from autoscaler.bus.oslo import connection_options

        options |= connection_options(settings)
    return options
