"""What Grafana adds to Alertmanager's format."""

from autoscaler.alarms import fields
from autoscaler.alarms.arrival import part
from autoscaler.alarms.document import Document
from autoscaler.model.values import as_number

# These fire in a rule's place, and with its labels, when its query fails.
_STAND_INS = "DatasourceNoData", "DatasourceError"
_BLIND = "NoData", "Error", "MissingSeries"


def matches(document: Document) -> bool:
    return "orgid" in document


def name(labels: Document) -> object:
    own = labels.field("alertname")
    return (labels.field("rulename") or own) if own in _STAND_INS else own


def has_no_data(labels: Document, annotations: Document) -> bool:
    own, why = labels.field("alertname"), annotations.field("grafana_state_reason")
    return (
        own in _STAND_INS
        or (own == "TestAlert" and labels.field("instance") == "Grafana")
        or any(word in fields.reason_of(why) for word in _BLIND)
    )


def value(alert: Document) -> float | None:
    """Beside the measurement, `values` holds the result of each condition as 0 or 1."""
    numbers = {as_number(each) for _, each in part(alert, "values").pairs} - {None, 0, 1}
    return numbers.pop() if len(numbers) == 1 else None
