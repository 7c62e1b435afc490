"""Turns a batch of messages into recorded actions and dead letters."""

from collections.abc import Iterator, Sequence

import structlog
from msgspec.structs import replace

from autoscaler.alarms import alertmanager, stamp
from autoscaler.alarms.read import arrivals
from autoscaler.alarms.routes import Routes
from autoscaler.model.alarms import MAX_MESSAGE_BYTES, DeadLetter, Message
from autoscaler.model.errors import BadInput
from autoscaler.store.inbox import Fate, Item
from autoscaler.store.store import Store

log = structlog.get_logger()

KEPT_OF_OVERSIZED = 4096


def record(store: Store, messages: Sequence[Message]) -> set[str]:
    """Returns the clusters that have new actions. Only then may the messages be acknowledged."""
    now = store.now()
    fates = store.inbox.record(
        lambda routes: [item for message in messages for item in _items(message, now, routes)], now
    )
    due = set()
    for (message, arrival, letter), fate in fates:
        if letter:
            log.warning("dead letter", reason=letter.reason, message_id=message.id)
        elif arrival:
            alarm = arrival.alarm
            if arrival.truncated:
                log.warning("the sender left out some alerts; raise max_alerts", alarm=alarm.name)
            if fate == Fate.DUPLICATE:
                log.info("duplicate dropped", cluster=alarm.cluster, message_id=alarm.id)
            elif fate == Fate.UNROUTED:
                log.info("alarm unrouted", sender=arrival.sender, alarm=alarm.name)
            else:
                due.add(alarm.cluster)
    return due


def _items(message: Message, now: float, routes: Routes) -> Iterator[Item]:
    try:
        found = arrivals(message, now, routes)
    except BadInput as error:
        if len(stamp.split(message.body)[1]) > MAX_MESSAGE_BYTES:
            # The defect keeps a replay of the part from being taken for the whole.
            message = replace(message, body=message.body[:KEPT_OF_OVERSIZED], defect=str(error))
        yield Item(message, None, DeadLetter(message, str(error), now))
        return
    for arrival in found:
        if not (fault := routes.fault(arrival)):
            yield Item(message, arrival)
            continue
        kept = message
        if arrival.alerts:
            # The other alerts go on, and a replay must not send them again.
            kept = replace(message, body=stamp.split(message.body)[0] + alertmanager.alone(arrival))
        yield Item(message, arrival, DeadLetter(kept, fault, now))
