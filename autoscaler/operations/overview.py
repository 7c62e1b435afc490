"""Sums up the deployment for the console and for /metrics."""

import heapq
import math
from collections import Counter
from typing import Annotated

from msgspec import Meta

from autoscaler.model.access import Right
from autoscaler.model.errors import NotFound
from autoscaler.model.fleet import HostKey, host_label
from autoscaler.model.values import rfc3339
from autoscaler.operations.base import Context, Query, Row
from autoscaler.operations.clusters import blocked
from autoscaler.operations.nodes import ListNodes
from autoscaler.operations.summaries import is_troubled, summaries_of, summarize
from autoscaler.store.clusters import BrokenRecord
from autoscaler.store.inbox import Fate

_UNREACHABLE = 10


class GetOverview(Query[Row], frozen=True):
    """Returns the services and a summary of each cluster. It may change with the console."""

    command, right = "overview", Right.READ

    def execute(self, context: Context) -> Row:
        store, caller, summaries = context.store, context.caller, summaries_of(context.store)
        found = summaries.clusters(context).values()
        alive, away = store.services(), store.hosts.summary().unreachable
        whole = caller.project is None
        counts = store.inbox.counts()
        return {
            "namespace": context.settings.namespace,
            "time": store.now(),
            "age": summaries.age,
            "caller": {
                "actor": caller.actor,
                "role": None if caller.shared else caller.role,
                "project": caller.project,
                "rights": [r for r in Right if caller.may(r)] if not caller.shared else ["read"],
            },
            "services": {kind: alive[kind] for kind in ("worker", "filter-worker")},
            "dropped": {fate.value: counts.get(fate, 0) for fate in Fate} if whole else None,
            "dead_letters": store.inbox.dead_letter_count() if whole else None,
            "unreachable_count": len(away),
            "unreachable": [
                {"host": name, "unreachable_since": rfc3339(away[name])}
                for name in heapq.nsmallest(_UNREACHABLE, away, key=lambda name: (away[name], name))
            ],
            "clusters": [each.shown_to(context) for each in found if each.readable],
            "unreadable": [each.shown_to(context) for each in found if not each.readable],
        }


class GetTimeline(Query[Row], frozen=True):
    """Returns a cluster's summary, and its changes of size. It may change with the console."""

    command, right = "overview", Right.READ
    cluster: str

    def execute(self, context: Context) -> Row:
        store, names = context.store, context.cluster_names(self.cluster)
        for record in store.clusters.read_all(names):
            row = summarize(context, record).shown_to(context)
            if isinstance(record, BrokenRecord):
                return {"cluster": row, "readable": False, "blocked": str(record), "changes": []}
            return {
                "cluster": row,
                "readable": True,
                "blocked": blocked(context.inspect(record), store.services()),
                "changes": self._changes(context),
            }
        raise NotFound(f"the cluster {self.cluster} has just been removed")

    def _changes(self, context: Context) -> list[tuple[float, int, int]]:
        """Returns the time of each, and the size before and after, oldest first."""
        changes, time = [], math.inf
        for action in context.store.history.of(self.cluster):
            if action.change and (before := action.size_before) is not None:
                # Actions overlap, and a later one may end first.
                time = min(time, action.finished_at or action.received_at)
                changes.append((time, before, before + action.change))
        return changes[::-1]


class GetHostOverview(Query[Row], frozen=True):
    """Sums up the enabled hosts, and lists some, troubled first. It may change with the console."""

    command, right = "overview", Right.READ
    # A part of the name, zone or hypervisor.
    search: str = ""
    # Only those that are unreachable, or drained and not empty.
    troubled: bool = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0, le=1000)] = 50
    # Only this one, as NAME or NAME/NODENAME, and its nodes.
    host: str | None = None

    def execute(self, context: Context) -> Row:
        context.cluster_names()
        every = summaries_of(context.store).hosts()
        enabled = [row for row in every if row["enabled"]]
        capacity, used = Counter[str](), Counter[str]()
        for row in enabled:
            capacity.update(row["capacity"])
            used.update(row["used"])
        matching = list(filter(self._matches, every))
        if self.host is not None and not matching:
            raise NotFound(f"there is no host {self.host!r}; `autoscaler hosts` lists them")
        shown = matching[self.offset : self.offset + self.limit]
        return {
            "enabled": len(enabled),
            "disabled": len(every) - len(enabled),
            "troubled": sum(map(is_troubled, every)),
            "capacity": dict(sorted(capacity.items())),
            "used": {resource: used[resource] for resource in capacity},
            "matching": len(matching),
            "hosts": _with_own_nodes(context, shown),
            "nodes": self._nodes(context, matching) if self.host is not None else None,
        }

    def _matches(self, row: Row) -> bool:
        label = host_label(_key(row))
        if self.host is not None:
            return self.host in (row["name"], label)
        words = f"{label} {row['zone'] or ''} {row['hypervisor']}".casefold()
        return self.search.casefold() in words and (is_troubled(row) or not self.troubled)

    def _nodes(self, context: Context, hosts: list[Row]) -> list[Row]:
        keys, clusters = set(map(_key, hosts)), summaries_of(context.store).clusters(context)
        there = (name for name, each in clusters.items() if not keys.isdisjoint(each.hosts))
        return [row for name in there for row in ListNodes(name, self.host).execute(context)]


def _key(host: Row) -> HostKey:
    return host["name"], host["nodename"]


def _with_own_nodes(context: Context, hosts: list[Row]) -> list[Row]:
    if context.caller.project is None or not hosts:
        return hosts
    own = Counter[HostKey]()
    for each in summaries_of(context.store).clusters(context).values():
        own.update(each.hosts)
    return [row | {"nodes": own[_key(row)]} for row in hosts]
