"""How workers ask the pool of filter workers for hosts: oslo.messaging RPC."""

import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import msgspec
import oslo_messaging
import structlog
from oslo_messaging.rpc.server import RPCServer

from autoscaler.config.settings import Settings
from autoscaler.model.errors import Unavailable
from autoscaler.model.placement import PlacementRequest, PlacementResult
from autoscaler.transport.rabbit import oslo
from autoscaler.transport.rabbit.brokers import unavailable

Handler = Callable[[Sequence[PlacementRequest]], list[PlacementResult]]

# A request that dies with its filter worker is not delivered again, so the caller soon re-asks.
TIMEOUT = 3.0
MAX_CALLS = 8
_MISSES_BEFORE_RENEWAL = 3

log = structlog.get_logger(__name__)


def _transport(settings: Settings) -> Any:
    oslo.configure(settings)
    return oslo_messaging.get_rpc_transport(settings.conf, oslo.url_of(settings))


def _target(settings: Settings, server: str | None = None) -> Any:
    namespace = settings.namespace
    return oslo_messaging.Target(
        exchange=f"{namespace}.rpc", topic=f"{namespace}.placement", version="1.0", server=server
    )


class PlacementClient:
    """Threads may share one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = self._new_client()
        self._turns = threading.BoundedSemaphore(MAX_CALLS)
        self._misses = itertools.count(1)

    def warm(self) -> None:
        """Starts connecting, so that the first alarm need not wait for it."""
        if self._turns.acquire(blocking=False):
            self._call([])

    def place(self, asks: Sequence[PlacementRequest]) -> list[PlacementResult]:
        """One answer for each ask, or Unavailable. Asking again is safe."""
        deadline = time.monotonic() + TIMEOUT
        try:
            if not self._turns.acquire(timeout=TIMEOUT):
                raise TimeoutError
            reply = self._call(asks).result(deadline - time.monotonic())
        except (TimeoutError, oslo_messaging.MessagingTimeout) as error:
            # A broker that is killed just after it made our reply queue never revives that
            # queue. One new queue for each silence cures this, and does not litter the broker.
            if next(self._misses) == _MISSES_BEFORE_RENEWAL:
                old, self._client = self._client, self._new_client()
                oslo.in_background(old.transport.cleanup)
            raise Unavailable(f"no filter worker answered within {TIMEOUT:g} s") from error
        except Exception as error:
            raise unavailable(self._settings, error) from error
        self._misses = itertools.count(1)
        return msgspec.json.decode(reply, type=list[PlacementResult])

    def close(self) -> None:
        wait([oslo.in_background(self._client.transport.cleanup)], timeout=1.5)

    def _new_client(self) -> Any:
        # The one retry replaces a pooled connection that did not outlive the broker.
        return oslo_messaging.get_rpc_client(
            _transport(self._settings), _target(self._settings), timeout=TIMEOUT, retry=1
        )

    def _call(self, asks: Sequence[PlacementRequest]) -> Future[str]:
        """Gives its turn back when the thread ends, which bounds the threads in an outage."""
        future: Future[str] = oslo.in_background(
            lambda: self._client.call({}, "place", asks=msgspec.json.encode(list(asks)).decode())
        )
        future.add_done_callback(lambda _: self._turns.release())
        return future


class _Endpoint:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._lock = threading.Lock()

    def place(self, _context: object, asks: str) -> str:
        batch = msgspec.json.decode(asks, type=list[PlacementRequest])
        return msgspec.json.encode(self._answer(batch) if batch else []).decode()

    def _answer(self, batch: list[PlacementRequest]) -> list[PlacementResult]:
        if not self._lock.acquire(timeout=TIMEOUT):
            return [PlacementResult(error="the filter worker is busy")] * len(batch)
        try:
            return self._handler(batch)
        except Unavailable as error:
            return [PlacementResult(error=str(error))] * len(batch)
        except Exception as error:
            log.exception("placement failed")
            return [PlacementResult(error=f"a filter worker failed with {error!r}")] * len(batch)
        finally:
            self._lock.release()


class _ModestServer(RPCServer):  # type: ignore[misc]
    """Stops listening while it is busy. The stock server takes every request and queues it."""

    _latest: Sequence[Future[None]] = ()

    def _on_incoming(self, incoming: Any) -> None:
        # At exit the stock executor waits for its threads, and one may wait for a dead broker.
        work = oslo.in_background(lambda: self._process_incoming(incoming))
        # This request is handled while the reply to the last one is confirmed, if it ever is.
        wait(self._latest, timeout=TIMEOUT)
        self._latest = [work]

    def finish(self) -> None:
        self.stop()
        wait(self._latest, timeout=TIMEOUT)
        self.wait()


class PlacementServer:
    """Calls `handler` for one batch at a time. An exception from it becomes an error result.

    The broker keeps a queue for each `name` for good, so a restart should use the same one.
    """

    def __init__(self, settings: Settings, handler: Handler, name: str) -> None:
        self._settings = settings
        self._transport = _transport(settings)
        self._server = oslo_messaging.get_rpc_server(
            self._transport, _target(settings, name), [_Endpoint(handler)], server_cls=_ModestServer
        )
        self._started = False

    def start(self) -> None:
        """Blocks until the broker is there. From then on it reconnects by itself."""
        try:
            self._server.start()
        except Exception as error:
            raise unavailable(self._settings, error) from error
        self._started = True

    def stop(self) -> None:
        """Finishes the requests that it has taken, unless the broker is away."""
        if self._started:
            self._started = False
            wait([oslo.in_background(self._shut_down)], timeout=TIMEOUT + 1)

    def _shut_down(self) -> None:
        self._server.finish()
        self._transport.cleanup()
