"""Defines `doctor`'s checks and findings. docs/reference/doctor.md has a row for each check."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from autoscaler.engine import conditions

Severity = Literal["down", "unsafe", "warning"]

# Each check's severity, and what to do about it. A cluster's conditions bring their own.
CHECKS: dict[str, tuple[Severity, str]] = {
    "redis": ("down", "Start Redis, or correct [redis] in the configuration."),
    "broker": ("down", "Start RabbitMQ, or correct transport_url."),
    "writes": ("down", "Free Redis's memory or disk, and make sure that it is the master."),
    "replicas": ("down", "Bring the replicas back, or lower wait_for_replicas."),
    "no_fleet": ("down", "If Redis has lost its data, `autoscaler restore FILE` is better still."),
    "schema": ("down", "Run `autoscaler migrate`, or install the newer release that wrote it."),
    "restore": ("down", "Let it finish, or run `autoscaler restore FILE --replace`."),
    "worker": ("down", "Run systemctl start autoscaler, or systemctl start autoscaler-worker@1"),
    "filter_worker": (
        "down",
        "Run systemctl start autoscaler, or systemctl start autoscaler-filter-worker@1",
    ),
    "transport": ("down", "Restart the services, so that they read transport_url too."),
    "stalled": ("down", "Read the workers' logs, and restart them."),
    "appendonly": ("unsafe", "Run CONFIG SET appendonly yes, and then put it in redis.conf."),
    "eviction": ("unsafe", "Set maxmemory-policy noeviction."),
    "memory": ("unsafe", "Raise maxmemory, or shorten duplicate_window."),
    "backlog": ("unsafe", "Start more workers, or read why they do not consume in their logs."),
    "dead_letters": ("unsafe", "Read `autoscaler dead-letters`, then --replay or --purge them."),
    "notify": ("unsafe", "Bring the receiver back, or correct its [notify:NAME] section."),
    "driver": ("unsafe", "Correct its [driver:NAME] section, or install what it needs."),
    "backend": ("unsafe", "Correct the profile or the driver's section, or mend the back end."),
    "policy": ("unsafe", "Install its plug-in on every worker, or apply a fleet without it."),
    "node_key": ("unsafe", "Put the key into [api] webhook_keys, for the API and the workers."),
    "secret": ("unsafe", "Correct its [secret:NAME] section, and let the workers read the file."),
    "claims": ("unsafe", "Run `autoscaler doctor --mend`."),
    "unreadable": ("unsafe", "Restore a backup with --replace."),
    "appendfsync": ("warning", "Set appendfsync always."),
    "unchecked": ("warning", "Make sure of it yourself, or allow INFO and CONFIG GET."),
    "permissions": ("warning", "Run chmod o-r on it, and change the passwords."),
    "dropped": ("warning", "Read why in the workers' logs, and what it missed in `history`."),
    "projects": ("warning", "Correct the names, and separate them by commas alone."),
    "old_key": ("warning", "Remove it, unless a sender still has an address that it signed."),
    "queued": ("warning", "See what holds them up with `autoscaler history CLUSTER`."),
    "bounds": ("warning", "If it does not grow soon, see why with `autoscaler status CLUSTER`."),
    "unlimited": ("warning", "Give them limits, or keep room for them with the host's `reserved`."),
    "misplaced": ("warning", "Move the machine, or correct the fleet."),
    "drained": ("warning", "Keep it on for now. Unprotect nodes or make room, and drain again."),
}
# The conditions that are reported under an older name. For the others, the code is the check.
CHECK_OF = {
    "below_min": "bounds",
    "listing_failing": "listing",
    "creates_failing": "backoff",
    "deletes_failing": "deletes",
    "above_max": "bounds",
}


class Finding(NamedTuple):
    severity: Severity
    check: str
    problem: str
    advice: str
    # For a finding that is one of a cluster's conditions.
    cluster: str | None = None
    condition: str | None = None


# A plain pair is a check's name and the problem.
Problems = Iterator[tuple[str, str] | Finding]


def rank(finding: Finding) -> tuple[int, int]:
    name = finding.condition or finding.check
    return get_args(Severity).index(finding.severity), [*CHECKS, *conditions.CODES].index(name)


def as_finding(problem: tuple[str, str] | Finding) -> Finding:
    if isinstance(problem, Finding):
        return problem
    check, text = problem
    return Finding(CHECKS[check][0], check, text, CHECKS[check][1])
