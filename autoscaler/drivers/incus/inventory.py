"""Reads a server or a cluster as a fleet, and works out what other instances take of a host."""

import math
import re

from autoscaler.drivers.base import DriverError
from autoscaler.drivers.incus.api import Api, Json
from autoscaler.model.fleet import MAX_AMOUNT, Aggregate, Fleet, Host

_MIB = 2**20
_UNITS = {
    **dict.fromkeys(("", "B", "bytes"), 1),
    **{f"{letter}B": 1000**power for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}iB": 1024**power for power, letter in enumerate("KMGTPE", 1)},
}
_VM_DEFAULTS = {"vcpus": 1, "memory_mb": 1024}


def members(api: Api) -> list[Json]:
    """Returns a cluster's members. A server that is in no cluster is its own only member."""
    if not api.clustered:
        return [{"server_name": api.server_name, "status": "Online"}]
    return sorted(api.get("/cluster/members", recursion="1"), key=lambda m: m["server_name"])


def inventory(api: Api) -> Fleet:
    hosts = []
    groups: dict[str, list[str]] = {}
    for member in members(api):
        name = member["server_name"]
        # A fleet that lacked the host, or its size, would be wrong once it was back.
        if member["status"] not in ("Online", "Evacuated"):
            raise DriverError(f"the member {name} is {member['status']}, so its size is unknown")
        size = api.get("/resources", **({"target": name} if api.clustered else {}))
        resources = {"vcpus": size["cpu"]["total"], "memory_mb": size["memory"]["total"] // _MIB}
        hosts.append(Host(name, name, resources=resources, enabled=member["status"] == "Online"))
        for group in member.get("groups") or ():
            groups.setdefault(group, []).append(name)
    aggregates = (Aggregate(name, hosts=tuple(groups[name])) for name in sorted(groups))
    return Fleet(tuple(hosts), tuple(aggregates))


def resources_of(instance: Json, host_memory_mb: int) -> dict[str, int]:
    """Returns an instance's limits. One that is unset or unreadable is left out for a container."""
    config = instance.get("expanded_config") or {}
    limits = {
        "vcpus": _cpus(config.get("limits.cpu", "")),
        "memory_mb": _memory_mb(config.get("limits.memory", ""), host_memory_mb),
    }
    defaults = _VM_DEFAULTS if instance["type"] == "virtual-machine" else {}
    return defaults | {name: min(n, MAX_AMOUNT) for name, n in limits.items() if n > 0}


def _cpus(text: str) -> int:
    """Reads a count, a set such as `0-3,8`, or a topology such as `sockets=2,cores=4`."""
    if re.fullmatch(r"\d{1,9}", text):
        return int(text)
    if "=" in text:
        return math.prod(map(int, re.findall(r"=\s*(\d{1,9})", text)))
    spans = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", text)
    return sum(int(last or first) - int(first) + 1 for first, last in spans)


def _memory_mb(text: str, host_memory_mb: int) -> int:
    match = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?(%|[A-Za-z]*)", text)
    if not match:
        return 0
    scale = host_memory_mb / 100 if match[2] == "%" else _UNITS.get(match[2], 0) / _MIB
    return math.ceil(float(match[1]) * scale)
