"""The filter worker: answers placement requests, and keeps its index fresh between them."""

import socket
from functools import partial

import structlog

from autoscaler.bus.placement import PlacementServer
from autoscaler.bus.queue import Publisher
from autoscaler.config.settings import Settings
from autoscaler.engine.placing import Placing
from autoscaler.services import metrics
from autoscaler.services.lifecycle import Life
from autoscaler.store.store import Store

log = structlog.get_logger()

_REFRESH_EVERY = 1.0


def serve(settings: Settings) -> int:
    life = Life()
    start(life, settings)
    return life.run(8)


def start(life: Life, settings: Settings) -> None:
    store = Store(settings)
    placing = Placing(store, settings.pools)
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
            life.announce(store, "filter-worker")
            log.info("filter worker started", namespace=settings.namespace)
        placing.refresh()
        life.stopping.wait(_REFRESH_EVERY)

    def loop() -> None:
        life.repeat("placement", step)
        server.stop()

    life.start("placement", loop)
