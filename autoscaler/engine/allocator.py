"""Does a filter worker's job: chooses hosts from memory, and claims them in Redis."""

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
from autoscaler.store.claims import ClaimAttempt, UsageSnapshot
from autoscaler.store.store import Store

_ROUNDS = 20


class HostAllocator:
    """Answers placement requests. It is thread-safe, and keeps only what it can read again."""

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

    def place(self, requests: Sequence[PlacementRequest]) -> list[PlacementResult]:
        results: dict[int, PlacementResult] = {}
        with self._lock:
            for _ in range(_ROUNDS):
                waiting = {i: request for i, request in enumerate(requests) if i not in results}
                if waiting:
                    results |= self._round(waiting)
        contested = PlacementResult(error="other filter workers kept claiming the same hosts")
        return [results.get(i, contested) for i in range(len(requests))]

    def _round(self, requests: dict[int, PlacementRequest]) -> dict[int, PlacementResult]:
        """Answers those requests whose chosen hosts were still free when Redis checked them."""
        snapshot = self._snapshot(list(requests.values()))
        index = self._placer.index
        results: dict[int, PlacementResult] = {}
        attempts: dict[int, ClaimAttempt] = {}
        taken: list[Claim] = []
        for (i, request), status in zip(requests.items(), snapshot.statuses, strict=True):
            if not status.waiting:
                results[i] = PlacementResult(status.claimed)
                continue
            query = request.query(status.hosts, snapshot.penalized)
            try:
                placement = self._choose(query, len(status.waiting))
            except (Exception, SystemExit) as error:
                # A plug-in's fault must not fail the other clusters in the batch.
                results[i] = PlacementResult(error=f"a filter raised {describe_error(error)}")
                continue
            claims = dict(zip(status.waiting, placement.claims, strict=False))
            results[i] = PlacementResult(status.claimed | claims, placement.stages)
            attempts[i] = ClaimAttempt(request.cluster, query.driver, status.claims_version, claims)
            if len(requests) > 1:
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
            # A refused attempt may have held the room that another request lacked.
            short = len(results[i].claims) < len(requests[i].nodes)
            if not stored or (short and not all(accepted)):
                del results[i]
        return results

    def _choose(self, query: HostQuery, count: int) -> Placement:
        if self._isolation is None:
            return self._placer.place(query, count)
        demand = msgspec.json.encode(query.demand)
        placement = self._isolation.run(demand, partial(self._placer.place, query, count))
        stages = (replace(each, example=storable(each.example)) for each in placement.stages)
        return replace(placement, stages=tuple(stages))

    def _capacity(self, host: HostKey, resource: str) -> int:
        index = self._placer.index
        return int(index.capacity(resource)[index.rows[host]])

    def _snapshot(self, requests: Sequence[PlacementRequest]) -> UsageSnapshot:
        snapshot = self._store.claims.snapshot(self._cursor, requests)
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
            index.reset()
            states = [(state, True) for state in self._store.hosts.states()]
        for state, holds in states:
            index.set_state(state, holds)
        for (host, resource), amount in self._store.claims.usage() if usage is None else usage:
            index.set_used(host, resource, amount)
        self._cursor = snapshot.cursor
        return snapshot
