"""Copies a namespace out of Redis, for a backup. Stored JSON travels as text."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from autoscaler.model.access import Token
from autoscaler.model.fleet import HostKey
from autoscaler.model.values import Value
from autoscaler.store.audit import AuditLog
from autoscaler.store.compression import expand
from autoscaler.store.connection import Connection, milliseconds
from autoscaler.store.fleets import FleetChanged, Fleets, despite_other_applies
from autoscaler.store.hosts import Hosts
from autoscaler.store.tokens import Tokens

# A string's value and the milliseconds left to it, or -1 if it does not expire.
Expiring = tuple[str, Annotated[int, msgspec.Meta(ge=-1)]]


class SavedCluster(Value, frozen=True):
    spec: str
    state: str
    # Each holds its claim.
    nodes: list[str]
    # When each is forgotten, in milliseconds.
    tombstones: dict[str, int]
    cooldowns: dict[str, Expiring]
    # Actions. The two histories have the newest first.
    pending: list[str]
    changed: list[str]
    unchanged: list[str]
    # Nodes that listings ceased to show.
    vanished: list[str] = []
    revisions: str = ""
    # By policy: the history of its metric, and what it has learned from that.
    learned: dict[str, str] = {}
    # When it was written, in milliseconds, if its times have yet to follow a clock set back.
    written: int = 0
    # The pool's limit, by which reports are judged even before a worker has read the cluster.
    max_jobs: Annotated[int, msgspec.Meta(ge=0)] = 0


class Saved(Value, frozen=True):
    namespace: str
    taken_at: float
    inventory: Annotated[list[str], msgspec.Meta(min_length=1)]
    clusters: dict[str, SavedCluster]
    dead_letters: dict[str, str]
    # The remembered ids and accepted times, by the end of their keys.
    seen: dict[str, Expiring]
    counts: dict[str, int]
    # The last alarms, oldest first: each one's id in the stream, entry and fate.
    received: tuple[tuple[str, str, str], ...] = ()
    drained: tuple[HostKey, ...] = ()
    # The cluster into which an operator last adopted each machine.
    assigned: dict[str, str] = {}
    tokens: tuple[Token, ...] = ()
    # The audit log's lists by name, each with the newest first.
    audit: dict[str, list[str]] = {}
    # The digests of the tokens that had been revoked.
    revoked: tuple[str, ...] = ()
    # The project of each removed cluster that may have left machines with its mark.
    former_projects: dict[str, str] = {}
    # The fleet's `projects`.
    projects: str = "[]"

    def written(self, cluster: str) -> int:
        """Returns the time, in milliseconds, by which a worker tells that the clock went back."""
        return self.clusters[cluster].written or milliseconds(self.taken_at)


@despite_other_applies
def dump(redis: Connection) -> Saved:
    """Reads the namespace: each cluster at one moment, and all from one version of the fleet."""
    redis.check_schema(redis.call("GET", redis.key("schema")))
    taken_at, fleet = redis.now(), redis.call("HGETALL", redis.key("fleet"))
    hosts = redis.key("inventory", fleet[b"inventory"].decode())
    chunks = [redis.call("LINDEX", hosts, i) for i in range(redis.call("LLEN", hosts))]
    clusters = {
        name.decode(): _dump_cluster(redis, name.decode(), spec.decode())
        for name, spec in redis.call("HGETALL", redis.key("clusters")).items()
    }
    dead_letters: dict[str, str] = {}
    start = "-"
    while page := redis.call("XRANGE", redis.key("dead-letters"), start, "+", "COUNT", 10):
        dead_letters |= {id_.decode(): fields[b"letter"].decode() for id_, fields in page}
        start = "(" + page[-1][0].decode()
    # After the clusters, so that no saved action lacks its id and could be asked for again.
    seen, prefix = {}, redis.key("seen", "")
    for keys in redis.keys(prefix):
        found = redis.calls((verb, key) for key in keys for verb in ("GET", "PTTL"))
        for key, value, left in zip(keys, found[::2], found[1::2], strict=True):
            if left > 0:
                seen[key.removeprefix(prefix)] = value.decode(), left
    counts = {k.decode(): int(n) for k, n in redis.call("HGETALL", redis.key("counts")).items()}
    received = tuple(
        (id_.decode(), fields[b"entry"].decode(), fields[b"fate"].decode())
        for id_, fields in redis.call("XRANGE", redis.key("received"), "-", "+")
    )
    if redis.call("HGETALL", redis.key("fleet")) != fleet:
        raise FleetChanged("the fleet kept changing while it was being read; try again")
    assigned = redis.call("HGETALL", redis.key("assigned"))
    return Saved(
        namespace=redis.namespace,
        taken_at=taken_at,
        inventory=_texts(chunks),
        clusters=clusters,
        dead_letters=dead_letters,
        seen=seen,
        counts=counts,
        received=received,
        drained=tuple(sorted(Hosts(redis).summary().drained)),
        assigned={field.decode(): name.decode() for field, name in assigned.items()},
        tokens=tuple(sorted(Tokens(redis).all(), key=lambda token: token.name)),
        audit=AuditLog(redis).dump(),
        revoked=Tokens(redis).revoked(),
        former_projects=Fleets(redis).former_projects(),
        projects=fleet.get(b"projects", b"[]").decode(),
    )


def _dump_cluster(redis: Connection, name: str, spec: str) -> SavedCluster:
    ((_, (_, nodes, _, _, rest)),) = redis.run("snapshot", [{"cluster": name, "whole": True}])
    state, tombstones, cooldowns, actions, inbox, opened, changed, unchanged, *more = rest
    vanished, revisions, learned, written, max_jobs = more
    by_id = _pairs(actions)
    return SavedCluster(
        spec,
        state.decode(),
        _texts(nodes),
        {id_.decode(): int(float(expiry)) for id_, expiry in _pairs(tombstones).items()},
        # An operator may have set the value.
        {name.decode(): (since.decode(errors="replace"), left) for name, since, left in cooldowns},
        _texts([by_id[id_] for id_ in opened + inbox]),
        _texts([expand(by_id[id_]) for id_ in changed]),
        _texts([expand(by_id[id_]) for id_ in unchanged]),
        _texts(vanished),
        revisions.decode(),
        {policy.decode(): text.decode(errors="replace") for policy, text in learned},
        int(written),
        # A damaged one must not spoil the file. A worker stores it anew.
        max(max_jobs, 0),
    )


def _texts(values: Sequence[bytes]) -> list[str]:
    return [value.decode() for value in values]


def _pairs(flat: Sequence[Any]) -> dict[Any, Any]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
