"""Turns a batch of messages into recorded actions and dead letters."""

from collections.abc import Iterator, Sequence

import msgspec
import structlog
from msgspec.structs import replace

from autoscaler.alarms import alertmanager, preamble
from autoscaler.alarms.arrival import Arrival
from autoscaler.alarms.boundary import failure_boundary
from autoscaler.alarms.fields import encodable
from autoscaler.alarms.read import arrivals
from autoscaler.alarms.routes import Routes
from autoscaler.model.alarms import MAX_MESSAGE_BYTES, DeadLetter, Message
from autoscaler.model.errors import BadInput
from autoscaler.model.values import plural
from autoscaler.store.inbox import Fate, Item
from autoscaler.store.store import Store

log = structlog.get_logger()

KEPT_OF_OVERSIZED = 4096
# Without a limit, one message could push every other dead letter out of the list.
MAX_LETTERS_PER_MESSAGE = 20


def record(store: Store, messages: Sequence[Message]) -> set[str]:
    """Returns the clusters that have new actions. Only then may the messages be acknowledged."""
    now = store.now()
    fates = store.inbox.record(
        lambda routes: [item for message in messages for item in items_of(message, now, routes)],
        now,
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
            if fate == Fate.OVERLOADED:
                log.warning("alarm dropped: the inbox is full", cluster=alarm.cluster)
    return due


def items_of(message: Message, now: float, routes: Routes) -> list[Item]:
    """Returns what to record for a message. Every item can be encoded, and nothing is raised."""
    # py-amqp lets lone surrogates through in the properties that it decodes.
    message = replace(
        message,
        id=message.id and encodable(message.id),
        defect=message.defect and encodable(message.defect),
    )
    try:
        with failure_boundary():
            items = list(_split(message, now, routes.within(message.project)))
            # The inbox encodes a whole batch at once, where one failure would stop them all.
            msgspec.json.encode([(item.arrival, item.letter) for item in items])
    except BadInput as error:
        if len(preamble.split(message.body)[1]) > MAX_MESSAGE_BYTES:
            # The defect keeps a replay of the part from being taken for the whole.
            message = replace(message, body=message.body[:KEPT_OF_OVERSIZED], defect=str(error))
        return [Item(message, None, DeadLetter(message, str(error), now))]
    return items


def _split(message: Message, now: float, routes: Routes) -> Iterator[Item]:
    """Yields an item for each alarm. Dead ones past the limit share the last letter."""
    dead = 0
    excess: list[Arrival] = []
    for arrival in arrivals(message, now, routes):
        # The alerts are the sender's own JSON, which is only ever stored in a letter's body.
        bare = replace(arrival, alerts=())
        if not (fault := routes.fault(arrival)):
            yield Item(message, bare)
        elif (dead := dead + 1) < MAX_LETTERS_PER_MESSAGE:
            kept = _only(message, arrival)
            yield Item(kept, bare, DeadLetter(kept, fault, now))
        else:
            excess.append(arrival)
    if excess:
        kept = _only(message, *excess)
        reason = f"{plural(len(excess), 'more alarm')}; the first: {routes.fault(excess[0])}"
        yield Item(kept, replace(excess[0], alerts=()), DeadLetter(kept, reason, now))


def _only(message: Message, *dead: Arrival) -> Message:
    """Leaves out the message's other alerts, which go on, so that a replay cannot repeat them."""
    if not dead[0].alerts:
        return message
    return replace(message, body=preamble.split(message.body)[0] + alertmanager.alone(*dead))
