"""Runs operations in a service, whose log gets each entry of the audit log."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import structlog

from autoscaler.config.settings import Settings
from autoscaler.model.access import AuditEntry, Caller
from autoscaler.model.errors import Unavailable
from autoscaler.operations.audit import audit_row
from autoscaler.operations.base import Context

log = structlog.get_logger()

# A sender must get its answer while Redis hangs, or it would send the alarm again.
_STORE_SECONDS = 0.5
_MOST_WAITING = 1000


def log_entry(entry: AuditEntry) -> None:
    log.info("audit", **audit_row(entry, list(entry.details)))


class ServiceContext(Context):
    """Runs operations in a service, which logs each audit entry before it tries to store it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, Caller("nobody", None), log.debug)
        self._auditing = ThreadPoolExecutor(1, "audit")
        # When each entry that is not stored yet was made, oldest first.
        self._waiting: dict[str, float] = {}

    def record(self, entry: AuditEntry) -> None:
        log_entry(entry)
        if len(self._waiting) >= _MOST_WAITING:
            log.error("an audit entry is only in this log", id=entry.id, error="too many wait")
            return
        now = self._waiting[entry.id] = time.monotonic()
        # Counted from the oldest, or while Redis hangs refusals would take up the alarms' threads.
        patience = next(iter(self._waiting.copy().values())) + _STORE_SECONDS - now
        wait([self._auditing.submit(partial(self._store_logged, entry))], max(patience, 0))

    def _store_logged(self, entry: AuditEntry) -> None:
        try:
            self.store_entry(entry, logged=True)
        except Unavailable as error:
            log.error("an audit entry is only in this log", id=entry.id, error=str(error))
        finally:
            del self._waiting[entry.id]

    def close(self) -> None:
        self._auditing.shutdown(wait=False, cancel_futures=True)
