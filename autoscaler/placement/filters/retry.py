import numpy as np

from autoscaler.model.placement import HostQuery
from autoscaler.placement.base import Filter
from autoscaler.placement.index import HostIndex, Mask


class RetryFilter(Filter):
    """Keeps a slot's next node off the hosts where a create has failed."""

    def mask(self, index: HostIndex, request: HostQuery) -> Mask:
        untried = np.ones(len(index), dtype=bool)
        untried[index.rows_of(request.tried)] = False
        return untried

    def explain(self, index: HostIndex, row: int) -> str:
        return "a create has already failed there"
