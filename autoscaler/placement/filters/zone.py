"""Keeps a node inside the zones that its cluster may use."""

from collections.abc import Sequence

from autoscaler.model.fleet import Aggregate, Host
from autoscaler.placement.base import Mismatch, StaticFilter


class ZoneFilter(StaticFilter):
    reads = ("zone",)

    def applies(self) -> bool:
        return self.demand.spread.zones is not None

    def check(self, host: Host, aggregates: Sequence[Aggregate]) -> Mismatch | None:
        allowed = self.demand.spread.zones or {}
        if host.zone in allowed:
            return None
        where = f"the zone {host.zone}" if host.zone else "no zone"
        return Mismatch(f"it is in {where}, and the policies allow {', '.join(allowed) or 'none'}")
