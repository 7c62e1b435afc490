"""Sums up the deployment for the status page and for /metrics."""

import heapq
import math
from collections import Counter
from functools import lru_cache
from itertools import groupby, islice

from autoscaler.engine import backoff, conditions, pause
from autoscaler.engine.context import StepContext
from autoscaler.model.actions import Action, Code
from autoscaler.model.fleet import Host, HostKey, host_label
from autoscaler.model.placement import NODES
from autoscaler.model.requests import Sample
from autoscaler.model.values import rfc3339
from autoscaler.operations.actions import details
from autoscaler.operations.base import Context, Query, Row
from autoscaler.operations.clusters import condition_rows, pending, unreadable
from autoscaler.store.clusters import BrokenRecord
from autoscaler.store.inbox import Fate
from autoscaler.store.record import ClusterRecord
from autoscaler.store.store import Store

_ACTIONS, _ATTEMPTS, _FULLEST, _BANDS, _UNREACHABLE = 12, 10, 5, 10, 10


class GetOverview(Query[Row], frozen=True):
    def execute(self, context: Context) -> Row:
        store = context.store
        records = list(store.clusters.read_all(context.cluster_names()))
        alive, counts = store.services(), store.inbox.counts()
        away = store.hosts.summary().unreachable
        return {
            "namespace": context.settings.namespace,
            "time": store.now(),
            "services": {kind: alive[kind] for kind in ("worker", "filter-worker")},
            "dropped": {fate.value: counts.get(fate, 0) for fate in Fate},
            "dead_letters": store.inbox.dead_letter_count(),
            "unreachable_count": len(away),
            "unreachable": [
                {"host": name, "unreachable_since": rfc3339(away[name])}
                for name in heapq.nsmallest(_UNREACHABLE, away, key=lambda name: (away[name], name))
            ],
            "clusters": [
                _cluster(context.inspect(record))
                for record in records
                if isinstance(record, ClusterRecord)
            ],
            "unreadable": [
                {
                    "name": each.cluster,
                    "conditions": condition_rows(unreadable(store, each)),
                }
                for each in records
                if isinstance(each, BrokenRecord)
            ],
        }


def _cluster(ctx: StepContext) -> Row:
    record, view = ctx.record, ctx.view()
    # A held alarm waits on purpose.
    undecided: list[Action | Sample] = [
        *(each for each in ctx.queued() if each.code is not Code.HELD),
        *record.arrivals,
    ]
    oldest = min((action.received_at for action in undecided), default=ctx.now)
    ends = {each.name: record.cooldowns.get(each.name, 0) for each in record.cluster.policies}
    unhealthy = sum(node.healthy is False for node in record.members)
    found = conditions.of(ctx)
    return {
        "name": record.cluster.name,
        "revision": record.revision,
        "size": record.nodes.size,
        "min_size": view.bounds.low,
        "max_size": view.bounds.high,
        "unhealthy": unhealthy,
        "pending": pending(record),
        "backlog_age": max(ctx.now - oldest, 0),
        "paused": pause.paused(ctx),
        "backing_off": backoff.growth_stopped(ctx) is not None,
        "troubles": [each.message for each in found],
        "conditions": condition_rows(found),
        "cooldown_ends": {name: None if math.isinf(end) else end for name, end in ends.items()},
    }


class GetTimeline(Query[Row], frozen=True):
    """Returns a cluster's changes of size, oldest first, and its last actions without repeats."""

    cluster: str

    def execute(self, context: Context) -> Row:
        context.cluster_names(self.cluster)
        store = context.store
        history, changes, time = store.history.of(self.cluster), [], math.inf
        for action in history:
            if action.change and (before := action.size_before) is not None:
                # Actions overlap, and a later one may end first.
                time = min(time, action.finished_at or action.received_at)
                changes.append((time, before, before + action.change))
        runs = (list(run) for _, run in islice(groupby(history, _gist), _ACTIONS))
        actions: list[Row] = [{**details(store, run[0]), "times": len(run)} for run in runs]
        for row in actions:
            attempts = sorted(row["attempts"], key=lambda attempt: not attempt["error"])
            row.update(attempts=attempts[:_ATTEMPTS], attempt_count=len(attempts))
        return {"changes": changes[::-1], "actions": actions}


def _gist(action: Action) -> object:
    alone = action.code is Code.OK or action.had_effect or action.plan
    return action.id if alone else (action.request.action, action.request.name, action.code)


class GetHostOverview(Query[Row], frozen=True):
    """Sums over the enabled hosts. A host is as full as its scarcest resource."""

    def execute(self, context: Context) -> Row:
        store = context.store
        enabled, disabled, capacity = _inventory(
            store, store.claims.snapshot(None).inventory, frozenset(store.hosts.summary().drained)
        )
        used: Counter[str] = Counter()
        shares: dict[HostKey, tuple[float, str]] = {}
        for (key, resource), amount in store.claims.usage():
            if key in enabled and resource != NODES and amount:
                used[resource] += amount
                share = amount / max(enabled[key].capacity(resource), 1), resource
                shares[key] = max(share, shares.get(key, share))
        bands = Counter(min(int(share * _BANDS), _BANDS - 1) for share, _ in shares.values())
        bands[0] += len(enabled) - len(shares)
        fullest = heapq.nlargest(_FULLEST, shares.items(), key=lambda each: each[1])
        return {
            "enabled": len(enabled),
            "disabled": disabled,
            "capacity": dict(sorted(capacity.items())),
            "used": {resource: used[resource] for resource in capacity},
            "bands": [bands[band] for band in range(_BANDS)],
            "fullest": [
                {"host": host_label(key), "share": share, "resource": resource}
                for key, (share, resource) in fullest
            ],
        }


@lru_cache(1)
def _inventory(
    store: Store, name: str, drained: frozenset[HostKey]
) -> tuple[dict[HostKey, Host], int, Counter[str]]:
    every = store.fleets.inventory(name).hosts
    enabled = {host.key: host for host in every if host.enabled and host.key not in drained}
    capacity: Counter[str] = Counter()
    for host in enabled.values():
        for resource in host.resources:
            capacity[resource] += host.capacity(resource)
    return enabled, len(every) - len(enabled), capacity
