"""Both ends of the alarm queue. Every failure of the broker is an Unavailable."""

import contextlib
import select
import threading
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

from autoscaler.config.settings import Settings
from autoscaler.model.alarms import Message
from autoscaler.transport.rabbit import overrides
from autoscaler.transport.rabbit.brokers import unavailable
from autoscaler.transport.rabbit.connection import PATIENCE, BrokerConnection

T = TypeVar("T")

BATCH_MESSAGES = 500
BATCH_BYTES = 4 * 2**20
# Seconds. Either side gives up on the other after about twice this.
_HEARTBEAT = 4
# A firewall may have forgotten a connection that was quiet for longer.
_MAX_IDLE = 30


class Publisher:
    """Connects on first use. Threads may share one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._link = BrokerConnection(settings)
        self._lock = threading.Lock()
        self._last_used = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._link.close()

    def declare(self) -> None:
        self._run(self._link.declare)

    def backlog(self) -> tuple[int, int]:
        """Messages that no consumer has taken, and consumers, which standalone counts as 0."""
        return self._run(self._link.declare)

    def publish(self, message: Message) -> None:
        """Returns once the broker has stored it. After an Unavailable it may still arrive."""
        properties: dict[str, Any] = {"message_id": message.id} if message.id else {}
        if message.time:
            properties["timestamp"] = int(message.time)
        self._run(
            lambda: self._link.producer().publish(
                message.body,
                routing_key=self._link.queue,
                content_type="application/json",
                content_encoding="binary",
                delivery_mode=2,
                mandatory=True,
                **properties,
            )
        )

    def _run(self, operation: Callable[[], T]) -> T:
        link = self._link
        deadline = time.monotonic() + PATIENCE
        if not self._lock.acquire(timeout=PATIENCE):
            raise unavailable(self._settings, TimeoutError())
        try:
            with link.guarded():
                if link.channel and time.monotonic() - self._last_used < _MAX_IDLE:
                    # The broker may have restarted, or lost the queue, since the last use.
                    try:
                        link.limit(deadline)
                        return operation()
                    except TimeoutError:
                        raise
                    except Exception:
                        link.drop()
                link.close()
                link.open(deadline)
                link.limit(deadline)
                return operation()
        finally:
            self._last_used = time.monotonic()
            self._lock.release()


class Consumer:
    """For one thread, which must call `receive` every few seconds to stay connected.

    What was not acknowledged when it closes or fails is delivered again.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._link = BrokerConnection(settings, heartbeat=_HEARTBEAT)
        self._batch: list[Message] = []
        self._batch_bytes = 0
        self._tags: list[int | str] = []

    def __enter__(self) -> Self:
        link = self._link
        self._batch, self._batch_bytes, self._tags = [], 0, []
        with link.guarded():
            link.open(time.monotonic() + PATIENCE)
            link.channel.basic_qos(0, BATCH_MESSAGES, False)
            if link.amqp:
                overrides.on_delivery(link.channel, self._add)
            link.channel.basic_consume(
                link.queue, no_ack=False, callback=self._add_from_redis, consumer_tag="worker"
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def receive(self, timeout: float) -> list[Message]:
        """Waits for one message, and adds those that have already arrived."""
        deadline = time.monotonic() + timeout
        with self._guarded():
            while True:
                self._wait(min(max(deadline - time.monotonic(), 0.001), 0.5))
                self._link.connection.heartbeat_check()
                if self._batch or time.monotonic() >= deadline:
                    break
            while self._batch and self._has_room() and self._take_arrived():
                pass
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        return batch

    def acknowledge(self) -> None:
        """Confirms all that `receive` has returned."""
        with self._guarded():
            if not self._link.amqp:
                for tag in self._tags:
                    self._link.channel.basic_ack(tag)
            elif self._tags:
                self._link.limit(time.monotonic() + PATIENCE)
                self._link.channel.basic_ack(self._tags[-1], multiple=True)
        self._tags.clear()

    def _guarded(self) -> contextlib.AbstractContextManager[None]:
        if not self._link.channel:
            raise unavailable(self._settings, "the connection is closed")
        return self._link.guarded()

    def _has_room(self) -> bool:
        return len(self._batch) < BATCH_MESSAGES and self._batch_bytes < BATCH_BYTES

    def _wait(self, timeout: float) -> None:
        with contextlib.suppress(TimeoutError):
            self._link.connection.drain_events(timeout=timeout)

    def _take_arrived(self) -> bool:
        link, before = self._link, len(self._batch)
        if link.amqp:
            # Given a timeout of zero, py-amqp would spin on half a frame.
            if _readable(link.socket):
                self._wait(0.001)
        elif found := link.channel.basic_get(link.queue):
            self._add_from_redis(found)
        return len(self._batch) > before

    def _add(self, tag: int | str, message: Message) -> None:
        self._tags.append(tag)
        self._batch.append(message)
        self._batch_bytes += len(message.body)

    def _add_from_redis(self, found: Any) -> None:
        self._add(
            found.delivery_tag, overrides.message_of(found.body, found.properties, found.headers)
        )


def _readable(socket: Any) -> bool:
    # TLS holds decrypted bytes of which the kernel knows nothing.
    if hasattr(socket, "pending") and socket.pending():
        return True
    poller = select.poll()
    poller.register(socket, select.POLLIN)
    return bool(poller.poll(0))
