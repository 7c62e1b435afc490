"""Lists hosts, takes them out of use, and puts them back."""

from collections.abc import Mapping

from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.errors import AutoscalerError, BadInput, Unavailable
from autoscaler.model.fleet import Cluster, Host, host_label
from autoscaler.model.lifecycle import Phase
from autoscaler.model.placement import NODES
from autoscaler.model.values import rfc3339
from autoscaler.operations.base import Command, Context, Query, Row
from autoscaler.operations.scaling import Sent, read_alarm, send
from autoscaler.operations.usage import usage_by_host
from autoscaler.store.fleets import despite_other_applies


class ListHosts(Query[list[Row]], frozen=True):
    def execute(self, context: Context) -> list[Row]:
        context.cluster_names()
        store, usage = context.store, usage_by_host(context.store)
        fleet, rows = store.fleets.read().fleet, []
        drained, unreachable = store.hosts.summary()
        for host in fleet.hosts:
            since = unreachable.get(host.name)
            used = dict.fromkeys(host.resources, 0) | usage.get(host.key, {})
            count = used.pop(NODES, 0)
            rows.append(
                {
                    "name": host.name,
                    "nodename": host.nodename,
                    "hypervisor": host.hypervisor,
                    "zone": host.zone,
                    "enabled": host.enabled and host.key not in drained,
                    "drained": host.key in drained,
                    "unreachable_since": since and rfc3339(since),
                    "nodes": count,
                    "capacity": {resource: host.capacity(resource) for resource in used},
                    "used": used,
                }
            )
        return rows


class DrainHost(Command[list[Sent]], frozen=True):
    """Keeps new nodes off a host, and sends a replacement to each cluster that has nodes there."""

    host: str
    # Allows a name that several hosts share.
    every: bool = False
    # Further fields of each replacement's message.
    fields: Mapping[str, object] = {}

    def execute(self, context: Context) -> list[Sent]:
        keys = [host.key for host in _hosts_named(context, self.host, self.every)]
        # First, so that no node arrives there after its cluster has been looked at.
        context.store.hosts.drain(keys)
        clusters = _clusters_on(context, self.host)
        context.store.hosts.drain(keys, [cluster.name for cluster in clusters])
        alarms = _replacements(context, self.host, clusters, self.fields)
        try:
            return [send(context, alarm) for alarm in alarms]
        except Unavailable as error:
            raise AutoscalerError(f"{error}; {self.host} is disabled, so drain it again") from error


class PreviewDrain(Query[list[Row]], frozen=True):
    """Returns the actions that `DrainHost` would lead to."""

    host: str
    every: bool = False
    fields: Mapping[str, object] = {}

    def execute(self, context: Context) -> list[Row]:
        from autoscaler.operations.dry_run import DryRun

        hosts = _hosts_named(context, self.host, self.every)
        dry_run = DryRun(context, [host.key for host in hosts])
        alarms = _replacements(context, self.host, _clusters_on(context, self.host), self.fields)
        return [dry_run.preview(alarm) for alarm in alarms]


class UndrainHost(Command[list[Host]], frozen=True):
    """Puts a host back, and says so in the history of each cluster that its drain moved."""

    host: str
    every: bool = False
    dry_run: bool = False

    def execute(self, context: Context) -> list[Host]:
        hosts = _hosts_named(context, self.host, self.every)
        moved = () if self.dry_run else context.store.hosts.undrain(host.key for host in hosts)
        reason = f"{self.host} takes new nodes again"
        for cluster in sorted(set(moved) & set(context.cluster_names())):
            context.edit(cluster, lambda ctx: ctx.note(Event.UNDRAIN, reason))
        return hosts


@despite_other_applies
def _hosts_named(context: Context, name: str, every: bool) -> list[Host]:
    context.cluster_names()
    fleet = context.store.fleets.read().fleet
    hosts = [host for host in fleet.hosts if name in (host.name, host_label(host.key))]
    if not hosts:
        raise BadInput(f"there is no host {name!r}; `autoscaler hosts` lists them")
    if hosts[1:] and not every:
        labels = ", ".join(host_label(host.key) for host in hosts)
        raise BadInput(f"{name!r} means {labels}; name one, or give --all")
    return hosts


def _clusters_on(context: Context, host: str) -> list[Cluster]:
    # A node that is being placed may hold a claim there which its record does not show yet.
    return [
        record.cluster
        for record in context.store.clusters.read_many(context.cluster_names())
        if any(node.is_on(host) or node.phase is Phase.PLACING for node in record.members)
    ]


def _replacements(
    context: Context, host: str, clusters: list[Cluster], fields: Mapping[str, object]
) -> list[Alarm]:
    for each in clusters:
        if each.profile.placement == "driver":
            context.warn(f"the back end places {each.name}'s nodes, so disable {host} there too")
    fields = {**fields, "action": "replace", "host": host}
    return [read_alarm(context, {**fields, "cluster": each.name}) for each in clusters]
