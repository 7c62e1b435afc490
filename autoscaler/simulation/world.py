"""Stands in for all that surrounds the engine: the store, the clock, hosts, drivers and hooks."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from autoscaler.config.settings import RedisSettings, Settings
from autoscaler.engine.calls import Call, PlaceCall, QueryCall, Result, Verb, ticket
from autoscaler.engine.context import StepContext
from autoscaler.engine.session import ClusterSession
from autoscaler.model.actions import Action
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import Cluster, Fleet, HostKey
from autoscaler.model.hosts import Inventory
from autoscaler.model.placement import PlacementRequest, PlacementResult
from autoscaler.model.requests import Sample, request_of
from autoscaler.model.state import ClusterState
from autoscaler.model.values import new_id
from autoscaler.placement.index import HostIndex
from autoscaler.placement.placer import Placer
from autoscaler.plugins import chain_of, filter_types
from autoscaler.store.identities import Identities
from autoscaler.store.record import ClusterRecord


class _FixedHosts:
    """The lookups of a cluster that has its hosts to itself."""

    def __init__(self, fleet: Fleet) -> None:
        self._inventory = Inventory(fleet.hosts)

    def inventory(self, name: str) -> Inventory:
        return self._inventory

    def drained(self) -> tuple[HostKey, ...]:
        return ()

    def identities(self, record: ClusterRecord, ids: list[str]) -> Identities:
        return Identities()


def default_settings() -> Settings:
    """Every default, and the address of no server."""
    return Settings(RedisSettings("unix:"))


class World:
    """One cluster on hosts of its own. No call fails, and only a create takes time."""

    def __init__(
        self,
        fleet: Fleet,
        cluster: Cluster,
        settings: Settings,
        meter: Callable[[str], float | None],
    ) -> None:
        self.ctx = StepContext(
            ClusterRecord(cluster), 0, settings, _FixedHosts(fleet), can_list=False
        )
        self.ctx.policies = chain_of(cluster, settings.max_nodes_per_cluster)
        self.serving = 0
        # Each change, as the time, the nodes that serve, and the nodes that exist.
        self.sizes: list[tuple[float, int, int]] = []
        # When each action was decided, which for a held alarm is long after it arrived.
        self.decided: dict[str, float] = {}
        self._meter, self._session, self._boot = meter, ClusterSession(ctx=self.ctx), 0.0
        index = HostIndex(fleet.hosts, fleet.aggregates)
        self._placer = Placer(index, filter_types(), settings.pools)
        self._queries: dict[str, QueryCall] = {}
        # When the next step is due, and when the next create ends.
        self._due = self._booted_at = math.inf

    def begin(self, now: float, size: int, boot: float) -> None:
        """Starts with as near to `size` nodes as bounds and hosts allow, and with no past."""
        ctx, record = self.ctx, self.ctx.record
        ctx.now = now
        bounds, meter = ctx.view().bounds, self._meter
        size = min(max(size, bounds.low), bounds.high)
        self._meter = lambda _: None
        self.send(Alarm(record.cluster.name, Event.RESIZE, now, size=size))
        self.step(now)
        for node in record.members:
            ctx.update_node(node, created_at=0)
        record.state, record.cooldowns, record.finished = ClusterState(), {}, []
        self._meter, self._boot, self._due = meter, boot, now
        self._queries.clear()
        self.sizes = [(now, self.serving, len(record.nodes))]

    def send(self, alarm: Alarm) -> None:
        arrival: Action | Sample
        if alarm.action is Event.MEASURE:
            arrival = Sample.of(new_id(), alarm, alarm.time)
        else:
            arrival = Action(new_id(), request_of(alarm, "sender:simulation"), alarm.time)
        self.ctx.record.arrivals.append(arrival)
        self._due = min(self._due, alarm.time)

    def run_before(self, time: float) -> None:
        """Goes from one due moment to the next, since nothing can happen between them."""
        while self._due < time:
            self.step(self._due)

    def end_boots(self, now: float) -> None:
        """A node that is ready at the very moment of a sample bears its share of it."""
        if self._booted_at <= now:
            self.step(now)

    def step(self, now: float) -> None:
        ctx, session = self.ctx, self._session
        ctx.now = now
        # Answering a query before it is asked again saves the step that would only ask.
        session.wanted = [
            call
            for call in self._queries.values()
            if call.started + call.query.interval <= now and now < self._booted_at
        ]
        while True:
            for call in session.wanted:
                self._start(call)
            ended = [call for call in session.running.values() if call.deadline <= now]
            session.results = [self._answer(session.running.pop(ticket(call))) for call in ended]
            session.step(ctx)
            self._count()
            if not session.wanted:
                break
        self._booted_at = min((c.deadline for c in session.running.values()), default=math.inf)
        self._due = min(session.due or math.inf, self._booted_at)

    def _count(self) -> None:
        for action in self.ctx.record.actions.values():
            if action.plan:
                self.decided.setdefault(action.id, self.ctx.now)
        known = self.ctx.record.nodes
        self.serving = known.size - known.creating
        if not self.sizes or self.sizes[-1][1:] != (self.serving, len(known)):
            self.sizes.append((self.ctx.now, self.serving, len(known)))

    def _start(self, call: Call) -> None:
        seconds = self._boot * (call.verb is Verb.CREATE)
        self._session.running[ticket(call)] = self._session.begin(
            call, seconds, self.ctx.now + seconds
        )

    def _answer(self, call: Call) -> Result:
        if isinstance(call, QueryCall):
            self._queries[call.query.metric] = call
            value = self._meter(call.query.metric)
            return Result(call, "the history has a gap" if value is None else None, value=value)
        return (
            Result(call, answer=self._place(call.ask))
            if isinstance(call, PlaceCall)
            else Result(call)
        )

    def _place(self, ask: PlacementRequest) -> PlacementResult:
        claims = {node.id: node.claim for node in self.ctx.record.nodes.values() if node.claim}
        self._placer.index.clear_usage()
        for claim in claims.values():
            self._placer.index.take(claim)
        request = replace(
            ask.request,
            peers=tuple(claim.key for id_, claim in claims.items() if id_ not in ask.leaving),
            leaving=frozenset(claim.key for id_, claim in claims.items() if id_ in ask.leaving),
        )
        placement = self._placer.place(request, len(ask.nodes))
        return PlacementResult(
            dict(zip(ask.nodes, placement.claims, strict=False)), placement.stages
        )
