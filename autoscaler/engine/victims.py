"""Which nodes leave: those that an alarm names, or else the zone first and the node within it."""

from collections import Counter

from autoscaler.engine.work import Work
from autoscaler.model.actions import Terms
from autoscaler.model.alarms import Alarm
from autoscaler.model.nodes import Node
from autoscaler.model.placement import ANYWHERE


def named(work: Work, alarm: Alarm) -> list[Node]:
    """The members that an alarm picks by id or name, by host, or for being outdated."""
    digest = work.draft.cluster.profile.digest
    return [
        node
        for node in sorted(work.draft.members, key=lambda node: node.created_at)
        if node.id in alarm.nodes
        or node.name in alarm.nodes
        or (alarm.host is not None and node.is_on(alarm.host))
        or (alarm.outdated and node.profile != digest)
    ]


def victims(work: Work, alarm: Alarm, count: int, terms: Terms) -> list[tuple[Node, str]]:
    """Up to `count` nodes for a scale-in, each with why it goes. None is protected."""
    if alarm.nodes:
        return [(node, "it was named") for node in named(work, alarm) if not node.protected][:count]

    hosts, members, spread = work.hosts, work.draft.members, terms.spread
    host_of = {node.id: hosts.get(node.host) if node.host else None for node in members}
    zone_of = {id_: host.zone if host and spread.zones else None for id_, host in host_of.items()}
    in_zone, on_host = Counter(zone_of.values()), Counter(node.host for node in members)
    digest = work.draft.cluster.profile.digest

    def urgency(node: Node) -> tuple[int, str]:
        if node.missing_since is not None:
            # Taking another would cost the cluster two.
            return 0, "the last listing lacked it"
        if not node.healthy:
            return 1, "it is unhealthy"
        if (host := host_of[node.id]) and not host.enabled:
            return 2, "its host is disabled"
        if node.profile != digest:
            return 3, "it is outdated"
        return 4, terms.order_reason or "it is the newest"

    def rank(node: Node) -> tuple[bool, float, int, int]:
        zone, crowding = zone_of[node.id], spread.pull * on_host[node.host]
        return urgent[node.id] > 0, -spread.load(zone, in_zone[zone]), urgent[node.id], crowding

    urgent = {node.id: urgency(node)[0] for node in members}
    place = {id_: position for position, id_ in enumerate(terms.order)}
    left = sorted(
        (node for node in members if not node.protected and node.id not in terms.spared),
        key=lambda node: (urgent[node.id], place.get(node.id, len(place)), -node.created_at),
    )
    chosen: list[tuple[Node, str]] = []
    while left and len(chosen) < count:
        # Only zones and affinity make one choice depend on the last.
        node = left[0] if spread == ANYWHERE else min(left, key=rank)
        why = urgency(node)[1]
        if spread.pull:
            why += f" of those that {spread.affinity} can best spare"
        if spread.zones and urgent[node.id]:
            why = f"the zone {zone_of[node.id]} is furthest over its share; there, {why}"
        chosen.append((node, why))
        left.remove(node)
        in_zone[zone_of[node.id]] -= 1
        on_host[node.host] -= 1
    return chosen
