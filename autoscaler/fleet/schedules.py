"""Lists when a fleet's schedules open next, so that an operator can check each `cron`."""

from itertools import islice

from autoscaler.model.fleet import Fleet
from autoscaler.plugins import policy_of
from autoscaler.policies.schedule import Schedule

_SHOWN = 3


def next_openings(fleet: Fleet, now: float) -> list[dict[str, object]]:
    """Returns a row for each schedule policy, with RFC 3339 times in the policy's own zone."""
    return [
        {
            "cluster": cluster.name,
            "policy": spec.name,
            "enabled": spec.enabled,
            "cron": policy.cron,
            "timezone": policy.timezone,
            "openings": [each.isoformat() for each in islice(policy.openings(now), _SHOWN)],
        }
        for cluster in fleet.clusters
        for spec in cluster.policies
        if isinstance(policy := policy_of(spec), Schedule)
    ]
