"""The backup file, and how far a restore trusts it.

A backup may be old, and what was under way in it may have ended since in any way. So a restore
resumes no action, and holds each node to exist only until the driver has listed its cluster.
"""

import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from autoscaler.model.actions import Code
from autoscaler.model.alarms import DeadLetter
from autoscaler.model.errors import BadInput, Unavailable
from autoscaler.model.fleet import Fleet
from autoscaler.model.nodes import NodeStatus
from autoscaler.model.state import ClusterState
from autoscaler.model.values import Value, rfc3339
from autoscaler.services.reports import Row
from autoscaler.store.backup import Saved, SavedCluster, dump, load
from autoscaler.store.connection import milliseconds
from autoscaler.store.draft import TOMBSTONE_SECONDS
from autoscaler.store.encoding import decode_action, decode_node, encode
from autoscaler.store.store import Store

FORMAT = 1
_CANCELLED = "it was unfinished in a backup that was restored, and may have run since"


class _Versioned(Value, frozen=True):
    autoscaler_backup: int


class _File(_Versioned, frozen=True):
    # Of the bytes of `state`.
    sha256: str
    state: msgspec.Raw


def backup(store: Store, path: Path) -> Row:
    saved = dump(store.redis)
    state = msgspec.json.encode(saved)
    file = _File(FORMAT, hashlib.sha256(state).hexdigest(), msgspec.Raw(state))
    try:
        _write(Path(os.path.realpath(path)), msgspec.json.encode(file) + b"\n")
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
    return _summary(saved)


def restore(store: Store, path: Path, *, overwrite: bool = False) -> Row:
    try:
        saved, now = _read(path), store.now()
        members = _members(store) if overwrite else set()
        clusters = {name: _at_rest(each, now, members) for name, each in saved.clusters.items()}
        restored = replace(saved, clusters=clusters)
        summary = _summary(restored) | {"pending": _summary(saved)["pending"]}
        load(store.redis, restored, replace=overwrite)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise BadInput(f"{path} is cut short, damaged or no backup: {error}") from None
    # Waits for the replicas.
    store.inbox.check_writable()
    return summary


def _write(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        raise BadInput(f"cannot write {path}: it is no regular file")
    # The temporary file has mode 0600 from the start.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".autoscaler-") as folder:
        descriptor, draft = tempfile.mkstemp(dir=folder)
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)


def _read(path: Path) -> Saved:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None
    if (found := msgspec.json.decode(data, type=_Versioned).autoscaler_backup) != FORMAT:
        raise BadInput(f"{path} has backup format {found}, and this release reads {FORMAT}")
    file = msgspec.json.decode(data, type=_File)
    if hashlib.sha256(file.state).hexdigest() != file.sha256:
        raise BadInput(f"{path} is damaged: its checksum does not match")
    saved = msgspec.json.decode(file.state, type=Saved)
    for letter in saved.dead_letters.values():
        msgspec.json.decode(letter, type=DeadLetter)
    for cluster in saved.clusters.values():
        for action in cluster.changed + cluster.unchanged:
            decode_action(action)
    return saved


def _members(store: Store) -> set[str]:
    """The machines that the record which is being replaced keeps, as far as it can be read."""
    found: set[str] = set()
    with suppress(Unavailable, msgspec.DecodeError):
        for draft in store.clusters.read_many(store.clusters.names()):
            found.update((node.id for node in draft.members), draft.state.forgotten)
    return found


def _at_rest(cluster: SavedCluster, now: float, members: Set[str]) -> SavedCluster:
    nodes, created = [], Counter[str | None]()
    tombstones = {id_: time for id_, time in cluster.tombstones.items() if id_ not in members}
    for text in cluster.nodes:
        node = decode_node(text)
        if node.untouched:
            continue
        if node.status is NodeStatus.DELETING and node.id not in members:
            # Its removal goes on only if a listing shows that it is still the cluster's.
            tombstones[node.id] = milliseconds(now + TOMBSTONE_SECONDS - 1)
            continue
        text = _with(text, action=None, steps=[], call_deadline=None, step_deadline=None)
        # The first listing that lacks it drops it, before it can count in a decision.
        text = _with(text, status=NodeStatus.ACTIVE, missing_since=0, leftover=False, error=None)
        created[node.action] += node.status is NodeStatus.CREATING
        nodes.append(text)

    number = msgspec.json.decode(cluster.state, type=ClusterState).actions_seen
    changed: list[str] = []
    unchanged: list[str] = []
    for text in cluster.pending:
        action = decode_action(text)
        number += not action.number
        change = action.change + created[action.id]
        ending = {"code": Code.CANCELLED, "reason": _CANCELLED, "finished_at": now, "plan": None}
        ended = _with(text, number=action.number or number, change=change, **ending)
        (changed if change else unchanged).append(ended)

    unlisted = {"listed_by": None, "list_at": 0, "list_failures": 0, "list_error": None}
    return replace(
        cluster,
        # With no ceiling, no maximum counts as lowered, so nothing shrinks to it.
        state=_with(cluster.state, actions_seen=number, ceiling=0, submitted={}, **unlisted),
        nodes=nodes,
        tombstones=tombstones,
        pending=[],
        changed=changed[::-1] + cluster.changed,
        unchanged=unchanged[::-1] + cluster.unchanged,
    )


def _with(stored: str, **fields: object) -> str:
    """Sets fields of a stored object, and keeps all others as they are, known or not."""
    return encode({**msgspec.json.decode(stored, type=dict[str, msgspec.Raw]), **fields})


def _summary(saved: Saved) -> Row:
    clusters = saved.clusters.values()
    return {
        "namespace": saved.namespace,
        "taken_at": rfc3339(saved.taken_at),
        "hosts": sum(len(msgspec.json.decode(each, type=Fleet).hosts) for each in saved.inventory),
        "clusters": len(clusters),
        "nodes": sum(len(cluster.nodes) for cluster in clusters),
        "pending": sum(len(cluster.pending) for cluster in clusters),
    }
