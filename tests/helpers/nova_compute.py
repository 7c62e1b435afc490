"""The compute service of tests/helpers/nova.py: its state, and Nova's rules for it."""

import re
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime

FLAVORS = [{"id": "2", "name": "m1.small"}, {"id": "3", "name": "m1.medium"}]
PRIVATE_FLAVOR = {"id": "p1", "name": "private.small"}
SIZES = {
    "2": {"vcpus": 1, "ram": 2048, "disk": 20, "ephemeral": 0, "swap": 0},
    "3": {"vcpus": 2, "ram": 4096, "disk": 40, "ephemeral": 0, "swap": 0},
    "p1": {"vcpus": 1, "ram": 512, "disk": 1, "ephemeral": 5, "swap": 512},
}
INVENTORIES = {
    "VCPU": {"total": 64, "reserved": 2, "allocation_ratio": 4.0},
    "MEMORY_MB": {"total": 262144, "reserved": 4096, "allocation_ratio": 1.5},
    "DISK_GB": {"total": 900, "reserved": 20, "allocation_ratio": 1.0},
}
IMAGES = [
    {"id": str(uuid.UUID(int=number)), "name": name}
    for number, name in enumerate(("debian-12", "debian-13", "twice", "twice", "app:1.2"), start=1)
]
NETWORKS = [{"id": str(uuid.UUID(int=9)), "name": "private"}]
# What a create may hold, and the microversion that brought it.
CREATE_KEYS = {"tags": 52, "host": 74, "hypervisor_hostname": 74} | dict.fromkeys(
    re.findall(
        r"\S+",
        """name flavorRef imageRef networks security_groups key_name availability_zone user_data
        config_drive OS-DCF:diskConfig block_device_mapping_v2 metadata adminPass""",
    ),
    1,
)
FAULTS = {400: "badRequest", 401: "error", 403: "forbidden", 404: "itemNotFound"}
FAULTS |= {409: "conflictingRequest", 429: "overLimit"}
EPOCH = 1_700_000_000


class Refusal(Exception):
    def __init__(self, status, message):
        self.status = status
        self.body = {FAULTS.get(status, "computeFault"): {"code": status, "message": message}}


@dataclass
class Server:
    name: str
    host: str | None
    created: int
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    metadata: dict = field(default_factory=dict)
    tags: list = field(default_factory=list)
    status: str = "ACTIVE"
    project: str = "shop"
    flavor: str = "2"
    # Empty for one that boots from a volume.
    image: str = IMAGES[0]["id"]
    fault: str | None = None
    traceback: str = ""
    locked: bool = False
    deleting: bool = False
    # Whether listings show it.
    listed: bool = True
    # The body of its create.
    request: dict | None = None
    # How many more looks it takes until its build or delete ends.
    looks: float = 0


class Compute:
    def __init__(self, hosts):
        # The zone of each host. Its hypervisor is named HOST.cloud.test.
        self.hosts = {name: f"az{1 + at // 2}" for at, name in enumerate(hosts)}
        self.servers, self.aggregates = {}, []
        self.creates = self.deletes = self._added = 0
        self.quota, self.page_size, self.build_looks, self.delete_looks = 1000, 1000, 1, 1
        # Hosts in a cell that is down, hosts whose service is disabled, images that end in ERROR.
        self.down, self.disabled, self.bad_images = set(), set(), set()
        # Hosts that have stopped reporting, and hosts that an admin has forced down.
        self.crashed, self.forced_down = set(), set()
        self.soft_delete, self.key_pairs = False, {"ops"}

    def add_server(self, name, host=None, **fields):
        """A server that exists already, and is not counted in `creates`."""
        self._added += 1
        host = host or list(self.hosts)[self._added % len(self.hosts)]
        server = Server(name, host, **{"created": EPOCH + self._added} | fields)
        self.servers[server.id] = server
        return server

    def running(self):
        return [server for server in list(self.servers.values()) if not server.deleting]

    def compute(self, method, path, query, body, admin, version):
        if path.startswith(("/os-aggregates", "/os-services", "/os-hypervisors")) and not admin:
            raise Refusal(403, f"Policy doesn't allow os_compute_api:{path[1:]} to be performed.")
        match method, *path.strip("/").split("/"):
            case "GET", "flavors":
                private = [PRIVATE_FLAVOR] * (admin and query.get("is_public") == "none")
                return 200, self._page("flavors", FLAVORS + private, query)
            case "GET", "os-keypairs", name:
                if name not in self.key_pairs:
                    raise Refusal(404, f"Keypair {name} not found for user")
                return 200, {"keypair": {"name": name}}
            case "GET", "os-availability-zone":
                state = {"zoneState": {"available": True}}
                zones = [state | {"zoneName": zone} for zone in set(self.hosts.values())]
                return 200, {"availabilityZoneInfo": zones}
            case "GET", "os-aggregates":
                return 200, {"aggregates": self.aggregates}
            case "GET", "os-services":
                return 200, {"services": [self._service(host) for host in self.hosts]}
            case "GET", "os-hypervisors", "detail":
                found = [self._hypervisor(h, version) for h in self.hosts if h not in self.down]
                return 200, self._page("hypervisors", found, query)
            case "POST", "servers":
                return 202, self._create(body, admin, version)
            case ("GET", "servers", "detail") | ("GET", "servers"):
                return 200, self._list(query, admin, version)
            case _, "servers", id_, *rest:
                return self._one(method, id_, rest, body, admin, version)
        raise AssertionError(f"the stand-in lacks {method} {path}")

    def inventories(self, provider, admin):
        if not admin:
            raise Refusal(403, "Policy does not allow this request to be performed.")
        if provider not in [self._hypervisor(host, 53)["id"] for host in self.hosts]:
            raise Refusal(404, f"No resource provider with uuid {provider} found")
        return {"inventories": INVENTORIES}

    def _create(self, body, admin, version):
        asked = body["server"]
        if extra := [key for key in asked if CREATE_KEYS.get(key, 999) > version]:
            raise Refusal(400, f"Additional properties are not allowed ({extra[0]!r})")
        if "networks" not in asked or not all(map(_is_tag, asked.get("tags", ()))):
            raise Refusal(400, "Invalid input for field/attribute server.")
        if asked["flavorRef"] not in SIZES:
            raise Refusal(400, f"Flavor {asked['flavorRef']} could not be found.")
        if asked.get("key_name", "ops") not in self.key_pairs:
            raise Refusal(400, "Invalid key_name provided.")
        if asked.get("availability_zone") not in (None, *self.hosts.values()):
            raise Refusal(400, "The requested availability zone is not available")
        if host := asked.get("host"):
            if not admin:
                rule = "compute:servers:create:requested_destination"
                raise Refusal(403, f"Policy doesn't allow {rule} to be performed.")
            node = f"{host}.cloud.test"
            if host not in self.hosts or asked.get("hypervisor_hostname", node) != node:
                raise Refusal(400, f"Compute host {host} could not be found.")
        if (used := len(self.servers)) >= self.quota:
            usage = f"Requested 1, but already used {used} of {self.quota} instances"
            raise Refusal(403, f"Quota exceeded for instances: {usage}")
        metadata, tags = _metadata(asked.get("metadata", {})), list(asked.get("tags", ()))
        server = self.add_server(asked["name"], host, metadata=metadata, tags=tags, request=body)
        server.status, server.looks = "BUILD", self.build_looks
        server.flavor, server.image = asked["flavorRef"], asked.get("imageRef", "")
        if asked.get("imageRef") in self.bad_images:
            server.fault = f"Build of instance {server.id} aborted: Image is unacceptable"
        if server.host in self.disabled | self.crashed | self.forced_down:
            server.fault, server.host = "No valid host was found. ", None
        self.creates += 1
        return {"server": {"id": server.id, "adminPass": "generated-password", "links": []}}

    def _list(self, query, admin, version):
        if "all_tenants" in query and not admin:
            rule = "os_compute_api:servers:detail:get_all_tenants"
            raise Refusal(403, f"Policy doesn't allow {rule} to be performed.")
        tags = set(filter(None, query.get("tags", "").split(",")))
        found = [s for s in list(self.servers.values()) if tags <= set(s.tags) and self._look(s)]
        # Only a plain listing hints at a cell that is down.
        hinted = not query and version >= 69
        found = [s for s in found if s.project == "shop" or "all_tenants" in query]
        found = [s for s in found if s.listed]
        deleted = admin and "deleted" in query
        found = [s for s in found if (s.status == "SOFT_DELETED") == deleted]
        found = [s for s in reversed(found) if hinted or s.host not in self.down]
        return self._page("servers", [self._show(s, admin) for s in found], query)

    def _one(self, method, id_, rest, body, admin, version):
        server = self.servers.get(id_)
        if not server or (method == "GET" and not self._look(server)):
            raise Refusal(404, f"Instance {id_} could not be found.")
        if server.host in self.down and (method != "GET" or version < 69):
            raise Refusal(500, "Unexpected API Error.")
        if method == "GET":
            return 200, {"server": self._show(server, admin)}
        if server.locked and not admin and rest[:1] != ["tags"]:
            raise Refusal(409, f"Instance {id_} is locked")
        if rest and server.status not in ("ACTIVE", "PAUSED", "SUSPENDED", "SHUTOFF"):
            raise Refusal(409, f"Cannot update instance {id_} while it is {server.status}")
        match method, *rest:
            case ["DELETE"]:
                self.deletes += not server.deleting
                server.deleting, server.looks = True, self.delete_looks
            case "POST", "metadata":
                server.metadata |= _metadata(body["metadata"])
                return 200, {"metadata": server.metadata}
            case "PUT", "tags", tag if _is_tag(tag):
                server.tags = sorted({*server.tags, tag})
                return 201, None
            case "DELETE", "metadata", key if key in server.metadata:
                del server.metadata[key]
            case "DELETE", "tags", tag if tag in server.tags:
                server.tags.remove(tag)
            case _:
                raise Refusal(404, "The item was not found.")
        return 204, None

    def _look(self, server):
        """Time passes for a server when it is looked at. Says whether it still exists."""
        if server.looks:
            server.looks -= 1
        elif server.deleting and self.soft_delete:
            server.status = "SOFT_DELETED"
        elif server.deleting:
            del self.servers[server.id]
        elif server.status == "BUILD":
            server.status = "ERROR" if server.fault else "ACTIVE"
        return server.id in self.servers

    def _show(self, server, admin):
        created = f"{datetime.fromtimestamp(server.created, UTC):%Y-%m-%dT%H:%M:%SZ}"
        shown = {"id": server.id, "status": "UNKNOWN", "created": created}
        shown["tenant_id"] = server.project
        if server.host in self.down:
            return shown
        number = server.created % 250 + 1
        addresses = [
            {"version": 6, "addr": f"2001:db8::{number}", "OS-EXT-IPS:type": "fixed"},
            {"version": 4, "addr": f"192.0.2.{number}", "OS-EXT-IPS:type": "fixed"},
        ]
        shown |= {
            "name": server.name,
            "status": server.status,
            "metadata": server.metadata,
            "tags": server.tags,
            "locked": server.locked,
            "flavor": SIZES[server.flavor],
            "image": server.image and {"id": server.image},
            "addresses": {} if server.status == "BUILD" else {"private": addresses},
            "OS-EXT-STS:task_state": "deleting" if server.deleting else None,
        }
        if server.status == "ERROR" and server.fault:
            shown["fault"] = {"code": 500, "message": server.fault}
            shown["fault"] |= {"details": server.traceback} if admin else {}
        if admin:
            shown["OS-EXT-SRV-ATTR:host"] = server.host
            shown["OS-EXT-SRV-ATTR:hypervisor_hostname"] = (
                server.host and f"{server.host}.cloud.test"
            )
            shown["host_status"] = self._host_status(server.host)
        return shown

    def _host_status(self, host):
        ranked = {"DOWN": self.forced_down, "MAINTENANCE": self.disabled, "UNKNOWN": self.crashed}
        return next((status for status in ranked if host in ranked[status]), "UP" if host else "")

    def _state(self, host):
        return "down" if host in self.crashed | self.forced_down else "up"

    def _page(self, key, items, query):
        if marker := query.get("marker"):
            ids = [item["id"] for item in items]
            if marker not in ids:
                raise Refusal(400, f"marker [{marker}] not found")
            items = items[ids.index(marker) + 1 :]
        page = {key: items[: self.page_size]}
        if len(items) >= self.page_size:
            href = f"{self.url}/not-behind-the-proxy?marker={page[key][-1]['id']}"
            page[f"{key}_links"] = [{"rel": "next", "href": href}]
        return page

    def _service(self, host):
        service = {"binary": "nova-compute", "host": host, "status": "UNKNOWN"}
        if host in self.down:
            return service
        status = "disabled" if host in self.disabled else "enabled"
        return service | {"status": status, "state": self._state(host), "zone": self.hosts[host]}

    def _hypervisor(self, host, version):
        shown = {
            "id": str(uuid.uuid5(uuid.NAMESPACE_DNS, host)),
            "hypervisor_hostname": f"{host}.cloud.test",
            "hypervisor_type": "QEMU",
            "hypervisor_version": 8002000,
            "service": {"host": host, "disabled_reason": None},
            "state": self._state(host),
            "status": self._service(host)["status"],
        }
        cpu = {"arch": "x86_64", "vendor": "Intel", "features": ["aes", "avx2"]}
        dropped = {"vcpus": 64, "memory_mb": 262144, "local_gb": 900, "cpu_info": cpu}
        return shown if version >= 88 else shown | dropped


def _is_tag(tag):
    return re.fullmatch(r"[^,/]{1,60}", tag)


def _metadata(items):
    for key, value in items.items():
        fits = isinstance(value, str) and len(value) <= 255
        if not (fits and re.fullmatch(r"[a-zA-Z0-9-_:. ]{1,255}", key)):
            raise Refusal(400, "Invalid input for field/attribute metadata.")
    return dict(items)
