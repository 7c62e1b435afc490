"""Asks each back end whether the fleet's profiles could be created, before any alarm does."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import wait
from functools import partial

from autoscaler.drivers.base import Driver, DriverError
from autoscaler.isolation import in_background
from autoscaler.model.fleet import Cluster, Fleet, Host
from autoscaler.model.values import describe_error, some, storable

_SECONDS, _GRACE, _AT_ONCE = 20, 2, 8


def problems(drivers: Mapping[str, Driver], fleet: Fleet) -> Iterator[str]:
    """Checks the credentials of each driver in use, and then each of its distinct profiles."""
    alike: dict[tuple[str, str], list[Cluster]] = {}
    for cluster in fleet.clusters:
        if cluster.profile.driver in drivers:
            alike.setdefault((cluster.profile.driver, cluster.profile.digest), []).append(cluster)
    used = sorted({name for name, _ in alike})
    failed = dict(_failures({name: drivers[name].verify for name in used}))
    yield from (f"the driver {name}: {error}" for name, error in failed.items())

    hosts: dict[str, list[Host]] = {}
    for host in fleet.hosts:
        if host.enabled:
            hosts.setdefault(host.hypervisor.lower(), []).append(host)
    checks = {
        some([each.name for each in clusters]): partial(
            drivers[name].verify_profile,
            clusters[0].profile,
            hosts.get(clusters[0].profile.hypervisor.lower(), []),
        )
        for (name, _), clusters in alike.items()
        if name not in failed and type(drivers[name]).verify_profile is not Driver.verify_profile
    }
    yield from (f"{names}: {error}" for names, error in _failures(checks))


def _failures(checks: Mapping[str, Callable[[float], None]]) -> Iterator[tuple[str, str]]:
    """Runs checks a few at a time, and yields the name and the error of each that fails."""
    names = list(checks)
    for start in range(0, len(names), _AT_ONCE):
        running = {n: in_background(partial(checks[n], _SECONDS)) for n in names[start:][:_AT_ONCE]}
        late = wait(running.values(), _SECONDS + _GRACE).not_done
        for name, check in running.items():
            if check in late:
                yield name, f"the back end did not answer within {_SECONDS} s"
            elif error := check.exception():
                expected = isinstance(error, DriverError)
                yield name, storable(str(error)) if expected else describe_error(error)
