"""Implements Senlin's affinity policy: a cluster's nodes share one host, or each has its own."""

from collections.abc import Iterator

from autoscaler.model.alarms import Alarm
from autoscaler.model.fleet import Label
from autoscaler.model.placement import Affinity
from autoscaler.model.values import Value
from autoscaler.policies.base import Policy, Setting, View
from autoscaler.policies.effects import Constrain, Effect


class ServerGroup(Value, frozen=True):
    # As in Senlin's schema, whatever its manual says.
    policies: Affinity = Affinity.APART
    name: str | None = None


class AffinityPolicy(Policy, frozen=True):
    servergroup: ServerGroup = ServerGroup()
    availability_zone: Label | None = None
    enable_drs_extension: bool = False

    def review(self, setting: Setting) -> Iterator[str]:
        if self.servergroup.name:
            yield "servergroup.name is ignored: the rule is among this cluster's nodes alone"
        if self.enable_drs_extension:
            yield "enable_drs_extension is ignored: the filter workers choose the hosts"

    def before(self, view: View, alarm: Alarm) -> Iterator[Effect]:
        rule, zone = self.servergroup.policies, self.availability_zone
        reason = f"{rule} within the zone {zone}" if zone else rule.value
        yield Constrain(reason, zones={zone: 1} if zone else None, affinity=rule)
