"""Brings a namespace from storage format 1 to the present one.

Its first step changes `schema`, after which no service of either release writes. Each cluster is
then converted in one atomic step, and only once. So it can be killed at any point and run again,
by any number of processes at once.
"""

import base64
import json
from collections.abc import Callable
from typing import Any

from autoscaler.model.alarms import Message
from autoscaler.model.hosts import Drained
from autoscaler.store import format_1
from autoscaler.store.connection import MIGRATING, OLD_SCHEMA, Connection, Reply
from autoscaler.store.encoding import encode, holder_field


def migrate(redis: Connection) -> bool:
    """Returns whether there was anything to migrate. Raises `Unavailable` for a newer format."""

    def run(step: str, **given: object) -> Reply:
        given |= {"step": step, "any_schema": True, "old": OLD_SCHEMA, "migrating": MIGRATING}
        return redis.run("migrate", [given], durable=True)[0]

    status, found = run("begin")
    if status == "over":
        if found:
            redis.check_schema(found)
        return False
    inventory, names = found
    for name in map(bytes.decode, names):
        status, found = run("read", cluster=name)
        if status == "ok":
            state, nodes, actions = format_1.convert(*found)
            written = [
                {"id": id_, "json": encode(node), "holder": holder_field(node.driver, id_)}
                for id_, node in nodes.items()
            ]
            assigned = format_1.assigned(name, nodes.values())
            given = {"nodes": written, "assigned": assigned, "actions": actions}
            run("write", cluster=name, state=state or False, **given)
    key = redis.key("inventory", inventory.decode())
    chunks = [redis.call("LINDEX", key, number) for number in range(redis.call("LLEN", key))]
    drained = format_1.drained_hosts([chunk for chunk in chunks if chunk])
    run("end", drained=[encode(Drained(*host)) for host in drained])
    return True


def take_queued_messages(
    redis: Connection, namespace: str, record: Callable[[list[Message]], object]
) -> None:
    """Records the alarms that an earlier `standalone` left in kombu's queue, and removes them."""
    queue, unacked = redis.key("bus", f"{namespace}.alarms"), redis.key("bus", "unacked")

    def take(stored: dict[str, Any]) -> None:
        properties, body = stored["properties"], base64.b64decode(stored["body"])
        record([Message(body, properties.get("message_id"), properties.get("timestamp"))])

    # The hash has no order, and this index has the time at which each message was delivered.
    index = redis.key("bus", "unacked_index")
    order = {tag: place for place, tag in enumerate(redis.call("ZRANGE", index, 0, -1))}
    delivered = redis.call("HGETALL", unacked)
    for tag in sorted(delivered, key=lambda tag: order.get(tag, -1)):
        take(json.loads(delivered[tag])[0])
        redis.call("HDEL", unacked, tag)
    redis.call("DEL", index)
    while text := redis.call("LINDEX", queue, -1):
        take(json.loads(text))
        redis.call("RPOP", queue)
