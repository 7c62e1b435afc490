"""Recording alarms, and keeping the messages that could not become one."""

import hashlib
from collections.abc import Iterator, Sequence
from enum import StrEnum

import msgspec

from autoscaler.model.actions import Action
from autoscaler.model.alarms import DeadLetter
from autoscaler.store.connection import Connection, milliseconds
from autoscaler.store.encoding import encode

DEAD_LETTER_CAP = 1000


class Fate(StrEnum):
    RECORDED = "recorded"
    DUPLICATE = "duplicate"
    UNKNOWN_CLUSTER = "unknown_cluster"


def _digest(message_id: str) -> str:
    """Keeps a sender's text, of any length, out of key names."""
    return hashlib.blake2b(message_id.encode(), digest_size=16).hexdigest()


class Inbox:
    def __init__(self, redis: Connection, duplicate_window: float) -> None:
        self._redis = redis
        self._window = milliseconds(duplicate_window)

    def record(self, actions: Sequence[Action], letters: Sequence[DeadLetter] = ()) -> list[Fate]:
        """One atomic step. The messages may be acknowledged once it has returned."""
        alarms = []
        for action in actions:
            alarm = {"cluster": action.alarm.cluster, "id": action.id, "action": encode(action)}
            if action.alarm.id is not None:
                alarm["seen"] = _digest(action.alarm.id)
            alarms.append(alarm)
        given = {
            "alarms": alarms,
            "window": self._window,
            "dead_letters": [encode(letter) for letter in letters],
            "dead_letter_cap": DEAD_LETTER_CAP,
        }
        (reply,) = self._redis.run("record", [given], durable=True)
        return [Fate(fate.decode()) for fate in reply.value]

    def check_writable(self) -> None:
        """Raises `Unavailable` unless `record` could succeed now."""
        self.record([])

    def action_id(self, cluster: str, message_id: str) -> str | None:
        """The action that a message became, for as long as its id is remembered."""
        found = self._redis.call("GET", self._redis.key("seen", cluster, _digest(message_id)))
        return None if found is None else str(found.decode())

    def counts(self) -> dict[str, int]:
        """How many messages have ended as a `duplicate` or a `dead_letter`, ever."""
        counts = self._redis.call("HGETALL", self._redis.key("counts"))
        return {name.decode(): int(count) for name, count in counts.items()}

    def dead_letter_count(self) -> int:
        return int(self._redis.call("XLEN", self._redis.key("dead-letters")))

    def dead_letters(self) -> Iterator[tuple[str, DeadLetter]]:
        """Those that are there now, oldest first. They are large, so they come a few at a time."""
        key = self._redis.key("dead-letters")
        start = "-"
        for end, _ in self._redis.call("XREVRANGE", key, "+", "-", "COUNT", 1):
            while page := self._redis.call("XRANGE", key, start, end, "COUNT", 10):
                for id_, fields in page:
                    yield id_.decode(), msgspec.json.decode(fields[b"letter"], type=DeadLetter)
                start = "(" + page[-1][0].decode()

    def drop_dead_letter(self, id_: str) -> None:
        self._redis.call("XDEL", self._redis.key("dead-letters"), id_)
