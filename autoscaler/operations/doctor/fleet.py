"""Checks the stored fleet against the claims and the back ends."""

from contextlib import suppress

from autoscaler.config.settings import Settings
from autoscaler.drivers.load import load_drivers
from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import Fleet, host_label
from autoscaler.model.values import plural, some
from autoscaler.operations import preflight
from autoscaler.operations.base import Context
from autoscaler.operations.doctor.findings import Problems
from autoscaler.operations.summaries import nodes_on, summaries_of
from autoscaler.operations.usage import misplaced
from autoscaler.store import consistency


def check_back_ends(settings: Settings, fleet: Fleet) -> Problems:
    # A section that cannot be read has been reported.
    with suppress(BadInput):
        for problem in preflight.problems(load_drivers(settings), fleet, settings.pools):
            yield "backend", problem


def check(context: Context) -> Problems:
    store, settings = context.store, context.settings
    drift = consistency.drift(store)
    for name, (_, claims) in drift.claims.items():
        wrong = plural(len(claims), "claim") if claims else "its use of the quota"
        yield "claims", f"{name}: the nodes do not bear out {wrong}"
    if hosts := sorted({host_label(host) for host, _ in drift.usage}):
        yield "claims", f"the claims do not add up to the usage of {some(hosts)}"
    fleet = store.fleets.read().fleet
    yield from check_back_ends(settings, fleet)
    for host, use in sorted(store.foreign.read().items()):
        if names := [name for name, limits in use.counted if not limits]:
            yield "unlimited", f"on {host_label(host)}, these count as nothing: {some(names)}"
    for row in misplaced(store, fleet, settings.pools):
        yield "misplaced", f"{row['name']} on {row['host']}: {row['problem']}"
    if drained := store.hosts.summary().drained:
        summaries_of(store).expire()
        clusters = summaries_of(store).every_cluster(context).values()
        for host, count in sorted(nodes_on(drained, clusters).items()):
            yield "drained", f"{host_label(host)} is drained, and still has {plural(count, 'node')}"
