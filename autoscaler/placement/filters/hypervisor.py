"""Keeps a node on hosts that can run its kind of machine."""

from collections.abc import Sequence

from autoscaler.model.fleet import Aggregate, Host
from autoscaler.placement.base import Mismatch, StaticFilter

# "hypervisor" is what Cloudpods calls a KVM host.
_SYNONYMS = {"qemu": "kvm", "hypervisor": "kvm"}


def _type(name: str) -> str:
    name = name.strip().lower()
    return _SYNONYMS.get(name, name)


class HypervisorFilter(StaticFilter):
    reads = ("hypervisor", "tags")

    def check(self, host: Host, aggregates: Sequence[Aggregate]) -> Mismatch | None:
        wanted, offered = _type(self.demand.hypervisor), _type(host.hypervisor)
        if wanted == offered or (wanted == "pod" and "container" in (offered, *host.tags)):
            return None
        return Mismatch(f"it runs {host.hypervisor}, not {self.demand.hypervisor}")
