"""Turns an HTTP request into the one message that stands for it on the queue."""

from autoscaler.alarms import fields
from autoscaler.alarms.arrival import Address
from autoscaler.alarms.boundary import failure_boundary
from autoscaler.alarms.preamble import Preamble
from autoscaler.alarms.read import read
from autoscaler.model.alarms import Event, Message
from autoscaler.model.errors import BadInput
from autoscaler.model.values import new_id


@failure_boundary()
def wrap(
    body: bytes,
    *,
    now: float,
    cluster: str | None = None,
    action: Event | None = None,
    count: str | None = None,
    request_id: str | None = None,
) -> Message:
    """Returns a request's message, or raises `BadInput` for a body that no fleet could use."""
    address = None
    if cluster is not None:
        if not (name := fields.name_of(cluster, "cluster")):
            raise BadInput("the address names no cluster")
        address = Address(name, fields.action_of(action), fields.count_of(count))
    preamble = Preamble(now, address, request_id and fields.spelling(request_id, fields.MAX_NAME))
    message = Message(preamble.prepend_to(body), new_id(), now)
    read(message, now)
    return message
