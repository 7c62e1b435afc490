"""Enforces hard affinity: a node goes on the host of its cluster's others, or on none of theirs."""

import numpy as np

from autoscaler.model.placement import Affinity, HostQuery
from autoscaler.placement.base import Filter
from autoscaler.placement.index import HostIndex, Mask


class AffinityFilter(Filter):
    def applies(self) -> bool:
        return self.demand.spread.affinity in (Affinity.TOGETHER, Affinity.APART)

    def mask(self, index: HostIndex, request: HostQuery) -> Mask:
        occupied = np.zeros(len(index), dtype=bool)
        occupied[index.rows_of(request.peers)] = True
        if self.demand.spread.affinity is Affinity.TOGETHER:
            return occupied if request.peers else ~occupied
        # A node that is leaving still runs.
        occupied[index.rows_of(request.leaving)] = True
        return ~occupied

    def explain(self, index: HostIndex, row: int) -> str:
        if self.demand.spread.affinity is Affinity.TOGETHER:
            return "the cluster's nodes must stay together, and are on another host"
        return "it already holds a node of this cluster"
