"""The broker and Redis as the event loop sees them: calls that end by a deadline.

Each has threads of its own, so that one which hangs cannot hold up the other.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from queue import LifoQueue
from typing import Any, NamedTuple, TypeVar

from autoscaler.config.settings import Settings
from autoscaler.model.alarms import Message
from autoscaler.model.errors import Unavailable
from autoscaler.store.store import Store
from autoscaler.transport import publisher_for
from autoscaler.transport.base import AlarmPublisher
from autoscaler.transport.local import Wake

T = TypeVar("T")

_PUBLISHERS = 8
_READERS = 4
# Under the 10 seconds that Prometheus gives a scrape.
_SURVEY_SECONDS = 8
_KEPT_FOR = 10

Survey = Callable[[Store, Settings], dict[str, Any]]


class _Reading(NamedTuple):
    found: dict[str, Any]
    started: float
    until: float


class Backends:
    def __init__(self, settings: Settings, wake: Wake | None = None) -> None:
        self._store, self._settings = Store(settings), settings
        self._transport = "the broker" if settings.has_broker else "Redis"
        self._surveys: dict[Survey, asyncio.Future[_Reading]] = {}
        self._reading = ThreadPoolExecutor(_READERS, "api read")
        self._publishing = ThreadPoolExecutor(_PUBLISHERS, "api publish")
        # The last one used goes out first, so a quiet API keeps to one connection.
        self._publishers: LifoQueue[AlarmPublisher] = LifoQueue()
        for _ in range(_PUBLISHERS):
            self._publishers.put(publisher_for(settings, self._store, wake))

    async def read(self, report: Callable[[Store], T], seconds: float = 4) -> T:
        return await _within(seconds, "Redis", self._reading, lambda: report(self._store))

    async def survey(self, report: Survey, longest: float) -> dict[str, Any]:
        """A costly report, with its `age`. Askers share one reading, which outlives their patience.

        It is then kept for a multiple of the time that it took, up to `longest` seconds.
        """

        def make() -> _Reading:
            started = time.monotonic()
            found = report(self._store, self._settings)
            now = time.monotonic()
            return _Reading(found, started, now + min(_KEPT_FOR * (now - started), longest))

        job = self._surveys.get(report)
        if not job or (job.done() and (job.exception() or job.result().until < time.monotonic())):
            job = asyncio.get_running_loop().run_in_executor(self._reading, make)
            # Else asyncio would log a failure that came after the last asker had left.
            job.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._surveys[report] = job
        await asyncio.wait([job], timeout=_SURVEY_SECONDS)
        if not job.done():
            raise Unavailable("Redis could not be read in time")
        return job.result().found | {"age": time.monotonic() - job.result().started}

    async def publish(self, message: Message, seconds: float) -> None:
        def publish() -> None:
            with self._publisher() as publisher:
                publisher.publish(message)

        await _within(seconds, self._transport, self._publishing, publish)

    async def queued(self) -> int:
        return await _within(4, self._transport, self._publishing, self.backlog)

    def backlog(self) -> int:
        with self._publisher() as publisher:
            return publisher.backlog()

    @contextmanager
    def _publisher(self) -> Iterator[AlarmPublisher]:
        publisher = self._publishers.get()
        try:
            yield publisher
        finally:
            self._publishers.put(publisher)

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
