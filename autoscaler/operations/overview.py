"""Sums up the deployment for the console and for /metrics."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta

from autoscaler.model.access import Right
from autoscaler.model.errors import NotFound
from autoscaler.model.fleet import HostKey, host_label
from autoscaler.model.values import rfc3339
from autoscaler.operations.base import Context, Query, Row
from autoscaler.operations.clusters import blocked
from autoscaler.operations.host_table import HostTable, foreign_rows, host_row
from autoscaler.operations.nodes import ListNodes
from autoscaler.operations.rollout_status import rollback_default
from autoscaler.operations.summaries import nodes_on, summaries_of, summarize
from autoscaler.store.clusters import BrokenRecord
from autoscaler.store.host_index import possible_names
from autoscaler.store.inbox import Fate

# How many troubled hosts of each kind the overview names.
_NAMED = 10


class GetOverview(Query[Row], frozen=True):
    """Returns the services and a summary of each cluster. It may change with the console."""

    command, right = "overview", Right.READ

    def execute(self, context: Context) -> Row:
        store, caller, summaries = context.store, context.caller, summaries_of(context.store)
        found = summaries.clusters(context).values()
        alive, (drained, away) = store.services(), store.hosts.summary()
        left = nodes_on(drained, found)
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
            "notifications": {
                name: store.outbox(name).status().waiting
                for name in (context.settings.receivers if whole else ())
            },
            "unreachable_count": len(away),
            "unreachable": [
                {"host": name, "unreachable_since": rfc3339(away[name])}
                for name in heapq.nsmallest(_NAMED, away, key=lambda name: (away[name], name))
            ],
            "drained_count": len(left),
            "drained": [{"host": host_label(k), "nodes": left[k]} for k in sorted(left)[:_NAMED]],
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
            ctx = context.inspect(record)
            return {
                "cluster": row,
                "readable": True,
                "blocked": blocked(ctx, store.services()),
                "rollback": ctx.enabled_policies.rollout_rules
                and {"target": record.revisions.target, "to": rollback_default(ctx)},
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
    # The fullest come first. Otherwise they are in the order of their names.
    fullest: bool = False
    offset: Annotated[int, Meta(ge=0)] = 0
    limit: Annotated[int, Meta(ge=0, le=1000)] = 50
    # Only this one, as NAME or NAME/NODENAME, and its nodes.
    host: str | None = None

    def execute(self, context: Context) -> Row:
        context.require_fleet()
        table, states = summaries_of(context.store).hosts(), context.store.hosts.summary()
        drained = [key for key in states.drained if key in table.hosts]
        troubled = {key for name in states.unreachable for key in table.by_name.get(name, ())}
        troubled.update(_node_counts(context, table, drained))
        matching = self._matching(table, troubled)
        shown = self._page(table, matching, troubled)
        counts = _node_counts(context, table, shown)
        foreign = context.store.foreign.of(shown)
        return _totals(table, drained) | {
            "troubled": len(troubled),
            "matching": len(matching),
            "hosts": [
                host_row(table.hosts[key], table.usage.get(key, {}), states)
                | {"nodes": counts[key], "foreign": foreign_rows(context.caller, foreign.get(key))}
                for key in shown
            ],
            "nodes": self._nodes(context, matching) if self.host is not None else None,
        }

    def _matching(self, table: HostTable, troubled: set[HostKey]) -> list[HostKey]:
        if (host := self.host) is not None:
            keys = (key for name in possible_names(host) for key in table.by_name.get(name, ()))
            if found := [key for key in keys if host in (key[0], host_label(key))]:
                return found
            raise NotFound(f"there is no host {host!r}; `autoscaler hosts` lists them")
        wanted = self.search.casefold()
        if self.troubled:
            return sorted(key for key in troubled if wanted in table.texts[key])
        if not wanted:
            return list(table.hosts)
        return [key for key, text in table.texts.items() if wanted in text]

    def _page(self, table: HostTable, keys: list[HostKey], first: set[HostKey]) -> list[HostKey]:
        if not self.limit:
            return []
        end = min(self.offset + self.limit, len(keys))
        ahead = sorted(first.intersection(keys)) if first else []
        leading = (
            heapq.nlargest(end, keys, key=table.shares.__getitem__) if self.fullest else keys[:end]
        )
        return [*ahead, *(key for key in leading if key not in first)][self.offset : end]

    def _nodes(self, context: Context, keys: list[HostKey]) -> list[Row]:
        clusters = summaries_of(context.store).clusters(context)
        there = (name for name, each in clusters.items() if any(key in each.hosts for key in keys))
        return [row for name in there for row in ListNodes(name, self.host).execute(context)]


def _totals(table: HostTable, drained: Iterable[HostKey]) -> Row:
    enabled, capacity, used = table.enabled, table.capacity.copy(), table.used.copy()
    held = table.held.copy()
    for key in drained:
        if (host := table.hosts[key]).enabled:
            enabled -= 1
            capacity.subtract({each: host.capacity(each) for each in host.resources})
            used.subtract(table.used_on(key))
            held.subtract(table.held_on(key))
    resources = sorted({*capacity, *+used})
    return {
        "enabled": enabled,
        "disabled": len(table.hosts) - enabled,
        "capacity": {each: capacity[each] for each in resources},
        "used": {each: used[each] for each in resources},
        "held": {each: held[each] for each in resources},
    }


def _node_counts(context: Context, table: HostTable, keys: list[HostKey]) -> Counter[HostKey]:
    """Counts the nodes that the caller may see on these hosts, and leaves out those with none."""
    if context.caller.project is None or not keys:
        return +Counter({key: table.nodes_on(key) for key in keys})
    return nodes_on(keys, summaries_of(context.store).clusters(context).values())
