"""What a policy is given, and the effects that it may return."""

import math
from collections.abc import Iterable, Sequence

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Bounds, Cluster
from autoscaler.model.nodes import Node
from autoscaler.model.placement import Affinity
from autoscaler.model.values import Value, duration


class View(Value, frozen=True):
    """The cluster at one moment, as one policy sees it."""

    now: float
    cluster: Cluster
    size: int
    bounds: Bounds
    # The nodes that count towards the size. `Planner` knows only the size, and gives none.
    nodes: Sequence[Node] = ()
    # Seconds. Infinite if an operator set the key with no expiry.
    cooldown_left: float = 0


class Outcome(Value, frozen=True):
    action: Event
    size_before: int
    size_after: int


class Reject(Value, frozen=True):
    """Ends the action."""

    code: Code
    reason: str


class Size(Value, frozen=True):
    """Proposes a size. Past a bound it is cut if `best_effort`, and else rejected."""

    target: int
    reason: str
    best_effort: bool = False


class StartCooldown(Value, frozen=True):
    seconds: float
    reason: str


class Constrain(Value, frozen=True):
    """Limits the hosts of new nodes, and steers which nodes leave."""

    reason: str
    # The weight of each zone that may be used.
    zones: dict[str, int] | None = None
    affinity: Affinity | None = None


Effect = Reject | Size | StartCooldown | Constrain


class Setting(Value, frozen=True):
    """What surrounds a policy in a fleet file."""

    cluster: Cluster
    bounds: Bounds


class Policy(Value, frozen=True):
    """A rule with no I/O and no clock. Its fields are its `properties` in a fleet file.

    Raise `Invalid` from `__post_init__` to refuse a combination of them.
    """

    def review(self, setting: Setting) -> Iterable[str]:
        """Runs when the fleet is read. It returns warnings, or raises `Invalid`."""
        return ()

    def sizes(self, action: Event) -> bool:
        """Whether it proposes a size for such an action, so that an alarm may name it."""
        return False

    def cooldown_length(self) -> float:
        """When a new fleet changes this, a running cooldown changes by as much."""
        return 0

    def before(self, view: View, alarm: Alarm) -> Iterable[Effect]:
        return ()

    def after(self, view: View, outcome: Outcome) -> Iterable[Effect]:
        return ()


def cooling(seconds_left: float) -> Reject:
    if math.isinf(seconds_left):
        return Reject(Code.COOLDOWN, "cooling down until its key is deleted")
    return Reject(Code.COOLDOWN, f"cooling down for another {duration(seconds_left)}")


def counted(view: View, alarm: Alarm, *, best_effort: bool = False) -> Reject | Size:
    """The effect of the count that an alarm carries, which is 1 if it has none."""
    count = 1 if alarm.count is None else alarm.count
    if isinstance(count, str) or count < 1:
        return Reject(Code.INVALID_COUNT, f"the count must be a positive whole number, not {count}")
    reason = f"the alarm asks for {count}" if alarm.count else "the default step is 1"
    return Size(view.size + alarm.action.direction * count, reason, best_effort)
