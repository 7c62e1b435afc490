"""Nova's own filters and weighers, and Blazar's filter, on hosts in memory."""

import logging
import uuid

import nova.conf
from nova import objects

from tests.benchmarks.measuring import PROFILE

objects.register_all()
nova.conf.CONF([], project="nova", default_config_files=[], default_config_dirs=[])

# These need the objects to be registered.
from blazarnova.scheduler.filters.blazar_filter import BlazarFilter  # noqa: E402
from nova.scheduler import filters, weights  # noqa: E402
from nova.scheduler.filters import compute_capabilities_filter, image_props_filter  # noqa: E402
from nova.scheduler.host_manager import HostState  # noqa: E402
from nova.scheduler.weights import cpu, ram  # noqa: E402

_ID = str(uuid.UUID(int=1, version=4))
_VCPUS, _MEMORY = PROFILE["resources"].values()


def host_states(inventory, used):
    pool = objects.Aggregate(id=1, name="freepool", metadata={})
    reserved, states = set(inventory["aggregates"][0]["hosts"]), []
    for host, (vcpus, memory) in zip(inventory["hosts"], used, strict=True):
        state = HostState(host["name"], host["name"], _ID)
        state.aggregates = [pool] if host["name"] in reserved else []
        state.supported_instances = [["x86_64", host["hypervisor"], "hvm"]]
        state.hypervisor_version = 1
        # A deployed Nova parses this from JSON on each request, which is slower.
        state.cpu_info = dict(host["capabilities"]["cpu_info"])
        state.stats = {"nic_gbps": str(host["capabilities"]["nic_gbps"])}
        state.vcpus_total, state.total_usable_ram_mb = host["resources"].values()
        state.vcpus_used, state.free_ram_mb = vcpus, state.total_usable_ram_mb - memory
        state.cpu_allocation_ratio = state.ram_allocation_ratio = 1.0
        states.append(state)
    return states


class Scheduler:
    def __init__(self, states):
        # Blazar's filter logs each reserved host.
        logging.disable(logging.INFO)
        self._states = states
        self._filtering, self._weighing = filters.HostFilterHandler(), weights.HostWeightHandler()
        self._weighers = [cpu.CPUWeigher(), ram.RAMWeigher()]
        self._filters = [
            BlazarFilter(),
            compute_capabilities_filter.ComputeCapabilitiesFilter(),
            image_props_filter.ImagePropertiesFilter(),
        ]
        flavor = objects.Flavor(vcpus=_VCPUS, memory_mb=_MEMORY, root_gb=0, ephemeral_gb=0)
        flavor.extra_specs = PROFILE["extra_specs"]
        wants = objects.ImageMetaProps(
            hw_architecture="x86_64", img_hv_type="kvm", hw_vm_mode="hvm"
        )
        self._spec = objects.RequestSpec(
            flavor=flavor,
            image=objects.ImageMeta(properties=wants),
            instance_uuid=_ID,
            project_id="default",
            scheduler_hints={},
            **dict.fromkeys(["pci_requests", "numa_topology", "instance_group"]),
        )

    def place(self, count, tried):
        """The scheduler's loop. Returns the hosts that passed, and leaves them as they were."""
        hosts, chosen = [state for state in self._states if state.host != tried], []
        for number in range(count):
            hosts = self._filtering.get_filtered_objects(self._filters, hosts, self._spec, number)
            ranked = self._weighing.get_weighed_objects(self._weighers, hosts, self._spec)
            hosts = [each.obj for each in ranked]
            hosts[0].consume_from_request(self._spec)
            chosen.append(hosts[0])
        for state in chosen:
            state.vcpus_used -= _VCPUS
            state.free_ram_mb += _MEMORY
        return hosts
