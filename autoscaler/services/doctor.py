"""Looking for what makes a deployment unsafe. docs/operations.md has a row for each finding."""

import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from autoscaler import plugins
from autoscaler.bus.queue import Publisher
from autoscaler.config.settings import Settings
from autoscaler.drivers.load import load_drivers
from autoscaler.engine import brakes, reconciling
from autoscaler.engine.work import Work
from autoscaler.model.errors import AutoscalerError, BadInput, Unavailable
from autoscaler.model.fleet import host_label
from autoscaler.model.values import duration, plural
from autoscaler.services import reports
from autoscaler.services.applying import misplaced
from autoscaler.store import health
from autoscaler.store.backup import UNFINISHED
from autoscaler.store.connection import NoFleet
from autoscaler.store.store import Store

Severity = Literal["down", "unsafe", "warning"]

# Each check's severity, and what to do about it.
CHECKS: dict[str, tuple[Severity, str]] = {
    "redis": ("down", "Start Redis, or correct [redis] in the configuration."),
    "broker": ("down", "Start RabbitMQ, or correct transport_url."),
    "writes": ("down", "Free Redis's memory or disk, and make sure that it is the master."),
    "replicas": ("down", "Bring the replicas back, or lower wait_for_replicas."),
    "no_fleet": ("down", "If Redis has lost its data, `autoscaler restore FILE` is better still."),
    "schema": ("down", "Install the release that wrote the data."),
    "restore": ("down", "Let it finish, or run `autoscaler restore FILE --replace`."),
    "worker": ("down", "Start one: systemctl start autoscaler-worker@1"),
    "filter_worker": ("down", "Start one: systemctl start autoscaler-filter-worker@1"),
    "stalled": ("down", "Read the workers' logs, and restart them."),
    "appendonly": ("unsafe", "Run CONFIG SET appendonly yes, and then put it in redis.conf."),
    "eviction": ("unsafe", "Set maxmemory-policy noeviction."),
    "memory": ("unsafe", "Raise maxmemory, or shorten duplicate_window."),
    "backlog": ("unsafe", "Start more workers, or read why they do not consume in their logs."),
    "dead_letters": ("unsafe", "Read `autoscaler dead-letters`, then --replay or --purge them."),
    "driver": ("unsafe", "Correct its [driver:NAME] section, or install what it needs."),
    "policy": ("unsafe", "Install its plug-in on every worker, or apply a fleet without it."),
    "claims": ("unsafe", "Run `autoscaler doctor --mend`."),
    "unreadable": ("unsafe", "Restore a backup with --replace."),
    "listing": ("unsafe", "Mend the driver's list; it is tried again unaided."),
    "appendfsync": ("warning", "Set appendfsync always."),
    "unchecked": ("warning", "Make sure of it yourself, or allow INFO and CONFIG GET."),
    "permissions": ("warning", "Run chmod o-r on it, and change the passwords."),
    "queued": ("warning", "See what holds them up with `autoscaler history CLUSTER`."),
    "backoff": ("warning", "Mend the cause, then wait or run `autoscaler cooldowns --clear`."),
    "leftovers": ("warning", "Mend the driver's delete, or delete the machines by hand."),
    "deletes": ("warning", "Mend the driver's delete; it is tried again unaided."),
    "bounds": ("warning", "See why with `autoscaler history CLUSTER`, and resize if you wish."),
    "misplaced": ("warning", "Move the machine, or correct the fleet."),
}
_KEEPS_FAILING = 3
_NEARLY_FULL = 0.9
_STALLED_SECONDS = 30
_SECRET = re.compile(r"(password|token|secret|_keys)=.|://[^/@\s]*:[^@\s]+@")

# Each is a check's name and the problem.
Problems = Iterator[tuple[str, str]]


class Finding(NamedTuple):
    severity: Severity
    check: str
    problem: str
    advice: str


def examine(store: Store, settings: Settings) -> list[Finding]:
    """The worst first."""
    found = [*_here(settings), *_broker(settings)]
    try:
        # One at a time, so that an outage midway loses none.
        for problem in _redis(store, settings):
            found.append(problem)
    except Unavailable as error:
        found.append(("redis", str(error)))
    found.sort(key=lambda each: list(CHECKS).index(each[0]))
    return [Finding(CHECKS[name][0], name, problem, CHECKS[name][1]) for name, problem in found]


def _here(settings: Settings) -> Problems:
    path = Path(settings.sections["DEFAULT"].file)
    entries = (entry for section in settings.sections.values() for entry in section.entries)
    secret = any(_SECRET.search(f"{entry.option}={entry.text}") for entry in entries)
    with suppress(OSError):
        if secret and path.stat().st_mode & stat.S_IROTH:
            yield "permissions", f"{path} holds a password, and every user may read it"
    try:
        drivers = load_drivers(settings)
    except BadInput as error:
        yield "driver", str(error)
        return
    for name, driver in drivers.items():
        try:
            driver.check()
        except Exception as error:
            yield "driver", f"the driver {name} cannot run on this machine: {error}"


def _broker(settings: Settings) -> Problems:
    """Messages that wait are a backlog only if they do not get fewer while we watch."""
    try:
        with Publisher(settings) as publisher:
            waiting, _ = publisher.backlog()
            for _ in range(4):
                if waiting:
                    time.sleep(0.25)
                    later, _ = publisher.backlog()
                    waiting = later if later >= waiting else 0
    except AutoscalerError as error:
        yield "broker", str(error)
        return
    if waiting:
        yield "backlog", f"the queue holds {plural(waiting, 'message')}, and is not getting shorter"


def _redis(store: Store, settings: Settings) -> Problems:
    yield from _server(store, settings)
    alive = store.services()
    if not alive["worker"]:
        yield "worker", reports.NO_WORKER
    if not alive["filter-worker"]:
        yield "filter_worker", reports.NO_FILTER_WORKER
    schema = store.redis.call("GET", store.redis.key("schema"))
    try:
        store.redis.check_schema(schema)
    except Unavailable as error:
        if (schema or b"").startswith(UNFINISHED.encode()):
            yield "restore", "a restore is under way, or was cut short"
        else:
            yield "no_fleet" if isinstance(error, NoFleet) else "schema", str(error)
        return
    try:
        store.inbox.check_writable()
    except Unavailable as error:
        yield "writes", f"alarms cannot be recorded: {error}"
    if letters := store.inbox.dead_letter_count():
        yield "dead_letters", f"{plural(letters, 'message')} could not be used"
    if alive["worker"] and (late := health.overdue(store, _STALLED_SECONDS)):
        yield "stalled", f"no worker has attended to {_some(late)} for {_STALLED_SECONDS} s"
    for name in store.clusters.names():
        yield from _readable(f"the cluster {name}", _cluster, store, settings, name)
    yield from _readable("the fleet or a node", _hosts, store, settings)


def _server(store: Store, settings: Settings) -> Problems:
    facts = health.server_facts(store)
    if unknown := sorted({"aof_enabled", "appendfsync", "maxmemory_policy"} - facts.keys()):
        yield "unchecked", f"Redis does not tell its {', '.join(unknown)}"
    if facts.get("aof_enabled") == 0:
        yield "appendonly", "Redis keeps no append-only file, so a restart loses alarms and nodes"
    elif (fsync := facts.get("appendfsync", "always")) != "always":
        yield "appendfsync", f"appendfsync is {fsync}, so a power cut loses the last writes"
    if (policy := facts.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield "eviction", f"maxmemory-policy is {policy}, so a full Redis drops cooldowns and ids"
    used, limit = facts.get("used_memory", 0), facts.get("maxmemory")
    if limit and used >= _NEARLY_FULL * limit:
        yield "memory", f"Redis uses {used / limit:.0%} of its maxmemory"
    wanted = settings.redis.wait_for_replicas
    if (connected := facts.get("connected_slaves", wanted)) < wanted:
        yield "replicas", f"wait_for_replicas is {wanted}, and Redis has {connected} connected"


def _readable(what: str, check: Callable[..., Problems], *arguments: object) -> Problems:
    try:
        yield from check(*arguments)
    except msgspec.DecodeError as error:
        yield "unreadable", f"the record of {what} cannot be read: {error}"


def _cluster(store: Store, settings: Settings, name: str) -> Problems:
    for draft in store.clusters.read_many([name]):
        for check, problem in _troubles(reports.work_on(store, settings, draft)):
            yield check, f"{name}: {problem}"


def _troubles(work: Work) -> Problems:
    draft, settings = work.draft, work.settings
    state, nodes = draft.state, draft.nodes.values()
    used = {draft.cluster.profile.driver, *(node.driver for node in nodes)}
    for driver in sorted(used - settings.drivers.keys()):
        yield "driver", f"the configuration has no [driver:{driver}]"
    for spec in draft.cluster.policies:
        installed = plugins.policy_types().get(spec.type)
        if spec.enabled and type(plugins.policy_of(spec)) is not installed:
            yield "policy", f"the policy {spec.name} needs a type {spec.type} that is not here"
    if state.list_error and (state.list_failures >= _KEEPS_FAILING or not reconciling.listed(work)):
        yield "listing", f"its machines cannot be listed: {state.list_error}"
    if reason := brakes.growth_stopped(work):
        yield "backoff", reason
    failing = [node for node in nodes if node.error]
    if stuck := [node for node in failing if node.leftover]:
        names = _some([node.name for node in stuck])
        yield "leftovers", f"the failed create of {names} cannot be deleted: {stuck[0].error}"
    if stuck := [node for node in failing if not node.leftover and node.failures >= _KEEPS_FAILING]:
        names = _some([node.name for node in stuck])
        yield "deletes", f"the delete of {names} keeps failing: {stuck[0].error}"
    view = work.view()
    if reconciling.listed(work) and not view.bounds.low <= view.size <= view.bounds.high:
        yield "bounds", f"its size is {view.size}, outside {view.bounds.low} to {view.bounds.high}"
    waited = max((work.now - a.received_at for a in (*work.queued(), *draft.arrivals)), default=0)
    count, limits = len(work.queued()) + draft.inbox_length, settings.worker
    if waited > limits.alarm_max_age / 2 or count > limits.max_pending / 2:
        yield "queued", f"{plural(count, 'alarm')} undecided, the oldest for {duration(waited)}"


def _hosts(store: Store, settings: Settings) -> Problems:
    drift = health.drift(store)
    for name, (_, claims) in drift.claims.items():
        yield "claims", f"{name}: the nodes do not bear out {plural(len(claims), 'claim')}"
    if hosts := sorted({host_label(host) for host, _ in drift.usage}):
        yield "claims", f"the claims do not add up to the usage of {_some(hosts)}"
    for row in misplaced(store, store.fleets.read().fleet, settings.pools):
        yield "misplaced", f"{row['name']} on {row['host']}: {row['problem']}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
