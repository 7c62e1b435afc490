"""The broker and Redis as the event loop sees them: calls that end by a deadline.

Each has threads of its own, so that one which hangs cannot hold up the other.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import LifoQueue
from typing import TypeVar

from autoscaler.bus.queue import Publisher
from autoscaler.config.settings import Settings
from autoscaler.model.alarms import Message
from autoscaler.model.errors import Unavailable
from autoscaler.store.store import Store

T = TypeVar("T")

_PUBLISHERS = 8
_READERS = 4


class Backends:
    def __init__(self, settings: Settings) -> None:
        self._store = Store(settings)
        self._reading = ThreadPoolExecutor(_READERS, "api read")
        self._publishing = ThreadPoolExecutor(_PUBLISHERS, "api publish")
        # The last one used goes out first, so a quiet API keeps to one connection.
        self._publishers: LifoQueue[Publisher] = LifoQueue()
        for _ in range(_PUBLISHERS):
            self._publishers.put(Publisher(settings))

    async def read(self, report: Callable[[Store], T], seconds: float = 4) -> T:
        return await _within(seconds, "Redis", self._reading, lambda: report(self._store))

    async def publish(self, message: Message, seconds: float) -> None:
        """Returns once the broker has confirmed."""

        def send() -> None:
            publisher = self._publishers.get()
            try:
                publisher.publish(message)
            finally:
                self._publishers.put(publisher)

        await _within(seconds, "the broker", self._publishing, send)

    def close(self) -> None:
        self._publishing.shutdown(cancel_futures=True)
        while not self._publishers.empty():
            self._publishers.get().close()


async def _within(
    seconds: float, server: str, threads: ThreadPoolExecutor, call: Callable[[], T]
) -> T:
    """The wait for a thread counts too, and a call that got none in time is never made."""
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.get_running_loop().run_in_executor(threads, call)
    except TimeoutError:
        raise Unavailable(f"{server} did not answer in time") from None
