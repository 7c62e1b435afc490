"""What is stored, as plain rows that can be printed or served as JSON. Nothing here writes."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from autoscaler.alarms.fields import spelling
from autoscaler.config.settings import Settings
from autoscaler.engine import brakes, reconciling
from autoscaler.engine.work import Work, host_cache
from autoscaler.model.actions import Action, Code, Status
from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import HostKey, host_label
from autoscaler.model.nodes import Node
from autoscaler.model.placement import NODES
from autoscaler.model.values import rfc3339
from autoscaler.policies.base import cooling
from autoscaler.store.draft import Draft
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


def work_on(store: Store, settings: Settings, draft: Draft) -> Work:
    return Work(draft, store.now(), settings, host_cache(store))


def pending(draft: Draft) -> int:
    return len(draft.actions) + draft.inbox_length


def status(store: Store, settings: Settings, cluster: str | None = None) -> list[Row]:
    names, alive = cluster_names(store, cluster), store.services()
    works = (work_on(store, settings, draft) for draft in store.clusters.read_many(names))
    return [
        {
            "name": work.draft.cluster.name,
            "size": len(work.draft.members),
            "min_size": work.draft.cluster.min_size,
            "max_size": work.draft.cluster.max_size,
            "pending": pending(work.draft),
            "paused": brakes.paused(work) is not None,
            "blocked": blocked(work, alive),
        }
        for work in works
    ]


def blocked(work: Work, alive: Mapping[str, int]) -> str | None:
    """The first thing that would stop an alarm now. `alive` counts the services by kind."""
    if not alive.get("worker"):
        return NO_WORKER
    if reason := brakes.paused(work):
        return reason
    if not reconciling.listed(work) and (error := work.draft.state.list_error):
        return f"its machines must be listed before it can scale, and that fails: {error}"
    if reason := brakes.growth_stopped(work):
        return reason
    enabled = {policy.name for policy in work.draft.cluster.policies if policy.enabled}
    cooldowns = [
        f"policy {policy} is {cooling(left).reason}"
        for policy, left in work.cooldowns().items()
        if policy in enabled
    ]
    return ", and ".join(cooldowns) or (None if alive.get("filter-worker") else NO_FILTER_WORKER)


def nodes(store: Store, cluster: str | None = None, host: str | None = None) -> list[Row]:
    """`host` is a host's name, or `name/nodename`."""
    return [
        node_row(draft.cluster.name, node, digest)
        for draft in store.clusters.read_many(cluster_names(store, cluster))
        for digest in [draft.cluster.profile.digest]
        for node in sorted(draft.nodes.values(), key=lambda node: (node.created_at, node.name))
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
    drained = set(fleet.drained)
    for host in fleet.hosts_in_effect():
        used = dict.fromkeys(host.resources, 0) | usage.get(host.key, {})
        count = used.pop(NODES, 0)
        rows.append(
            {
                "name": host.name,
                "nodename": host.nodename,
                "hypervisor": host.hypervisor,
                "zone": host.zone,
                "enabled": host.enabled,
                "drained": bool(drained & {host.name, host_label(host.key)}),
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
    for draft in store.clusters.read_many(cluster_names(store)):
        cluster = draft.cluster.name
        for policy, end in draft.cooldowns.items():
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
    held_by = status(store, settings, action.alarm.cluster)[0]["blocked"] if waits else None
    return details(store, action) | {"blocked": held_by}


def details(store: Store, action: Action) -> Row:
    """An action's summary, and all that led to it. Its plan stays out: it holds the options."""
    alarm, asdict = action.alarm, msgspec.structs.asdict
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
            "time": rfc3339(alarm.time),
        },
        "verdicts": [asdict(verdict) for verdict in action.verdicts],
        "cooldown": cooldown,
        "placements": [[asdict(stage) for stage in stages] for stages in action.placements],
        "attempts": [asdict(attempt) for attempt in action.attempts],
    }
