"""The broker and Redis as the event loop sees them: calls that end by a deadline.

Each has threads of its own, so that one which hangs cannot hold up the other.
"""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import LifoQueue
from typing import Any, TypeVar

from autoscaler.bus.queue import Publisher
from autoscaler.config.settings import Settings
from autoscaler.model.alarms import Message
from autoscaler.model.errors import Unavailable
from autoscaler.store.store import Store

T = TypeVar("T")

_PUBLISHERS = 8
_READERS = 4
# Under the 10 seconds that Prometheus gives a scrape.
_SURVEY_SECONDS = 8
_KEPT_FOR_ITS_COST, _KEPT_AT_MOST = 10, 10

Survey = Callable[[Store, Settings], dict[str, Any]]


class Backends:
    def __init__(self, settings: Settings) -> None:
        self._store, self._settings = Store(settings), settings
        self._surveys: dict[Survey, asyncio.Task[tuple[dict[str, Any], float]]] = {}
        self._good_until: dict[Survey, float] = {}
        self._reading = ThreadPoolExecutor(_READERS, "api read")
        self._publishing = ThreadPoolExecutor(_PUBLISHERS, "api publish")
        # The last one used goes out first, so a quiet API keeps to one connection.
        self._publishers: LifoQueue[Publisher] = LifoQueue()
        for _ in range(_PUBLISHERS):
            self._publishers.put(Publisher(settings))

    async def read(self, report: Callable[[Store], T], seconds: float = 4) -> T:
        return await _within(seconds, "Redis", self._reading, lambda: report(self._store))

    async def survey(self, report: Survey) -> dict[str, Any]:
        """A costly report, with its `age`. Askers share it, for longer the longer it took."""

        async def make() -> tuple[dict[str, Any], float]:
            started = time.monotonic()
            try:
                found = await self.read(lambda s: report(s, self._settings), _SURVEY_SECONDS)
            finally:
                self._good_until[report] = 0
            kept = min(_KEPT_FOR_ITS_COST * (time.monotonic() - started), _KEPT_AT_MOST)
            self._good_until[report] = started + kept
            return found, started

        if time.monotonic() >= self._good_until.get(report, 0):
            self._good_until[report] = math.inf
            self._surveys[report] = asyncio.create_task(make())
        found, started = await asyncio.shield(self._surveys[report])
        return found | {"age": time.monotonic() - started}

    async def publish(self, message: Message, seconds: float) -> None:
        """Returns once the broker has confirmed."""
        await self._on_broker(lambda publisher: publisher.publish(message), seconds)

    async def queued(self) -> int:
        return await self._on_broker(lambda publisher: publisher.backlog()[0], 4)

    async def _on_broker(self, operation: Callable[[Publisher], T], seconds: float) -> T:
        def send() -> T:
            publisher = self._publishers.get()
            try:
                return operation(publisher)
            finally:
                self._publishers.put(publisher)

        return await _within(seconds, "the broker", self._publishing, send)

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
