"""Records alarms in clusters' inboxes, and keeps unusable messages as dead letters."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

import msgspec

from autoscaler.alarms.arrival import Arrival
from autoscaler.alarms.routes import Routes
from autoscaler.config.settings import WorkerSettings
from autoscaler.model.actions import Action
from autoscaler.model.alarms import AlarmState, DeadLetter, Event, Message
from autoscaler.model.fleet import DEFAULT_PROJECT, AlarmRule
from autoscaler.model.requests import Sample, request_of
from autoscaler.model.values import Value, new_id
from autoscaler.store.connection import Connection, Reply, milliseconds
from autoscaler.store.encoding import encode
from autoscaler.store.fleets import FleetChanged

# How many dead letters are kept, and how many alarms are listed as received.
CAP = 1000
# Redis rounds each allocation up by as much as a quarter, which this leaves room for in 16 MiB.
DEAD_LETTER_BYTES = 12 * 2**20
_ATTEMPTS = 10


class Fate(StrEnum):
    """Says what became of an alarm that has no action."""

    DUPLICATE = "duplicate"
    UNROUTED = "unrouted"
    DEAD_LETTER = "dead_letter"
    # Its cluster has a fault that keeps workers from stepping it, and a full or damaged inbox.
    OVERLOADED = "overloaded"


class Item(NamedTuple):
    """Holds one thing to record. An unreadable message has a dead letter and no arrival."""

    message: Message
    arrival: Arrival | None
    letter: DeadLetter | None = None


class Received(Value, frozen=True):
    time: float
    sender: str | None = None
    alarm: str | None = None
    state: AlarmState | None = None
    cluster: str | None = None
    action: Event | None = None
    actor: str | None = None
    # The sender's, or else the cluster's.
    project: str | None = None


class _Rules(Value, frozen=True):
    """Decodes only what routing needs of a stored cluster."""

    project_id: str = DEFAULT_PROJECT
    alarms: tuple[AlarmRule, ...] = ()


def _digest(text: str) -> str:
    """Hashes a sender's text, of any length, for use in a key's name."""
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _input(item: Item, now: float, projects: Mapping[str, str]) -> dict[str, object]:
    message, arrival, letter = item
    if arrival is None:
        unread = Received(now, actor=message.actor, project=message.project)
        return {"entry": encode(unread), "fate": Fate.DEAD_LETTER}
    alarm, actor = arrival.alarm, message.actor or f"sender:{arrival.sender}"
    project = message.project or projects.get(alarm.cluster)
    cluster, action = (alarm.cluster, alarm.action) if alarm.cluster else (None, None)
    entry = encode(
        Received(
            alarm.time, arrival.sender, alarm.name, alarm.state, cluster, action, actor, project
        )
    )
    if letter or not alarm.cluster:
        return {"entry": entry, "fate": Fate.DEAD_LETTER if letter else Fate.UNROUTED}
    id_ = new_id()
    if alarm.action is Event.MEASURE:
        stored = encode(Sample.of(id_, alarm, now))
    else:
        stored = encode(Action(id_, request_of(alarm, actor), now))
    given: dict[str, object] = {
        "entry": entry,
        "cluster": alarm.cluster,
        "id": id_,
        "action": stored,
    }
    if alarm.id is not None:
        given["seen"] = _digest(alarm.id)
    if arrival.series is not None:
        series = f"{alarm.action} {alarm.state} {arrival.series}"
        given |= {"series": _digest(series), "time": round(alarm.time * 1000)}
        if alarm.id is None and message.id:
            # Alerts have no ids, and several of one message may go to one cluster.
            given["seen"] = _digest(f"{message.id} {series}")
    return given


class Inbox:
    def __init__(self, redis: Connection, settings: WorkerSettings) -> None:
        self._redis = redis
        self._limits = {
            "window": milliseconds(settings.duplicate_window),
            "repeat_window": milliseconds(settings.repeat_window),
            "cap": CAP,
            "max_bytes": DEAD_LETTER_BYTES,
            "max_inbox": 10 * settings.max_pending,
        }
        self._routed: tuple[str, Routes] | None = None

    def record(self, read: Callable[[Routes], list[Item]], now: float) -> list[tuple[Item, str]]:
        """Records items atomically, and returns each with its action's id or its `Fate`.

        `read` runs again if the fleet has changed since the routes that it was given.
        """
        for _ in range(_ATTEMPTS):
            version, routes = self._routed = self._routed or self.routes()
            items = read(routes)
            if (reply := self._run(items, now, routes.projects, fleet=version)).status == "ok":
                return list(zip(items, map(bytes.decode, reply.value), strict=True))
            self._routed = None
        raise FleetChanged("the fleet keeps changing, so alarms cannot be routed")

    def unread(self, clusters: Iterable[str]) -> int:
        """Returns how many alarms of these clusters a worker has yet to read, and can."""
        return int(self._redis.run("unread", [{"clusters": list(clusters)}])[0].value)

    def check_writable(self) -> None:
        """Raises `Unavailable` unless `record` could succeed now."""
        self._run([], 0, {})

    def _run(
        self, items: Sequence[Item], now: float, projects: Mapping[str, str], **given: object
    ) -> Reply:
        given["arrivals"] = [_input(item, now, projects) for item in items]
        given["dead_letters"] = [encode(item.letter) for item in items if item.letter]
        return self._redis.run("record", [given | self._limits], durable=True)[0]

    def routes(self) -> tuple[str, Routes]:
        """Returns the fleet's version and routes. If those are newer, `record` is refused."""
        redis, rules, projects = self._redis, {}, {}
        version, specs = redis.calls(
            [("HGET", redis.key("fleet"), "version"), ("HGETALL", redis.key("clusters"))]
        )
        for name, spec in specs.items():
            try:
                found = msgspec.json.decode(spec, type=_Rules)
                rules[name.decode()], projects[name.decode()] = found.alarms, found.project_id
            except msgspec.DecodeError:
                # The engine reports a damaged cluster. It must not stop the others' alarms.
                rules[name.decode()] = ()
        return (version or b"").decode(), Routes(rules, projects)

    def projects(self) -> Mapping[str, str]:
        """Returns each cluster's project, but for a cluster whose spec cannot be read."""
        redis, known = self._redis, self._routed
        version = redis.call("HGET", redis.key("fleet"), "version") or b""
        if known is None or known[0] != version.decode():
            known = self._routed = self.routes()
        return known[1].projects

    def received(self) -> list[tuple[str, Received, str]]:
        """Returns the last alarms, each with its id in the stream and its fate, newest first."""
        found = self._redis.call("XREVRANGE", self._redis.key("received"), "+", "-")
        decode = msgspec.json.Decoder(Received).decode
        return [(n.decode(), decode(each[b"entry"]), each[b"fate"].decode()) for n, each in found]

    def action_id(self, cluster: str, message_id: str | None) -> str | None:
        """Returns the action that a message became, for as long as its id is remembered."""
        return self.action_ids([cluster], message_id).get(cluster) if message_id else None

    def action_ids(self, clusters: Sequence[str], message_id: str) -> dict[str, str]:
        """Does the same by cluster, since each has ids of its own."""
        digest = _digest(message_id)
        keys = [self._redis.key("seen", name, digest) for name in clusters]
        found = self._redis.call("MGET", *keys) if keys else ()
        return {name: id_.decode() for name, id_ in zip(clusters, found, strict=True) if id_}

    def counts(self) -> dict[str, int]:
        """Returns how many alarms have met each `Fate`, ever."""
        counts = self._redis.call("HGETALL", self._redis.key("counts"))
        return {name.decode(): int(count) for name, count in counts.items()}

    def dead_letter_count(self) -> int:
        return int(self._redis.call("XLEN", self._redis.key("dead-letters")))

    def dead_letters(self) -> Iterator[tuple[str, DeadLetter]]:
        """Yields the present dead letters, oldest first. They are large, so it reads by page."""
        key = self._redis.key("dead-letters")
        start = "-"
        for end, _ in self._redis.call("XREVRANGE", key, "+", "-", "COUNT", 1):
            while page := self._redis.call("XRANGE", key, start, end, "COUNT", 10):
                for id_, fields in page:
                    yield id_.decode(), msgspec.json.decode(fields[b"letter"], type=DeadLetter)
                start = "(" + page[-1][0].decode()

    def drop_dead_letter(self, id_: str) -> None:
        key = self._redis.key
        self._redis.calls(
            [("HDEL", key("dead-letter-sizes"), id_), ("XDEL", key("dead-letters"), id_)]
        )
