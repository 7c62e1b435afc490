"""Lists the audit log, and writes its entries to a service's log."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import structlog

from autoscaler.config.settings import Settings
from autoscaler.model.access import AuditEntry, Caller, Effect
from autoscaler.model.errors import Unavailable
from autoscaler.model.values import rfc3339, some
from autoscaler.operations.base import Context, Row
from autoscaler.operations.paging import Listing, Position, Rows

log = structlog.get_logger()

_EFFECTS_SHOWN = 20
# A sender must get its answer while Redis hangs, or it would send the alarm again.
_STORE_SECONDS = 0.5
_MOST_WAITING = 1000


class ListAudit(Listing, frozen=True):
    """Lists the commands that changed something and the refusals, newest first."""

    command = "audit"
    # It need not exist any more.
    cluster: str | None = None

    def rows(self, context: Context, after: Position) -> Rows:
        caller = context.caller
        for entry in context.store.audit.entries(caller.project):
            shown = [
                effect
                for effect in entry.effects
                if caller.sees(effect.project) and self.cluster in (None, effect.cluster)
            ]
            if shown:
                yield ((-entry.time, -int(entry.id[:12], 16)), ()), _row(entry, shown)


def _row(entry: AuditEntry, effects: list[Effect]) -> Row:
    clusters = list(dict.fromkeys(effect.cluster for effect in effects if effect.cluster))
    texts = [effect.text for effect in effects if effect.text]
    more = [f"and {len(texts) - _EFFECTS_SHOWN} more"] if texts[_EFFECTS_SHOWN:] else []
    return {
        "id": entry.id,
        "time": rfc3339(entry.time),
        "actor": entry.actor,
        "command": entry.command,
        "target": entry.target or some(clusters) or "deployment",
        "result": entry.result.value,
        "detail": "; ".join(texts[:_EFFECTS_SHOWN] + more),
    }


def log_entry(entry: AuditEntry) -> None:
    log.info("audit", **_row(entry, list(entry.effects)))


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
