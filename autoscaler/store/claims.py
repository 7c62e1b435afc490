"""Stores claims on hosts, and reads the usage that they add up to."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from autoscaler.model.fleet import HostKey
from autoscaler.model.hosts import Drained, HostState, Unreachable
from autoscaler.model.placement import ANYWHERE, NODES, Claim, PlacementRequest
from autoscaler.model.values import new_id
from autoscaler.store.connection import Command, Connection, milliseconds
from autoscaler.store.encoding import decode_claim, encode, encode_claim, usage_field

Usage = tuple[tuple[HostKey, str], int]
_decode_entry = msgspec.json.Decoder(list[Usage]).decode
_decode_states = msgspec.json.Decoder(list[tuple[HostState, bool]]).decode
_decode_field = msgspec.json.Decoder(tuple[HostKey, str]).decode


class ClaimStatus(NamedTuple):
    """Says which nodes of a placement request have a host, and which still need one.

    A node in neither group is no longer wanted.
    """

    # Changes with any claim of the cluster.
    claims_version: str
    claimed: dict[str, Claim]
    waiting: list[str]
    # The hosts of all the cluster's nodes, if the request has a spread.
    hosts: dict[str, HostKey]


class UsageSnapshot(NamedTuple):
    """Holds what a filter worker needs to bring its cached usage up to date."""

    inventory: str
    # The usage that has changed since the given cursor, or None if that is no longer known.
    usage: list[Usage] | None
    # The host states that have begun or ended since then.
    states: list[tuple[HostState, bool]]
    cursor: str | None
    penalized: frozenset[HostKey]
    statuses: list[ClaimStatus]


class ClaimAttempt(NamedTuple):
    cluster: str
    driver: str
    claims_version: str
    claims: Mapping[str, Claim]


def _status(request: PlacementRequest, version: bytes | None, found: Any) -> ClaimStatus:
    if isinstance(found, dict):
        stored = {id_.decode(): claim for id_, claim in found.items()}
    else:
        stored = dict(zip(request.nodes, found, strict=False))
    claims = {id_: decode_claim(claim) for id_, claim in stored.items() if claim}
    return ClaimStatus(
        (version or b"").decode(),
        {id_: claims[id_] for id_ in request.nodes if id_ in claims},
        [id_ for id_ in request.nodes if stored.get(id_) == b""],
        {id_: claim.key for id_, claim in claims.items()},
    )


class Claims:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def snapshot(self, cursor: str | None, batch: Sequence[PlacementRequest] = ()) -> UsageSnapshot:
        redis = self._redis
        log = redis.key("usage-log")
        commands: list[Command] = []
        for each in batch:
            # The version comes first: if the claims are newer than it, the attempt is refused.
            commands.append(("HGET", redis.key("cluster", each.cluster), "claims"))
            key, alone = redis.key("claims", each.cluster), each.request.demand.spread == ANYWHERE
            commands.append(("HMGET", key, *(each.nodes or [""])) if alone else ("HGETALL", key))
        *per_request, schema, inventory, penalized, entries = redis.calls(
            [
                *commands,
                ("GET", redis.key("schema")),
                ("HGET", redis.key("fleet"), "inventory"),
                ("ZRANGEBYSCORE", redis.key("shunned"), milliseconds(redis.now()), "+inf"),
                ("XRANGE", log, cursor, "+")
                if cursor
                else ("XREVRANGE", log, "+", "-", "COUNT", 1),
            ]
        )
        redis.check_schema(schema)
        # If our own last entry is gone, the log was trimmed past it or Redis has lost writes.
        unbroken = bool(entries) and entries[0][0].decode() == cursor
        changes = (each for _, fields in entries[1:] for each in _decode_entry(fields[b"used"]))
        states = (_decode_states(fields.get(b"states", b"[]")) for _, fields in entries[1:])
        return UsageSnapshot(
            inventory.decode(),
            list(changes) if unbroken else None,
            [each for entry in states for each in entry],
            entries[-1][0].decode() if entries else None,
            frozenset(msgspec.json.decode(host, type=HostKey) for host in penalized),
            list(map(_status, batch, per_request[::2], per_request[1::2])),
        )

    def usage(self) -> Iterator[Usage]:
        """Yields how much of each resource is claimed on each host, a page at a time."""
        key, cursor = self._redis.key("usage"), None
        while cursor != 0:
            cursor, page = self._redis.call("HSCAN", key, cursor or 0, "COUNT", 5000)
            for field, amount in page.items():
                yield _decode_field(field), int(amount)

    def claim(
        self,
        inventory: str,
        attempts: Sequence[ClaimAttempt],
        capacity: Callable[[HostKey, str], int],
    ) -> list[bool]:
        """Stores each attempt that still fits, and says which did."""
        inputs = []
        for attempt in attempts:
            wanted: Counter[tuple[HostKey, str]] = Counter()
            for claim in attempt.claims.values():
                wanted.update({(claim.key, name): n for name, n in claim.usage.items()})
            inputs.append(
                {
                    "cluster": attempt.cluster,
                    "inventory": inventory,
                    "version": attempt.claims_version,
                    "next_version": new_id(),
                    "claims": {node: encode_claim(claim) for node, claim in attempt.claims.items()},
                    "limits": {
                        usage_field(host, resource): capacity(host, resource) - amount
                        for (host, resource), amount in wanted.items()
                        if resource != NODES
                    },
                    "states": [
                        encode(state)
                        for host in {claim.key for claim in attempt.claims.values()}
                        for state in (Drained(*host), Unreachable(host[0], attempt.driver))
                    ],
                }
            )
        return [reply.status == "ok" for reply in self._redis.run("claim", inputs)]
