"""Implements Senlin's zone placement policy, which shares nodes out over zones by weight."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from autoscaler.model.alarms import Alarm
from autoscaler.model.errors import Invalid
from autoscaler.model.fleet import Label
from autoscaler.model.values import Value
from autoscaler.policies.base import Policy, View
from autoscaler.policies.effects import Constrain, Effect


class Zone(Value, frozen=True):
    name: Label
    weight: Annotated[int, Meta(ge=0, le=10**9)] = 100


class ZonePlacement(Policy, frozen=True):
    zones: tuple[Zone, ...]

    def __post_init__(self) -> None:
        if len({zone.name for zone in self.zones}) < len(self.zones):
            raise Invalid("must name each zone once", "zones")
        if not any(zone.weight for zone in self.zones):
            raise Invalid("must hold a zone with a weight above 0", "zones")

    def before(self, view: View, alarm: Alarm) -> Iterator[Effect]:
        weights = {zone.name: zone.weight for zone in self.zones if zone.weight}
        shares = ", ".join(f"{name} {weight}" for name, weight in weights.items())
        yield Constrain(f"zones by weight: {shares}", zones=weights)
