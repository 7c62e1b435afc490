"""The worker: one thread records what the queue delivers, and one runs the engine."""

from collections.abc import Mapping
from contextlib import ExitStack

import structlog

from autoscaler import metrics
from autoscaler.config.settings import Settings
from autoscaler.daemons.supervisor import Supervisor
from autoscaler.drivers.load import Backend, load_backends
from autoscaler.engine.loop import Engine
from autoscaler.model.actions import Action, Status
from autoscaler.model.errors import Unavailable
from autoscaler.store.connection import OldFormat
from autoscaler.store.migration import migrate
from autoscaler.store.store import Store
from autoscaler.transport import intake
from autoscaler.transport.rabbit.notifications import Notifier
from autoscaler.transport.rabbit.placement import PlacementClient
from autoscaler.transport.rabbit.queue import Consumer, Publisher

log = structlog.get_logger()

# How long a stopping worker lets its calls run before another worker repeats them.
WIND_DOWN_SECONDS = 20
# The kind under which a worker announces that it reaches the broker.
_CONSUMER = "consumer"


def serve(settings: Settings) -> int:
    supervisor = Supervisor()
    start(supervisor, settings, load_backends(settings))
    return supervisor.run(WIND_DOWN_SECONDS + 8)


def start(supervisor: Supervisor, settings: Settings, backends: Mapping[str, Backend]) -> None:
    store, outcomes, placement = Store(settings), Notifier(settings), PlacementClient(settings)

    def on_finished(action: Action) -> None:
        troubled = action.status in (Status.FAILED, Status.PARTIAL)
        (log.warning if troubled else log.info)(
            f"{action.request.action} {action.status}",
            cluster=action.request.cluster,
            action=action.id,
            code=action.code.value,
            reason=action.reason,
        )
        outcomes.send(action.summary())
        metrics.finished(action)

    metrics.start_from_zero(backends)
    engine = Engine(
        store, settings, backends, placement.place, on_finished, on_result=metrics.called
    )

    def run_round() -> None:
        try:
            engine.run_round()
        except OldFormat:
            log.info("migrating the stored data")
            migrate(store.redis)
            log.info("migrated")

    def work() -> None:
        placement.warm()
        supervisor.repeat("engine", run_round)
        engine.wind_down(WIND_DOWN_SECONDS)
        supervisor.repeat("engine", engine.run_round, until=lambda: engine.idle)
        outcomes.close()

    consumer = _Intake(supervisor, settings, store, engine)
    supervisor.start("intake", consumer.run)
    supervisor.start("engine", work)
    supervisor.announce(store, "worker")
    supervisor.announce(store, _CONSUMER, consumer.check_link)
    log.info("worker started", namespace=settings.namespace, backends=sorted(backends))


class _Intake:
    """Consumes only while Redis can record, so that messages wait on the broker in an outage."""

    def __init__(
        self, supervisor: Supervisor, settings: Settings, store: Store, engine: Engine
    ) -> None:
        self._supervisor, self._store, self._engine = supervisor, store, engine
        self._consumer, self._publisher = Consumer(settings), Publisher(settings)
        self._open = ExitStack()
        self._declared = self._consuming = self._announced = False

    def check_link(self) -> bool:
        """Says whether this worker reaches the broker, and tells the engine if only others do."""
        consuming = self._consuming
        others = 0 if consuming else self._store.services()[_CONSUMER] - self._announced
        self._engine.cut_off, self._announced = others > 0, consuming
        return consuming

    def run(self) -> None:
        with self._open:
            self._supervisor.repeat("intake", self._step)

    def _step(self) -> None:
        try:
            if not self._consuming:
                self._connect()
            if messages := self._consumer.receive(timeout=0.5):
                self._engine.wake(intake.record(self._store, messages))
                self._consumer.acknowledge()
        except Unavailable:
            self._consuming = False
            self._open.close()
            raise

    def _connect(self) -> None:
        if not self._declared:
            # Alarms that are sent before the first `apply` must have a queue to wait in.
            with self._publisher:
                self._publisher.declare()
            self._declared = True
        self._store.inbox.check_writable()
        self._open.enter_context(self._consumer)
        self._consuming, self._engine.cut_off = True, False
        log.info("consuming alarms")
