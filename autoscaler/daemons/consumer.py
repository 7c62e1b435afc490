"""Takes alarms from RabbitMQ for a worker, and records them."""

import time
from collections.abc import Collection
from contextlib import ExitStack

import structlog

from autoscaler.config.settings import Settings
from autoscaler.daemons.supervisor import Supervisor
from autoscaler.engine.loop import Engine
from autoscaler.model.errors import Unavailable
from autoscaler.store.store import Store
from autoscaler.transport import intake
from autoscaler.transport.rabbit.queue import BATCH_MESSAGES, Consumer, declare_queue

log = structlog.get_logger()

# The kind under which a worker announces that it reaches the broker.
_CONSUMER = "consumer"
# Recording is faster than deciding. Past so many unread alarms, the rest wait on the broker.
MAX_UNREAD = 2 * BATCH_MESSAGES
# Seconds. A longer pause would miss the broker's heartbeats, and hold up other clusters' alarms.
_LONGEST_PAUSE, _RECHECK = 2.0, 0.02


class AlarmConsumer:
    """Consumes only while Redis can record, so that messages wait on the broker in an outage."""

    def __init__(self, settings: Settings, store: Store, engine: Engine) -> None:
        self._settings, self._store, self._engine = settings, store, engine
        self._consumer, self._open = Consumer(settings), ExitStack()
        self._declared = self._consuming = self._announced = False
        # The messages since the unread alarms were last counted.
        self._unchecked = 0

    def start(self, supervisor: Supervisor) -> None:
        def run() -> None:
            with self._open:
                supervisor.repeat("intake", self._step)

        supervisor.start("intake", run)
        supervisor.announce(self._store, _CONSUMER, self._reaches_broker)

    def _reaches_broker(self) -> bool:
        """Says whether this worker reaches the broker, and tells the engine if only others do."""
        consuming = self._consuming
        others = 0 if consuming else self._store.services()[_CONSUMER] - self._announced
        self._engine.cut_off, self._announced = others > 0, consuming
        return consuming

    def _step(self) -> None:
        try:
            if not self._consuming:
                self._connect()
            if messages := self._consumer.receive(timeout=0.5):
                self._engine.wake(clusters := intake.record(self._store, messages))
                self._consumer.acknowledge()
                self._unchecked += len(messages)
                if self._unchecked >= BATCH_MESSAGES:
                    self._wait_for_workers(clusters)
        except Unavailable:
            self._consuming = False
            self._open.close()
            raise

    def _wait_for_workers(self, clusters: Collection[str]) -> None:
        self._unchecked, deadline = 0, time.monotonic() + _LONGEST_PAUSE
        while self._store.inbox.unread(clusters) > MAX_UNREAD and time.monotonic() < deadline:
            time.sleep(_RECHECK)

    def _connect(self) -> None:
        if not self._declared:
            # Alarms that are sent before the first `apply` must have a queue to wait in.
            declare_queue(self._settings)
            self._declared = True
        self._store.inbox.check_writable()
        self._open.enter_context(self._consumer)
        self._consuming, self._engine.cut_off = True, False
        log.info("consuming alarms")
