"""Keeps a node inside the zones that its cluster may use."""

from collections.abc import Sequence

from autoscaler.model.fleet import Aggregate, Host
from autoscaler.placement.base import Mismatch, StaticFilter


class ZoneFilter(StaticFilter):
    reads = ("zone",)

    def applies(self) -> bool:
        return self.demand.spread.zones is not None or self.demand.zone is not None

    def check(self, host: Host, aggregates: Sequence[Aggregate]) -> Mismatch | None:
        allowed, pinned = self.demand.spread.zones, self.demand.zone
        # A fleet need not give zones. The back end then judges the host.
        if pinned and host.zone not in (None, pinned):
            return Mismatch(f"it is in the zone {host.zone}, and the profile names {pinned}")
        if allowed is None or host.zone in allowed:
            return None
        where = f"the zone {host.zone}" if host.zone else "no zone"
        return Mismatch(f"it is in {where}, and the policies allow {', '.join(allowed) or 'none'}")
