"""Nodes as recorded, and machines as a driver sees them."""

from enum import StrEnum
from typing import Any

from autoscaler.model.fleet import HostKey, host_label
from autoscaler.model.placement import Claim
from autoscaler.model.values import Value


class NodeStatus(StrEnum):
    CREATING = "creating"
    ACTIVE = "active"
    DELETING = "deleting"


class Verb(StrEnum):
    PLACE = "place"
    CREATE = "create"
    DELETE = "delete"
    HOOK = "hook"
    WAIT = "wait"
    # These two are about a whole cluster.
    LIST = "list"
    QUERY = "query"


class HookEvent(StrEnum):
    AFTER_CREATE = "after_create"
    BEFORE_DELETE = "before_delete"
    AFTER_DELETE = "after_delete"


class Step(Value, frozen=True):
    """One stage of a node's way in or out."""

    verb: Verb
    # How long a wait lasts, or for how long a hook is tried.
    seconds: float = 0
    hook: str = ""
    event: HookEvent | None = None

    def __str__(self) -> str:
        return f"{self.event} hook {self.hook}" if self.hook else self.verb.value


PLACE, CREATE, DELETE = Step(Verb.PLACE), Step(Verb.CREATE), Step(Verb.DELETE)


class Node(Value, frozen=True):
    """One attempt on one host. It holds all that its own delete will need."""

    id: str
    name: str
    status: NodeStatus
    created_at: float
    driver: str
    options: dict[str, Any] = {}
    claim: Claim | None = None
    address: str | None = None
    # The back end's own id for its machine.
    ref: str | None = None
    # The digest of the profile that it was made from.
    profile: str = ""
    protected: bool = False
    # What it has yet to go through. An active node has none.
    steps: tuple[Step, ...] = ()
    # The action that waits to hear how this node's create or delete ends.
    action: str | None = None
    # Which try of its slot this is.
    attempt: int = 1
    # Why it is leaving.
    why: str = ""
    # Set before a driver call starts, and cleared when its result is known.
    call_deadline: float | None = None
    # When a failing hook is given up.
    step_deadline: float | None = None
    # Until then, a create whose result nobody saw may still bring the machine up.
    unsettled_until: float = 0
    # Failed tries of its present step, the last error, and when the next may start.
    failures: int = 0
    error: str | None = None
    not_before: float = 0
    # Its create failed, so it may half exist.
    leftover: bool = False
    healthy: bool = True
    # When an unbroken run of listings began that gave it that health, or that lacked it.
    health_since: float | None = None
    missing_since: float | None = None

    @property
    def host(self) -> HostKey | None:
        return self.claim.key if self.claim else None

    @property
    def untouched(self) -> bool:
        """Whether it is still only a record, of which no driver has been told."""
        return CREATE in self.steps and self.call_deadline is None

    def machine(self, namespace: str, cluster: str) -> "Machine":
        host, nodename = self.host or (None, None)
        return Machine(
            namespace,
            cluster,
            self.id,
            self.name,
            host,
            nodename,
            self.claim.connection if self.claim else None,
            self.claim.resources if self.claim else {},
            self.options,
            self.ref,
        )

    def is_on(self, host: str) -> bool:
        """`host` is a host's name, or `name/nodename`."""
        return self.claim is not None and host in (self.claim.host, host_label(self.claim.key))


class Machine(Value, frozen=True, omit_defaults=False):
    """What a driver is asked to create or delete."""

    namespace: str
    cluster: str
    id: str
    name: str
    host: str | None
    nodename: str | None
    connection: str | None
    resources: dict[str, int]
    options: dict[str, Any]
    # The back end's own id for it, if the driver has given one.
    ref: str | None = None
    # For a delete: the `connection` of each of the fleet's hosts, where a copy of it may run.
    fleet_connections: tuple[str, ...] = ()


class Created(Value, frozen=True):
    address: str | None = None
    # The back end's own id for the machine. It is stored, and handed back in later calls.
    ref: str | None = None
    # Where the back end put it, if the back end chose.
    host: str | None = None
    nodename: str | None = None


class Listed(Value, frozen=True):
    """A machine that a driver found."""

    id: str
    name: str
    host: str | None = None
    nodename: str | None = None
    healthy: bool = True
    address: str | None = None
    ref: str | None = None
    protected: bool = False
    # Epoch seconds.
    created_at: float | None = None
    metadata: dict[str, str] = {}


class Listing(Value, frozen=True):
    machines: tuple[Listed, ...] = ()
    # Names of hosts that could not be asked. Nothing is known of their machines.
    unreachable: frozenset[str] = frozenset()
