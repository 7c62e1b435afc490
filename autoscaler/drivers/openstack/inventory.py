"""Reads Nova's hypervisors and aggregates as a fleet. Blazar's pools are aggregates."""

from autoscaler.drivers.base import DriverError
from autoscaler.drivers.openstack.api import Api, Json
from autoscaler.model.fleet import Aggregate, Fleet, Host

_RESOURCES = {"vcpus": "vcpus", "memory_mb": "memory_mb", "disk_gb": "local_gb"}
# Under Nova's names, so that a flavor's `capabilities:` extra specs carry over.
_CAPABILITIES = ("cpu_info", "hypervisor_type", "hypervisor_version")


def inventory(api: Api) -> Fleet:
    services = api.pages("/os-services", "services", binary="nova-compute")
    if lost := [each["host"] for each in services if each["status"] == "UNKNOWN"]:
        raise DriverError(f"Nova cannot reach the cell of the host {lost[0]}")
    zones = {each["host"]: each["zone"] for each in services}
    hosts = [_host(each, zones) for each in api.pages("/os-hypervisors/detail", "hypervisors")]
    names = {host.name for host in hosts}
    aggregates = [
        Aggregate(
            each["name"],
            each["availability_zone"],
            {key: value for key, value in each["metadata"].items() if key != "availability_zone"},
            # An aggregate can outlive a member, and `apply` refuses a name that is no host.
            tuple(sorted(names.intersection(each["hosts"]))),
        )
        for each in api.pages("/os-aggregates", "aggregates")
    ]
    return Fleet(
        tuple(sorted(hosts, key=lambda host: host.key)),
        tuple(sorted(aggregates, key=lambda aggregate: aggregate.name)),
    )


def _host(hypervisor: Json, zones: dict[str, str]) -> Host:
    name = hypervisor["service"]["host"]
    return Host(
        name,
        hypervisor["hypervisor_hostname"],
        hypervisor["hypervisor_type"].lower(),
        zones.get(name),
        capabilities={key: hypervisor[key] for key in _CAPABILITIES if hypervisor.get(key)},
        resources={ours: hypervisor[theirs] for ours, theirs in _RESOURCES.items()},
        enabled=(hypervisor["status"], hypervisor["state"]) == ("enabled", "up"),
    )
