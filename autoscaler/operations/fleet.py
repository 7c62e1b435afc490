"""Checks, stores, exports and discovers fleets."""

import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from autoscaler.config.settings import Settings
from autoscaler.drivers.load import load_backends, load_drivers
from autoscaler.fleet import load
from autoscaler.fleet.convert import unknown
from autoscaler.fleet.dump import dump
from autoscaler.fleet.load import load_files
from autoscaler.fleet.merge import Change, changes, merge
from autoscaler.fleet.schedules import next_openings
from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import Fleet
from autoscaler.operations.access import Role
from autoscaler.operations.base import Command, Context, Query, Row
from autoscaler.operations.usage import misplaced
from autoscaler.plugins import policy_of
from autoscaler.store.fleets import StoredFleet, despite_other_applies


def validate_files(settings: Settings | None, paths: Iterable[str | Path]) -> Row:
    """Checks files with no server, and so no `Context`. Without settings, any driver passes."""
    loaded = load_files(paths, context=_limits(settings, Fleet()) if settings else load.Context())
    counts = {
        name: len(getattr(loaded.fleet, name)) for name in ("hosts", "aggregates", "clusters")
    }
    schedules = next_openings(loaded.fleet, time.time())
    return {**counts, "warnings": list(loaded.warnings), "schedules": schedules}


class ApplyFleet(Command[Row], frozen=True):
    """Stores fleet files, all or nothing, and reports the changes."""

    paths: Sequence[str | Path]
    prune: bool = False
    dry_run: bool = False

    def execute(self, context: Context) -> Row:
        store, settings = context.store, context.settings
        first = despite_other_applies(store.fleets.read)()
        # Read once, however often the write is tried: a path may be a pipe.
        loaded = load_files(
            self.paths, context=_limits(settings, Fleet() if self.prune else first.fleet)
        )
        unused = [first]

        @despite_other_applies
        def attempt() -> tuple[StoredFleet, Fleet, list[Change], bool]:
            old = unused.pop() if unused else store.fleets.read()
            new = merge(old.fleet, loaded.fleet, prune=self.prune)
            differences = changes(old.fleet, new)
            if self.dry_run:
                store.fleets.write(old, new, {}, dry_run=True)
                return old, new, differences, False
            # Before the write, so that a broker that is away leaves nothing half done.
            with context.publisher() as publisher:
                publisher.backlog()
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


class ExportFleet(Query[str], frozen=True):
    """Returns the stored fleet as a file, with any secrets in its options."""

    role = Role.ADMIN

    def execute(self, context: Context) -> str:
        # An emptied Redis is an error, and not a fleet that `--prune` would make empty.
        context.cluster_names()
        return dump(context.store.fleets.read().fleet)


class DiscoverHosts(Query[str], frozen=True):
    """Returns a back end's hosts and aggregates as a fleet file."""

    role = Role.ADMIN
    driver: str

    def execute(self, context: Context) -> str:
        drivers = load_drivers(context.settings)
        if (driver := drivers.get(self.driver)) is None:
            raise BadInput(unknown(f"driver {self.driver}", self.driver, sorted(drivers)))
        return dump(driver.discover(driver.timeout))


def _limits(settings: Settings, stored: Fleet) -> load.Context:
    # Building the drivers is what checks their options.
    drivers = load_drivers(settings)
    checks = {name: driver.check_profile for name, driver in drivers.items()}
    most, sections = settings.max_nodes_per_cluster, set(load_backends(settings))
    return load.Context(most, settings.pools, set(drivers), stored, sections, checks)


def _retimed(old: Fleet, new: Fleet) -> dict[str, dict[str, float]]:
    before = {(each.name, spec.name): spec for each in old.clusters for spec in each.policies}
    retimed: dict[str, dict[str, float]] = {}
    for cluster in new.clusters:
        for spec in cluster.policies:
            was = before.get((cluster.name, spec.name), spec)
            if change := policy_of(spec).cooldown_length() - policy_of(was).cooldown_length():
                retimed.setdefault(cluster.name, {})[spec.name] = change
    return retimed
