"""Restores a backup, and decides what to keep of the data that it replaces.

A backup may be old, and what was under way in it may have ended since in any way. So a restore
resumes no action, and holds each node to exist only until the driver has listed its cluster.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from autoscaler.fleet.projects import conflicts
from autoscaler.model.access import Right
from autoscaler.model.actions import Action, Code
from autoscaler.model.errors import BadInput, Unavailable
from autoscaler.model.fleet import Cluster, Fleet
from autoscaler.model.lifecycle import Goal, Phase
from autoscaler.model.nodes import Health, Node
from autoscaler.model.state import ClusterState, RolloutState, Trouble
from autoscaler.model.times import shifted
from autoscaler.model.values import plural, some
from autoscaler.operations.backup import decode, summary
from autoscaler.operations.base import Command, Context, Row
from autoscaler.operations.tokens import describe
from autoscaler.store.backup import Saved, SavedCluster, dump
from autoscaler.store.connection import milliseconds
from autoscaler.store.encoding import (
    decode_arrival,
    decode_node,
    decode_projects,
    encode,
    holder_field,
)
from autoscaler.store.migration import migrate
from autoscaler.store.record import TOMBSTONE_SECONDS
from autoscaler.store.restore import kept_by_last_restore, load
from autoscaler.store.store import Store

_CANCELLED = "it was unfinished in a backup that was restored, and may have run since"
_RESTORED = "a backup was restored, which resumes no roll-out"
# A node as it is until a listing says more. The first that lacks it drops it, before it can count.
_UNCONFIRMED: dict[str, object] = {
    "phase": Phase.ACTIVE,
    "goal": Goal.SERVING,
    "missing_since": 0,
    "listed": True,
    "restored": True,
    "health": Health.HEALTHY,
    "hooks": [],
    "leftover": False,
    "undeleted": 0,
    **dict.fromkeys(("action", "operation", "replaces", "hook_deadline", "error", "health_since")),
    "probe": None,
    "recheck_at": 0,
}


class Restore(Command[Row], frozen=True):
    """Stores a backup's state. Clusters that it lacks stay, as `kept`, if they have nodes."""

    command, right = "restore", Right.ADMINISTER
    backup: bytes
    # What errors call it.
    file: str = "the backup"
    overwrite: bool = msgspec.field(default=False, name="replace")
    # Also brings back those of its tokens that Redis does not know to have been revoked.
    tokens: bool = False

    def execute(self, context: Context) -> Row:
        store, path, overwrite = context.store, self.file, self.overwrite
        try:
            saved, now = decode(self.backup, path), store.now()
            present = _present(store) if overwrite else None
            whole = _with_newer_clusters(_with_moves(saved, present), present) if present else saved
            clusters = {
                name: _without_unfinished(
                    cluster,
                    whole.written(name),
                    now,
                    present.clusters.get(name) if present else None,
                )
                for name, cluster in whole.clusters.items()
            }
            own = replace(saved, clusters={name: clusters[name] for name in saved.clusters})
            kept = sorted(clusters.keys() - saved.clusters.keys())
            report = summary(own) | {"pending": summary(saved)["pending"], "kept": kept}
            spare = present and _without_histories(present, saved)
            load(store.redis, replace(whole, clusters=clusters), replace=overwrite, kept=spare)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BadInput(f"{path} is cut short, damaged or no backup: {error}") from None
        for name, cluster in saved.clusters.items():
            project = msgspec.json.decode(cluster.spec, type=Cluster).project_id
            context.note_change(f"restored {name} as of {report['taken_at']}", name, project)
        context.note_change(f"restored the backup of {report['taken_at']}")
        store.audit.load(saved.audit)
        self._restore_tokens(context, saved)
        # Waits for the replicas.
        store.inbox.check_writable()
        if saved.namespace != context.settings.namespace:
            context.warn(
                f"the machines were made in the namespace {saved.namespace}; "
                "those that the driver does not list in this one will count as gone"
            )
        for name in kept:
            context.warn(f"the backup lacks the cluster {name}, which has nodes and so was kept")
        for warning in _project_warnings(whole, present) if present else ():
            context.warn(warning)
        return report

    def _restore_tokens(self, context: Context, saved: Saved) -> None:
        """Leaves the tokens out unless asked: a Redis that lost them lost revocations too."""
        for name in context.store.tokens.add_revoked(set(saved.revoked)):
            context.note_change(f"revoked the token {name}")
            context.warn(f"the token {name} has ended, as the backup says that it was revoked")
        lost = context.store.tokens.unknown(saved.tokens)
        if lost and not self.tokens:
            context.warn(
                f"{plural(len(lost), 'token')} of the backup stayed out, as any may have been "
                f"revoked since: {some([each.name for each in lost])}; "
                "--replace --tokens restores them"
            )
        for token in lost if self.tokens else ():
            if context.store.tokens.add(token):
                context.note_change(f"restored the token {token.name}: {describe(token)}")
                context.warn(f"the token {token.name} works again; revoke it if it should not")


def _present(store: Store) -> Saved | None:
    """Returns the clusters in the data that is being replaced, as far as they can be read."""
    try:
        migrate(store.redis)
        found = dump(store.redis)
    except (Unavailable, LookupError, ValueError):
        return kept_by_last_restore(store.redis)
    clusters = {}
    for name, cluster in found.clusters.items():
        with suppress(msgspec.DecodeError):
            _without_unfinished(cluster, written=0, now=0, present=cluster)
            msgspec.json.decode(cluster.spec, type=Cluster)
            clusters[name] = cluster
    try:
        decode_projects(found.projects)
    except msgspec.DecodeError:
        found = replace(found, projects="[]")
    return replace(found, clusters=clusters, dead_letters={}, seen={}, received=())


def _without_histories(present: Saved, saved: Saved) -> Saved:
    """Drops the histories that the backup replaces. Together they can outgrow a Redis string."""
    clusters = {
        name: replace(each, learned={}) if name in saved.clusters else each
        for name, each in present.clusters.items()
    }
    return replace(present, clusters=clusters)


def _with_moves(saved: Saved, present: Saved) -> Saved:
    """Takes from each cluster the nodes that an operator has since adopted into another."""

    def stays(name: str, node: Node) -> bool:
        return present.assigned.get(holder_field(node.driver, node.id), name) == name

    clusters = {
        name: replace(each, nodes=[text for text in each.nodes if stays(name, decode_node(text))])
        for name, each in saved.clusters.items()
    }
    return replace(saved, clusters=clusters, assigned=saved.assigned | present.assigned)


def _with_newer_clusters(saved: Saved, present: Saved) -> Saved:
    """Adds the clusters with nodes that the backup lacks, and the hosts and projects of those."""
    # The backup's time may lie in the future, and theirs must not be moved back for that.
    written = milliseconds(min(saved.taken_at, present.taken_at))
    newer = {
        name: replace(each, written=each.written or written)
        for name, each in present.clusters.items()
        if each.nodes and name not in saved.clusters
    }
    if not newer:
        return saved
    needed = {decode_node(text).host for cluster in newer.values() for text in cluster.nodes}
    needed -= {
        h.key for chunk in saved.inventory for h in msgspec.json.decode(chunk, type=Fleet).hosts
    }
    parts = (msgspec.json.decode(chunk, type=Fleet) for chunk in present.inventory)
    hosts = tuple(host for part in parts for host in part.hosts if host.key in needed)
    owners = {msgspec.json.decode(each.spec, type=Cluster).project_id for each in newer.values()}
    projects = {
        each.name: each for each in decode_projects(present.projects) if each.name in owners
    }
    projects |= {each.name: each for each in decode_projects(saved.projects)}
    return replace(
        saved,
        clusters=saved.clusters | newer,
        projects=encode([projects[name] for name in sorted(projects)]),
        inventory=[*saved.inventory, encode(Fleet(hosts))] if hosts else saved.inventory,
        drained=(*saved.drained, *(host for host in present.drained if host in needed)),
    )


def _project_warnings(restored: Saved, present: Saved) -> Iterator[str]:
    """Warns of each limit that the restore has undone, and of each cluster that breaks one."""
    projects = decode_projects(restored.projects)
    if undone := [each.name for each in decode_projects(present.projects) if each not in projects]:
        yield f"these projects' limits are as in the backup; apply them again: {some(undone)}"
    specs = (msgspec.json.decode(each.spec, type=Cluster) for each in restored.clusters.values())
    yield from conflicts(specs, projects)


def _without_unfinished(
    cluster: SavedCluster, written: int, now: float, present: SavedCluster | None
) -> SavedCluster:
    """Returns a cluster with nothing under way. `present` is the one that it replaces."""
    serving: dict[str, Node] = {}
    state = latest = msgspec.json.decode(cluster.state, type=ClusterState)
    if present:
        known = map(decode_node, present.vanished + present.nodes)
        serving = {n.id: n for n in known if n.goal is Goal.SERVING and not n.untouched}
        latest = msgspec.json.decode(present.state, type=ClusterState)
        # A worker will move all times back by what the backup's are ahead, and these with them.
        ahead = max(written / 1000, now) - max(present.written / 1000, now)
        latest = shifted(latest, ahead)
    let_go = latest.let_go
    spared = serving.keys() | let_go

    nodes, created = {}, Counter[str | None]()
    tombstones = {id_: time for id_, time in cluster.tombstones.items() if id_ not in spared}
    for text in cluster.nodes:
        node = decode_node(text)
        if node.untouched or node.copy_of or node.id in let_go:
            continue
        # One that was finishing a job may still have it.
        leaving = node.goal is Goal.GONE and node.phase not in (Phase.FINISHING, Phase.LOST)
        if leaving and node.id not in spared:
            # Its removal goes on only if a listing shows that it is still the cluster's.
            tombstones[node.id] = milliseconds(now + TOMBSTONE_SECONDS)
            continue
        newer = serving.get(node.id, node)
        facts = {
            "protected": node.protected or newer.protected,
            "ref": newer.ref,
            "claim": newer.claim,
        }
        nodes[node.id] = _with(text, **_UNCONFIRMED, **facts)
        # Its action has either not counted it yet, or counted it as gone.
        created[node.action] += node.phase is not Phase.ACTIVE
    # If a listing shows one of these, it has the age, profile and protection that it had.
    vanished = {node.id: node for node in map(decode_node, cluster.vanished)} | serving

    number = state.actions_seen
    ended: dict[bool, list[str]] = {True: [], False: []}
    for text in cluster.pending:
        if not isinstance(action := decode_arrival(text), Action):
            continue
        number += not action.number
        change = action.change + created[action.id]
        ending = {"code": Code.CANCELLED, "reason": _CANCELLED, "finished_at": now, "plan": None}
        ended[bool(change)].append(
            _with(text, number=action.number or number, change=change, **ending)
        )

    # With no ceiling, no maximum counts as lowered, so nothing shrinks to it.
    fresh: dict[str, object] = {
        "pause": latest.pause or state.pause,
        "ceiling": 0,
        "submitted": {},
        "listing": {},
        "usable_at": {},
        "faults": {},
        "busy": None,
        "surplus": [],
        "waiting": [],
        "rollout": RolloutState(stalled=Trouble(now, _RESTORED)) if state.rollout.active else {},
        "forgotten": (state.forgotten | latest.forgotten) - serving.keys(),
        "unmarked": {
            id_: end
            for id_, end in (state.unmarked | latest.unmarked).items()
            if id_ not in serving
        },
    }
    return replace(
        cluster,
        state=_with(cluster.state, actions_seen=number, **fresh),
        nodes=list(nodes.values()),
        vanished=[encode(node) for id_, node in vanished.items() if id_ not in nodes],
        tombstones=tombstones,
        pending=[],
        changed=ended[True][::-1] + cluster.changed,
        unchanged=ended[False][::-1] + cluster.unchanged,
    )


def _with(stored: str, **fields: object) -> str:
    """Sets fields of a stored object, and keeps all others as they are, known or not."""
    return encode({**msgspec.json.decode(stored, type=dict[str, msgspec.Raw]), **fields})
