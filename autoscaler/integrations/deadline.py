"""Enforces a deadline for whole HTTP requests.

The timeout of `requests` is for each read, so a server that sends a byte now and then never
meets it. At the deadline, a timer shuts the socket down, which ends the read that is waiting.
"""

import socket
import threading
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, Self

import requests

_CURRENT: ContextVar["Deadline | None"] = ContextVar("deadline", default=None)


class Deadline:
    """Ends the requests that this thread makes inside it, after `enforce_deadlines`."""

    def __init__(self, seconds: float) -> None:
        self.passed = False
        self._sockets: list[socket.socket] = []
        self._lock = threading.Lock()
        self._timer = threading.Timer(seconds, self._expire)
        self._timer.daemon = True

    def __enter__(self) -> Self:
        self._timer.start()
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)
        self._timer.cancel()
        self._timer.join()
        for each in self._sockets:
            each.close()

    def watch(self, descriptor: int) -> None:
        # A duplicate, because TLS takes the original over, and a closed one's number is reused.
        with self._lock:
            self._sockets.append(socket.socket(fileno=socket.dup(descriptor)))
        if self.passed:
            self._expire()

    def _expire(self) -> None:
        with self._lock:
            self.passed = True
            for each in self._sockets:
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)


def enforce_deadlines(session: requests.Session) -> None:
    """Makes the session's connections, direct or through a proxy, end at a `Deadline`."""
    adapters: list[Any] = list(session.adapters.values())
    for adapter in adapters:
        adapter.get_connection_with_tls_context = partial(
            _watched_pool, adapter.get_connection_with_tls_context
        )


def _watched_pool(get_pool: Any, *arguments: Any, **keywords: Any) -> Any:
    pool = get_pool(*arguments, **keywords)
    pool.ConnectionCls = _watched(type(pool).ConnectionCls)
    return pool


@cache
def _watched(connection_class: Any) -> type:
    class Watched(connection_class):  # type: ignore[misc]
        # urllib3 has no public step between connecting and the TLS handshake.
        def _new_conn(self) -> Any:
            return _watch(super()._new_conn())

        def request(self, *arguments: Any, **keywords: Any) -> None:
            # The connection may be left from an earlier request.
            _watch(self.sock)
            super().request(*arguments, **keywords)

    return Watched


def _watch(sock: Any) -> Any:
    if sock and (deadline := _CURRENT.get()):
        deadline.watch(sock.fileno())
    return sock
