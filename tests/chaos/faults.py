"""Faults. Each takes a site and a random generator, strikes on entering and heals on leaving."""

import signal
import time
from contextlib import ExitStack, contextmanager

import psutil

from tests.chaos.site import LEASE_TTL
from tests.helpers.servers import wait_for


@contextmanager
def frozen(process):
    """Stops a process until its leases have run out, at the least."""
    process.send_signal(signal.SIGSTOP)
    expired = time.monotonic() + 1.5 * LEASE_TTL
    try:
        yield
        wait_for(lambda: time.monotonic() > expired)
    finally:
        process.send_signal(signal.SIGCONT)


def _victim(site, rng, service):
    """One that is in the middle of a driver call, if any is."""
    serving = wait_for(lambda: site.serving(service), 60)
    busy = [process for process in serving if psutil.Process(process.pid).children()] or serving
    return busy[int(rng.random() * len(busy))]


def kill_worker(site, rng):
    return site.killed(_victim(site, rng, "worker"))


def freeze_worker(site, rng):
    return frozen(_victim(site, rng, "worker"))


def kill_filter_worker(site, rng):
    return site.killed(_victim(site, rng, "filter-worker"))


def freeze_filter_worker(site, rng):
    return frozen(_victim(site, rng, "filter-worker"))


@contextmanager
def down(server):
    server.kill()
    try:
        yield
    finally:
        server.start()


def kill_redis(site, _rng):
    return down(site.redis_server)


def kill_rabbitmq(site, _rng):
    return down(site.rabbit)


@contextmanager
def fill_redis(site, _rng):
    site.redis_server.call("CONFIG", "SET", "maxmemory", 1)
    try:
        yield
    finally:
        site.redis_server.call("CONFIG", "SET", "maxmemory", 0)


def _driver_fault(does):
    def fault(site, rng):
        return site.lab.ruling(rng.choice(["create", "create", "delete", "list"]), does)

    fault.__name__ = f"driver_{does}"
    return fault


DRIVER_FAULTS = "hold", "fail", "half", "rubbish"

# For each part of a deployment, how likely a round is to strike it, and with what.
TARGETS = [
    (0.6, [kill_worker, freeze_worker]),
    (0.4, [kill_filter_worker, freeze_filter_worker]),
    (0.6, [_driver_fault(does) for does in DRIVER_FAULTS]),
    (0.3, [kill_redis, fill_redis]),
    (0.05, [kill_rabbitmq]),
]


@contextmanager
def _all_of(rulings):
    with ExitStack() as stack:
        for ruling in rulings:
            stack.enter_context(ruling)
        yield


def _clusters(site, rng):
    return rng.sample(sorted(site.store.clusters.names()), 3)


def _hosts(site, rng, count):
    return rng.sample(sorted(host.name for host in site.store.fleets.read().fleet.hosts), count)


def list_is_empty(site, rng):
    return _all_of(site.lab.ruling("list", "empty", cluster=name) for name in _clusters(site, rng))


def list_omits_a_host(site, rng):
    return site.lab.ruling("list", "omit", on=_hosts(site, rng, 1)[0])


def list_matches_by_prefix(site, _rng):
    return site.lab.ruling("list", "prefix")


def list_is_stale(site, rng):
    return _all_of(
        site.lab.ruling("list", "stale", on=site.lab.machines(cluster=name), cluster=name)
        for name in _clusters(site, rng)
    )


def list_has_wrong_health(site, rng):
    return _all_of(site.lab.ruling("list", "unhealthy", on=name) for name in _hosts(site, rng, 4))


def create_does_nothing(site, rng):
    return _all_of(site.lab.ruling("create", "ignore", cluster=c) for c in _clusters(site, rng))


def delete_does_nothing(site, rng):
    return _all_of(site.lab.ruling("delete", "ignore", cluster=c) for c in _clusters(site, rng))


def dead_host(site, rng):
    (name,) = _hosts(site, rng, 1)
    return _all_of(
        [
            *(site.lab.ruling(verb, "unreachable", on=name) for verb in ("list", "find")),
            *(site.lab.ruling(verb, "fail", host=name) for verb in ("create", "delete", "mark")),
        ]
    )


# These last for several rounds, because it takes more than one listing to convince a worker.
LASTING = [
    list_is_empty,
    list_omits_a_host,
    list_matches_by_prefix,
    list_is_stale,
    list_has_wrong_health,
    create_does_nothing,
    delete_does_nothing,
    dead_host,
]
