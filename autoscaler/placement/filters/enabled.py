from collections.abc import Sequence

from autoscaler.model.fleet import Aggregate, Host
from autoscaler.placement.base import Mismatch, StaticFilter


class EnabledFilter(StaticFilter):
    """Keeps new nodes off disabled hosts."""

    reads = ("enabled",)

    def check(self, host: Host, aggregates: Sequence[Aggregate]) -> Mismatch | None:
        return None if host.enabled else Mismatch("it is disabled")
