"""Stores the audit log.

It is several lists, each capped. An entry goes to one of its actor's project, so that no project
can push out another's entries, and refusals and alarms cannot push out changes.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import msgspec

from autoscaler.model.access import AuditEntry
from autoscaler.store.connection import Connection
from autoscaler.store.encoding import encode

CAP = 10_000
_PAGE = 500
_KINDS = "changes", "other"
_decode = msgspec.json.Decoder(AuditEntry).decode


class AuditLog:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def add(self, entry: AuditEntry, project: str | None, *, minor: bool, logged: bool) -> None:
        """Stores an entry with Redis's time. Unless it has been `logged`, a worker will log it."""
        timeless = {k: v for k, v in msgspec.to_builtins(entry).items() if k != "time"}
        given = {
            "list": f"{_KINDS[minor]}:{project or ''}",
            "entry": encode(timeless),
            "cap": CAP,
            "logged": logged,
            "before_fleet": True,
        }
        self._redis.run("audit", [given])

    def entries(self, project: str | None = None) -> Iterator[AuditEntry]:
        """Yields entries, newest first: all, or those by actors of one project or of none."""
        own = (f"{kind}:{each}" for kind in _KINDS for each in ("", project))
        lists = map(self._decoded, self._names() if project is None else own)
        return heapq.merge(*lists, key=lambda entry: (entry.order, entry.id), reverse=True)

    def take_unlogged(self) -> list[AuditEntry]:
        taken = self._redis.call("LPOP", self._redis.key("audit-unlogged"), _PAGE)
        return list(_readable(taken or ()))

    def dump(self) -> dict[str, list[str]]:
        return {name: list(map(encode, self._decoded(name))) for name in self._names()}

    def load(self, saved: Mapping[str, Sequence[str]]) -> None:
        """Adds a backup's entries behind the present ones, as far as they are older."""
        for name, texts in saved.items():
            key = self._redis.key("audit", name)
            last = next(_readable(self._redis.call("LRANGE", key, -1, -1)), None)
            older = [e for e in _readable(texts) if last is None or e.order < last.order]
            self._redis.calls(
                [
                    ("SADD", self._redis.key("audit"), name),
                    *(("RPUSH", key, encode(entry)) for entry in older),
                    ("LTRIM", key, 0, CAP - 1),
                ]
            )

    def _names(self) -> list[str]:
        names = self._redis.call("SMEMBERS", self._redis.key("audit"))
        return sorted(name.decode() for name in names)

    def _decoded(self, name: str) -> Iterator[AuditEntry]:
        key, start, seen = self._redis.key("audit", name), 0, set[str]()
        while page := self._redis.call("LRANGE", key, start, start + _PAGE - 1):
            # A new entry moves the others along, so that a page may repeat the end of the last.
            entries = [entry for entry in _readable(page) if entry.id not in seen]
            seen.update(entry.id for entry in entries)
            yield from entries
            start += _PAGE


def _readable(stored: Sequence[bytes | str]) -> Iterator[AuditEntry]:
    for each in stored:
        with suppress(msgspec.DecodeError):
            yield _decode(each)
