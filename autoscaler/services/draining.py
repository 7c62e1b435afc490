"""Taking a host out of use, and putting it back."""

from msgspec.structs import replace

from autoscaler.model.errors import BadInput
from autoscaler.model.fleet import Fleet, host_label
from autoscaler.model.nodes import PLACE
from autoscaler.services.applying import despite_other_applies
from autoscaler.services.reports import cluster_names
from autoscaler.store.store import Store


@despite_other_applies
def set_drained(store: Store, host: str, drained: bool, *, every: bool, dry_run: bool) -> Fleet:
    """Returns the fleet as it then is. `every` allows a name that several hosts share."""
    cluster_names(store)
    old = store.fleets.read()
    labels = [
        host_label(each.key)
        for each in old.fleet.hosts
        if host in (each.name, host_label(each.key))
    ]
    if not labels:
        raise BadInput(f"there is no host {host!r}; `autoscaler hosts` lists them")
    if labels[1:] and not every:
        raise BadInput(f"{host!r} means {', '.join(labels)}; name one, or give --all")
    before = set(old.fleet.drained)
    after = before | set(labels) if drained else before - set(labels)
    new = replace(old.fleet, drained=tuple(sorted(after)))
    if after != before and not dry_run:
        store.fleets.write(old, new, {})
    return new


def clusters_on(store: Store, host: str) -> list[str]:
    """A node that is being placed may hold a claim there which its record does not show yet."""
    return [
        draft.cluster.name
        for draft in store.clusters.read_many(cluster_names(store))
        if any(node.is_on(host) or PLACE in node.steps for node in draft.members)
    ]
