"""Routes an alarm that names no cluster by the fleet's alarm rules."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.alarms.arrival import Arrival
from autoscaler.model.alarms import Event
from autoscaler.model.fleet import AlarmRule


class Routes:
    def __init__(self, rules: Mapping[str, Sequence[AlarmRule]]) -> None:
        """Indexes `rules`, which must have every cluster, even one that has no rule."""
        self._clusters = frozenset(rules)
        self._by_name: dict[str | None, list[tuple[str, int, AlarmRule]]] = {}
        for cluster, own in rules.items():
            for rank, rule in enumerate(own):
                self._by_name.setdefault(rule.name.strip(), []).append((cluster, rank, rule))

    def fault(self, arrival: Arrival) -> str | None:
        """Returns why an arrival must become a dead letter, if it must."""
        cluster = arrival.alarm.cluster
        if cluster and cluster not in self._clusters:
            return f"there is no cluster {cluster!r}"
        return arrival.fault

    def follow(self, arrival: Arrival) -> list[Arrival]:
        """Returns a copy for each cluster that has a rule for it, or else the arrival itself."""
        alarm = arrival.alarm
        if alarm.cluster:
            return [arrival]
        found = [each for name in arrival.names for each in self._by_name.get(name, ())]
        first: dict[str, Arrival] = {}
        for cluster, _, rule in sorted(found, key=lambda each: each[:2]):
            action, policy = Event(rule.action), rule.policy or alarm.policy
            routed = replace(alarm, cluster=cluster, action=action, policy=policy)
            first.setdefault(cluster, replace(arrival, alarm=routed))
        return list(first.values()) or [arrival]
