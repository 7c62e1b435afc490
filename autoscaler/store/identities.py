"""Looks up machine ids beyond a cluster's own nodes: in tombstones and in other clusters."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from autoscaler.model.nodes import Node
from autoscaler.store.connection import Connection
from autoscaler.store.encoding import decode_node, holder_field
from autoscaler.store.record import ClusterRecord


class Identities(NamedTuple):
    """Holds what is known of some machine ids, from one cluster's point of view."""

    deleted: Collection[str] = ()
    # Its own nodes that listings ceased to show.
    vanished: Mapping[str, Node] = {}
    # The other clusters that have an id on record, each with its node unless that is damaged.
    holders: Mapping[str, Mapping[str, Node | None]] = {}
    # The cluster into which an operator last adopted an id. It may be this one, or be gone.
    assigned: Mapping[str, str] = {}


def look_up(redis: Connection, record: ClusterRecord, ids: list[str]) -> Identities:
    """Returns what is known of these ids, including the record's uncommitted changes."""
    if not ids:
        return Identities()
    name = record.cluster.name
    fields = [holder_field(record.cluster.profile.driver, id_) for id_ in ids]
    vanished, holder_names, assigned, *expiries = redis.calls(
        [
            ("HMGET", redis.key("vanished", name), *ids),
            ("HMGET", redis.key("holders"), *fields),
            ("HMGET", redis.key("assigned"), *fields),
            *(("ZSCORE", redis.key("tombstones", name), id_) for id_ in ids),
        ]
    )
    pairs = [
        (id_, other)
        for id_, names in zip(ids, holder_names, strict=True)
        for other in (names or b"").decode().split()
        if other != name
    ]
    holders: dict[str, dict[str, Node | None]] = {}
    theirs = redis.calls(("HGET", redis.key("nodes", other), id_) for id_, other in pairs)
    for (id_, other), stored in zip(pairs, theirs, strict=True):
        if stored:
            # Another cluster's damaged record must not stop this one, nor let it take the machine.
            holders.setdefault(id_, {})[other] = None
            with suppress(msgspec.DecodeError):
                holders[id_][other] = decode_node(stored)
    return Identities(
        {id_ for id_, expiry in zip(ids, expiries, strict=True) if expiry} | set(record.tombstones),
        {node.id: node for node in map(decode_node, filter(None, vanished))} | record.vanished,
        holders,
        {id_: owner.decode() for id_, owner in zip(ids, assigned, strict=True) if owner},
    )
