"""Taking a host out of use, and putting it back."""

from functools import partial

from autoscaler.config.settings import Settings
from autoscaler.engine import operations
from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import Host, host_label
from autoscaler.model.lifecycle import Phase
from autoscaler.operations.fleet import despite_other_applies
from autoscaler.operations.reports import cluster_names
from autoscaler.store.store import Store


@despite_other_applies
def hosts_named(store: Store, name: str, *, every: bool) -> list[Host]:
    """`every` allows a name that several hosts share."""
    cluster_names(store)
    fleet = store.fleets.read().fleet
    hosts = [host for host in fleet.hosts if name in (host.name, host_label(host.key))]
    if not hosts:
        raise BadInput(f"there is no host {name!r}; `autoscaler hosts` lists them")
    if hosts[1:] and not every:
        labels = ", ".join(host_label(host.key) for host in hosts)
        raise BadInput(f"{name!r} means {labels}; name one, or give --all")
    return hosts


def drain(store: Store, name: str, hosts: list[Host]) -> list[str]:
    """Keeps new nodes off the hosts. Returns the clusters whose nodes must then be replaced."""
    keys = [host.key for host in hosts]
    # First, so that no node arrives there after its cluster has been looked at.
    store.hosts.drain(keys)
    clusters = clusters_on(store, name)
    store.hosts.drain(keys, clusters)
    return clusters


def undrain(store: Store, settings: Settings, name: str, hosts: list[Host]) -> None:
    """Puts the hosts back, and says so in the history of each cluster that their drain moved."""
    concerned = store.hosts.undrain(host.key for host in hosts)
    for cluster in sorted(set(concerned) & set(cluster_names(store))):
        operations.carry_out(store, settings, cluster, partial(operations.note_undrain, host=name))


def clusters_on(store: Store, host: str) -> list[str]:
    """A node that is being placed may hold a claim there which its record does not show yet."""
    return [
        record.cluster.name
        for record in store.clusters.read_many(cluster_names(store))
        if any(node.is_on(host) or node.phase is Phase.PLACING for node in record.members)
    ]
