"""Sums up what is claimed on each host, and finds the nodes that are where they should not be."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from autoscaler.model.fleet import Aggregate, Cluster, Fleet, Host, HostKey, host_label
from autoscaler.model.placement import Demand, PoolNames
from autoscaler.operations.base import Row
from autoscaler.placement.filters.reservation import (
    INSTANCE_RESERVATION,
    ReservationFilter,
    is_pool,
)
from autoscaler.store.store import Store


def usage_by_host(store: Store) -> defaultdict[HostKey, dict[str, int]]:
    usage: defaultdict[HostKey, dict[str, int]] = defaultdict(dict)
    for (host, resource), amount in store.claims.usage():
        usage[host][resource] = amount
    return usage


def misplaced(store: Store, fleet: Fleet, pools: PoolNames) -> list[Row]:
    """Lists the nodes that this fleet has on an over-full host or in another's reservation."""
    usage = usage_by_host(store)
    hosts = {host.key: host for host in fleet.hosts}
    clusters = {cluster.name: cluster for cluster in fleet.clusters}
    aggregates: dict[str, list[Aggregate]] = {}
    for aggregate in fleet.aggregates:
        for name in aggregate.hosts:
            aggregates.setdefault(name, []).append(aggregate)

    rows = []
    for record in store.clusters.read_many(list(clusters)):
        cluster = clusters[record.cluster.name]
        for node in sorted(record.members, key=lambda node: node.name):
            if node.claim is None or (host := hosts.get(node.claim.key)) is None:
                continue
            problems = [
                f"the host is over-full: {used} of {host.capacity(resource)} {resource} claimed"
                for resource in node.claim.resources
                if (used := usage[host.key].get(resource, 0)) > host.capacity(resource)
            ]
            problems += _reservation_problems(cluster, host, aggregates.get(host.name, ()), pools)
            if problems:
                where = {"cluster": cluster.name, "host": host_label(host.key)}
                rows.append({"name": node.name, **where, "problem": ", and ".join(problems)})
    return rows


def _reservation_problems(
    cluster: Cluster, host: Host, aggregates: Sequence[Aggregate], pools: PoolNames
) -> Iterator[str]:
    """Says why a node may not be on a reserved host. One outside its own reservation may stay."""
    demand = Demand.of(cluster)
    if not aggregates or not (refusal := ReservationFilter(demand, pools).check(host, aggregates)):
        return
    lease = demand.extra_specs.get(INSTANCE_RESERVATION)
    if names := tuple(each.name for each in aggregates if is_pool(each, pools)):
        as_if_asked = msgspec.structs.replace(demand, hints={"reservation": names})
        if shut_out := ReservationFilter(as_if_asked, pools).check(host, aggregates):
            yield shut_out.reason
    elif lease and any(each.metadata.get("reservation") == lease for each in aggregates):
        yield refusal.reason
