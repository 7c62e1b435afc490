"""Stores the machines that are not ours by host, and counts them into the hosts' usage."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import msgspec

from autoscaler.model.fleet import HostKey
from autoscaler.model.hosts import ForeignUse
from autoscaler.model.values import Value, new_id
from autoscaler.store.connection import Connection
from autoscaler.store.encoding import encode, usage_field

_HOSTS_AT_ONCE = 200


class _Stored(Value, frozen=True):
    use: ForeignUse
    # What Lua adds to the usage hash for it, and later subtracts, as for a claim.
    usage: list[dict[str, str]]


class ForeignMachines:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def read(self) -> dict[HostKey, ForeignUse]:
        found: dict[HostKey, ForeignUse] = {}
        cursor, key = None, self._redis.key("foreign")
        while cursor != 0:
            cursor, page = self._redis.call("HSCAN", key, cursor or 0, "COUNT", 1000)
            found |= _decoded(page.items())
        return found

    def of(self, hosts: Iterable[HostKey]) -> dict[HostKey, ForeignUse]:
        fields = list(map(encode, hosts))
        stored = self._redis.call("HMGET", self._redis.key("foreign"), *fields) if fields else ()
        return _decoded(zip(fields, stored, strict=True))

    def write(
        self, driver: str, found: Mapping[HostKey, ForeignUse], unreachable: Collection[str]
    ) -> None:
        """Replaces what a driver last found. A host that it could not reach keeps what it had.

        Two drivers that share a host see the same machines, so a host has one record. That of
        a driver which counts them outranks that of one which does not.
        """
        stored, changes = self.read(), {}
        for host in stored.keys() | found.keys():
            old, new = stored.get(host), found.get(host)
            outranks = new and old and new.counted and not old.counted
            if (
                old != new
                and host[0] not in unreachable
                and (not old or old.driver == driver or outranks)
            ):
                changes[encode(host)] = _encode(host, new) if new else ""
        fields = list(changes)
        for start in range(0, len(fields), _HOSTS_AT_ONCE):
            part = {field: changes[field] for field in fields[start : start + _HOSTS_AT_ONCE]}
            self._redis.run("foreign", [{"hosts": part, "version": new_id()}])

    def keep_only(self, drivers: Collection[str]) -> None:
        """Drops what other drivers have found, since no listing would ever correct it."""
        for driver in {use.driver for use in self.read().values()}.difference(drivers):
            self.write(driver, {}, ())


def _decoded(stored: Iterable[tuple[bytes | str, bytes | None]]) -> dict[HostKey, ForeignUse]:
    found = {}
    for field, text in stored:
        with suppress(msgspec.DecodeError):
            use = msgspec.json.decode(text or b"", type=_Stored).use
            found[msgspec.json.decode(field, type=HostKey)] = use
    return found


def _encode(host: HostKey, use: ForeignUse) -> str:
    usage = [{"field": usage_field(host, name), "amount": str(n)} for name, n in use.usage.items()]
    return encode(_Stored(use, usage))
