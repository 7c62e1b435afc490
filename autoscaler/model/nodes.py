"""Nodes as recorded, and machines as a driver sees them."""

from enum import StrEnum
from typing import Any

from autoscaler.model.fleet import HostKey
from autoscaler.model.placement import Claim
from autoscaler.model.values import Value


class NodeStatus(StrEnum):
    CREATING = "creating"
    ACTIVE = "active"
    DELETING = "deleting"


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
    # The action that waits to hear how this node's create or delete ends.
    action: str | None = None
    # Which try of its slot this is.
    attempt: int = 1
    # Why it is leaving.
    why: str = ""
    # Set before a driver call starts, and cleared when its result is known.
    call_deadline: float | None = None
    # Until then, a create whose result nobody saw may still bring the machine up.
    unsettled_until: float = 0
    # Failed tries of its present step, the last error, and when the next may start.
    failures: int = 0
    error: str | None = None
    not_before: float = 0
    # Its create failed, so it may half exist.
    leftover: bool = False
    healthy: bool = True
    # When the first of an unbroken run of listings lacked it.
    missing_since: float | None = None

    @property
    def host(self) -> HostKey | None:
        return self.claim.key if self.claim else None

    @property
    def untouched(self) -> bool:
        """Whether it is still only a record, of which no driver has been told."""
        return self.status is NodeStatus.CREATING and self.call_deadline is None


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
