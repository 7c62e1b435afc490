"""The filter worker: answers placement requests, and keeps its index fresh between them."""

import socket
from functools import partial

import structlog

from autoscaler import metrics
from autoscaler.config.settings import Settings
from autoscaler.daemons.supervisor import Supervisor
from autoscaler.engine.allocator import HostAllocator
from autoscaler.store.store import Store
from autoscaler.transport.rabbit.placement import PlacementServer
from autoscaler.transport.rabbit.queue import Publisher

log = structlog.get_logger()

_REFRESH_EVERY = 1.0


def serve(settings: Settings) -> int:
    supervisor = Supervisor()
    start(supervisor, settings)
    return supervisor.run(8)


def start(supervisor: Supervisor, settings: Settings) -> None:
    store = Store(settings)
    placing = HostAllocator(store, settings.pools)
    answer = partial(metrics.placing, placing.answer)
    server = PlacementServer(settings, answer, socket.gethostname())
    publisher = Publisher(settings)
    listening = False

    def step() -> None:
        nonlocal listening
        if not listening:
            # Unlike the server's start, this gives up, and says why, when the broker is away.
            with publisher:
                publisher.declare()
            server.start()
            listening = True
            supervisor.announce(store, "filter-worker")
            log.info("filter worker started", namespace=settings.namespace)
        placing.refresh()
        supervisor.stopping.wait(_REFRESH_EVERY)

    def loop() -> None:
        supervisor.repeat("placement", step)
        server.stop()

    supervisor.start("placement", loop)
