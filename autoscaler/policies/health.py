"""Replaces nodes that stay unhealthy, and stops when the check is the likelier fault."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Event
from autoscaler.model.errors import Invalid
from autoscaler.model.nodes import Node, NodeStatus
from autoscaler.model.times import Time, shifted
from autoscaler.model.values import Value, duration, plural
from autoscaler.policies.base import Policy, Seconds, Setting, View
from autoscaler.policies.effects import Effect, Reject, Remember, Submit

# For so long, a replacement that did not help counts against `max_unhealthy`.
_BUDGET_SECONDS = 3600


class _Memory(Value, frozen=True):
    # The nodes that it has asked to replace since the cluster was last healthy, and those of their
    # successors that were unhealthy too.
    asked: tuple[str, ...] = ()
    asked_at: Time = 0
    # The listing on which it last asked. It asks once on each.
    listed_at: Time = 0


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

    def shift_memory(self, memory: Mapping[str, Any], seconds: float) -> Mapping[str, Any]:
        return dict(msgspec.to_builtins(shifted(msgspec.convert(memory, _Memory), seconds)))

    def tick(self, view: View) -> Iterator[Effect]:
        known = msgspec.convert(view.memory, _Memory)
        memory = self._updated(view, known)
        due = [
            node
            for node in view.nodes
            if not (node.healthy or node.protected or node.id in view.successors)
            and self._confirmed(view, node)
        ]
        repairing = any(id_ in view.successors for id_ in memory.asked)
        if due and not repairing and memory.listed_at != view.listed_at:
            # One at a time, and first one that it has asked for before.
            node = min(due, key=lambda node: (node.id not in memory.asked, node.health_since))
            updated = _with_repair(memory, node, view.now)
            if refusal := self._refusal(view, len(updated.asked)):
                most = f"max_unhealthy is {self.max_unhealthy}, so the check may be at fault"
                yield Reject(Code.BACKOFF, f"not repairing: {refusal}; {most}")
            else:
                reason = f"{node.name} has been unhealthy for {duration(self.unhealthy_for)}"
                yield Submit(Event.REPLACE, reason, nodes=(node.id,))
                memory = replace(updated, listed_at=view.listed_at)
        if memory != known:
            yield Remember(msgspec.to_builtins(memory))

    def _confirmed(self, view: View, node: Node) -> bool:
        """Returns whether successful listings have shown the node's health for long enough."""
        since = node.health_since
        return since is not None and view.listed_at - since >= self.unhealthy_for

    def _updated(self, view: View, memory: _Memory) -> _Memory:
        """Counts the repairs that did not help, and forgets them once they no longer matter."""
        if not memory.asked:
            return memory
        for id_, successor in view.successors.items():
            if id_ in memory.asked and not successor.healthy:
                memory = _with_repair(memory, successor, view.now)
        all_healthy = all(
            (node.healthy or node.protected) and self._confirmed(view, node)
            for node in view.nodes
            if node.status is NodeStatus.ACTIVE and not node.in_doubt
        )
        settled = all_healthy and not any(node.replaces for node in view.nodes)
        return _Memory() if settled or view.now >= memory.asked_at + _BUDGET_SECONDS else memory

    def _refusal(self, view: View, asked: int) -> str | None:
        if (unhealthy := sum(not node.healthy for node in view.nodes)) > self.max_unhealthy:
            return f"{unhealthy} nodes are unhealthy"
        if asked > self.max_unhealthy:
            return f"{plural(self.max_unhealthy, 'replacement')} in the last hour did not help"
        return None


def _with_repair(memory: _Memory, node: Node, now: float) -> _Memory:
    if node.id in memory.asked:
        return memory
    return replace(memory, asked=(*memory.asked, node.id), asked_at=now)
