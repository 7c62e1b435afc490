"""Keeps a summary of each cluster and host between requests, so that polling costs little."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from autoscaler.engine import backoff, conditions, pause
from autoscaler.engine.context import StepContext
from autoscaler.model.actions import Arrival, Code
from autoscaler.model.errors import Unavailable
from autoscaler.model.fleet import HostKey
from autoscaler.model.lifecycle import Goal
from autoscaler.operations.base import Context, Row
from autoscaler.operations.clusters import condition_rows, pending, sharing_fields, unreadable
from autoscaler.operations.footprint import Footprint, footprint
from autoscaler.operations.forecast_plans import present_plans
from autoscaler.operations.host_table import HostTable
from autoscaler.operations.rollout_status import rollout_row
from autoscaler.store.clusters import BrokenRecord
from autoscaler.store.record import ClusterRecord
from autoscaler.store.store import Store

T = TypeVar("T")

# A reading is kept for so many times as long as it took, up to a limit in seconds.
_KEPT_FOR, _LONGEST_KEPT = 10, 5
# Time alone can change a summary. So this share of all time goes to clusters that have not changed,
# the longest unread first, however many callers there are. None stays unread for `_OLDEST` seconds.
_SPARE_SHARE, _MOST_SPARE_SECONDS, _OLDEST = 0.02, 0.2, 60
# So many are read in any case, which keeps a small deployment exact.
_LEAST_SPARE = 10
_LONGEST_WAIT = 8


class Summary(NamedTuple):
    row: Row
    # The same for a caller with a project.
    project_row: Row
    readable: bool
    hosts: Counter[HostKey]
    version: object
    read_at: float
    footprint: Footprint | None = None

    def shown_to(self, context: Context) -> Row:
        return self.row if context.caller.project is None else self.project_row


class _Cached(Generic[T]):
    """Holds the result of a costly reading, which callers at one time share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._until = self.started = -math.inf

    def get(self, read: Callable[[], T]) -> T:
        if not self._lock.acquire(timeout=_LONGEST_WAIT):
            raise Unavailable("Redis could not be read in time")
        try:
            if (started := time.monotonic()) > self._until:
                self._found, self.started = read(), started
                ended = time.monotonic()
                self._until = ended + min(_KEPT_FOR * (ended - started), _LONGEST_KEPT)
            return self._found
        finally:
            self._lock.release()

    def expire(self) -> None:
        self._until = -math.inf


class Summaries:
    """Rereads only the clusters that have changed, and follows the log of hosts' usage."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, Summary] = {}
        self._table = HostTable((), ())
        # The table's inventory, and how far it has followed the log of usage.
        self._inventory: str | None = None
        self._cursor: str | None = None
        self._clusters = _Cached[dict[str, Summary]]()
        self._hosts = _Cached[HostTable]()

    @property
    def age(self) -> float:
        return time.monotonic() - self._clusters.started

    def clusters(self, context: Context) -> dict[str, Summary]:
        """Returns by name those that the caller may see."""
        names = context.cluster_names()
        known = self.every_cluster(context)
        return {name: known[name] for name in names if name in known}

    def every_cluster(self, context: Context) -> dict[str, Summary]:
        """Returns those of all projects, for sums in which no name shows."""
        return self._clusters.get(lambda: self._read_clusters(context))

    def hosts(self) -> HostTable:
        return self._hosts.get(self._read_hosts)

    def expire(self) -> None:
        """Lets the next caller see what this process has just changed."""
        self._clusters.expire()
        self._hosts.expire()

    def _read_clusters(self, context: Context) -> dict[str, Summary]:
        clusters, now = self._store.clusters, time.monotonic()
        names = clusters.names()
        versions = dict(zip(names, clusters.versions(names), strict=True))
        known = {
            name: each
            for name, each in self._known.items()
            if each.version == versions.get(name) and now - each.read_at < _OLDEST
        }
        spare = sorted(known, key=lambda name: known[name].read_at)

        def read(wanted: list[str]) -> Iterator[tuple[str, Summary]]:
            for record in clusters.read_all(wanted):
                name = record.cluster if isinstance(record, BrokenRecord) else record.cluster.name
                yield name, summarize(context, record)._replace(version=versions[name], read_at=now)

        known.update(read([name for name in names if name not in known]))
        allowed = min(_SPARE_SHARE * (now - self._clusters.started), _MOST_SPARE_SECONDS)
        deadline = time.monotonic() + allowed
        for count, (name, summary) in enumerate(read(spare), start=1):
            known[name] = summary
            if count >= _LEAST_SPARE and time.monotonic() > deadline:
                break
        self._known = known
        return known

    def _read_hosts(self) -> HostTable:
        store = self._store
        # Before the usage itself is read, so that the next snapshot repeats what changes meanwhile.
        snapshot = store.claims.snapshot(self._cursor)
        if snapshot.inventory != self._inventory:
            hosts = store.fleets.inventory(snapshot.inventory).hosts
            self._table = HostTable(hosts, store.claims.usage())
        elif snapshot.usage is not None:
            self._table.update(snapshot.usage)
        elif (usage := list(store.claims.usage())) or self._table.usage:
            self._table = HostTable(self._table.hosts.values(), usage)
        self._inventory, self._cursor = snapshot.inventory, snapshot.cursor
        return self._table


summaries_of = lru_cache(1)(Summaries)


def summarize(context: Context, record: ClusterRecord | BrokenRecord) -> Summary:
    if isinstance(record, BrokenRecord):
        found = condition_rows(unreadable(context.store, record))
        row: Row = {"name": record.cluster, "conditions": found}
        return Summary(row, row, False, Counter(), None, 0)
    ctx = context.inspect(record)
    ctx.shows_other_projects = False
    row = project_row = _row(ctx)
    if record.state.listing.foreign:
        ctx.shows_other_projects = True
        row = _row(ctx)
    return Summary(row, project_row, True, record.nodes.hosts, None, 0, footprint(ctx))


def _row(ctx: StepContext) -> Row:
    record, bounds = ctx.record, ctx.bounds()
    # A held alarm waits on purpose.
    undecided: list[Arrival] = [
        *(each for each in ctx.queued() if each.code is not Code.HELD),
        *record.arrivals,
    ]
    oldest = min((action.received_at for action in undecided), default=ctx.now)
    ends = {each.name: record.cooldowns.get(each.name, 0) for each in record.cluster.policies}
    unhealthy = sum(
        not node.healthy for node in record.nodes.notable.values() if node.goal is Goal.SERVING
    )
    return {
        "name": record.cluster.name,
        "project_id": record.cluster.project_id,
        "revision": record.revision,
        "size": record.nodes.size,
        "min_size": bounds.low,
        "max_size": bounds.high,
        **sharing_fields(record),
        "unhealthy": unhealthy,
        "pending": pending(record),
        "backlog_age": max(ctx.now - oldest, 0),
        "paused": pause.paused(ctx),
        "backing_off": backoff.growth_stopped(ctx) is not None,
        "conditions": condition_rows(conditions.of(ctx)),
        "rollout": rollout_row(ctx),
        "forecasts": {
            plan.name: {"expected": plan.expected, "planned": plan.planned}
            for plan in present_plans(ctx)
        },
        "cooldown_ends": {name: None if math.isinf(end) else end for name, end in ends.items()},
    }


def nodes_on(keys: Collection[HostKey], clusters: Iterable[Summary]) -> Counter[HostKey]:
    """Counts these clusters' nodes on each of these hosts that has any."""
    wanted, found = set(keys), Counter[HostKey]()
    for each in clusters if wanted else ():
        for key in each.hosts.keys() & wanted:
            found[key] += each.hosts[key]
    return found
