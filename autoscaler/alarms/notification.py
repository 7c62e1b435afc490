"""An oslo.messaging notification whose payload is a native message."""

from autoscaler.alarms import fields, native
from autoscaler.alarms.document import Document, parse
from autoscaler.model.alarms import Alarm
from autoscaler.model.errors import BadInput

_ENVELOPE = "oslo.message"


def matches(document: Document) -> bool:
    return "cluster" not in document and (_ENVELOPE in document or "payload" in document)


def decode(document: Document, *, id: str | None, time: float | None, now: float) -> Alarm:
    if _ENVELOPE in document:
        if not isinstance(inner := document.field(_ENVELOPE), str):
            raise BadInput(f"'{_ENVELOPE}' must be JSON text")
        document = parse(inner)
    if not isinstance(payload := document.field("payload"), Document):
        raise BadInput("the notification's 'payload' must be a JSON object")
    sent = fields.time_of(document.field("timestamp"), "timestamp", assume_utc=True)
    return native.decode(
        payload,
        id=fields.name_of(document.field("message_id"), "message_id") or id,
        time=time if sent is None else sent,
        now=now,
    )
