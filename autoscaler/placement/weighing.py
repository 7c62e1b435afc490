"""Picks among the hosts that passed the filters: the emptiest first, then by name."""

import heapq
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from autoscaler.model.placement import NODES, Claim, Request
from autoscaler.model.values import plural
from autoscaler.placement.index import Column, HostIndex, Mask

Rows = NDArray[np.intp]


def choose(index: HostIndex, request: Request, passing: Mask, count: int) -> Iterator[Claim]:
    """Yields a claim for each node that fits, weighing again after each. Changes nothing."""
    resources = request.demand.resources
    passed = int(np.count_nonzero(passing))
    shunned = {row for row in index.rows_of(request.shunned) if passing[row]}
    ordinary = passing.copy()
    ordinary[list(shunned)] = False

    def rank(row: int, taken: int) -> tuple[bool, float, int, int]:
        return row in shunned, -float(_emptiness(index, resources, row, taken)), row, taken

    best = _best(index, resources, np.flatnonzero(ordinary), count)
    heap = [(False, -score, row, 0) for score, row in best] + [rank(row, 0) for row in shunned]
    heapq.heapify(heap)
    for _ in range(count):
        if not heap:
            return
        last_resort, score, row, taken = heapq.heappop(heap)
        host = index.hosts[row]
        room = f"{-score:.0%} free" if resources else f"{plural(int(score), 'node')} on it"
        why = f"the emptiest of {passed} that passed, with {room}"
        if last_resort:
            why += "; a create failed there lately, but no other host is left"
        elif shunned:
            why += f", leaving aside {len(shunned)} where a create failed lately"
        yield Claim(host.name, host.nodename, resources, host.connection, why)
        taken += 1
        if all(index.free(name)[row] >= (taken + 1) * each for name, each in resources.items()):
            heapq.heappush(heap, rank(row, taken))


def _emptiness(
    index: HostIndex, resources: Mapping[str, int], rows: Rows | int, taken: int = 0
) -> Column:
    """The least free share of the wanted resources, once `taken` more nodes are there."""
    if not resources:
        return index.free(NODES)[rows] - taken
    shares = [
        (index.free(name)[rows] - taken * amount) / index.capacity(name)[rows]
        for name, amount in resources.items()
    ]
    least: Column = np.minimum.reduce(shares)
    return least


def _best(
    index: HostIndex, resources: Mapping[str, int], rows: Rows, count: int
) -> Iterator[tuple[float, int]]:
    """The `count` best rows with their scores. No other row can be chosen for `count` nodes."""
    scores = _emptiness(index, resources, rows)
    if len(rows) > count > 0:
        last = np.partition(scores, -count)[-count]
        keep = np.concatenate([np.flatnonzero(scores > last), np.flatnonzero(scores == last)])
        scores, rows = scores[keep[:count]], rows[keep[:count]]
    return zip(scores.tolist(), rows.tolist(), strict=True)
