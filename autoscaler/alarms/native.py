"""Parses and writes the autoscaler's own message: one JSON object for one alarm."""

import json
from typing import Any

import msgspec

from autoscaler.alarms import fields
from autoscaler.alarms.arrival import Address
from autoscaler.alarms.document import Document
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.errors import BadInput
from autoscaler.model.values import as_number


def decode(
    document: Document, *, id: str | None, time: float, now: float, to: Address | None = None
) -> Alarm:
    """Parses an alarm. Its own fields override `id` and `time`, and `to` overrides its own."""
    field = document.field
    cluster = to.cluster if to else fields.name_of(field("cluster"), "cluster")
    if cluster is None:
        raise BadInput("'cluster' is missing, and there is no address or 'alarm' to go by")
    action = to.action if to else fields.action_of(field("action"))
    size = fields.count_of(field("size"))
    if action is Event.RESIZE and size is None:
        raise BadInput("'size' is missing, and a resize needs it")
    if (count := field("count")) is None:
        count = document.child("params").field("count")
    if (own_time := fields.time_of(field("time"), "time")) is not None:
        time = min(own_time, now)
    return Alarm(
        cluster=cluster,
        action=action,
        time=time,
        id=fields.name_of(field("id"), "id") or fields.name_of(id, "message_id"),
        count=fields.count_of(count),
        size=size,
        policy=fields.name_of(field("policy"), "policy"),
        name=fields.name_of(field("alarm"), "alarm"),
        state=fields.state_of(field("state")),
        value=as_number(field("value")),
        reason=fields.reason_of(field("reason")),
        # A signed address is for alarms, and gives no right to pass a cooldown.
        force=field("force") is True and to is None,
        **({} if to else _action_fields(document, action)),
    )


def _action_fields(document: Document, action: Event) -> dict[str, Any]:
    """Parses the fields that only this action has. Others ignore a sender's `host`, say."""
    field = document.field
    if action is Event.SCALE_IN:
        return {"nodes": fields.names_of(field("nodes"), "nodes")}
    if action is Event.MEASURE:
        if (metric := fields.name_of(field("metric"), "metric")) is None:
            raise BadInput("'metric' is missing, and a measurement needs it")
        return {"metric": metric}
    if action is not Event.REPLACE:
        return {}
    which = {
        "nodes": fields.names_of(field("nodes"), "nodes"),
        "host": fields.name_of(field("host"), "host"),
        "outdated": field("outdated") is True,
    }
    if sum(map(bool, which.values())) != 1:
        raise BadInput("a replace needs exactly one of 'nodes', 'host' and 'outdated'")
    batch = 1 if field("batch") is None else fields.count_of(field("batch"))
    if not isinstance(batch, int) or batch < 1:
        raise BadInput(f"'batch' must be a positive whole number, not {batch}")
    return {**which, "batch": batch, "delete_first": field("delete_first") is True}


def encode(alarm: Alarm) -> bytes:
    """Returns the message that reads back as this alarm. No message can be `automatic`."""
    document = msgspec.to_builtins(alarm) | {"state": alarm.state}
    document.pop("automatic", None)
    if "name" in document:
        document["alarm"] = document.pop("name")
    return json.dumps(document).encode()
