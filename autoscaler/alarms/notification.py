"""Parses oslo.messaging notifications, enveloped or bare."""

from autoscaler.alarms import fields
from autoscaler.alarms.document import Document, parse
from autoscaler.model.errors import BadInput

_ENVELOPE = "oslo.message"


def unwrap(document: Document) -> Document:
    if _ENVELOPE not in document:
        return document
    if not isinstance(inner := document.field(_ENVELOPE), str):
        raise BadInput(f"'{_ENVELOPE}' must be JSON text")
    return parse(inner)


def matches(document: Document) -> bool:
    return "event_type" in document and "payload" in document


def decode(document: Document) -> tuple[Document, str | None, float | None]:
    """Returns a notification's payload, id and time."""
    if not isinstance(payload := document.field("payload"), Document):
        raise BadInput("the notification's 'payload' must be a JSON object")
    return (
        payload,
        fields.name_of(document.field("message_id"), "message_id"),
        fields.time_of(document.field("timestamp"), "timestamp", assume_utc=True),
    )
