"""Checks the services and the stored data, as far as that can be read."""

import msgspec

from autoscaler.config.grants import read_grant
from autoscaler.config.settings import Settings
from autoscaler.model.errors import DamagedKey, Unavailable
from autoscaler.model.fleet import Fleet
from autoscaler.model.values import duration, plural, some
from autoscaler.operations import clusters
from autoscaler.operations.base import Context
from autoscaler.operations.doctor import cluster, fleet
from autoscaler.operations.doctor.findings import Problems, as_finding
from autoscaler.operations.doctor.node_keys import KeyUse
from autoscaler.store.connection import OLD_SCHEMA, NoFleet
from autoscaler.store.restore import UNFINISHED
from autoscaler.store.store import BROKERLESS, Store

_STALLED_SECONDS, _DROPS_SHOWN_SECONDS = 30, 24 * 3600


def check(context: Context) -> Problems:
    store, settings = context.store, context.settings
    alive, schema = store.services(), store.redis.call("GET", store.redis.key("schema"))
    # The services of the earlier release may be alive and working, and are not counted here.
    if schema != OLD_SCHEMA.encode():
        if not alive["worker"]:
            yield "worker", clusters.NO_WORKER
        if not alive["filter-worker"]:
            yield "filter_worker", clusters.NO_FILTER_WORKER
        if settings.has_broker and alive[BROKERLESS]:
            yield "transport", "a worker runs without the broker, and so takes no alarm from it"
    try:
        store.redis.check_schema(schema)
    except Unavailable as error:
        if (schema or b"").startswith(UNFINISHED.encode()):
            yield "restore", "a restore is under way, or was cut short"
        else:
            yield "no_fleet" if isinstance(error, NoFleet) else "schema", str(error)
        yield from fleet.check_back_ends(settings, Fleet())
        return
    try:
        store.inbox.check_writable()
    except Unavailable as error:
        yield "writes", f"alarms cannot be recorded: {error}"
    if letters := store.inbox.dead_letter_count():
        yield "dead_letters", f"{plural(letters, 'message')} could not be used"
    if alive["worker"] and (late := store.clusters.overdue(_STALLED_SECONDS)):
        yield "stalled", f"no worker has attended to {some(late)} for {_STALLED_SECONDS} s"
    try:
        store.fleets.sharing()
        store.waiting.version()
    except DamagedKey as error:
        problem = f"{error.problem}, so no node is placed"
        yield as_finding(("unreadable", problem))._replace(advice=error.advice)
        return
    if not alive["filter-worker"] and (names := _needing_quota_checks(store)):
        why = "though their driver picks the hosts, as no filter worker is alive to check the quota"
        yield "filter_worker", f"these clusters cannot grow, {why}: {some(names)}"
    yield from _receivers(store, settings)
    yield from _named_projects(store, settings)
    keys = KeyUse(settings.api)
    for name in store.clusters.names():
        yield from cluster.check(context, name, keys)
    yield from keys.unused()
    try:
        yield from fleet.check(context)
    except msgspec.DecodeError as error:
        yield "unreadable", f"the record of the fleet or a node cannot be read: {error}"


def _needing_quota_checks(store: Store) -> list[str]:
    """Returns the clusters that need a filter worker for their project's quota alone."""
    sharing = store.fleets.sharing()
    names = sorted(name for each in sharing.quotas for name in sharing.members.get(each, ()))
    return [
        r.cluster.name for r in store.clusters.read_many(names) if r.profile.placement == "driver"
    ]


def _receivers(store: Store, settings: Settings) -> Problems:
    for name in settings.receivers:
        outbox, now = store.outbox(name).status(), store.now()
        if outbox.since and (waited := now - outbox.since) > _STALLED_SECONDS:
            late_by = f"{plural(outbox.waiting, 'notification')} for up to {duration(waited)}"
            yield (
                "notify",
                f"{name} has not taken {late_by}: {outbox.error or 'no try has failed'}",
            )
        if (ago := now - outbox.dropped_at) < _DROPS_SHOWN_SECONDS:
            count = plural(outbox.dropped, "notification")
            yield "dropped", f"{name} has missed {count}, the last {duration(max(ago, 0))} ago"


def _named_projects(store: Store, settings: Settings) -> Problems:
    """Finds the names under `projects` that match nothing, as after a typing mistake."""
    tokens = (token.project for token in store.tokens.all())
    known = {*store.inbox.projects().values(), *tokens}
    for title, section in settings.sections.items():
        if unknown := [each for each in read_grant(section).projects if each not in known]:
            names = some([repr(each) for each in unknown])
            yield (
                "projects",
                f"[{title}] lists {names}, which no cluster or token has as its project",
            )
