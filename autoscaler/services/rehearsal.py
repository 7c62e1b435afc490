"""Where replacements would go, batch by batch, for `--dry-run`."""

from autoscaler.engine.nodes import ask_for
from autoscaler.engine.work import Work
from autoscaler.model.fleet import Fleet
from autoscaler.model.nodes import Node, NodeStatus
from autoscaler.model.placement import Claim, Demand, Placement, PoolNames, Request, Spread, Stage
from autoscaler.placement.index import HostIndex
from autoscaler.placement.placer import Placer
from autoscaler.plugins import filter_types
from autoscaler.store.store import Store


class Rehearsal:
    """It keeps what it has placed, so that the clusters of one drain compete for room."""

    def __init__(self, store: Store, pools: PoolNames, fleet: Fleet) -> None:
        self._index = HostIndex(fleet.hosts_in_effect(), fleet.aggregates)
        for (host, resource), amount in store.claims.usage():
            self._index.set_used(host, resource, amount)
        self._placer = Placer(self._index, filter_types(), pools)
        self._shunned = store.claims.survey(None, ()).shunned

    def replace(self, work: Work, old: list[Node], batch: int, spread: Spread) -> Placement:
        """Like a roll-out, it stops after a batch that does not wholly fit."""
        demand, nodes = Demand.of(work.draft.cluster, spread), work.draft.nodes.values()
        staying = {node.id: node.host for node in work.draft.members if node.host}
        deleting = {node.host for node in nodes if node.host and node.status is NodeStatus.DELETING}
        claims: list[Claim] = []
        stages: tuple[Stage, ...] = ()
        while old:
            going, old = old[:batch], old[batch:]
            leaving = frozenset(deleting | {staying.pop(node.id) for node in going if node.host})
            peers = (*staying.values(), *(claim.key for claim in claims))
            request = Request(demand, shunned=self._shunned, peers=peers, leaving=leaving)
            found = self._placer.place(ask_for(work, request, ()).request, len(going))
            claims, stages = [*claims, *found.claims], found.stages
            for node, claim in zip(going, found.claims, strict=False):
                self._index.take(claim)
                if node.claim and node.host in self._index.rows:
                    self._index.take(node.claim, -1)
            if len(found.claims) < len(going):
                break
        return Placement(tuple(claims), stages)
