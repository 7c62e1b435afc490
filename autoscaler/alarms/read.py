"""Recognises a message's format and reads its alarms."""

from autoscaler.alarms import native, notification
from autoscaler.alarms.document import parse
from autoscaler.model.alarms import MAX_MESSAGE_BYTES, Alarm, Message
from autoscaler.model.errors import BadInput


def read(message: Message, now: float) -> list[Alarm]:
    """Raises only BadInput, whatever the bytes. Its text is the dead letter's reason."""
    if message.defect:
        raise BadInput(message.defect)
    if len(message.body) > MAX_MESSAGE_BYTES:
        raise BadInput("the message is larger than 1 MiB")
    document = parse(message.body)
    decode = notification.decode if notification.matches(document) else native.decode
    return [decode(document, id=message.id, time=message.time, now=now)]
