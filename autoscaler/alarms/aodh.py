"""Parses Aodh's webhook and its notifications."""

from autoscaler.alarms import fields
from autoscaler.alarms.arrival import UNROUTED, Address, Arrival
from autoscaler.alarms.document import Document, parse
from autoscaler.model.alarms import Alarm, AlarmState
from autoscaler.model.errors import BadInput
from autoscaler.model.values import as_number

# An `alarm.update` holds the webhook's body.
UPDATE = "alarm.update"
_TRANSITION = "alarm.state_transition"


def matches(document: Document) -> bool:
    return "alarm_id" in document and "current" in document


def decode(
    document: Document, event: object, address: Address | None, *, id: str | None, time: float
) -> Arrival:
    field = document.field
    if (alarm_id := fields.name_of(field("alarm_id"), "alarm_id")) is None:
        raise BadInput("'alarm_id' is empty")
    name, value = alarm_id, None
    if event == UPDATE:
        name = fields.name_of(field("alarm_name"), "alarm_name") or alarm_id
        state, reason = field("current"), field("reason")
        value = as_number(document.child("reason_data").field("most_recent"))
    elif event == _TRANSITION:
        text = field("detail")
        detail = parse(text) if isinstance(text, str) else document.child("detail")
        state = detail.field("state")
        reason = detail.field("transition_reason") or detail.field("state_reason")
    else:
        # Creating, editing or deleting an alarm says nothing of the load.
        alarm = Alarm(UNROUTED.cluster, UNROUTED.action, time, name=name, state=AlarmState.NO_DATA)
        return Arrival("aodh", alarm)
    address = address or UNROUTED
    alarm = Alarm(
        address.cluster,
        address.action,
        time,
        id=fields.name_of(id, "message_id"),
        count=address.count,
        name=name,
        state=fields.monitor_state_of(state),
        value=value,
        reason=fields.reason_of(reason),
    )
    return Arrival("aodh", alarm, names=(name, alarm_id), series=alarm_id)
