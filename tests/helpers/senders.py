"""Builds the messages of Alertmanager, Grafana, Aodh and oslo.messaging."""

import json

from autoscaler.alarms.envelope import alarms_in, wrap
from autoscaler.alarms.read import read
from autoscaler.alarms.routes import Routes
from autoscaler.model.alarms import Event
from autoscaler.model.fleet import AlarmRule

NOW = 1_800_000_000.0
OUT, IN = Event.SCALE_OUT, Event.SCALE_IN
WEB = {"cluster": "web", "action": "scale_out"}
ROUTES = Routes(
    {
        "web": [AlarmRule("busy", "scale_out", "grow"), AlarmRule("a-1", "scale_in")],
        "db": [AlarmRule("a-1", "Scale-In"), AlarmRule("busy", "scale_out")],
        "idle": [],
    }
)


def alert(name="busy", status="firing", notes=None, values=None, **labels):
    labels = {"alertname": name, **labels}
    return {"status": status, "labels": labels, "annotations": notes, "values": values}


def group(*alerts, **fields):
    return {"status": "firing", "commonLabels": WEB, "alerts": list(alerts), **fields}


def aodh(current="alarm", **fields):
    measured = {"reason": "hot", "reason_data": {"count": 5, "most_recent": 93.5}}
    return {"alarm_id": "a-1", "alarm_name": "busy", "current": current, **measured, **fields}


def notice(event, payload, id_="m-1", timestamp="2026-05-04 08:30:00"):
    sent = {"event_type": event, "payload": payload, "message_id": id_, "timestamp": timestamp}
    return {"oslo.version": "2.0", "oslo.message": json.dumps(sent)}


def raw(body):
    return body if isinstance(body, bytes) else json.dumps(body).encode()


def posted(body, **request):
    """What a worker reads a minute after the request."""
    message = wrap(raw(body), now=NOW, **request)
    alarms_in(message, NOW)
    return read(message, NOW + 60, ROUTES)


def addressed(body, **request):
    [alarm] = posted(body, cluster="idle", action=IN, **request)
    assert (alarm.cluster, alarm.action) == ("idle", IN)
    return alarm


def measured(*results, labels="queue=jobs"):
    """Returns an alert with these (type, number) results. An empty type is left out."""
    named = list(zip("ABCDE", results, strict=False))
    text = ", ".join(
        f"[ var='{name}' labels={{{labels}}} {kind and f'type={kind!r} '}value={number} ]"
        for name, (kind, number) in named
    )
    return alert(values={name: number for name, (_, number) in named}) | {"valueString": text}


FIRED = "threshold", 1
