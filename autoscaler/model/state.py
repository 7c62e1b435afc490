"""What the engine remembers of a cluster, apart from its nodes and actions."""

from typing import Any

from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.values import Value


class Pause(Value, frozen=True):
    reason: str = ""
    only: Event | None = None
    until: float | None = None


class Measurement(Value, frozen=True):
    # Tells it from the last one, even if that had the same time.
    id: str
    time: float
    value: float | None = None
    # Why there is no value.
    problem: str = ""


class Backoff(Value, frozen=True):
    """The brake after a scale-out that created nothing."""

    until: float
    seconds: float
    reason: str
    # A digest of the profile that failed. Another profile is not held back.
    profile: str


class ClusterState(Value, frozen=True):
    actions_seen: int = 0
    pause: Pause | None = None
    backoff: Backoff | None = None
    scaled_out_at: float = 0
    # The maximum that was last acted on. Only a lower one shrinks the cluster.
    ceiling: int = 0
    shrink_at: float = 0
    # Growing to the minimum failed, and waits until then unless the fleet's version changes.
    regrow_at: float = 0
    regrow_fleet: str = ""
    # The driver whose listing the record has been compared with at least once.
    listed_by: str | None = None
    list_at: float = 0
    list_failures: int = 0
    list_error: str | None = None
    listed_at: float = 0
    # Machines that were let go but may still carry the mark, so that they are not adopted again.
    forgotten: frozenset[str] = frozenset()
    measurements: dict[str, Measurement] = {}
    # By policy: what it remembers, and the action that it has asked for.
    memory: dict[str, dict[str, Any]] = {}
    submitted: dict[str, Alarm] = {}
    # The last refusal on each subject that the history was told of, so as not to repeat it.
    reported: dict[str, str] = {}
