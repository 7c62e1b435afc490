"""Keeps an action's new nodes off the hosts where one of its creates has failed."""

from autoscaler.model.placement import HostQuery
from autoscaler.placement.base import Filter
from autoscaler.placement.index import HostIndex, Mask


class RetryFilter(Filter):
    def mask(self, index: HostIndex, request: HostQuery) -> Mask:
        return ~index.mask_of(request.tried)

    def explain(self, index: HostIndex, row: int) -> str:
        return "a create has already failed there"
