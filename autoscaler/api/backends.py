"""Runs operations for the event loop, on threads and with deadlines.

Queries and publishing each have their own threads, so that one which hangs cannot stop the other.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, LifoQueue
from typing import NamedTuple, TypeVar

import structlog

from autoscaler.config.settings import Settings
from autoscaler.model.alarms import Message
from autoscaler.model.errors import Unavailable
from autoscaler.operations.access import Caller, Role
from autoscaler.operations.base import Context, Query, Row
from autoscaler.operations.scaling import QueueMessage
from autoscaler.transport import publisher_for
from autoscaler.transport.base import AlarmPublisher
from autoscaler.transport.local import Wake

T = TypeVar("T")

_PUBLISHERS = 8
_READERS = 4
# Under the 10 seconds that Prometheus gives a scrape.
_CACHED_QUERY_SECONDS = 8
_KEPT_FOR = 10

# The token and signed addresses open only routes that read or that send alarms.
_CALLER = Caller("api", Role.OPERATOR)


class _Reading(NamedTuple):
    found: Row
    started: float
    until: float


class Backends(Context):
    def __init__(self, settings: Settings, wake: Wake | None = None) -> None:
        super().__init__(settings, _CALLER, structlog.get_logger().debug)
        self._transport = "the broker" if settings.has_broker else "Redis"
        self._cache: dict[Query[Row], asyncio.Future[_Reading]] = {}
        self._reading = ThreadPoolExecutor(_READERS, "api read")
        self._publishing = ThreadPoolExecutor(_PUBLISHERS, "api publish")
        # The last one used goes out first, so a quiet API keeps to one connection.
        self._publishers: LifoQueue[AlarmPublisher] = LifoQueue()
        for _ in range(_PUBLISHERS):
            self._publishers.put(publisher_for(settings, self.store, wake))

    async def read(self, query: Query[T], seconds: float = 4) -> T:
        return await _within(seconds, "Redis", self._reading, lambda: self.run(query))

    async def read_cached(self, query: Query[Row], longest: float) -> Row:
        """Returns a costly query's result and its `age`. Requests at one time share a run.

        It is then kept for a multiple of the time that it took, up to `longest` seconds.
        """

        def make() -> _Reading:
            started = time.monotonic()
            found = self.run(query)
            now = time.monotonic()
            return _Reading(found, started, now + min(_KEPT_FOR * (now - started), longest))

        job = self._cache.get(query)
        if not job or (job.done() and (job.exception() or job.result().until < time.monotonic())):
            job = asyncio.get_running_loop().run_in_executor(self._reading, make)
            # Else asyncio would log a failure that came after the last asker had left.
            job.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._cache[query] = job
        await asyncio.wait([job], timeout=_CACHED_QUERY_SECONDS)
        if not job.done():
            raise Unavailable("Redis could not be read in time")
        return job.result().found | {"age": time.monotonic() - job.result().started}

    async def publish(self, message: Message, seconds: float) -> None:
        publish = partial(self.run, QueueMessage(message))
        await _within(seconds, self._transport, self._publishing, publish)

    async def queued(self) -> int:
        return await _within(4, self._transport, self._publishing, self.backlog)

    def backlog(self) -> int:
        with self.publisher() as publisher:
            return publisher.backlog()

    @contextmanager
    def publisher(self) -> Iterator[AlarmPublisher]:
        publisher = self._publishers.get()
        try:
            yield publisher
        finally:
            self._publishers.put(publisher)

    def close(self) -> None:
        self._publishing.shutdown(cancel_futures=True)
        idle = []
        with suppress(Empty):
            while True:
                idle.append(self._publishers.get_nowait())
        for publisher in idle:
            publisher.close()
            # Else a caller that comes after this would wait for one for ever.
            self._publishers.put(publisher)


async def _within(
    seconds: float, server: str, threads: ThreadPoolExecutor, call: Callable[[], T]
) -> T:
    """Makes a call by a deadline. One that gets no thread in time is never made."""
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.get_running_loop().run_in_executor(threads, call)
    except TimeoutError:
        raise Unavailable(f"{server} did not answer in time") from None
