"""Lists the audit log."""

from autoscaler.model.access import AuditDetail, AuditEntry
from autoscaler.model.values import rfc3339, some
from autoscaler.operations.base import Context, Row
from autoscaler.operations.paging import Listing, Position, Rows

_DETAILS_SHOWN = 20


class ListAudit(Listing, frozen=True):
    """Lists the commands that changed something and the refusals, newest first."""

    command = "audit"
    # It need not exist any more.
    cluster: str | None = None

    def rows(self, context: Context, after: Position) -> Rows:
        caller = context.caller
        for entry in context.store.audit.entries(caller.project):
            shown = [
                detail
                for detail in entry.details
                if caller.sees(detail.project) and self.cluster in (None, detail.cluster)
            ]
            if shown:
                yield ((-entry.order, -int(entry.id[:12], 16)), ()), audit_row(entry, shown)


def audit_row(entry: AuditEntry, details: list[AuditDetail]) -> Row:
    clusters = list(dict.fromkeys(detail.cluster for detail in details if detail.cluster))
    texts = [detail.text for detail in details]
    more = [f"and {len(texts) - _DETAILS_SHOWN} more"] if texts[_DETAILS_SHOWN:] else []
    return {
        "id": entry.id,
        "time": rfc3339(entry.time),
        "actor": entry.actor,
        "command": entry.command,
        "target": entry.target or some(clusters) or "deployment",
        "result": entry.result.value,
        "detail": "; ".join(texts[:_DETAILS_SHOWN] + more),
    }
