"""Stands in for all that surrounds the engine: the store, the clock, hosts, drivers and hooks."""

import math
from collections.abc import Callable

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from autoscaler.config.settings import RedisSettings, Settings
from autoscaler.engine import nodes
from autoscaler.engine.turn import Turn
from autoscaler.engine.work import Call, Result, Work
from autoscaler.model.actions import Action
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Cluster, Fleet
from autoscaler.model.nodes import Created, NodeStatus, Verb
from autoscaler.model.placement import Answer, Ask
from autoscaler.model.state import ClusterState
from autoscaler.model.values import new_id
from autoscaler.placement.index import HostIndex
from autoscaler.placement.placer import Placer
from autoscaler.plugins import filter_types
from autoscaler.store.draft import Draft


def default_settings() -> Settings:
    """Every default, and the address of no server."""
    return Settings(ConfigOpts(), "", RedisSettings("unix:"))


class World:
    """One cluster on hosts of its own. No call fails, and only a create takes time."""

    def __init__(
        self,
        fleet: Fleet,
        cluster: Cluster,
        settings: Settings,
        meter: Callable[[str], float | None],
    ) -> None:
        hosts = {host.key: host for host in fleet.hosts}
        draft = Draft(cluster, "", "", "", ClusterState(), {}, {})
        self.work = Work(draft, 0, settings, lambda _: hosts)
        self.serving = 0
        # Each change, as the time, the nodes that serve, and the nodes that exist.
        self.sizes: list[tuple[float, int, int]] = []
        # When each action was decided, which for a held alarm is long after it arrived.
        self.decided: dict[str, float] = {}
        self._meter, self._turn, self._boot = meter, Turn(), 0.0
        index = HostIndex(fleet.hosts, fleet.aggregates)
        self._placer = Placer(index, filter_types(), settings.pools)
        self._queries: dict[str, Call] = {}
        self._due = math.inf

    def begin(self, now: float, size: int, boot: float) -> None:
        """Starts with as near to `size` nodes as bounds and hosts allow, and with no past."""
        work, draft = self.work, self.work.draft
        work.now = now
        bounds, meter = work.view().bounds, self._meter
        size = min(max(size, bounds.low), bounds.high)
        self._meter = lambda _: None
        self.send(Alarm(draft.cluster.name, Event.RESIZE, now, size=size))
        self.step(now)
        for node in draft.members:
            work.change_node(node, created_at=0)
        draft.state, draft.cooldowns, draft.finished = ClusterState(), {}, []
        self._meter, self._boot, self._due = meter, boot, now
        self._queries.clear()
        self.sizes = [(now, self.serving, len(draft.nodes))]

    def send(self, alarm: Alarm) -> None:
        self.work.draft.arrivals.append(Action(new_id(), alarm, alarm.time))
        self._due = min(self._due, alarm.time)

    def run_before(self, time: float) -> None:
        """Goes from one due moment to the next, since nothing can happen between them."""
        while self._due < time:
            self.step(self._due)

    def end_boots(self, now: float) -> None:
        """A node that is ready at the very moment of a sample bears its share of it."""
        if self._booted(now):
            self.step(now)

    def _booted(self, now: float) -> bool:
        return any(call.deadline <= now for call in self._turn.running.values())

    def step(self, now: float) -> None:
        work, turn = self.work, self._turn
        work.now = now
        # Answering a query before it is asked again saves the step that would only ask.
        turn.wanted = [
            call
            for call in self._queries.values()
            if call.query and call.started + call.query.interval <= now and not self._booted(now)
        ]
        while True:
            for call in turn.wanted:
                self._start(call)
            ended = [call for call in turn.running.values() if call.deadline <= now]
            turn.results = [self._answer(turn.running.pop(call.ticket)) for call in ended]
            turn.step(work, lambda *_: {}, can_list=False)
            self._count()
            if not turn.wanted:
                break
        self._due = min([turn.due or math.inf, *(c.deadline for c in turn.running.values())])

    def _count(self) -> None:
        for action in self.work.draft.actions.values():
            if action.plan:
                self.decided.setdefault(action.id, self.work.now)
        known = self.work.draft.nodes.values()
        self.serving = [node.status for node in known].count(NodeStatus.ACTIVE)
        if not self.sizes or self.sizes[-1][1:] != (self.serving, len(known)):
            self.sizes.append((self.work.now, self.serving, len(known)))

    def _start(self, call: Call) -> None:
        now = self.work.now
        call = replace(call, started=now, deadline=now + self._boot * (call.verb is Verb.CREATE))
        nodes.begin(self.work, call)
        self._turn.running[call.ticket] = call

    def _answer(self, call: Call) -> Result:
        if call.query:
            self._queries[call.query.metric] = call
            value = self._meter(call.query.metric)
            return Result(call, value, "the history has a gap" if value is None else None)
        return Result(call, self._place(call.ask) if call.ask else Created())

    def _place(self, ask: Ask) -> Answer:
        claims = {node.id: node.claim for node in self.work.draft.nodes.values() if node.claim}
        self._placer.index.clear_usage()
        for claim in claims.values():
            self._placer.index.take(claim)
        request = replace(
            ask.request,
            peers=tuple(claim.key for id_, claim in claims.items() if id_ not in ask.leaving),
            leaving=frozenset(claim.key for id_, claim in claims.items() if id_ in ask.leaving),
        )
        placement = self._placer.place(request, len(ask.nodes))
        return Answer(dict(zip(ask.nodes, placement.claims, strict=False)), placement.stages)
