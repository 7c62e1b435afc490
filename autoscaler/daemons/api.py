"""Runs the HTTP API as a part of a process."""

import asyncio
import socket
from contextlib import closing

import structlog

from autoscaler.api.backends import Backends
from autoscaler.api.server import WIND_DOWN_SECONDS, Server, listen
from autoscaler.config.settings import Settings
from autoscaler.daemons.supervisor import Supervisor
from autoscaler.operations import access
from autoscaler.transport.rabbit.queue import Publisher

log = structlog.get_logger()


def serve(settings: Settings) -> int:
    if not settings.api.token:
        raise access.missing(settings, "token")
    supervisor = Supervisor()
    start(supervisor, settings, listen(*settings.api.bind))
    return supervisor.run(2 * WIND_DOWN_SECONDS + 2)


def start(supervisor: Supervisor, settings: Settings, listener: socket.socket) -> None:
    backends = Backends(settings)
    server = Server(settings, backends, listener)

    def run() -> None:
        with closing(backends), asyncio.Runner() as loop:
            loop.run(server.open())
            # In slices, so that the watchdog starves if the event loop stalls.
            supervisor.repeat("api", lambda: loop.run(asyncio.sleep(0.25)))
            loop.run(server.close())

    supervisor.start("api", run)
    supervisor.start("api declaration", lambda: _declare(supervisor, settings))
    log.info("api started", namespace=settings.namespace, address=access.own_url(settings.api))


def _declare(supervisor: Supervisor, settings: Settings) -> None:
    """Makes the queue for those who publish to it, and logs at once if the broker refuses."""
    backlog: list[object] = []
    with Publisher(settings) as publisher:
        supervisor.repeat(
            "broker", lambda: backlog.append(publisher.backlog()), lambda: bool(backlog)
        )
