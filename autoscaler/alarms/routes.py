"""Routes an alarm by the fleet's alarm rules, and only to clusters of its sender's project."""

import copy
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from autoscaler.alarms.arrival import Arrival
from autoscaler.model.alarms import Event
from autoscaler.model.fleet import AlarmRule


class Routes:
    def __init__(
        self, rules: Mapping[str, Sequence[AlarmRule]], projects: Mapping[str, str] | None = None
    ) -> None:
        """Indexes `rules`, which must have every cluster, even one that has no rule."""
        self._clusters = frozenset(rules)
        self.projects = projects or {}
        self._only: str | None = None
        self._by_name: dict[str | None, list[tuple[str, int, AlarmRule]]] = {}
        for cluster, own in rules.items():
            for rank, rule in enumerate(own):
                self._by_name.setdefault(rule.name.strip(), []).append((cluster, rank, rule))

    def within(self, project: str | None) -> "Routes":
        """Returns the routes as if other projects' clusters did not exist. None is any project."""
        if project is None:
            return self
        limited = copy.copy(self)
        limited._only = project
        return limited

    def _reaches(self, cluster: str) -> bool:
        return cluster in self._clusters and self._only in (None, self.projects.get(cluster))

    def fault(self, arrival: Arrival) -> str | None:
        """Returns why an arrival must become a dead letter, if it must."""
        cluster = arrival.alarm.cluster
        if cluster and not self._reaches(cluster):
            return f"there is no cluster {cluster!r}"
        return arrival.fault

    def follow(self, arrival: Arrival) -> list[Arrival]:
        """Returns a copy for each cluster that has a rule for it, or else the arrival itself."""
        alarm = arrival.alarm
        if alarm.cluster:
            return [arrival]
        found = [each for name in arrival.names for each in self._by_name.get(name, ())]
        found = [each for each in found if self._reaches(each[0])]
        first: dict[str, Arrival] = {}
        for cluster, _, rule in sorted(found, key=lambda each: each[:2]):
            action, policy = Event(rule.action), rule.policy or alarm.policy
            routed = replace(alarm, cluster=cluster, action=action, policy=policy)
            first.setdefault(cluster, replace(arrival, alarm=routed))
        return list(first.values()) or [arrival]
