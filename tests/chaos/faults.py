"""Faults. Each takes a site and a random generator, strikes on entering and heals on leaving."""

import signal
import time
from contextlib import contextmanager

import psutil

from tests.chaos.site import LEASE_TTL
from tests.servers import wait_for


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
