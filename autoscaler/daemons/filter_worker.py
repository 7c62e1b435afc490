"""The filter worker: answers placement requests, and keeps its host index fresh between them."""

import socket
from functools import partial

import msgspec
import structlog

from autoscaler import metrics
from autoscaler.config.settings import Settings
from autoscaler.daemons.supervisor import Supervisor
from autoscaler.engine.allocator import HostAllocator
from autoscaler.model.errors import Unavailable
from autoscaler.model.placement import Place
from autoscaler.store.store import Store
from autoscaler.transport.rabbit.placement import PlacementServer

log = structlog.get_logger()

_REFRESH_EVERY = 1.0


def serve(settings: Settings) -> int:
    if not settings.has_broker:
        problem = "is required for a filter worker; with no broker, each worker chooses its hosts"
        raise settings.sections["DEFAULT"].error("transport_url", problem)
    supervisor = Supervisor()
    start(supervisor, settings)
    return supervisor.run(8)


def start(supervisor: Supervisor, settings: Settings) -> Place:
    """Starts a filter worker, and returns the function by which this process can ask it."""
    store = Store(settings)
    allocator = HostAllocator(store, settings.pools)
    place = partial(metrics.placing, allocator.place)
    server = PlacementServer(settings, place, socket.gethostname()) if settings.has_broker else None
    started = False

    def step() -> None:
        nonlocal started
        if not started:
            if server:
                server.start()
            started = True
            supervisor.announce(store, "filter-worker")
            log.info("filter worker started", namespace=settings.namespace)
        try:
            allocator.refresh()
        except msgspec.DecodeError as error:
            # A restart would not mend it, and under `serve` would take the API down too.
            problem = f"the stored hosts cannot be read ({error}); see `autoscaler doctor`"
            raise Unavailable(problem) from error
        supervisor.stopping.wait(_REFRESH_EVERY)

    def loop() -> None:
        supervisor.repeat("placement", step)
        if server:
            server.stop()

    supervisor.start("placement", loop)
    return place
