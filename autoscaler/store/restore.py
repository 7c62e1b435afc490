"""Writes a backup into a namespace, in place of the state that it holds."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec

from autoscaler.model.errors import BadInput, Unavailable
from autoscaler.model.fleet import Cluster
from autoscaler.model.hosts import Drained
from autoscaler.model.values import new_id
from autoscaler.store import host_index
from autoscaler.store.backup import Saved
from autoscaler.store.compression import compress
from autoscaler.store.connection import HISTORY_LENGTH, SCHEMA, Command, Connection, milliseconds
from autoscaler.store.encoding import (
    decode_node,
    decode_projects,
    decode_revisions,
    encode,
    encode_allocation,
    holder_field,
    usage_field,
)

# `schema` starts so during a restore, which keeps workers and `apply` off half a state.
UNFINISHED = "unfinished-restore"
# What belongs to running processes, and not to the state. `bus` is format 1's standalone queue.
_LIVE = (
    "presence",
    "services",
    "permits",
    "bus",
    "commands",
    "conditions",
    "notify",
    "probers",
    "preemption",
)
# What a restore must not take back, either: it would undo a revocation, or hide who did what.
_ACCESS = "tokens", "revoked", "sessions", "audit", "audit-unlogged"
# What a restore keeps of the data that it replaces. It outlasts one that is cut short.
_KEPT = "restore-kept"
# A round trip carries so many commands, and ends early once it has so many bytes.
_BATCH, _BATCH_BYTES = 200, 4 * 2**20


def kept_by_last_restore(redis: Connection) -> Saved | None:
    """Returns what an interrupted restore had kept of the data that it was replacing."""
    stored = redis.call("GET", redis.key(_KEPT))
    return msgspec.json.decode(stored, type=Saved) if stored else None


def load(redis: Connection, saved: Saved, *, replace: bool, kept: Saved | None = None) -> None:
    """Writes a state that has no pending action. Every cluster is due, and waits for a listing."""
    # Whatever cannot be read shows here, before the first write.
    commands = list(_commands(redis, saved))
    schema, mark = redis.key("schema"), f"{UNFINISHED}-{new_id()}"
    occupied = not replace and any(_stored_keys(redis))
    if occupied or not redis.call("SET", schema, mark, *(() if replace else ("NX",))):
        raise BadInput(f"the namespace {redis.namespace} holds data; --replace discards it")
    if kept:
        redis.call("SET", redis.key(_KEPT), msgspec.json.encode(kept))
    for keys in _stored_keys(redis):
        redis.calls(("UNLINK", key) for key in keys if key not in (schema, redis.key(_KEPT)))
    for batch in _batches(commands):
        redis.calls(batch)
    if redis.call("GET", schema) != mark.encode():
        raise Unavailable("Redis was emptied or restored meanwhile; restore again with --replace")
    redis.calls([("SET", schema, SCHEMA), ("UNLINK", redis.key(_KEPT))])


def _batches(commands: Sequence[Command]) -> Iterator[list[Command]]:
    batch: list[Command] = []
    size = 0
    for command in commands:
        batch.append(command)
        size += sum(len(word) for word in command if isinstance(word, str))
        if len(batch) == _BATCH or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _commands(redis: Connection, saved: Saved) -> Iterator[Command]:
    key, version, now = redis.key, new_id(), milliseconds(redis.now())
    yield "HSET", key("fleet"), "version", version, "inventory", version
    if decode_projects(saved.projects):
        yield "HSET", key("fleet"), "projects", saved.projects
    yield from (("RPUSH", key("inventory", version), chunk) for chunk in saved.inventory)
    yield "RPUSH", key("host-index", version), *host_index.buckets(saved.inventory)
    for name, project in saved.former_projects.items():
        yield "HSET", key("fleet"), f"left:{name}", project
    usage = Counter[str]()
    holders: dict[str, list[str]] = {}
    for name, cluster in saved.clusters.items():
        spec = msgspec.json.decode(cluster.spec, type=Cluster)
        policies = " ".join(policy.name for policy in spec.policies)
        fields = "state", cluster.state, "policies", policies, "revision", version
        yield "HSET", key("clusters"), name, cluster.spec
        versions = "claims", version, "nodes", version
        yield "HSET", key("cluster", name), *fields, *versions, "written", saved.written(name)
        if cluster.revisions:
            decode_revisions(cluster.revisions)
            yield "HSET", key("cluster", name), "revisions", cluster.revisions
        if cluster.max_jobs:
            yield "HSET", key("cluster", name), "max_jobs", cluster.max_jobs
        yield "ZADD", key("unlisted"), "+inf", name
        yield "ZADD", key("due"), now, name
        for text in cluster.nodes:
            node = decode_node(text)
            yield "HSET", key("nodes", name), node.id, text
            holders.setdefault(holder_field(node.driver, node.id), []).append(name)
            if allocation := node.allocation:
                yield "HSET", key("claims", name), node.id, encode_allocation(allocation)
                usage.update({usage_field(*field): n for field, n in allocation.usage.items()})
        for text in cluster.vanished:
            node = decode_node(text)
            yield "HSET", key("vanished", name), node.id, text
            yield "ZADD", key("vanished-order", name), "+inf" if node.protected else now, node.id
        for id_, expiry in cluster.tombstones.items():
            yield "ZADD", key("tombstones", name), expiry, id_
        yield "PEXPIREAT", key("tombstones", name), max(cluster.tombstones.values(), default=0)
        for policy, cooldown in cluster.cooldowns.items():
            yield _set(key("cooldown", name, policy), *cooldown)
        for policy, text in cluster.learned.items():
            yield "SET", key("learned", name, policy), text
        for history, actions in ("changed", cluster.changed), ("unchanged", cluster.unchanged):
            for text in actions[:HISTORY_LENGTH]:
                id_ = msgspec.json.decode(text)["id"]
                yield (
                    "HSET",
                    key("actions", name),
                    id_,
                    compress(text) if history == "changed" else text,
                )
                yield "RPUSH", key("history", name, history), id_
    for field, names in holders.items():
        yield "HSET", key("holders"), field, " ".join(names)
        yield from (("SADD", key("shared", name), field) for name in names if names[1:])
    yield from (("HSET", key("host-states"), encode(Drained(*h)), now) for h in saved.drained)
    yield from (("HSET", key("assigned"), *each) for each in saved.assigned.items())
    yield "SET", key("unclaimed"), 1
    yield from (("HSET", key("usage"), *each) for each in usage.items() if each[1])
    # With no entry to catch up from, filter workers would read all usage for every request.
    yield "XADD", key("usage-log"), "*", "used", "[]"
    for id_, dead_letter in saved.dead_letters.items():
        yield "XADD", key("dead-letters"), id_, "letter", dead_letter
        yield "HSET", key("dead-letter-sizes"), id_, len(dead_letter.encode())
    for id_, entry, fate in saved.received:
        yield "XADD", key("received"), id_, "entry", entry, "fate", fate
    yield from (_set(key("seen", name), *each) for name, each in saved.seen.items())
    yield from (("HSET", key("counts"), *each) for each in saved.counts.items())


def _set(key: str, value: str, left: int) -> Command:
    return ("SET", key, value) if left < 0 else ("SET", key, value, "PX", max(left, 1))


def _stored_keys(redis: Connection) -> Iterator[list[str]]:
    for keys in redis.keys(redis.key()):
        yield [key for key in keys if key.split(":")[1] not in (*_LIVE, *_ACCESS)]
