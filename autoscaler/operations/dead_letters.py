"""Lists the last alarms, and lists, purges and replays dead letters. No ids means every letter."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import asdict

from autoscaler.alarms import preamble
from autoscaler.alarms.boundary import failure_boundary
from autoscaler.alarms.document import parse
from autoscaler.config.settings import Settings
from autoscaler.model.alarms import DeadLetter, Message
from autoscaler.model.errors import BadInput
from autoscaler.model.values import rfc3339
from autoscaler.operations.access import Role
from autoscaler.operations.base import Command, Context, Query, Row
from autoscaler.store.store import Store
from autoscaler.transport.intake import KEPT_OF_OVERSIZED, items_of

# AMQP has no room for a longer `message_id`.
_MAX_ID_BYTES = 255


class ListAlarms(Query[list[Row]], frozen=True):
    """Lists the last alarms. `cluster` need not exist: those for a misspelt one are listed too."""

    cluster: str | None = None

    def execute(self, context: Context) -> list[Row]:
        return [
            asdict(entry) | {"time": rfc3339(entry.time), "fate": fate}
            for entry, fate in context.store.inbox.received()
            if self.cluster in (None, entry.cluster)
        ]


class ListDeadLetters(Query[list[Row]], frozen=True):
    role = Role.ADMIN
    ids: Sequence[str] = ()

    def execute(self, context: Context) -> list[Row]:
        return [
            {
                "id": id_,
                "reason": letter.reason,
                "body": preamble.split(letter.message.body)[1].decode(errors="backslashreplace"),
                "message_id": letter.message.id,
                "received_at": rfc3339(letter.received_at),
            }
            for id_, letter in _chosen(context.store, self.ids)
        ]


class PurgeDeadLetters(Command[list[Row]], frozen=True):
    ids: Sequence[str] = ()

    def execute(self, context: Context) -> list[Row]:
        rows = []
        for id_, letter in _chosen(context.store, self.ids):
            context.store.inbox.drop_dead_letter(id_)
            rows.append({"id": id_, "outcome": "purged", "note": letter.reason})
        return rows


class ReplayDeadLetters(Command[list[Row]], frozen=True):
    """Sends letters again. Each is dropped only once it is stored, so a failure loses nothing."""

    ids: Sequence[str] = ()

    def execute(self, context: Context) -> list[Row]:
        store, settings, rows = context.store, context.settings, []
        with context.publisher() as publisher:
            for id_, letter in _chosen(store, self.ids):
                if not _is_whole(letter.message):
                    note = "it cannot be replayed, as its body is cut or unreadable: "
                    note += letter.reason
                    rows.append({"id": id_, "outcome": "kept", "note": note})
                    continue
                message = _to_replay(id_, letter)
                note = _why_futile(store, settings, message)
                publisher.publish(message)
                store.inbox.drop_dead_letter(id_)
                rows.append({"id": id_, "outcome": "replayed", "note": note})
        return rows


def _to_replay(id_: str, letter: DeadLetter) -> Message:
    """Returns a letter's message with its first time, and an id so that two replays scale once."""
    old, arrived = letter.message, letter.received_at
    own_id = old.id if old.id and len(old.id.encode()) <= _MAX_ID_BYTES else None
    return Message(old.body, own_id or f"dead-letter-{id_}", min(old.time or arrived, arrived))


def _chosen(store: Store, ids: Collection[str]) -> Iterator[tuple[str, DeadLetter]]:
    """Checks every id before it gives any letter. They can be large, so none is held on to."""
    if ids and (unknown := set(ids).difference(id_ for id_, _ in store.inbox.dead_letters())):
        raise BadInput(f"there is no dead letter {', '.join(sorted(unknown))}")
    return (each for each in store.inbox.dead_letters() if not ids or each[0] in ids)


def _is_whole(message: Message) -> bool:
    """Says whether a body can be sent again, as it can if only its AMQP properties were bad."""
    if message.defect is None:
        return True
    try:
        with failure_boundary():
            parse(message.body)
    except BadInput:
        return False
    return len(message.body) != KEPT_OF_OVERSIZED


def _why_futile(store: Store, settings: Settings, message: Message) -> str:
    """Says why a replay will not scale, where that is plain already."""
    now, (_, routes) = store.now(), store.inbox.routes()
    for item in items_of(message, now, routes):
        if item.letter:
            return f"it will come back: {item.letter.reason}"
        if not (arrival := item.arrival) or not arrival.alarm.cluster:
            return "it will be unrouted: no cluster has a rule for it"
        if now - arrival.alarm.time > settings.worker.alarm_max_age:
            return "it will end as expired: it is older than alarm_max_age"
    return ""
