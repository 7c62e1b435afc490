"""Which nodes a scale-in removes: the zone first, then the node within it."""

from collections import Counter

from autoscaler.engine.work import Work
from autoscaler.model.nodes import Node
from autoscaler.model.placement import ANYWHERE, Spread


def victims(work: Work, count: int, spread: Spread) -> list[tuple[Node, str]]:
    """Up to `count` nodes, each with why it goes."""
    hosts, members = work.hosts, work.draft.members
    host_of = {node.id: hosts.get(node.host) if node.host else None for node in members}
    zone_of = {id_: host.zone if host and spread.zones else None for id_, host in host_of.items()}
    in_zone, on_host = Counter(zone_of.values()), Counter(node.host for node in members)

    def urgency(node: Node) -> tuple[int, str]:
        if node.missing_since is not None:
            # Taking another would cost the cluster two.
            return -1, "the last listing lacked it"
        if not node.healthy:
            return 0, "it is unhealthy"
        if (host := host_of[node.id]) and not host.enabled:
            return 1, "its host is disabled"
        return 2, "it is the newest"

    def rank(node: Node) -> tuple[float, int, int]:
        zone = zone_of[node.id]
        return -spread.load(zone, in_zone[zone]), urgent[node.id], spread.pull * on_host[node.host]

    urgent = {node.id: urgency(node)[0] for node in members}
    left = sorted(members, key=lambda node: (urgent[node.id], -node.created_at, node.name))
    chosen: list[tuple[Node, str]] = []
    while left and len(chosen) < count:
        # Only zones and affinity make one choice depend on the last.
        node = left[0] if spread == ANYWHERE else min(left, key=rank)
        why = urgency(node)[1]
        if spread.pull:
            why += f" of those that {spread.affinity} can best spare"
        if spread.zones:
            why = f"the zone {zone_of[node.id]} is furthest over its share; there, {why}"
        chosen.append((node, why))
        left.remove(node)
        in_zone[zone_of[node.id]] -= 1
        on_host[node.host] -= 1
    return chosen
