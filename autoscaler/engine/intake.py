"""Turns a batch of messages into recorded actions and dead letters."""

from collections.abc import Sequence

import structlog
from msgspec.structs import replace

from autoscaler.alarms.read import read
from autoscaler.model.actions import Action
from autoscaler.model.alarms import MAX_MESSAGE_BYTES, DeadLetter, Message
from autoscaler.model.errors import BadInput
from autoscaler.model.values import new_id
from autoscaler.store.inbox import Fate
from autoscaler.store.store import Store

log = structlog.get_logger()

KEPT_OF_OVERSIZED = 4096


def record(store: Store, messages: Sequence[Message]) -> set[str]:
    """Returns the clusters that have new actions. Only then may the messages be acknowledged."""
    now = store.now()
    actions: list[tuple[Action, Message]] = []
    letters: list[DeadLetter] = []
    for message in messages:
        try:
            actions += [(Action(new_id(), alarm, now), message) for alarm in read(message, now)]
        except BadInput as error:
            letters.append(_dead(message, str(error), now))

    due = set()
    fates = store.inbox.record([action for action, _ in actions]) if actions else []
    for (action, message), fate in zip(actions, fates, strict=True):
        alarm = action.alarm
        if fate is Fate.RECORDED:
            due.add(alarm.cluster)
        elif fate is Fate.DUPLICATE:
            log.info("duplicate dropped", cluster=alarm.cluster, message_id=alarm.id)
        else:
            letters.append(_dead(message, f"there is no cluster {alarm.cluster!r}", now))
    if letters:
        store.inbox.record([], letters)
    for letter in letters:
        log.warning("dead letter", reason=letter.reason, message_id=letter.message.id)
    return due


def _dead(message: Message, reason: str, now: float) -> DeadLetter:
    if len(message.body) > MAX_MESSAGE_BYTES:
        # The defect keeps a replay of the part from being taken for the whole.
        message = replace(message, body=message.body[:KEPT_OF_OVERSIZED], defect=reason)
    return DeadLetter(message, reason, now)
