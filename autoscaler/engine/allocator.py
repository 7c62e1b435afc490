"""A filter worker's job: choose hosts from memory, and claim them in Redis."""

import threading
from collections.abc import Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from autoscaler.isolation import Isolation
from autoscaler.model.fleet import HostKey
from autoscaler.model.placement import (
    Claim,
    HostQuery,
    Placement,
    PlacementRequest,
    PlacementResult,
    PoolNames,
)
from autoscaler.model.values import describe_error, storable
from autoscaler.placement.index import HostIndex
from autoscaler.placement.placer import Placer
from autoscaler.plugins import filter_types, is_built_in
from autoscaler.store.claims import ClaimAttempt, ClaimStatus, UsageSnapshot
from autoscaler.store.store import Store

_ROUNDS = 20


class HostAllocator:
    """Thread-safe. It remembers only what it can read from Redis again."""

    def __init__(self, store: Store, pools: PoolNames) -> None:
        self._store, self._pools = store, pools
        self._lock = threading.Lock()
        self._placer = Placer(HostIndex((), ()), filter_types(), pools)
        self._inventory = ""
        self._cursor: str | None = None
        self._isolation = None if all(map(is_built_in, filter_types().values())) else Isolation()

    def refresh(self) -> None:
        """Catches up while idle, so that no request has to wait for a new fleet to load."""
        with self._lock:
            self._snapshot(())

    def preview(self, ask: PlacementRequest, count: int) -> Placement:
        """Where nodes would go now. It claims nothing."""
        with self._lock:
            snapshot = self._snapshot([ask])
            return self._placer.place(_request(ask, snapshot, snapshot.statuses[0]), count)

    def answer(self, asks: Sequence[PlacementRequest]) -> list[PlacementResult]:
        answers: dict[int, PlacementResult] = {}
        with self._lock:
            for _ in range(_ROUNDS):
                unanswered = {i: ask for i, ask in enumerate(asks) if i not in answers}
                if unanswered:
                    answers |= self._round(unanswered)
        contested = PlacementResult(error="other filter workers kept claiming the same hosts")
        return [answers.get(i, contested) for i in range(len(asks))]

    def _round(self, asks: dict[int, PlacementRequest]) -> dict[int, PlacementResult]:
        """Answers those asks whose choice still held when it reached Redis."""
        snapshot = self._snapshot(list(asks.values()))
        index = self._placer.index
        answers: dict[int, PlacementResult] = {}
        attempts: dict[int, ClaimAttempt] = {}
        taken: list[Claim] = []
        for (i, ask), status in zip(asks.items(), snapshot.statuses, strict=True):
            if not status.waiting:
                answers[i] = PlacementResult(status.claimed)
                continue
            request = _request(ask, snapshot, status)
            try:
                placement = self._place(request, len(status.waiting))
            except (Exception, SystemExit) as error:
                # A plug-in's fault must not fail the other clusters in the batch.
                answers[i] = PlacementResult(error=f"a filter raised {describe_error(error)}")
                continue
            claims = dict(zip(status.waiting, placement.claims, strict=False))
            answers[i] = PlacementResult(status.claimed | claims, placement.stages)
            attempts[i] = ClaimAttempt(ask.cluster, request.driver, status.stamp, claims)
            if len(asks) > 1:
                taken += placement.claims
                for claim in placement.claims:
                    index.take(claim)
        # Those that Redis accepts come back with the next snapshot.
        for claim in taken:
            index.take(claim, -1)

        accepted = self._store.claims.claim(
            self._inventory, list(attempts.values()), self._capacity
        )
        for i, stored in zip(attempts, accepted, strict=True):
            # A refused attempt may have held the room that another ask lacked.
            short = len(answers[i].claims) < len(asks[i].nodes)
            if not stored or (short and not all(accepted)):
                del answers[i]
        return answers

    def _place(self, request: HostQuery, count: int) -> Placement:
        if self._isolation is None:
            return self._placer.place(request, count)
        demand = msgspec.json.encode(request.demand)
        placement = self._isolation.run(demand, partial(self._placer.place, request, count))
        stages = (replace(each, example=storable(each.example)) for each in placement.stages)
        return replace(placement, stages=tuple(stages))

    def _capacity(self, host: HostKey, resource: str) -> int:
        index = self._placer.index
        return int(index.capacity(resource)[index.rows[host]])

    def _snapshot(self, asks: Sequence[PlacementRequest]) -> UsageSnapshot:
        snapshot = self._store.claims.snapshot(self._cursor, asks)
        # Should Redis fail from here on, the next snapshot starts afresh.
        self._cursor, usage = None, snapshot.usage
        if snapshot.inventory != self._inventory:
            fleet = self._store.fleets.inventory(snapshot.inventory)
            index = HostIndex(fleet.hosts, fleet.aggregates)
            self._placer = Placer(index, filter_types(), self._pools)
            self._inventory, usage = snapshot.inventory, None
        index = self._placer.index
        states = snapshot.states
        if usage is None:
            index.clear_usage()
            index.clear_states()
            states = [(state, True) for state in self._store.hosts.states()]
        for state, holds in states:
            index.set_state(state, holds)
        for (host, resource), amount in self._store.claims.usage() if usage is None else usage:
            index.set_used(host, resource, amount)
        self._cursor = snapshot.cursor
        return snapshot


def _request(ask: PlacementRequest, snapshot: UsageSnapshot, status: ClaimStatus) -> HostQuery:
    """Adds what Redis knows now. The claim is refused if the cluster's hosts change meanwhile."""
    hosts = status.hosts
    return replace(
        ask.request,
        penalized=snapshot.penalized,
        peers=tuple(host for node, host in hosts.items() if node not in ask.leaving),
        leaving=frozenset(host for node, host in hosts.items() if node in ask.leaving),
    )
