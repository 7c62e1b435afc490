"""Marks Nova servers as nodes, finds them again and describes them.

The mark is one metadata item, so it comes and goes in one write, and it alone says whose a
server is. Nova cannot filter by metadata, so two tags serve as an index.
"""

import hashlib
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import datetime

from autoscaler.drivers.base import DriverError
from autoscaler.drivers.openstack.api import Api, Json, NotFound
from autoscaler.model.fleet import HostKey
from autoscaler.model.nodes import Listed, Machine

PREFIX = "autoscaler:"
MARK = f"{PREFIX}node"
PROTECTED = f"{PREFIX}protected"
UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_GONE = {"DELETED", "SOFT_DELETED"}
_NOT_SERVING = {"ERROR", "SHUTOFF", "PAUSED", "SUSPENDED", "RESCUE", "SHELVED", "SHELVED_OFFLOADED"}


def tag(*names: str) -> str:
    # A tag has at most 60 characters, and a cluster's name alone may have more.
    return PREFIX + hashlib.sha256("/".join(names).encode()).hexdigest()[:24]


def labels(machine: Machine) -> tuple[dict[str, str], list[str]]:
    """Returns a machine's mark, and the tags of its cluster and of itself."""
    names = machine.namespace, machine.cluster, machine.id
    return {MARK: "/".join(names)}, [tag(*names[:2]), tag(*names)]


def node_id(server: Json, namespace: str, cluster: str) -> str | None:
    """Returns the id of the cluster's node that a server is, if any."""
    owner, _, id_ = str(server["metadata"].get(MARK, "")).rpartition("/")
    return id_ if owner == f"{namespace}/{cluster}" else None


def search(api: Api, refs: Iterable[str | None] = (), **query: str) -> list[Json]:
    """Returns the servers that match or whose ids are in `refs`, unless Nova says they are gone.

    A filtered or paged listing leaves out a cell that is down, without a word.
    """
    found = {each["id"]: each for each in api.pages("/servers/detail", "servers", **query)}
    for ref in set(filter(None, refs)) - found.keys():
        with suppress(NotFound):
            found[ref] = api.send("GET", f"/servers/{ref}")["server"]
    for server in found.values():
        if "metadata" not in server:
            raise DriverError(f"Nova cannot reach the cell of the server {server['id']}")
    return [server for server in found.values() if server["status"] not in _GONE]


def candidates(api: Api, machine: Machine, *refs: str) -> list[Json]:
    """Returns the servers that may be this machine. An adopted node's id is its server's."""
    adopted = machine.id if UUID.fullmatch(machine.id) else None
    return search(api, [machine.ref, adopted, *refs], tags=labels(machine)[1][1])


def marked(api: Api, machine: Machine, *refs: str) -> list[Json]:
    """Returns the servers that are this machine: one, or several if creates overlapped."""
    found = candidates(api, machine, *refs)
    return [s for s in found if node_id(s, machine.namespace, machine.cluster) == machine.id]


def is_deleting(server: Json) -> bool:
    return server.get("OS-EXT-STS:task_state") in ("deleting", "soft-deleting")


def ranked(copies: list[Json], ref: str | None) -> list[Json]:
    """Puts the server on record first, then the oldest that is not being deleted.

    Status plays no part, so that callers who look at different moments choose the same one.
    """
    return sorted(copies, key=lambda s: (s["id"] != ref, is_deleting(s), s["created"], s["id"]))


def describe(server: Json, id_: str, hosts: Collection[HostKey]) -> Listed:
    # A tenant is shown neither.
    host = server.get("OS-EXT-SRV-ATTR:host")
    nodename = server.get("OS-EXT-SRV-ATTR:hypervisor_hostname")
    if (host, nodename) not in hosts and (host, host) in hosts:
        # The fleet file gave no nodename. The server has not moved.
        nodename = host
    addresses = [each for network in server["addresses"].values() for each in network]
    addresses.sort(key=lambda each: (each.get("OS-EXT-IPS:type") == "floating", each["version"]))
    return Listed(
        id_,
        server["name"],
        host,
        nodename,
        healthy=server["status"] not in _NOT_SERVING and server.get("host_status") != "DOWN",
        address=addresses[0]["addr"] if addresses else None,
        ref=server["id"],
        protected=server["metadata"].get(PROTECTED) == "true",
        created_at=datetime.fromisoformat(server["created"]).timestamp(),
        metadata={k: v for k, v in server["metadata"].items() if not k.startswith(PREFIX)},
    )
