"""Replaces nodes that stay unhealthy, and stops when the check is the likelier fault."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Event
from autoscaler.model.errors import Invalid
from autoscaler.model.nodes import NodeStatus
from autoscaler.model.values import Value, duration, plural
from autoscaler.policies.base import Policy, Seconds, Setting, View
from autoscaler.policies.effects import Effect, Reject, Remember, Submit


class _Memory(Value, frozen=True):
    # The nodes that it has asked to replace since the cluster was last wholly well.
    asked: tuple[str, ...] = ()
    # The listing on which it last asked. It asks once on each.
    listed_at: float = 0


class Health(Policy, frozen=True):
    unhealthy_for: Seconds = 120
    max_unhealthy: Annotated[int, Meta(ge=0, le=1000)] = 3
    # Senlin's.
    detection: dict[str, Any] = {}
    recovery: dict[str, Any] = {}

    def review(self, setting: Setting) -> Iterator[str]:
        if self.detection:
            yield "detection is ignored: health is what the driver's list reports"
        if self.recovery:
            actions = self.recovery.get("actions") or []
            if not isinstance(actions, list) or not all(isinstance(a, dict) for a in actions):
                raise Invalid("must be a list such as [{name: RECREATE}]", "recovery", "actions")
            names = [str(each.get("name")) for each in actions]
            if kept := [name for name in names if name.upper() != "RECREATE"]:
                message = f"cannot be {kept[0]}, which keeps the machine: here it would be deleted"
                raise Invalid(f"{message}; use RECREATE", "recovery", "actions")
            yield "recovery is ignored: an unhealthy node is replaced by a new one"

    def tick(self, view: View) -> Iterator[Effect]:
        memory = msgspec.convert(view.memory, _Memory)
        unhealthy = [node for node in view.nodes if not node.healthy]
        # Only what listings have confirmed counts, so a list that fails condemns nobody.
        confirmed = [
            node
            for node in view.nodes
            if node.health_since is not None
            and view.listed_at - node.health_since >= self.unhealthy_for
        ]
        well = [node for node in confirmed if node.healthy or node.protected]
        if memory.asked and len(well) == view.size:
            yield Remember({})
        due = [node for node in confirmed if not node.healthy and not node.protected]
        growing = any(node.status is NodeStatus.CREATING for node in view.nodes)
        if not due or growing or memory.listed_at == view.listed_at:
            return
        most = f"max_unhealthy is {self.max_unhealthy}, so the check may be at fault"
        if len(unhealthy) > self.max_unhealthy:
            yield Reject(
                Code.BACKOFF, f"not repairing: {len(unhealthy)} nodes are unhealthy; {most}"
            )
            return
        # One at a time, and first one that it has asked for before.
        node = min(due, key=lambda node: (node.id not in memory.asked, node.health_since))
        asked = tuple(dict.fromkeys((*memory.asked, node.id)))
        if len(asked) > self.max_unhealthy:
            spent = plural(len(memory.asked), "replacement")
            yield Reject(Code.BACKOFF, f"not repairing: {spent} did not help; {most}")
            return
        reason = f"{node.name} has been unhealthy for {duration(self.unhealthy_for)}"
        yield Submit(Event.REPLACE, reason, nodes=(node.id,))
        yield Remember(msgspec.to_builtins(_Memory(asked, view.listed_at)))
