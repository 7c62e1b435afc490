"""The one checker that every fault test ends with."""

import math
from collections import Counter

from autoscaler.model.actions import Status
from autoscaler.model.alarms import Event
from autoscaler.model.nodes import NodeStatus
from autoscaler.store.encoding import decode_allocation


def violations(store, published, machines, *, lost_writes=False, hidden=()):
    """What is wrong with a deployment that has come to rest. Empty if nothing is.

    `published` holds (cluster, id) for each alarm that the broker confirmed, and `machines` the
    driver's own ledger. With `lost_writes`, only what must hold after Redis lost some is checked.
    `hidden` holds the ids that some listing left out, whose room may have been given to others.
    """
    fleet = store.fleets.read().fleet
    found, used, excused = [], Counter(), Counter()
    for cluster in fleet.clusters:
        record = store.clusters.read(cluster.name)
        history = store.history.of(cluster.name)
        problems = [
            *(f"action {a.id} is {a.code}" for a in history if a.status is Status.PENDING),
            *_machines(record, [m for m in machines if m.get("cluster") == cluster.name]),
            *_claims(store, record),
            *_totals(store, record),
        ]
        if not lost_writes:
            ids = {id_ for name, id_ in published if name == cluster.name}
            problems += [*_alarms(ids, history), *_sizes(record, history)]
        found += [f"{cluster.name}: {problem}" for problem in problems]
        for node in record.nodes.values():
            if node.claim:
                amounts = {(node.host, name): n for name, n in node.claim.usage.items()}
                used.update(amounts)
                excused.update(amounts if node.id in hidden else {})

    if waiting := store.redis.call("HKEYS", store.redis.key("waiting")):
        found.append(f"requests still wait for room: {waiting}")
    for host, use in store.foreign.read().items():
        used.update({(host, name): n for name, n in use.usage.items()})
    if (usage := dict(store.claims.usage())) != used:
        found.append(f"usage is {usage}, and the nodes' claims add up to {dict(used)}")
    if not lost_writes:
        found += [
            f"{host.name} is over-committed on {resource}"
            for host in fleet.hosts
            for resource in host.resources
            if used[host.key, resource] - excused[host.key, resource] > host.capacity(resource)
        ]
    return found


def _alarms(published, history):
    recorded = Counter(action.request.id for action in history if action.request.id)
    yield from (f"alarm {id_} was lost" for id_ in published - recorded.keys())
    yield from (f"alarm {id_} took effect {n} times" for id_, n in recorded.items() if n > 1)
    numbers = sorted(action.number for action in history if action.number)
    if numbers != list(range(1, len(numbers) + 1)):
        yield f"actions are numbered {numbers}"


def _sizes(record, history):
    if (total := sum(action.change for action in history)) != len(record.members):
        yield f"the history adds up to {total} nodes, and there are {len(record.members)}"
    bounds = record.cluster.bounds(1000)
    yield from list(_out_of_bounds(history, bounds)) or _overfilled(history, bounds.high)


def _out_of_bounds(history, bounds):
    for action in history:
        if action.request.id and (change := _net_change(action, history)):
            size = action.size_before + change
            if size > bounds.high if change > 0 else size < bounds.low:
                kind = action.request.action
                yield f"{kind} {action.id} took the size to {size}: {action.reason}"


def _net_change(action, history):
    """A successor whose predecessor vanishes counts as added, and the vanishing as a removal."""
    if action.request.action is not Event.REPLACE or action.change <= 0:
        return action.change
    vanished = (
        each.change
        for each in history
        if each.request.action is Event.VANISH
        and action.received_at <= each.received_at <= (action.finished_at or math.inf)
    )
    # The history names no predecessor, but one that vanished is not among those replaced.
    excused = min(-sum(vanished), action.to_replace - action.replaced)
    return max(action.change - excused, 0)


def _overfilled(history, high):
    """Finds room that two actions both filled, although each stayed within the maximum.

    The running total at an action's end is a lower bound on the size. It leaves out adoptions,
    which obey no maximum, and counts a removal from its arrival, as the history lacks its start.
    It relies on times, so it does not hold across a jump back of the clock.
    """
    changes = [a for a in history if a.change and a.request.action is not Event.ADOPT]
    removals = [(a.received_at, a.change, a) for a in changes if a.change < 0]
    additions = [(a.finished_at or math.inf, a.change, a) for a in changes if a.change > 0]
    size = 0
    for _, change, action in sorted(removals + additions, key=lambda each: each[:2]):
        size += change
        if change > 0 and size > high and action.request.id:
            yield f"{action.request.action} {action.id} took the size to {size} or more"


def _machines(record, machines):
    real = Counter((machine["id"], machine["host"]) for machine in machines)
    recorded = Counter((node.id, node.host and node.host[0]) for node in record.members)
    yield from (f"extra machine {each}" for each in real - recorded)
    yield from (f"node {each} has no machine" for each in recorded - real)
    for node in record.nodes.values():
        if node.status is not NodeStatus.ACTIVE:
            yield f"node {node.name} is still {node.status}"


def _claims(store, record):
    stored = store.redis.call("HGETALL", store.redis.key("claims", record.cluster.name))
    claims = {id_.decode(): claim and decode_allocation(claim) for id_, claim in stored.items()}
    held = {node.id: node.allocation for node in record.nodes.values() if node.allocation}
    for id_ in claims.keys() | held.keys():
        if claims.get(id_) and claims[id_].hold:
            yield f"room is still held for node {id_}"
        elif claims.get(id_) != held.get(id_):
            yield f"node {id_} holds {held.get(id_)}, and the claim is {claims.get(id_)}"


def _totals(store, record):
    """A cluster has totals only once a quota has needed them."""
    stored = store.redis.call("HGETALL", store.redis.key("charged", record.cluster.name))
    totals = Counter({name.decode(): int(amount) for name, amount in stored.items()})
    charges = (node.allocation.quota_use for node in record.nodes.values() if node.allocation)
    if stored and totals != (right := sum(map(Counter, charges), Counter())):
        yield f"its quota counts {dict(totals)}, and the nodes add up to {dict(right)}"
