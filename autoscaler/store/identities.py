"""What is known of machine ids beyond a cluster's nodes: tombstones and other records."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from autoscaler.model.fleet import Cluster
from autoscaler.model.nodes import Node
from autoscaler.model.state import ClusterState
from autoscaler.store.connection import Connection
from autoscaler.store.encoding import decode_node, holder_field
from autoscaler.store.record import ClusterRecord


class Identities(NamedTuple):
    """The answers for some ids, from one cluster's point of view."""

    deleted: Collection[str] = ()
    # Its own nodes that listings ceased to show.
    vanished: Mapping[str, Node] = {}
    # The other clusters that have an id on record, each with its node unless that is damaged.
    holders: Mapping[str, Mapping[str, Node | None]] = {}
    # Which of the cluster names that were asked about exist.
    clusters: Collection[str] = ()


def former_owners(redis: Connection, record: ClusterRecord, ids: list[str]) -> dict[str, str]:
    """For each id that has vanished from another cluster, or was forgotten there: that cluster."""
    if not ids:
        return {}
    specs = {
        name.decode(): spec for name, spec in redis.call("HGETALL", redis.key("clusters")).items()
    }
    specs.pop(record.cluster.name, None)
    vanished = redis.calls(("HMGET", redis.key("vanished", other), *ids) for other in specs)
    states = redis.calls(("HGET", redis.key("cluster", other), "state") for other in specs)
    driver = record.cluster.profile.driver
    owners = {}
    for (other, spec), nodes, stored in zip(specs.items(), vanished, states, strict=True):
        # Another cluster's damaged record must not stop this one.
        with suppress(msgspec.DecodeError):
            for node in map(decode_node, filter(None, nodes)):
                if node.driver == driver and not node.unproven:
                    owners[node.id] = other
        with suppress(msgspec.DecodeError):
            state = msgspec.json.decode(stored or b"{}", type=ClusterState)
            let_go = state.forgotten | state.unmarked
            if let_go and msgspec.json.decode(spec, type=Cluster).profile.driver == driver:
                owners |= dict.fromkeys(let_go.intersection(ids), other)
    return owners


def look_up(
    redis: Connection, record: ClusterRecord, ids: list[str], clusters: list[str]
) -> Identities:
    """Also counts what the record has not stored yet."""
    if not ids:
        return Identities()
    name, driver = record.cluster.name, record.cluster.profile.driver
    vanished, held_by, *answers = redis.calls(
        [
            ("HMGET", redis.key("vanished", name), *ids),
            ("HMGET", redis.key("holders"), *(holder_field(driver, id_) for id_ in ids)),
            *(("ZSCORE", redis.key("tombstones", name), id_) for id_ in ids),
            *(("HEXISTS", redis.key("clusters"), each) for each in clusters),
        ]
    )
    pairs = [
        (id_, other)
        for id_, names in zip(ids, held_by, strict=True)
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
        {id_ for id_, expiry in zip(ids, answers, strict=False) if expiry} | set(record.tombstones),
        {node.id: node for node in map(decode_node, filter(None, vanished))} | record.vanished,
        holders,
        {each for each, exists in zip(clusters, answers[len(ids) :], strict=True) if exists},
    )
