"""Parses what Grafana adds to Alertmanager's format."""

import re

from autoscaler.alarms import fields
from autoscaler.alarms.document import Document
from autoscaler.model.values import as_number

# These fire in a rule's place, and with its labels, when its query fails.
_QUERY_FAILURE_ALERTS = "DatasourceNoData", "DatasourceError"
_NO_DATA_REASONS = "NoData", "Error", "MissingSeries"

# `valueString` lists results such as `[ var='B' labels={job=web} type='reduce' value=0 ]`.
# Labels are not escaped, so only the end of each is read. Older releases give no type.
_RESULT = re.compile(r" (?:type='(\w+)' )?value=(\S+) \](?=, \[ |$)")
# A classic condition lists only what it measured, each with a `metric`.
_CLASSIC = re.compile(r"\[ (?:var='[^']*' )?metric='")
_MEASURING = "query", "reduce", "classic_conditions"


def matches(document: Document) -> bool:
    return "orgid" in document


def name(labels: Document) -> object:
    own = labels.field("alertname")
    return (labels.field("rulename") or own) if own in _QUERY_FAILURE_ALERTS else own


def has_no_data(labels: Document, annotations: Document) -> bool:
    own, why = labels.field("alertname"), annotations.field("grafana_state_reason")
    return (
        own in _QUERY_FAILURE_ALERTS
        or (own == "TestAlert" and labels.field("instance") == "Grafana")
        or any(word in fields.reason_of(why) for word in _NO_DATA_REASONS)
    )


def value(alert: Document) -> float | None:
    """Returns the number that the rule measured, unless there are several that differ.

    Conditions are listed beside it as 0 or 1, so those two count only where the type of
    their expression shows that it is no condition.
    """
    numbers = {
        number
        for kind, number in _results(alert)
        if kind in _MEASURING or (kind != "threshold" and number not in (0, 1))
    } - {None}
    return numbers.pop() if len(numbers) == 1 else None


def _results(alert: Document) -> list[tuple[str, float | None]]:
    """Returns the type, which may be empty, and the number of each of the rule's expressions."""
    # An alert that came by way of an external Alertmanager has the text as an annotation.
    text = alert.field("valuestring") or alert.child("annotations").field("__value_string__")
    text = text.strip() if isinstance(text, str) else ""
    default = "classic_conditions" if _CLASSIC.match(text) else ""
    results = [(kind or default, as_number(number)) for kind, number in _RESULT.findall(text)]
    if any(kind for kind, _ in results):
        return results
    return [("", as_number(each)) for _, each in alert.child("values").pairs] or results
