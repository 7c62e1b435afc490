"""Where replacements would go, batch by batch, for `--dry-run`."""

from collections.abc import Iterable

from msgspec.structs import replace

from autoscaler.engine.context import StepContext
from autoscaler.engine.node_calls import placement_request
from autoscaler.model.fleet import HostKey
from autoscaler.model.hosts import Drained
from autoscaler.model.lifecycle import Goal
from autoscaler.model.nodes import Node
from autoscaler.model.placement import Claim, Placement, PoolNames, Spread, Stage
from autoscaler.model.requests import Replace
from autoscaler.placement.index import HostIndex
from autoscaler.placement.placer import Placer
from autoscaler.plugins import filter_types
from autoscaler.store.store import Store


class Rehearsal:
    """It keeps what it has placed, so that the clusters of one drain compete for room."""

    def __init__(self, store: Store, pools: PoolNames, draining: Iterable[HostKey] = ()) -> None:
        fleet = store.fleets.read().fleet
        self._index = HostIndex(fleet.hosts, fleet.aggregates)
        for (host, resource), amount in store.claims.usage():
            self._index.set_used(host, resource, amount)
        for state in (*store.hosts.states(), *(Drained(*host) for host in draining)):
            self._index.set_state(state, True)
        self._placer = Placer(self._index, filter_types(), pools)
        self._penalized = store.claims.snapshot(None, ()).penalized

    def replace(
        self, ctx: StepContext, old: list[Node], request: Replace, spread: Spread
    ) -> Placement:
        """Like a roll-out, it stops after a batch that does not wholly fit."""
        asked, nodes = (
            placement_request(ctx, ctx.record.cluster.profile, spread).request,
            ctx.record.nodes,
        )
        staying = {node.id: node.host for node in nodes.members if node.host}
        deleting = {node.host for node in nodes.values() if node.host and node.goal is Goal.GONE}
        claims: list[Claim] = []
        stages: tuple[Stage, ...] = ()
        while old:
            going, old = old[: request.batch], old[request.batch :]
            hosts = {staying.pop(node.id) for node in going if node.host}
            self._free(going if request.delete_first else ())
            leaving = frozenset(deleting if request.delete_first else deleting | hosts)
            peers = (*staying.values(), *(claim.key for claim in claims))
            asked = replace(asked, penalized=self._penalized, peers=peers, leaving=leaving)
            found = self._placer.place(asked, len(going))
            claims, stages = [*claims, *found.claims], found.stages
            for claim in found.claims:
                self._index.take(claim)
            self._free(() if request.delete_first else going[: len(found.claims)])
            if len(found.claims) < len(going):
                break
        return Placement(tuple(claims), stages)

    def _free(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.claim and node.host in self._index.rows:
                self._index.take(node.claim, -1)
