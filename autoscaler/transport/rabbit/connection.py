"""Holds one connection to the alarm queue, on which every wait has a deadline."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import structlog
from amqp.exceptions import ChannelError
from kombu.connection import Connection

from autoscaler.config.settings import Settings
from autoscaler.model.errors import Unavailable
from autoscaler.transport.rabbit.brokers import broker_urls, unavailable

log = structlog.get_logger()

# Seconds for one operation, connecting included.
OPERATION_TIMEOUT = 3.5
REBIND_SECONDS = 5.0
# The broker refuses a declaration with other arguments, so these can never change. Without
# a limit RabbitMQ 4 drops a message after 21 deliveries, and 3.10 takes -1 for "at once".
_QUEUE_ARGUMENTS = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000}


class BrokerConnection:
    """Holds one channel to RabbitMQ, for one thread. Only a consumer asks for a heartbeat."""

    def __init__(self, settings: Settings, *, heartbeat: int = 0) -> None:
        self._settings = settings
        self._urls = broker_urls(settings)
        self._options = _options(settings) | {"heartbeat": heartbeat}
        self.queue = f"{settings.namespace}.alarms"
        self.connection: Any = None
        self.channel: Any = None
        self.socket: Any = None
        self._follows_aodh = bool(heartbeat and settings.worker.aodh_key)
        self._dropped = threading.Event()

    def open(self, deadline: float) -> None:
        """Connects to the first host that answers, and declares the queue."""
        for untried in range(len(self._urls), 0, -1):
            share = _left(deadline) / untried
            try:
                self.connection = Connection(self._urls[0], connect_timeout=share, **self._options)
                self.connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
                self.socket = self.connection.connection.sock
                self.set_deadline(deadline)
                self.channel = self.connection.channel()
                break
            except Exception:
                self.drop()
                self._urls.append(self._urls.pop(0))
                if untried == 1:
                    raise
        self.declare()
        if self._follows_aodh:
            self._dropped = threading.Event()
            arguments = self._settings, self._dropped
            threading.Thread(target=_follow_aodh, args=arguments, name="aodh", daemon=True).start()

    def declare(self) -> int:
        """Declares the queue and its exchange, and returns how many messages are ready."""
        _, messages, _ = self.channel.queue_declare(
            self.queue, durable=True, auto_delete=False, arguments=dict(_QUEUE_ARGUMENTS)
        )
        exchange = self._settings.namespace
        self.channel.exchange_declare(exchange, "topic", durable=True, auto_delete=False)
        self.channel.queue_bind(self.queue, exchange, "alarms.#")
        return int(messages)

    def set_deadline(self, deadline: float) -> None:
        if self.socket:
            self.socket.settimeout(_left(deadline))

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns any of the libraries' many errors into `Unavailable`, and drops the connection."""
        try:
            yield
        except Exception as error:
            self.drop()
            raise unavailable(self._settings, error) from error

    def close(self) -> None:
        """Closes in good order, so that the last acknowledgement arrives, but waits little."""
        if self.connection:
            with contextlib.suppress(Exception):
                self.set_deadline(time.monotonic() + 0.25)
                self.connection.release()
        self.drop()

    def drop(self) -> None:
        self._dropped.set()
        if self.connection:
            with contextlib.suppress(Exception):
                self.set_deadline(0)
                self.connection.collect()
        self.connection = self.channel = self.socket = None


def _follow_aodh(settings: Settings, stop: threading.Event) -> None:
    """Keeps the queue bound to Aodh's exchange, on a connection that a refusal cannot hurt.

    The exchange is never declared here: settings unlike Aodh's would lock Aodh out. It may come
    late, and unless it is durable it goes with each restart of the broker, as does the binding.
    """
    exchange, key = settings.worker.aodh_exchange, settings.worker.aodh_key
    broker, reported = BrokerConnection(settings), None
    while not stop.is_set():
        problem = ""
        try:
            with broker.guarded():
                if not broker.channel:
                    broker.open(time.monotonic() + OPERATION_TIMEOUT)
                broker.set_deadline(time.monotonic() + OPERATION_TIMEOUT)
                try:
                    broker.channel.queue_bind(broker.queue, exchange, key)
                except ChannelError as error:
                    # py-amqp has opened the channel again.
                    problem = str(error)
        except Unavailable as error:
            problem = str(error)
        if problem != reported and problem:
            log.warning("not bound to Aodh's exchange", exchange=exchange, reason=problem)
        elif problem != reported:
            log.info("bound to Aodh's exchange", exchange=exchange, key=key)
        reported = problem
        stop.wait(REBIND_SECONDS)
    broker.close()


def _left(deadline: float) -> float:
    # A timeout of zero would make the socket non-blocking.
    return max(deadline - time.monotonic(), 0.01)


def _options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {"transport_options": {"confirm_publish": True}}
    if "oslo_messaging_rabbit" in settings.sections or urlsplit(settings.transport_url).query:
        from autoscaler.transport.rabbit.oslo import connection_options

        options |= connection_options(settings)
    return options
