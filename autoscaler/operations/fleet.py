"""Checking fleet files, and storing them."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec
import tenacity

from autoscaler.config.settings import Settings
from autoscaler.drivers.load import load_backends, load_drivers
from autoscaler.fleet.load import Context, load_files
from autoscaler.fleet.merge import Change, changes, merge
from autoscaler.fleet.schedules import next_openings
from autoscaler.model.errors import FleetError
from autoscaler.model.fleet import Aggregate, Cluster, Fleet, Host, host_label
from autoscaler.model.placement import Demand, PoolNames
from autoscaler.operations.reports import Row, pending, usage_by_host
from autoscaler.placement.filters.reservation import (
    INSTANCE_RESERVATION,
    ReservationFilter,
    is_pool,
)
from autoscaler.plugins import policy_of
from autoscaler.store.fleets import FleetChanged, StoredFleet
from autoscaler.store.store import Store
from autoscaler.transport import publisher_for

despite_other_applies = tenacity.retry(
    retry=tenacity.retry_if_exception_type(FleetChanged),
    wait=tenacity.wait_random(0, 0.1),
    stop=tenacity.stop_after_attempt(20),
    reraise=True,
)


def validate_files(settings: Settings | None, paths: Iterable[str | Path]) -> Row:
    """Needs no server. Without settings, any driver's name passes."""
    loaded = load_files(paths, context=_context(settings, Fleet()) if settings else Context())
    counts = {
        name: len(getattr(loaded.fleet, name)) for name in ("hosts", "aggregates", "clusters")
    }
    schedules = next_openings(loaded.fleet, time.time())
    return {**counts, "warnings": list(loaded.warnings), "schedules": schedules}


def apply_files(
    store: Store,
    settings: Settings,
    paths: Iterable[str | Path],
    *,
    prune: bool = False,
    dry_run: bool = False,
) -> Row:
    """All or nothing. Returns `changes`, `warnings`, `misplaced`, and whether it has `written`."""
    first = despite_other_applies(store.fleets.read)()
    # Read once, however often the write is tried: a path may be a pipe.
    loaded = load_files(paths, context=_context(settings, Fleet() if prune else first.fleet))
    unused = [first]

    @despite_other_applies
    def attempt() -> tuple[StoredFleet, Fleet, list[Change], bool]:
        old = unused.pop() if unused else store.fleets.read()
        new = merge(old.fleet, loaded.fleet, prune=prune)
        differences = changes(old.fleet, new)
        if dry_run:
            _foresee_refusals(store, old.fleet, new)
            return old, new, differences, False
        _declare_queue(store, settings)
        # Even an empty first fleet is written, since workers wait for one.
        if writes := bool(differences) or not old.has_schema:
            store.fleets.write(old, new, _retimed(old.fleet, new))
        return old, new, differences, writes

    old, new, differences, written = attempt()
    return {
        "changes": msgspec.to_builtins(differences),
        "warnings": list(loaded.warnings),
        "misplaced": misplaced(store, new, settings.pools) if old.version else [],
        "schedules": next_openings(loaded.fleet, store.now()),
        "written": written,
    }


def _context(settings: Settings, stored: Fleet) -> Context:
    # Building the drivers is what checks their options.
    drivers = load_drivers(settings)
    checks = {name: driver.check_profile for name, driver in drivers.items()}
    most, sections = settings.max_nodes_per_cluster, set(load_backends(settings))
    return Context(most, settings.pools, set(drivers), stored, sections, checks)


def _declare_queue(store: Store, settings: Settings) -> None:
    """Comes before the write, so that a broker that is away leaves nothing half done."""
    with publisher_for(settings, store) as publisher:
        publisher.backlog()


def _retimed(old: Fleet, new: Fleet) -> dict[str, dict[str, float]]:
    before = {(each.name, spec.name): spec for each in old.clusters for spec in each.policies}
    retimed: dict[str, dict[str, float]] = {}
    for cluster in new.clusters:
        for spec in cluster.policies:
            was = before.get((cluster.name, spec.name), spec)
            if change := policy_of(spec).cooldown_length() - policy_of(was).cooldown_length():
                retimed.setdefault(cluster.name, {})[spec.name] = change
    return retimed


def _foresee_refusals(store: Store, old: Fleet, new: Fleet) -> None:
    """Refuses what the write would. The write checks for itself, in the same atomic step."""
    removed = {host.key for host in old.hosts} - {host.key for host in new.hosts}
    if busy := removed & usage_by_host(store).keys():
        raise FleetError(f"cannot remove the host {host_label(min(busy))}: it still has nodes")
    drivers = {cluster.name: cluster.profile.driver for cluster in new.clusters}
    must_idle = [
        each.name for each in old.clusters if drivers.get(each.name) != each.profile.driver
    ]
    for record in store.clusters.read_many(must_idle):
        if record.nodes or pending(record):
            name = record.cluster.name
            what = "change the driver of" if name in drivers else "remove"
            raise FleetError(
                f"cannot {what} the cluster {name}: it still has nodes or unfinished actions"
            )


def misplaced(store: Store, fleet: Fleet, pools: PoolNames) -> list[Row]:
    """The nodes that this fleet has on an over-full host or in another project's reservation."""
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
            problems += _trespass(cluster, host, aggregates.get(host.name, ()), pools)
            if problems:
                where = {"cluster": cluster.name, "host": host_label(host.key)}
                rows.append({"name": node.name, **where, "problem": ", and ".join(problems)})
    return rows


def _trespass(
    cluster: Cluster, host: Host, aggregates: Sequence[Aggregate], pools: PoolNames
) -> Iterator[str]:
    """A node that is merely outside the reservation which its profile now names harms nobody."""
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
