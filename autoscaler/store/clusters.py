"""Leases, reads and commits clusters' records, and finds the clusters that are due."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
import tenacity

from autoscaler.config.settings import WorkerSettings
from autoscaler.model.errors import AutoscalerError, NotFound, Unavailable
from autoscaler.model.nodes import Node
from autoscaler.model.state import ClusterState, Fault
from autoscaler.model.values import describe_error, new_id
from autoscaler.store.clock import JUMP_SECONDS, monotonic_clock_id
from autoscaler.store.connection import Connection, NoFleet, Reply, milliseconds
from autoscaler.store.encoding import decode_fault, decode_node, encode
from autoscaler.store.node_cache import KnownNodes, NodeCache
from autoscaler.store.node_table import NodesNotRead
from autoscaler.store.outboxes import ConditionRow, queued
from autoscaler.store.record import ClusterRecord

T = TypeVar("T")
DUE_BATCH = 100
# The longest that a command which has lost a race keeps workers from writing.
_LONGEST_RESERVATION = 8
_STORE_OFFSET_EVERY = 60
# So many clusters are read in one round trip, which may bring all their nodes.
_PAGE = 10


class Committed(StrEnum):
    KEPT = "ok"
    RELEASED = "released"
    # Something that the step rested on has changed. Read the record again.
    STALE = "stale"
    # An operator's command has reserved the next write. Read the record again in a moment.
    RESERVED = "reserved"
    # Another worker has taken over.
    LOST = "lost"


class Commit(NamedTuple):
    record: ClusterRecord
    token: str | None = None
    # Release the lease unless alarms have arrived. `due` is when to come back, if ever.
    release: bool = False
    due: float | None = None
    # Release it in any case, for another worker to go on at once.
    hand_over: bool = False
    # The step has shown that whatever made earlier ones fail is over.
    recovered: bool = False
    # For receivers: each one's name with a body, and the cluster's conditions if any wants them.
    notifications: Sequence[tuple[str, bytes]] = ()
    conditions: Sequence[ConditionRow] | None = None


class Due(NamedTuple):
    # The longest overdue first.
    names: list[str]
    # Those with updates for the worker that holds their lease.
    nudged: set[str]


class BrokenRecord(AutoscalerError):
    """One cluster's record cannot be read or written, while Redis itself works."""

    def __init__(self, cluster: str, what: str) -> None:
        super().__init__(f"the record of the cluster {cluster} {what}")
        self.cluster = cluster


class _WriteConflict(Unavailable):
    """A worker wrote to the cluster between an edit's read and its commit."""


class Clusters:
    def __init__(self, redis: Connection, settings: WorkerSettings) -> None:
        self._redis = redis
        self._lease_ttl = milliseconds(settings.lease_ttl)
        self._listing_grace = milliseconds(settings.reconcile_interval)
        # The sum of the clock's jumps, as it was before any that this process has yet to report.
        self._shift: int | None = None
        self._store_offset_at = 0.0
        self._nodes = NodeCache(lambda: redis.clock.monotonic())

    def names(self) -> list[str]:
        key = self._redis.key
        schema, names = self._redis.calls([("GET", key("schema")), ("HKEYS", key("clusters"))])
        self._redis.check_schema(schema)
        return sorted(name.decode() for name in names)

    def forgotten(self, names: Sequence[str]) -> dict[str, frozenset[str]]:
        """Returns what each of these clusters has forgotten. Omits any that the fleet lacks."""
        commands = [("HGET", self._redis.key("cluster", name), "state") for name in names]
        found = {}
        for name, state in zip(names, self._redis.calls(commands) if names else (), strict=True):
            if state:
                found[name] = frozenset[str]()
                with suppress(msgspec.DecodeError):
                    found[name] = msgspec.json.decode(state, type=ClusterState).forgotten
        return found

    def nodes(self, wanted: Sequence[tuple[str, str]]) -> dict[tuple[str, str], Node]:
        """Returns those nodes that are on record, each by its cluster and its id."""
        commands = [("HGET", self._redis.key("nodes", name), id_) for name, id_ in wanted]
        found = {}
        for key, text in zip(wanted, self._redis.calls(commands) if wanted else (), strict=True):
            with suppress(msgspec.DecodeError):
                found[key] = decode_node(text or b"")
        return found

    def versions(self, names: Sequence[str]) -> list[object]:
        """Returns for each cluster a value that changes when its record or its inbox does."""
        return list(self._redis.run("versions", [{"clusters": names}])[0].value)

    def due(self, limit: int = DUE_BATCH) -> Due:
        """Returns some of the clusters that need attention now.

        It also reports a jump of the clock, so that all stored times move with it.
        """
        clock = self._redis.clock
        if self._shift is None:
            self._shift = self._resume_clock()
        jumped = clock.jumped
        jump = round(jumped * 1000)
        given: dict[str, object] = {"limit": limit, "shift": self._shift, "jump": jump}
        given["time"] = round((clock.steady() + jumped) * 1000)
        if not jumped and clock.monotonic() >= self._store_offset_at:
            given |= {"offset": round(clock.offset * 1000), "clock": monotonic_clock_id()}
        try:
            ((status, (shift, names, nudged)),) = self._redis.run("due", [given])
            if status == "behind" and int(shift) == self._shift:
                # Nobody has reported it, so the next call does, with the jump back.
                jumped = jump = 0
            if "offset" in given:
                self._store_offset_at = clock.monotonic() + _STORE_OFFSET_EVERY
        except NoFleet:
            shift, names, nudged = 0, [], []
        clock.mark_reported(jumped)
        # If this reply has shown a further jump, the sum must be the one from before that jump.
        expected = self._shift + jump
        includes_further = clock.jumped and abs(int(shift) - expected) > JUMP_SECONDS * 1000
        self._shift = expected if includes_further else int(shift)
        return Due([name.decode() for name in names], {name.decode() for name in nudged})

    def overdue(self, seconds: float) -> list[str]:
        """Returns the clusters that have needed a worker for longer than this."""
        before = milliseconds(self._redis.now() - seconds)
        names = self._redis.call("ZRANGEBYSCORE", self._redis.key("due"), "-inf", before)
        return [name.decode() for name in names]

    def _resume_clock(self) -> int:
        """Finds any jump since the last worker ran here. Returns the sum of the known jumps."""
        redis = self._redis
        redis.sync_clock()
        shift_key, offset_key = redis.key("clock"), redis.key("clock", monotonic_clock_id())
        shift, offset = redis.calls([("HGET", shift_key, "shift"), ("GET", offset_key)])
        if offset:
            redis.clock.resume_from((int(offset) + int(shift or 0)) / 1000)
        return int(shift or 0)

    def lease(self, tokens: dict[str, str]) -> dict[str, ClusterRecord | BrokenRecord]:
        """Leases and reads clusters, each with its token. Omits any that is taken or unknown."""
        times = {"lease_ttl": self._lease_ttl, "listing_grace": self._listing_grace}
        found = self._read({name: {"token": token, **times} for name, token in tokens.items()})
        return {name: record for name, record in zip(tokens, found, strict=True) if record}

    def read(self, name: str, reserve: float = 0) -> ClusterRecord:
        """Reads a cluster without leasing it. For `reserve` seconds, no worker may change it."""
        (found,) = self._read({name: {"reserve": milliseconds(reserve)}})
        if isinstance(found, BrokenRecord):
            raise found
        if found is None:
            raise NotFound(f"there is no cluster {name!r}; `autoscaler status` lists them")
        return found

    def read_all(self, names: Sequence[str]) -> Iterator[ClusterRecord | BrokenRecord]:
        """Reads clusters without leases, and yields the error for one that cannot be read."""
        for start in range(0, len(names), _PAGE):
            yield from filter(None, self._read({name: {} for name in names[start : start + _PAGE]}))

    def report_on(
        self, names: Sequence[str], report: Callable[[ClusterRecord | BrokenRecord], T]
    ) -> Iterator[T]:
        """Yields `report` of each cluster. Nodes at rest are read only if it asks for them."""
        for start in range(0, len(names), _PAGE):
            page = names[start : start + _PAGE]
            found = self._read({name: {"partial": True} for name in page})
            for name, record in zip(page, found, strict=True):
                try:
                    yield from [report(record)] if record else ()
                except NodesNotRead:
                    yield from map(report, self.read_all([name]))

    def read_many(self, names: Sequence[str]) -> Iterator[ClusterRecord]:
        """Reads clusters without leases, and omits any that is broken, which `status` reports."""
        return (each for each in self.read_all(names) if isinstance(each, ClusterRecord))

    def _read(
        self, wanted: Mapping[str, Mapping[str, object]]
    ) -> list[ClusterRecord | BrokenRecord | None]:
        """Runs `lease.lua` for each cluster, with what else it is to be given."""
        known = [self._nodes.get(name) for name in wanted]
        inputs = [
            {"cluster": name, **given, **({"known": nodes.for_script()} if nodes else {})}
            for (name, given), nodes in zip(wanted.items(), known, strict=True)
        ]
        return list(map(self._record, wanted, known, self._redis.run("lease", inputs, apart=True)))

    def _record(
        self, name: str, known: KnownNodes | None, reply: Reply
    ) -> ClusterRecord | BrokenRecord | None:
        if reply.status == "error":
            return BrokenRecord(name, f"cannot be read: {reply.value}")
        if reply.status != "ok":
            return None
        try:
            table_of = partial(self._nodes.table, name, known)
            return ClusterRecord.read(reply.value, table_of, self._redis.clock.now())
        except Exception as error:
            return BrokenRecord(name, f"cannot be read: {describe_error(error)}")

    def commit(self, commits: Sequence[Commit]) -> dict[str, Committed | BrokenRecord]:
        """Stores the steps of many clusters in one round trip. Each succeeds or fails alone."""
        outcomes: dict[str, Committed | BrokenRecord] = {}
        sent: list[tuple[ClusterRecord, dict[str, object]]] = []
        for commit in commits:
            try:
                sent.append((commit.record, self._input(commit)))
            except Exception as error:
                name = commit.record.cluster.name
                outcomes[name] = BrokenRecord(name, f"cannot be stored: {describe_error(error)}")
        replies = self._redis.run("commit", [given for _, given in sent], durable=True, apart=True)
        for (record, given), reply in zip(sent, replies, strict=True):
            outcomes[record.cluster.name] = self._outcome(record, given, reply)
        return outcomes

    def _input(self, commit: Commit) -> dict[str, object]:
        record = commit.record
        given = record.changes()
        if commit.token and record.unannounced:
            given["announced"] = len(record.unannounced)
        if given:
            # A command does not watch the clock, so its time may be from beyond a jump.
            if commit.token:
                record.written_at = max(record.written_at, self._redis.clock.steady())
            given["written"] = milliseconds(record.written_at)
            given["shift"] = round(record.written_shift * 1000)
        given.update(
            # A renewal keeps the revision, so that it does not spoil an operator's edit.
            next_revision=new_id() if given else record.revision,
            cluster=record.cluster.name,
            revision=record.revision,
            fleet=record.fleet_version,
            cooling=record.cooling,
            reports_seen=record.reports.last_number,
            lease_ttl=self._lease_ttl,
            release=commit.release,
            hand_over=commit.hand_over,
        )
        if commit.token:
            given["token"] = commit.token
        if commit.due is not None:
            given["due"] = milliseconds(commit.due)
        if commit.recovered and record.fault:
            given["recovered"] = True
        if commit.notifications:
            given["notifications"] = queued(commit.notifications, self._redis.clock.now())
        if commit.conditions is not None:
            given["conditions"] = encode(commit.conditions) if commit.conditions else ""
        return given

    def _outcome(
        self, record: ClusterRecord, given: dict[str, object], reply: Reply
    ) -> Committed | BrokenRecord:
        if reply.status == "error":
            return BrokenRecord(record.cluster.name, f"cannot be stored: {reply.value}")
        if (outcome := Committed(reply.status)) is Committed.KEPT:
            record.revision = str(given["next_revision"])
            record.fault = None if "recovered" in given else record.fault
            record.mark_stored()
            try:
                record.refresh(reply.value, self._redis.clock.now())
            except Exception as error:
                return BrokenRecord(record.cluster.name, f"cannot be read: {describe_error(error)}")
        return outcome

    def fault(self, name: str) -> Fault | None:
        """Returns why the cluster's last steps failed, if they did, even of a broken record."""
        with suppress(Unavailable, msgspec.DecodeError):
            if stored := self._redis.call("HGET", self._redis.key("cluster", name), "fault"):
                return decode_fault(stored)
        return None

    def set_aside(
        self,
        name: str,
        token: str,
        fault: Fault,
        seconds: float,
        conditions: Sequence[ConditionRow] = (),
    ) -> None:
        """Stores why a step failed, and keeps every worker off the cluster for so long."""
        given = {"cluster": name, "token": token, "fault": encode(fault)}
        given |= {"conditions": encode(conditions)} if conditions else {}
        self._redis.run("set_aside", [given | {"lease_ttl": milliseconds(seconds)}], apart=True)

    def edit(self, name: str, change: Callable[[ClusterRecord], T]) -> T:
        """Changes a cluster without its lease. A worker that holds it must then read it again.

        If a worker gets in between, the next try reserves the cluster, and so cannot lose too.
        """
        for attempt in tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_WriteConflict),
            wait=tenacity.wait_random(0, 0.02),
            stop=tenacity.stop_after_delay(20),
            reraise=True,
        ):
            with attempt:
                lost = attempt.retry_state.attempt_number - 1
                record = self.read(name, min(lost, _LONGEST_RESERVATION))
                result = change(record)
                if isinstance(outcome := self.commit([Commit(record)])[name], BrokenRecord):
                    raise outcome
                if outcome is not Committed.RELEASED:
                    raise _WriteConflict(f"the cluster {name} keeps changing; try again")
        return result
