"""What every step of the engine works on, and the calls that steps ask for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from typing import Any

from msgspec.structs import replace

from autoscaler.config.settings import Settings
from autoscaler.model.actions import Action, Code, Plan
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Host, HostKey
from autoscaler.model.nodes import Node
from autoscaler.model.placement import Ask
from autoscaler.model.values import Value, new_id, shorten
from autoscaler.plugins import hooks_of
from autoscaler.policies.base import View
from autoscaler.policies.hooks import Hooks
from autoscaler.store.draft import Draft
from autoscaler.store.store import Store

_LONGEST_REASON = 2000


class Verb(StrEnum):
    PLACE = "place"
    CREATE = "create"
    DELETE = "delete"
    LIST = "list"


class Call(Value, frozen=True):
    """Something to be done outside the engine, once the step that asks for it is stored."""

    verb: Verb
    cluster: str
    driver: str | None = None
    node: Node | None = None
    ask: Ask | None = None
    # For a listing: the nodes that were active before it began, and so must be in it.
    expected: frozenset[str] = frozenset()
    started: float = 0
    deadline: float = 0

    @property
    def ticket(self) -> str:
        """Names what the call is about. Its repeats share the ticket, and no other call does."""
        return f"{self.cluster} {self.verb} {self.node.id if self.node else ''}"


class Result(Value, frozen=True):
    call: Call
    value: Any = None
    error: str | None = None
    # The call failed in a way that does not tell whether it will still take effect.
    uncertain: bool = False


def host_cache(store: Store) -> Callable[[str], Mapping[HostKey, Host]]:
    """Loads the hosts of an inventory, and keeps the last one."""
    return lru_cache(1)(
        lambda name: {host.key: host for host in store.fleets.inventory(name).hosts}
    )


@dataclass
class Work:
    """One cluster at one moment. Steps change the draft, and nothing else."""

    draft: Draft
    now: float
    settings: Settings
    # Loads the hosts of an inventory. Few steps need them.
    inventory: Callable[[str], Mapping[HostKey, Host]]

    @cached_property
    def hooks(self) -> Hooks:
        return hooks_of(self.draft.cluster)

    @property
    def hosts(self) -> Mapping[HostKey, Host]:
        return self.inventory(self.draft.inventory)

    def view(self) -> View:
        cluster, members = self.draft.cluster, self.draft.members
        bounds = cluster.bounds(self.settings.max_nodes_per_cluster)
        return View(self.now, cluster, len(members), bounds, members)

    def cooldowns(self) -> dict[str, float]:
        """The seconds left to each policy that is cooling down."""
        ends = self.draft.cooldowns
        return {policy: end - self.now for policy, end in ends.items() if end > self.now}

    def remember(self, **changes: Any) -> None:
        self.draft.state = replace(self.draft.state, **changes)

    def change_node(self, node: Node, **changes: Any) -> None:
        self.draft.nodes[node.id] = replace(self.draft.nodes[node.id], **changes)

    def change_action(self, action_id: str, **changes: Any) -> None:
        action = self.draft.actions[action_id]
        if any(getattr(action, name) != value for name, value in changes.items()):
            self.draft.actions[action_id] = replace(action, **changes)

    def plan(self, action_id: str) -> Plan:
        plan = self.draft.actions[action_id].plan
        assert plan, "an action that has nodes has been decided"
        return plan

    def change_plan(self, action_id: str, **changes: Any) -> None:
        self.change_action(action_id, plan=replace(self.plan(action_id), **changes))

    def nodes_of(self, action_id: str) -> list[Node]:
        return [node for node in self.draft.nodes.values() if node.action == action_id]

    def queued(self) -> Sequence[Action]:
        return [action for action in self.draft.actions.values() if action.plan is None]

    def open(self, action: Action) -> Action:
        """Gives an action the next place in the cluster's order."""
        self.remember(actions_seen=self.draft.state.actions_seen + 1)
        action = replace(action, number=self.draft.state.actions_seen)
        self.draft.actions[action.id] = action
        return action

    def raise_alarm(self, event: Event, **fields: Any) -> Action:
        """Opens an action that no message asked for."""
        alarm = Alarm(self.draft.cluster.name, event, self.now, automatic=True, **fields)
        return self.open(Action(new_id(), alarm, self.now))

    def end(self, action: Action, code: Code, reason: str, **changes: Any) -> Action:
        if action.size_before is None and "size_before" not in changes:
            changes["size_before"] = len(self.draft.members)
        reason = shorten(reason, _LONGEST_REASON)
        ended = replace(
            action, code=code, reason=reason, finished_at=self.now, plan=None, **changes
        )
        self.draft.finish(ended)
        return ended

    def note(self, event: Event, reason: str, change: int = 0) -> Action:
        """Enters in the history something that has just happened, and changed the size so much."""
        size_before = len(self.draft.members) - change
        action = self.raise_alarm(event)
        return self.end(action, Code.OK, reason, change=change, size_before=size_before)
