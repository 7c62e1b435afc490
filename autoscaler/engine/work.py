"""What every step of the engine works on, and the calls that steps ask for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from msgspec import json
from msgspec.structs import replace

from autoscaler.config.settings import Settings
from autoscaler.model.actions import Action, Code, Decision, Failure, Plan
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Host, HostKey
from autoscaler.model.nodes import Node, NodeStatus, Step, Verb
from autoscaler.model.placement import Ask
from autoscaler.model.values import Value, new_id, shorten
from autoscaler.plugins import hooks_of
from autoscaler.policies.base import View
from autoscaler.policies.effects import Query
from autoscaler.policies.hooks import Hooks
from autoscaler.store.draft import Draft
from autoscaler.store.store import Store

_LONGEST_REASON = 2000


class Call(Value, frozen=True):
    """Something to be done outside the engine, once the step that asks for it is stored."""

    verb: Verb
    cluster: str
    # The name of a driver, or of a `hook:` or `source:` section.
    backend: str | None = None
    node: Node | None = None
    ask: Ask | None = None
    query: Query | None = None
    # For a listing: the nodes that were active before it began, and so must be in it.
    expected: Mapping[str, Node] = {}
    # Seconds that it may take, if that is less than its back end allows.
    limit: float | None = None
    started: float = 0
    deadline: float = 0

    @property
    def ticket(self) -> str:
        """Names what the call is about. Its repeats share the ticket, and no other call does."""
        subject = self.node.id if self.node else self.query.metric if self.query else ""
        return f"{self.cluster} {self.verb} {subject}"


class Result(Value, frozen=True):
    call: Call
    value: Any = None
    error: str | None = None
    # The call failed in a way that does not tell whether it will still take effect.
    uncertain: bool = False


def host_cache(store: Store) -> Callable[[str], Mapping[HostKey, Host]]:
    """Loads the hosts of an inventory, and keeps the last one."""
    return lru_cache(1)(
        lambda name: {host.key: host for host in store.fleets.inventory(name).hosts_in_effect()}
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

    @property
    def creating(self) -> bool:
        return any(node.status is NodeStatus.CREATING for node in self.draft.nodes.values())

    def view(self) -> View:
        cluster, state, members = self.draft.cluster, self.draft.state, self.draft.members
        bounds = self.hooks.bounds(cluster.bounds(self.settings.max_nodes_per_cluster), self.now)
        size = len(members)
        return View(self.now, cluster, size, bounds, members, state.measurements, state.listed_at)

    def deadline(self, way_out: Sequence[Step]) -> float:
        """For an action that starts now. A grace period does not count against it."""
        grace = sum(step.seconds for step in way_out if step.verb is Verb.WAIT)
        return self.now + self.settings.worker.action_timeout + grace

    def cooldowns(self) -> dict[str, float]:
        """The seconds left to each policy that is cooling down."""
        ends = self.draft.cooldowns
        return {policy: end - self.now for policy, end in ends.items() if end > self.now}

    def remember(self, **changes: Any) -> None:
        self.draft.state = replace(self.draft.state, **changes)

    def memorise(self, policy: str, memory: dict[str, Any]) -> None:
        # Through JSON, so that a policy gets back the same whether or not Redis was in between.
        self.remember(memory=self.draft.state.memory | {policy: json.decode(json.encode(memory))})

    def change_node(self, node: Node, **changes: Any) -> None:
        stored = self.draft.nodes[node.id]
        if (changed := replace(stored, **changes)) != stored:
            self.draft.nodes[node.id] = changed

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

    def fail(self, action_id: str, failure: Failure) -> None:
        """An action gives its first failure, except that a lack of hosts yields to any other."""
        known = self.plan(action_id).failure
        if known is None or (known.code is Code.NO_VALID_HOST and failure.code is not known.code):
            self.change_plan(action_id, failure=failure)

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

    def report(self, subject: str, action: Action, decision: Decision) -> None:
        """Enters in the history a refusal that nobody asked for, unless it is the last again."""
        gist = f"{decision.code} {decision.policy} {len(self.draft.members)}"
        if self.draft.state.reported.get(subject) != gist:
            self.remember(reported=self.draft.state.reported | {subject: gist})
            self.end(self.open(action), decision.code, decision.reason, verdicts=decision.verdicts)

    def note(self, event: Event, reason: str, change: int = 0) -> Action:
        """Enters in the history something that has just happened, and changed the size so much."""
        size_before = len(self.draft.members) - change
        action = self.raise_alarm(event)
        return self.end(action, Code.OK, reason, change=change, size_before=size_before)
