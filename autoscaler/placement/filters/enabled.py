"""Keeps new nodes off hosts that are disabled, drained, or unreachable for their driver."""

from collections.abc import Sequence

from autoscaler.model.fleet import Aggregate, Host
from autoscaler.model.placement import HostQuery
from autoscaler.placement.base import Mismatch, StaticFilter
from autoscaler.placement.index import HostIndex, Mask


class EnabledFilter(StaticFilter):
    reads = ("enabled",)

    def check(self, host: Host, aggregates: Sequence[Aggregate]) -> Mismatch | None:
        return None if host.enabled else Mismatch("it is disabled")

    def mask(self, index: HostIndex, request: HostQuery) -> Mask:
        passing = super().mask(index, request)
        if rows := [*index.drained, *index.unreachable.get(request.driver, ())]:
            passing = passing.copy()
            passing[rows] = False
        return passing

    def explain(self, index: HostIndex, row: int) -> str:
        if not index.hosts[row].enabled:
            return "it is disabled"
        return "it is disabled by a drain" if row in index.drained else "it is unreachable"
