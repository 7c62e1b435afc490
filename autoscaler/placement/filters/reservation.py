"""Enforces Blazar's reservations: a reserved host serves only the project that has it."""

from collections.abc import Sequence

from autoscaler.model.fleet import Aggregate, Host
from autoscaler.model.placement import PoolNames
from autoscaler.placement.base import Mismatch, StaticFilter

INSTANCE_RESERVATION = "aggregate_instance_extra_specs:reservation"


class ReservationFilter(StaticFilter):
    """Keeps a node inside the reservation that it names, or else outside all of them."""

    reads = ("aggregates",)
    # A fleet file may give only the hints that some filter lists here.
    hints = ("reservation",)

    def check(self, host: Host, aggregates: Sequence[Aggregate]) -> Mismatch | None:
        project = self.demand.project_id
        pools = [each for each in aggregates if is_pool(each, self.pools)]

        if names := [name for name in self.demand.hints.get("reservation", ()) if name]:
            named = [pool for pool in pools if pool.name in names]
            if not named:
                return Mismatch(f"it is not in the pool {' or '.join(names)}")
            if any(self._owns(pool) or pool.metadata.get(project) for pool in named):
                return None
            return Mismatch(f"the pool {named[0].name} does not admit the project {project}")

        if lease := self.demand.extra_specs.get(INSTANCE_RESERVATION):
            reserved = [each for each in aggregates if each.metadata.get("reservation") == lease]
            if not reserved:
                return Mismatch(f"it is not part of the reservation {lease}")
            if any(self._owns(each) or project in _tenants(each) for each in reserved):
                return None
            return Mismatch(f"the reservation {lease} does not admit the project {project}")

        return Mismatch(f"it is reserved in the pool {pools[0].name}") if pools else None

    def _owns(self, aggregate: Aggregate) -> bool:
        return aggregate.metadata.get(self.pools.blazar_owner) == self.demand.project_id


def is_pool(aggregate: Aggregate, pools: PoolNames) -> bool:
    zone = aggregate.availability_zone or ""
    return aggregate.name == pools.aggregate_freepool_name or zone.startswith(
        (pools.blazar_az_prefix, "blazar:")
    )


def _tenants(aggregate: Aggregate) -> list[str]:
    return [each.strip() for each in aggregate.metadata.get("filter_tenant_id", "").split(",")]
