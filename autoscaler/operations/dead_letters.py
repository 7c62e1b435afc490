"""Lists the last alarms, and lists, purges and replays dead letters. No ids means every letter."""

from collections.abc import Collection, Iterator

from msgspec.structs import asdict, replace

from autoscaler.alarms import preamble
from autoscaler.alarms.boundary import failure_boundary
from autoscaler.alarms.document import parse
from autoscaler.config.settings import Settings
from autoscaler.model.access import Right
from autoscaler.model.alarms import DeadLetter, Message
from autoscaler.model.errors import BadInput, NotFound
from autoscaler.model.values import rfc3339
from autoscaler.operations.base import Command, Context, Row
from autoscaler.operations.paging import Listing, Position, Rows, in_stream
from autoscaler.store.store import Store
from autoscaler.transport.intake import KEPT_OF_OVERSIZED, items_of

# AMQP has no room for a longer `message_id`.
_MAX_ID_BYTES = 255


class ListAlarms(Listing, frozen=True):
    """Lists the last alarms. `cluster` need not exist: those for a misspelt one are listed too."""

    command, right = "alarms", Right.FOLLOW
    cluster: str | None = None

    def rows(self, context: Context, after: Position) -> Rows:
        caller = context.caller
        for id_, entry, fate in context.store.inbox.received():
            allowed = caller.may(Right.READ) or entry.actor == caller.actor
            if allowed and caller.sees(entry.project) and self.cluster in (None, entry.cluster):
                row = asdict(entry) | {"time": rfc3339(entry.time), "fate": fate}
                yield in_stream(id_, newest_first=True), row


class ListDeadLetters(Listing, frozen=True):
    """Lists the messages that could not be used, oldest first."""

    command, right = "dead-letters", Right.ADMINISTER
    ids: tuple[str, ...] = ()

    def rows(self, context: Context, after: Position) -> Rows:
        for id_, letter in _chosen(context.store, self.ids):
            message = letter.message
            row = {
                "id": id_,
                "reason": letter.reason,
                "body": preamble.split(message.body)[1].decode(errors="backslashreplace"),
                "message_id": message.id,
                "received_at": rfc3339(letter.received_at),
                "actor": message.actor,
            }
            yield in_stream(id_), row


class PurgeDeadLetters(Command[list[Row]], frozen=True):
    """Deletes dead letters."""

    command, right = "dead-letters --purge", Right.ADMINISTER
    ids: tuple[str, ...] = ()

    def execute(self, context: Context) -> list[Row]:
        rows = []
        for id_, letter in _chosen(context.store, self.ids):
            context.store.inbox.drop_dead_letter(id_)
            context.note_change(f"purged {id_}")
            rows.append({"id": id_, "outcome": "purged", "note": letter.reason})
        return rows


class ReplayDeadLetters(Command[list[Row]], frozen=True):
    """Sends letters again. Each is dropped only once it is stored, so a failure loses nothing."""

    command, right = "dead-letters --replay", Right.ADMINISTER
    ids: tuple[str, ...] = ()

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
                context.note_change(f"replayed {id_}")
                store.inbox.drop_dead_letter(id_)
                rows.append({"id": id_, "outcome": "replayed", "note": note})
        return rows


def _to_replay(id_: str, letter: DeadLetter) -> Message:
    """Returns a letter's message with its first time, and an id so that two replays scale once."""
    old, arrived = letter.message, letter.received_at
    own_id = old.id if old.id and len(old.id.encode()) <= _MAX_ID_BYTES else None
    time = min(old.time or arrived, arrived)
    return replace(old, id=own_id or f"dead-letter-{id_}", time=time, defect=None)


def _chosen(store: Store, ids: Collection[str]) -> Iterator[tuple[str, DeadLetter]]:
    """Checks every id before it gives any letter. They can be large, so none is held on to."""
    if ids and (unknown := set(ids).difference(id_ for id_, _ in store.inbox.dead_letters())):
        raise NotFound(f"there is no dead letter {', '.join(sorted(unknown))}")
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
