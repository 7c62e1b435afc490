"""Keeps a node on hosts whose capabilities match its extra specs."""

from collections.abc import Sequence

from autoscaler.model.errors import Invalid
from autoscaler.model.fleet import Aggregate, Host
from autoscaler.model.placement import Demand, PoolNames
from autoscaler.model.values import shorten
from autoscaler.placement.base import Mismatch, StaticFilter
from autoscaler.placement.index import attribute
from autoscaler.placement.specs import Matcher, parse_spec


class CapabilityFilter(StaticFilter):
    def __init__(self, demand: Demand, pools: PoolNames) -> None:
        super().__init__(demand, pools)
        self._specs: list[tuple[str, str, Matcher]] = []
        for key, spec in demand.extra_specs.items():
            path = key if ":" in key else f"capabilities:{key}"
            # Other scopes, and Blazar's affinity_id, are addressed to other filters.
            if path.startswith("capabilities:") and key != "affinity_id":
                try:
                    self._specs.append((path, spec, parse_spec(spec)))
                except ValueError as error:
                    raise Invalid(str(error), "extra_specs", key) from None
        self.reads = tuple(sorted({path for path, _, _ in self._specs}))

    def check(self, host: Host, aggregates: Sequence[Aggregate]) -> Mismatch | None:
        for path, spec, matches in self._specs:
            value = attribute(host, path)
            if not matches(value):
                found = "missing" if value is None else shorten(str(value), 80)
                name = path.removeprefix("capabilities:")
                return Mismatch(f"its {name} is {found}, and the profile wants {spec}")
        return None
