"""Names and marks instances, lists them and describes them.

A copy of an instance keeps its `user.*` keys. So the mark ends with the project and the name of
the instance that it was written for, and counts on no other.
"""

import hashlib
import re
from datetime import datetime
from typing import NamedTuple

from autoscaler.drivers.base import DriverError
from autoscaler.drivers.incus.api import Api, Json, Refused, path_of
from autoscaler.model.nodes import Listed, Machine

PREFIX = "user.autoscaler."
MARK, NAME, PROTECTED = f"{PREFIX}node", f"{PREFIX}name", f"{PREFIX}protected"
DEFAULT_PROJECT = "default"


class Ref(NamedTuple):
    """Identifies an instance. Its text is a node's `ref`."""

    project: str
    name: str

    def __str__(self) -> str:
        return f"{self.project}/{self.name}"

    @classmethod
    def parse(cls, text: str) -> "Ref":
        project, _, name = text.rpartition("/")
        return cls(project or DEFAULT_PROJECT, name)

    @property
    def path(self) -> str:
        return path_of("instances", self.name)


class Owner(NamedTuple):
    namespace: str
    cluster: str
    id: str


def locate(machine: Machine) -> Ref:
    """Returns a machine's instance. A node's name holds its id, so repeated creates collide."""
    if machine.ref:
        return Ref.parse(machine.ref)
    name = re.sub("[^A-Za-z0-9]", "-", machine.name).rstrip("-")
    if not name[:1].isalpha():
        name = f"n{name}"
    if len(name) > 63:
        name = name[:50] + name[-13:]
    return Ref(str(machine.options.get("project") or DEFAULT_PROJECT), name)


def ref_of(instance: Json) -> Ref:
    return Ref(instance.get("project") or DEFAULT_PROJECT, instance["name"])


def marks(machine: Machine, ref: Ref, *, protected: bool) -> dict[str, str]:
    mark = f"{machine.namespace}/{machine.cluster}/{machine.id}/{ref}"
    return {MARK: mark, NAME: machine.name, PROTECTED: "true" if protected else "false"}


def owner_of(instance: Json) -> Owner | None:
    parts = _config(instance).get(MARK, "").split("/", 3)
    return Owner(*parts[:3]) if parts[3:] == [str(ref_of(instance))] else None


def belongs_to(instance: Json, machine: Machine) -> bool:
    return owner_of(instance) == (machine.namespace, machine.cluster, machine.id)


def adoption_id(instance: Json) -> str:
    """Returns a node id for an unmarked instance, which no later one of its name will share."""
    return hashlib.sha256(f"{ref_of(instance)}/{instance['created_at']}".encode()).hexdigest()[:32]


def is_unreadable(instance: Json) -> bool:
    """Returns whether its host could not be asked, so that its mark is not shown."""
    return instance["status"] == "Error" and not instance.get("config")


def is_running(instance: Json) -> bool:
    return instance["status"] in ("Running", "Ready")


def read(api: Api, ref: Ref) -> tuple[Json | None, str]:
    """Returns an instance and its ETag, or None if it does not exist."""
    instance, etag = api.lookup(ref.path, project=ref.project)
    if instance and is_unreadable(instance):
        raise DriverError(f"the host of {ref} cannot be reached")
    return instance, etag


def read_all(api: Api) -> list[Json]:
    """Returns the instances, with their state, of every project that the client may see."""
    if "instance_all_projects" in api.server["api_extensions"]:
        try:
            return list(api.get("/instances", recursion="2", **{"all-projects": "true"}))
        except Refused as error:
            # Some versions refuse this to a restricted certificate.
            if error.status != 403:
                raise
    projects = [each["name"] for each in api.get("/projects", recursion="1")]
    return [
        each for name in projects for each in api.get("/instances", recursion="2", project=name)
    ]


def host_of(api: Api, instance: Json) -> str:
    return str(instance["location"]) if api.clustered else api.server_name


def address_of(instance: Json, state: Json | None) -> str | None:
    """Returns a global address, IPv4 if there is one, and not that of a bridge inside the guest."""
    own = {v.lower() for k, v in _config(instance).items() if k.endswith(".hwaddr")}
    own |= {each.get("hwaddr", "").lower() for each in network_devices(instance)}
    own.discard("")
    found = [
        (address["family"] != "inet", name, address["address"])
        for name, interface in ((state or {}).get("network") or {}).items()
        if not own or interface.get("hwaddr", "").lower() in own
        for address in interface.get("addresses") or ()
        if address["scope"] == "global"
    ]
    return min(found)[2] if found else None


def network_devices(instance: Json) -> list[Json]:
    devices = (instance.get("expanded_devices") or {}).values()
    return [each for each in devices if each.get("type") == "nic"]


def describe(instance: Json, host: str) -> Listed:
    config, owner = _config(instance), owner_of(instance)
    born = datetime.fromisoformat(instance["created_at"]).timestamp()
    return Listed(
        owner.id if owner else adoption_id(instance),
        (config.get(NAME) if owner else None) or instance["name"],
        host,
        healthy=is_running(instance),
        address=address_of(instance, instance.get("state")),
        ref=str(ref_of(instance)),
        protected=owner is not None and config.get(PROTECTED) == "true",
        created_at=born if born > 0 else None,
        metadata={
            key: value
            for key, value in config.items()
            # Older images take cloud-init's data, which may hold secrets, from `user.*-data`.
            if key.startswith("user.") and not key.startswith(PREFIX) and not key.endswith("-data")
        },
    )


def _config(instance: Json) -> dict[str, str]:
    return instance.get("config") or {}
