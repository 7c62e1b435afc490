"""Deliveries as the sender wrote them.

py-amqp decodes properties, routing keys and bodies before any callback runs. A message that
made it raise would stay queued, and bring down every worker in turn.
"""

from collections.abc import Callable, Mapping
from typing import Any

from amqp import serialization, spec

from autoscaler.model.alarms import Message

_UNDECODABLE = "undecodable"
# As seconds this is the year 5138, and as milliseconds 1973.
_LATEST = 10**11


def _properties(buffer: bytes, offset: int) -> tuple[dict[str, Any], int]:
    try:
        properties, end = serialization.decode_properties_basic(buffer, offset)
    except Exception as error:
        return {_UNDECODABLE: str(error)}, len(buffer)
    return properties, end


serialization.PROPERTY_CLASSES[spec.Basic.CLASS_ID] = _properties


def on_delivery(channel: Any, deliver: Callable[[int, Message], None]) -> None:
    """Has an AMQP channel call `deliver` with each delivery's tag and message."""

    def arrived(_consumer: str, tag: int, content: Any) -> None:
        properties = content.properties
        deliver(tag, message_of(content.body, properties, properties.get("application_headers")))

    channel.auto_decode = False
    # Reading stops after the tag, short of the exchange and the routing key.
    method = spec.method(spec.Basic.Deliver, "sL", content=True)
    channel._METHODS = channel._METHODS | {spec.Basic.Deliver: method}
    channel._callbacks[spec.Basic.Deliver] = arrived


def message_of(
    body: bytes | str, properties: Mapping[str, Any], headers: Mapping[str, Any] | None
) -> Message:
    defect = None
    if _UNDECODABLE in properties:
        defect = f"its AMQP properties cannot be decoded: {properties[_UNDECODABLE]}"
    elif headers and headers.get("compression"):
        defect = "it has a compression header; send plain JSON"
    # Clients that have no time to give send zero, and some count in thousandths or finer.
    time = properties.get("timestamp") or None
    while time and time > _LATEST:
        time /= 1000
    data = body.encode() if isinstance(body, str) else bytes(body)
    return Message(data, properties.get("message_id") or None, time, defect)
