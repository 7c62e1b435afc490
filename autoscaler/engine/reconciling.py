"""Comparing the record with what the driver lists. When in doubt, nothing is deleted."""

from collections.abc import Mapping, Sequence

from autoscaler.engine import brakes
from autoscaler.engine.work import Call, Result, Work
from autoscaler.model.alarms import Event
from autoscaler.model.fleet import host_label
from autoscaler.model.nodes import DELETE, Listed, Listing, Node, NodeStatus, Verb
from autoscaler.model.placement import Claim, Demand


def listed(work: Work) -> bool:
    return work.draft.state.listed_by == work.draft.cluster.profile.driver


def listing_time(work: Work) -> float:
    state = work.draft.state
    return state.list_at if listed(work) or state.list_error else 0


def listing_call(work: Work) -> Call:
    cluster, nodes = work.draft.cluster, work.draft.nodes.values()
    active = {node.id: node for node in nodes if node.status is NodeStatus.ACTIVE}
    return Call(Verb.LIST, cluster.name, cluster.profile.driver, expected=active)


def strangers(work: Work, result: Result) -> list[str]:
    """The ids in a listing that the record does not know."""
    machines = result.value.machines if result.value else ()
    return [machine.id for machine in machines if machine.id not in work.draft.nodes]


def compare(work: Work, result: Result, tombstones: Mapping[str, float]) -> None:
    """Takes in a listing. `tombstones` says when each of its strangers was deleted, if it was."""
    call = result.call
    if call.backend != work.draft.cluster.profile.driver:
        return
    if result.error is not None:
        failures = work.draft.state.list_failures + 1
        retry = work.now + brakes.retry_delay(work, failures)
        work.remember(list_error=result.error, list_failures=failures, list_at=retry)
        return
    listing: Listing | None = result.value
    if listing and listing.unreachable and not listed(work):
        # The cluster may look smaller than it is, so those hosts get one more chance.
        brakes.postpone_regrowth(work, intervals=2)
    interval = work.settings.worker.reconcile_interval
    work.remember(
        listed_by=call.backend, list_error=None, list_failures=0, list_at=work.now + interval
    )
    if listing is None:
        return
    work.remember(listed_at=call.started)
    found: dict[str, list[Listed]] = {}
    for machine in listing.machines:
        found.setdefault(machine.id, []).append(machine)
    for node in list(work.draft.nodes.values()):
        if node.id in call.expected and node.status is NodeStatus.ACTIVE:
            if node.id in found:
                _seen(work, node, found[node.id], call.started)
            else:
                _missed(work, node, listing, call.started)
    for machine, *_ in found.values():
        if machine.id in work.draft.nodes or machine.id in work.draft.state.forgotten:
            continue
        if machine.id not in tombstones:
            adopt(work, machine, "it carries the cluster's mark, and was not on record")
        # One that was deleted while the listing ran is rightly in it.
        elif tombstones[machine.id] < call.started:
            why = "it had been deleted, and is listed again"
            _record(work, machine, NodeStatus.DELETING, why)
            work.note(Event.REPAIR, f"deleting {machine.name}: {why}")


def adopt(work: Work, machine: Listed, why: str) -> None:
    _record(work, machine, NodeStatus.ACTIVE)
    where = f" on {machine.host}" if machine.host else ""
    work.note(Event.ADOPT, f"adopted {machine.name}{where}: {why}", change=1)


def _seen(work: Work, node: Node, sightings: Sequence[Listed], time: float) -> None:
    # During a migration a machine is on two hosts. It has moved once the old one lacks it.
    at_home = [machine for machine in sightings if _is_on(machine, node.claim)]
    machine = (at_home or sightings)[0]
    same_health = machine.healthy == node.healthy and node.health_since is not None
    work.change_node(
        node,
        missing_since=None,
        healthy=machine.healthy,
        health_since=node.health_since if same_health else time,
        address=machine.address or node.address,
        ref=machine.ref or node.ref,
        # A driver that cannot store the mark reports none, which must lift no protection.
        protected=node.protected or machine.protected,
    )
    if not at_home and node.claim and (claim := claim_for(work, machine, node.claim.resources)):
        work.change_node(node, claim=claim)
        route = f"from {host_label(node.claim.key)} to {host_label(claim.key)}"
        work.note(Event.MOVE, f"{node.name} has moved {route}")


def _missed(work: Work, node: Node, listing: Listing, time: float) -> None:
    unknown = node.claim.host in listing.unreachable if node.claim else bool(listing.unreachable)
    if unknown:
        work.change_node(node, missing_since=None, health_since=None)
    elif node.missing_since is None:
        work.change_node(node, missing_since=time, health_since=None)
    elif time - node.missing_since >= work.settings.worker.reconcile_interval:
        # No tombstone: if it comes back, it is adopted and not deleted.
        del work.draft.nodes[node.id]
        work.note(Event.VANISH, f"{node.name} is gone: the driver no longer lists it", change=-1)


def _is_on(machine: Listed, claim: Claim | None) -> bool:
    if machine.host is None or claim is None:
        return True
    return machine.host == claim.host and machine.nodename in (None, claim.nodename)


def _record(work: Work, machine: Listed, status: NodeStatus, why: str = "") -> None:
    cluster = work.draft.cluster
    profile = cluster.profile
    resources = Demand.of(cluster).resources if profile.placement == "filters" else {}
    work.draft.nodes[machine.id] = Node(
        machine.id,
        machine.name,
        status,
        min(machine.created_at or work.now, work.now),
        profile.driver,
        profile.options,
        claim_for(work, machine, resources),
        machine.address,
        machine.ref,
        profile.digest,
        machine.protected,
        steps=(DELETE,) if status is NodeStatus.DELETING else (),
        why=why,
        healthy=machine.healthy,
    )


def claim_for(work: Work, machine: Listed, resources: dict[str, int]) -> Claim | None:
    """A claim on the host where a machine really is, whether or not there is room."""
    if machine.host is None:
        return None
    key = machine.host, machine.nodename or machine.host
    if key not in work.hosts and machine.nodename is None:
        key = next((each for each in work.hosts if each[0] == machine.host), key)
    host = work.hosts.get(key)
    return Claim(*key, resources, host.connection if host else None, "it was found there")
