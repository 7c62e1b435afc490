"""Defines the messages between the libvirt driver and its child process."""

import re
from typing import Literal

from autoscaler.drivers.libvirt.domain import Options
from autoscaler.model.fleet import Host
from autoscaler.model.nodes import Listed, Machine
from autoscaler.model.values import Value

Verb = Literal[
    "create", "delete", "mark", "protect", "unmark", "list", "find", "discover", "verify"
]

_PASSWORD = re.compile(r"(://[^\s:/@\[]*):\S*@")
_SECRET_PARAMETER = re.compile(r"([?&;]\w*(?:pass|secret|token)\w*=)[^&;\s]*", re.IGNORECASE)


class Job(Value, frozen=True):
    verb: Verb
    uris: tuple[str, ...]
    host_timeout: float
    stop_timeout: float
    # For a verb that changes one machine, on one host.
    machine: Machine | None = None
    # For `list`.
    namespace: str = ""
    # For `verify`.
    options: Options | None = None
    # For `delete`: the other hosts, and how long they get to answer.
    peers: tuple[str, ...] = ()
    peer_timeout: float = 0


class Reply(Value, frozen=True):
    """Holds one host's answer to a job."""

    # By the cluster in their mark. `find` has those with no mark under the empty name.
    machines: dict[str, list[Listed]] = {}
    # The name and the resources of each domain that is not the namespace's.
    foreign: list[tuple[str, dict[str, int]]] = []
    host: Host | None = None
    error: str | None = None
    # The host may still be at work on it.
    uncertain: bool = False
    # Why a delete left the node's volumes.
    volumes_kept: str | None = None


def hide_secrets(text: str) -> str:
    """Removes secrets from URIs, which errors quote. libvirt logs in by key or auth.conf."""
    return _SECRET_PARAMETER.sub(r"\1", _PASSWORD.sub(r"\1@", text))
