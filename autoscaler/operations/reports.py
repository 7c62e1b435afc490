"""What is stored, as plain rows that can be printed or served as JSON. Nothing here writes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from autoscaler.alarms.fields import spelling
from autoscaler.config.settings import Settings
from autoscaler.engine import backoff, conditions, pause
from autoscaler.engine.conditions import Condition
from autoscaler.engine.context import StepContext
from autoscaler.engine.operations import context_of
from autoscaler.model.actions import Action, Code, Status
from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import HostKey
from autoscaler.model.nodes import Node
from autoscaler.model.placement import NODES
from autoscaler.model.values import rfc3339
from autoscaler.policies.base import cooling
from autoscaler.store.clusters import BrokenRecord
from autoscaler.store.record import ClusterRecord
from autoscaler.store.store import Store

Row = dict[str, Any]

NO_WORKER = "no worker is alive, so alarms wait in the queue"
NO_FILTER_WORKER = "no filter worker is alive, so new nodes get no host"


def cluster_names(store: Store, only: str | None = None) -> list[str]:
    """All of them, or the one that was asked for, which must exist."""
    names = store.clusters.names()
    if only is not None and only not in names:
        raise BadInput(f"there is no cluster {only!r}; `autoscaler status` lists them")
    return names if only is None else [only]


def pending(record: ClusterRecord) -> int:
    return len(record.actions) + record.inbox_length


def status(store: Store, settings: Settings, cluster: str | None = None) -> list[Row]:
    names, alive = cluster_names(store, cluster), store.services()
    rows: list[Row] = []
    for record in store.clusters.read_all(names):
        if isinstance(record, BrokenRecord):
            unknown = dict.fromkeys(("size", "min_size", "max_size", "pending", "paused"))
            found = condition_rows(unreadable(store, record))
            rows.append(
                {"name": record.cluster, **unknown, "blocked": str(record), "conditions": found}
            )
            continue
        ctx = context_of(store, settings, record)
        rows.append(
            {
                "name": record.cluster.name,
                "size": record.nodes.size,
                "min_size": record.cluster.min_size,
                "max_size": record.cluster.max_size,
                "pending": pending(record),
                "paused": pause.paused(ctx) is not None,
                "blocked": blocked(ctx, alive),
                "conditions": condition_rows(conditions.of(ctx)),
            }
        )
    return rows


def unreadable(store: Store, broken: BrokenRecord) -> list[Condition]:
    return conditions.of_unreadable(str(broken), store.clusters.fault(broken.cluster), store.now())


def condition_rows(found: Iterable[Condition]) -> list[Row]:
    return [each._asdict() | {"since": rfc3339(each.since)} for each in found]


def blocked(ctx: StepContext, alive: Mapping[str, int]) -> str | None:
    """The first thing that would stop an alarm now. `alive` counts the services by kind."""
    if not alive.get("worker"):
        return NO_WORKER
    if ctx.record.fault:
        return ctx.record.fault.message
    if reason := pause.paused(ctx):
        return reason
    if not ctx.listed and (failure := ctx.record.state.listing.failure):
        return f"its machines must be listed before it can scale, and that fails: {failure.message}"
    if reason := backoff.growth_stopped(ctx):
        return reason
    enabled = {policy.name for policy in ctx.record.cluster.policies if policy.enabled}
    cooldowns = [
        f"policy {policy} is {cooling(left).reason}"
        for policy, left in ctx.cooldowns().items()
        if policy in enabled
    ]
    return ", and ".join(cooldowns) or (None if alive.get("filter-worker") else NO_FILTER_WORKER)


def nodes(store: Store, cluster: str | None = None, host: str | None = None) -> list[Row]:
    """`host` is a host's name, or `name/nodename`."""
    names = cluster_names(store, cluster)
    return [
        node_row(record.cluster.name, node, digest)
        for record in (
            [store.clusters.read(cluster)] if cluster else store.clusters.read_many(names)
        )
        for digest in [record.cluster.profile.digest]
        for node in sorted(record.nodes.values(), key=lambda node: (node.created_at, node.name))
        if host is None or node.is_on(host)
    ]


def node_row(cluster: str, node: Node, digest: str) -> Row:
    # Field by field, since a node's options and connection may hold secrets.
    host, nodename = node.host or (None, None)
    return {
        "id": node.id,
        "name": node.name,
        "cluster": cluster,
        "host": host,
        "nodename": nodename,
        "status": node.status.value,
        "address": node.address,
        "created_at": rfc3339(node.created_at),
        "healthy": node.healthy,
        "health": node.health.value,
        "protected": node.protected,
        "outdated": node.profile != digest,
        "error": node.error,
    }


def usage_by_host(store: Store) -> defaultdict[HostKey, dict[str, int]]:
    usage: defaultdict[HostKey, dict[str, int]] = defaultdict(dict)
    for (host, resource), amount in store.claims.usage():
        usage[host][resource] = amount
    return usage


def hosts(store: Store) -> list[Row]:
    # An emptied Redis is an error, and not a fleet without hosts.
    cluster_names(store)
    usage = usage_by_host(store)
    fleet, rows = store.fleets.read().fleet, []
    drained, unreachable = store.hosts.summary()
    for host in fleet.hosts:
        since = unreachable.get(host.name)
        used = dict.fromkeys(host.resources, 0) | usage.get(host.key, {})
        count = used.pop(NODES, 0)
        rows.append(
            {
                "name": host.name,
                "nodename": host.nodename,
                "hypervisor": host.hypervisor,
                "zone": host.zone,
                "enabled": host.enabled and host.key not in drained,
                "drained": host.key in drained,
                "unreachable_since": since and rfc3339(since),
                "nodes": count,
                "capacity": {resource: host.capacity(resource) for resource in used},
                "used": used,
            }
        )
    return rows


def history(store: Store, cluster: str, status: str | None = None) -> list[Row]:
    cluster_names(store, cluster)
    return [each.summary() for each in store.history.of(cluster) if status in (None, each.status)]


def cooldowns(store: Store) -> list[Row]:
    rows = []
    for record in store.clusters.read_many(cluster_names(store)):
        cluster = record.cluster.name
        for policy, end in record.cooldowns.items():
            left = None if math.isinf(end) else max(math.ceil(end - store.now()), 1)
            if (since := store.cooldown_since(cluster, policy)) is not None:
                names = {"cluster": cluster, "policy": policy}
                key = store.cooldown_key(cluster, policy)
                rows.append({**names, "since": since, "seconds_left": left, "key": key})
    return rows


def explain(store: Store, settings: Settings, wanted: str) -> Row:
    """Finds an action by its id, or by that of its message while that is remembered."""
    names, wanted = cluster_names(store), spelling(wanted, 300)
    action = store.history.find(wanted, names)
    for name in names if action is None else ():
        if action_id := store.inbox.action_id(name, wanted):
            action = store.history.find(action_id, [name])
            break
    if action is None:
        raise BadInput(f"there is no action {wanted!r}; `autoscaler history CLUSTER` lists them")
    waits = action.status is Status.PENDING
    held_by = status(store, settings, action.request.cluster)[0]["blocked"] if waits else None
    return details(store, action) | {"blocked": held_by}


def details(store: Store, action: Action) -> Row:
    """An action's summary, and all that led to it. Its plan stays out: it holds the options."""
    alarm, asdict = action.request.as_alarm(), msgspec.structs.asdict
    asked = "state", "value", "count", "size", "policy", "reason", "force", "automatic"
    cooldown = None
    if action.code is Code.COOLDOWN and action.verdicts:
        # The first rejection ends an action, so it is the last verdict.
        policy = action.verdicts[-1].policy
        cooldown = {
            "policy": policy,
            "key": store.cooldown_key(alarm.cluster, policy),
            "running": store.cooldown_since(alarm.cluster, policy) is not None,
        }
    return action.summary() | {
        "message": {
            "message_id": alarm.id,
            "alarm": alarm.name,
            **{name: getattr(alarm, name) for name in asked},
            "nodes": list(alarm.nodes),
            "host": alarm.host,
            "outdated": alarm.outdated,
            "delete_first": alarm.delete_first,
            "time": rfc3339(alarm.time),
        },
        "verdicts": [asdict(verdict) for verdict in action.verdicts],
        "cooldown": cooldown,
        "placements": [[asdict(stage) for stage in stages] for stages in action.placements],
        "attempts": [asdict(attempt) for attempt in action.attempts],
        "attempts_omitted": action.attempts_omitted,
    }
