"""One cluster as it was read, changed in memory until it is committed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from autoscaler.model.actions import Action
from autoscaler.model.fleet import Cluster, HostKey
from autoscaler.model.nodes import PLACE, Node, NodeStatus
from autoscaler.model.state import ClusterState
from autoscaler.model.values import rfc3339
from autoscaler.store.connection import milliseconds
from autoscaler.store.encoding import decode_action, decode_node, encode, encode_claim

TOMBSTONE_SECONDS = 7 * 24 * 3600


@dataclass
class Draft:
    """Change `state`, `nodes` and `actions` freely: a commit writes whatever differs."""

    cluster: Cluster
    fleet_version: str
    inventory: str
    revision: str
    state: ClusterState
    nodes: dict[str, Node]
    # Those that a worker has seen and that have not finished, in recorded order.
    actions: dict[str, Action]

    # The head of the inbox, and the length of all of it.
    arrivals: list[Action] = field(default_factory=list)
    inbox_length: int = 0
    # When each policy's cooldown ends.
    cooldowns: dict[str, float] = field(default_factory=dict)
    # The policies whose keys existed when they were last read.
    cooling: str = ""
    # Some cluster has not been listed since Redis was empty, so no host may be claimed.
    claims_wait: bool = False

    def __post_init__(self) -> None:
        self.mark_stored()

    @classmethod
    def read(cls, reply: Sequence[Any], now: float) -> "Draft":
        (fleet_version, inventory), revision, spec, state, nodes, actions, news = reply
        in_order = sorted(map(decode_action, actions), key=lambda action: action.number)
        draft = cls(
            msgspec.json.decode(spec, type=Cluster),
            fleet_version.decode(),
            inventory.decode(),
            revision.decode(),
            msgspec.json.decode(state, type=ClusterState),
            {node.id: node for node in map(decode_node, nodes)},
            {action.id: action for action in in_order},
        )
        draft.hear(news, now)
        return draft

    def hear(self, news: Sequence[Any], now: float) -> None:
        arrivals, self.inbox_length, cooldowns, unlisted = news
        self.arrivals = [decode_action(each) for each in arrivals]
        # A key in its last millisecond still exists, and one with no expiry has -1 left.
        self.cooldowns = {
            policy.decode(): math.inf if left < 0 else now + max(left, 1) / 1000
            for policy, left in cooldowns
        }
        self.cooling = " ".join(self.cooldowns)
        self.claims_wait = bool(unlisted)

    @property
    def members(self) -> list[Node]:
        """The nodes that count towards the size."""
        return [node for node in self.nodes.values() if node.status is not NodeStatus.DELETING]

    def take_arrivals(self) -> list[Action]:
        taken, self.arrivals = self.arrivals, []
        self._taken += len(taken)
        return taken

    def discard(self, arrival: Action) -> None:
        """Drops an arrival that is no action, and so has no place in the history."""
        self._discarded.append(arrival.id)

    def finish(self, action: Action) -> None:
        self.actions.pop(action.id, None)
        self.finished.append(action)

    def bury(self, node: Node, now: float) -> None:
        del self.nodes[node.id]
        self.buried[node.id] = now

    def shun(self, host: HostKey, until: float) -> None:
        self._shunned[encode(host)] = milliseconds(until)

    def set_cooldown(self, policy: str, now: float, seconds: float) -> None:
        """Starts a cooldown, or with 0 seconds lifts it."""
        self.cooldowns[policy] = max(now + seconds, self.cooldowns.get(policy, 0)) if seconds else 0
        self._cooldowns[policy] = {"since": rfc3339(now), "length": milliseconds(seconds)}

    def changes(self) -> dict[str, object]:
        """What `commit.lua` must write. Empty if nothing has changed."""
        before = self._stored_nodes
        nodes = [node for node in self.nodes.values() if node is not before.get(node.id)]
        changes = {
            "state": self.state != self._stored_state and encode(self.state),
            "listed": self.state.listed_by != self._stored_state.listed_by,
            "nodes": {node.id: encode(node) for node in nodes},
            "claims": {
                node.id: encode_claim(node.claim) if node.claim else ""
                for node in nodes
                if (node.claim or PLACE in node.steps)
                and (node.id not in before or node.claim != before[node.id].claim)
            },
            "removed": list(before.keys() - self.nodes.keys()),
            "tombstones": {
                node: milliseconds(time + TOMBSTONE_SECONDS) for node, time in self.buried.items()
            },
            "shunned": self._shunned,
            "taken": self._taken,
            "discarded": self._discarded,
            "open": {
                action.id: encode(action)
                for action in self.actions.values()
                if action is not self._stored_actions.get(action.id)
            },
            "finished": [
                {
                    "id": action.id,
                    "json": encode(action),
                    "history": "changed" if action.had_effect else "unchanged",
                }
                for action in self.finished
            ],
            "cooldowns": self._cooldowns,
        }
        return {name: change for name, change in changes.items() if change}

    def mark_stored(self) -> None:
        self._stored_state = self.state
        self._stored_nodes = dict(self.nodes)
        self._stored_actions = dict(self.actions)
        self._taken = 0
        self._discarded: list[str] = []
        self._shunned: dict[str, int] = {}
        self._cooldowns: dict[str, object] = {}
        self.buried: dict[str, float] = {}
        self.finished: list[Action] = []
