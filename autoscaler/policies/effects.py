"""What a policy may return. The engine knows these, and no policy's type.

An effect's `str` and its `reason` are what `explain` prints.
"""

from typing import Any

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Event
from autoscaler.model.nodes import HookEvent
from autoscaler.model.placement import Affinity
from autoscaler.model.values import Value, duration, plural


class MoveBounds(Value, frozen=True):
    """From `bounds`. Of several minimums or maximums, the highest holds."""

    reason: str
    low: int | None = None
    high: int | None = None

    def __str__(self) -> str:
        bounds = ("min_size", self.low), ("max_size", self.high)
        return ", ".join(f"{name} {size}" for name, size in bounds if size is not None)


class Reject(Value, frozen=True):
    """From `before` it ends the action. From `tick` it enters the history, once, as a report."""

    code: Code
    reason: str

    def __str__(self) -> str:
        return f"reject ({self.code})"


class Size(Value, frozen=True):
    """From `before`. Past a bound it is cut if `best_effort`, and else rejected."""

    target: int
    reason: str
    best_effort: bool = False
    # The action's code if this is the present size, and larger than every other proposal.
    code: Code = Code.NO_CHANGE

    def __str__(self) -> str:
        return f"size {self.target}"


class Constrain(Value, frozen=True):
    """From `before`. It limits the hosts of new nodes, and steers which nodes leave."""

    reason: str
    # The weight of each zone that may be used.
    zones: dict[str, int] | None = None
    affinity: Affinity | None = None

    def __str__(self) -> str:
        return "constrain hosts"


class RankVictims(Value, frozen=True):
    """From `before`. Node ids, the first to leave first. The first ranking holds."""

    nodes: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return "rank victims"


class Spare(Value, frozen=True):
    """From `before`. Ids of nodes that a scale-in may not pick. `reason` follows "they are"."""

    nodes: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return f"spare {plural(len(self.nodes), 'node')}"


class Linger(Value, frozen=True):
    """From `before`. A wait before each delete. The longest holds."""

    seconds: float
    reason: str

    def __str__(self) -> str:
        return f"wait {duration(self.seconds)}"


class CallHook(Value, frozen=True):
    """From `before`. It adds calls of `[hook:NAME]` as each node comes and goes."""

    hook: str
    events: tuple[HookEvent, ...]
    timeout: float
    reason: str

    def __str__(self) -> str:
        return f"call {self.hook}"


class StartCooldown(Value, frozen=True):
    """From `after`."""

    seconds: float
    reason: str

    def __str__(self) -> str:
        return "start cooldown"


class Remember(Value, frozen=True):
    """From `after` or `tick`. It replaces the policy's memory, which must be small JSON data."""

    memory: dict[str, Any]
    reason: str = ""

    def __str__(self) -> str:
        return "remember"


class Submit(Value, frozen=True):
    """From `tick`. It asks for an action, in place of the policy's last if that still waits."""

    action: Event
    reason: str
    count: int | None = None
    size: int | None = None
    nodes: tuple[str, ...] = ()


class Query(Value, frozen=True):
    """From `tick`. It keeps a metric measured from `[source:NAME]`, for as long as it is given."""

    source: str
    query: str
    metric: str
    interval: float
    reason: str = ""


class WakeAt(Value, frozen=True):
    """From `tick`. It asks for another tick by then."""

    time: float
    reason: str = ""


Effect = (
    MoveBounds
    | Reject
    | Size
    | Constrain
    | RankVictims
    | Spare
    | Linger
    | CallHook
    | StartCooldown
    | Remember
    | Submit
    | Query
    | WakeAt
)
