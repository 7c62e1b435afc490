"""Parses Alertmanager's webhook, which Grafana sends too: a group of alerts."""

from collections.abc import Iterable

from msgspec.structs import replace

from autoscaler.alarms import fields, grafana
from autoscaler.alarms.arrival import UNROUTED, Address, Arrival
from autoscaler.alarms.document import Document, dump
from autoscaler.model.alarms import Alarm, AlarmState
from autoscaler.model.errors import BadInput
from autoscaler.model.values import as_number

_URGENCY = AlarmState.FIRING, AlarmState.NO_DATA, AlarmState.OK


def matches(document: Document) -> bool:
    return isinstance(document.get("alerts"), list)


def decode(document: Document, address: Address | None, *, time: float) -> list[Arrival]:
    """Returns one arrival for each alert, to be routed and then merged."""
    sender = "grafana" if grafana.matches(document) else "alertmanager"
    truncated = (as_number(document.field("truncatedalerts")) or 0) > 0
    blank = Alarm(UNROUTED.cluster, UNROUTED.action, time, state=AlarmState.NO_DATA)
    arrivals = []
    for alert in document.field("alerts"):
        alarm, fault = blank, None
        try:
            if not isinstance(alert, Document):
                raise BadInput("each of 'alerts' must be a JSON object")
            alarm = _parse_alert(alert, blank, truncated)
            alarm = _with_address(alarm, alert.child("labels"), address)
        except BadInput as error:
            fault = str(error)
        names = () if fault else (alarm.name,)
        arrivals.append(Arrival(sender, alarm, names, alarm.name or "", fault, (alert,), truncated))
    return arrivals or [Arrival(sender, blank)]


def _parse_alert(alert: Document, blank: Alarm, truncated: bool) -> Alarm:
    labels, annotations = alert.child("labels"), alert.child("annotations")
    state = fields.monitor_state_of(alert.field("status"))
    # An alert that was left out may still fire.
    if grafana.has_no_data(labels, annotations) or (truncated and state is AlarmState.OK):
        state = AlarmState.NO_DATA
    value = annotations.field("value")
    return replace(
        blank,
        name=fields.name_of(grafana.name(labels), "alertname"),
        state=state,
        value=grafana.value(alert) if value is None else as_number(value),
        reason=fields.reason_of(annotations.field("summary")),
    )


def _with_address(alarm: Alarm, labels: Document, address: Address | None) -> Alarm:
    if address:
        return replace(alarm, cluster=address.cluster, action=address.action, count=address.count)

    def label(key: str) -> str | None:
        return fields.name_of(labels.field(key), key)

    # Either alone is an everyday label.
    if not ("cluster" in labels and (word := label("action")) and (cluster := label("cluster"))):
        return alarm
    if not (action := fields.direction_of(word)):
        raise BadInput(f"the label 'action' is '{word}'; it must be scale_out or scale_in")
    count, policy = fields.count_of(label("count")), label("policy")
    return replace(alarm, cluster=cluster, action=action, count=count, policy=policy)


def merge(arrivals: Iterable[Arrival]) -> list[Arrival]:
    """Merges arrivals into one for each cluster, action and name. Scale-outs come first."""
    groups: dict[object, list[Arrival]] = {}
    for each in arrivals:
        alarm = each.alarm
        groups.setdefault((alarm.cluster, alarm.action, alarm.name, each.fault), []).append(each)
    return sorted(map(_merged, groups.values()), key=lambda each: -each.alarm.action.direction)


def _merged(group: list[Arrival]) -> Arrival:
    if len(group) == 1:
        return group[0]
    state = min((each.alarm.state for each in group), key=_URGENCY.index)
    alarms = [each.alarm for each in group if each.alarm.state is state]
    alarm = max(alarms, key=lambda each: (each.value is not None, each.value or 0))
    counts = [each.count for each in alarms if each.count is not None]
    if usable := [count for count in counts if isinstance(count, int) and count > 0]:
        counts = [max(usable, key=lambda count: count * alarm.action.direction)]
    alerts = tuple(alert for each in group for alert in each.alerts)
    return replace(group[0], alarm=replace(alarm, count=next(iter(counts), None)), alerts=alerts)


def alone(*arrivals: Arrival) -> bytes:
    """Returns a body that reads as these arrivals of one message, and as none of its others."""
    arrival = arrivals[0]
    alerts = [alert for each in arrivals for alert in each.alerts]
    pairs: list[tuple[str, object]] = [("alerts", alerts)]
    if arrival.truncated:
        pairs.append(("truncatedAlerts", 1))
    if arrival.sender == "grafana":
        pairs.append(("orgId", None))
    return dump(Document(pairs)).encode(errors="backslashreplace")
