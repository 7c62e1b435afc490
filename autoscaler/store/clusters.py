"""Leases, commits and the due set: how a cluster's record is read and changed."""

from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

import msgspec
import tenacity

from autoscaler.config.settings import WorkerSettings
from autoscaler.model.errors import BadInput, Unavailable
from autoscaler.model.values import new_id
from autoscaler.store.connection import Connection, milliseconds
from autoscaler.store.draft import TOMBSTONE_SECONDS, Draft

T = TypeVar("T")
DUE_BATCH = 100


class Committed(StrEnum):
    KEPT = "ok"
    RELEASED = "released"
    # Something that the draft rested on has changed. Read it again.
    STALE = "stale"
    # Another worker has taken over.
    LOST = "lost"


class Commit(NamedTuple):
    draft: Draft
    token: str | None = None
    # Let go of the lease unless alarms have arrived. `due` is when to come back, if ever.
    release: bool = False
    due: float | None = None
    # Let go in any case, for another worker to go on at once.
    hand_over: bool = False


class _Overtaken(Unavailable):
    pass


class Clusters:
    def __init__(self, redis: Connection, settings: WorkerSettings) -> None:
        self._redis = redis
        self._lease_ttl = milliseconds(settings.lease_ttl)
        self._listing_grace = milliseconds(settings.reconcile_interval)

    def names(self) -> list[str]:
        redis = self._redis
        schema, names = redis.calls(
            [("GET", redis.key("schema")), ("HKEYS", redis.key("clusters"))]
        )
        redis.check_schema(schema)
        return sorted(name.decode() for name in names)

    def due(self) -> list[str]:
        """Some of the clusters that need attention now, longest overdue first."""
        redis = self._redis
        now = milliseconds(redis.now())
        names = redis.call("ZRANGEBYSCORE", redis.key("due"), "-inf", now, "LIMIT", 0, DUE_BATCH)
        return [name.decode() for name in names]

    def lease(self, tokens: dict[str, str]) -> dict[str, Draft | msgspec.DecodeError]:
        """Leases and reads clusters, each with its token. One that is not to be had is left out."""
        times = {"lease_ttl": self._lease_ttl, "listing_grace": self._listing_grace}
        inputs = [{"cluster": name, "token": token, **times} for name, token in tokens.items()]
        drafts: dict[str, Draft | msgspec.DecodeError] = {}
        for name, reply in zip(tokens, self._redis.run("lease", inputs), strict=True):
            if reply.status == "ok":
                try:
                    drafts[name] = Draft.read(reply.value, self._redis.now())
                except msgspec.DecodeError as error:
                    drafts[name] = error
        return drafts

    def read(self, name: str) -> Draft:
        """Reads a cluster without leasing it."""
        for draft in self.read_many([name]):
            return draft
        raise BadInput(f"there is no cluster {name!r}; `autoscaler status` lists them")

    def read_many(self, names: Sequence[str]) -> Iterator[Draft]:
        for start in range(0, len(names), 10):
            inputs = [{"cluster": name} for name in names[start : start + 10]]
            for reply in self._redis.run("lease", inputs):
                if reply.status == "ok":
                    yield Draft.read(reply.value, self._redis.now())

    def commit(self, commits: Sequence[Commit]) -> list[Committed]:
        inputs = [self._input(commit) for commit in commits]
        replies = self._redis.run("commit", inputs, durable=True)
        outcomes = [Committed(reply.status) for reply in replies]
        for commit, given, reply, outcome in zip(commits, inputs, replies, outcomes, strict=True):
            if outcome is Committed.KEPT:
                commit.draft.revision = str(given["next_revision"])
                commit.draft.mark_stored()
                commit.draft.hear(reply.value, self._redis.now())
        return outcomes

    def _input(self, commit: Commit) -> dict[str, object]:
        draft = commit.draft
        given = draft.changes()
        given.update(
            # A renewal keeps the revision, so that it does not spoil an operator's edit.
            next_revision=new_id() if given else draft.revision,
            cluster=draft.cluster.name,
            revision=draft.revision,
            fleet=draft.fleet_version,
            cooling=draft.cooling,
            lease_ttl=self._lease_ttl,
            release=commit.release,
            hand_over=commit.hand_over,
        )
        if commit.token:
            given["token"] = commit.token
        if commit.due is not None:
            given["due"] = milliseconds(commit.due)
        return given

    def edit(self, name: str, change: Callable[[Draft], T]) -> T:
        """Changes a cluster without its lease. A worker that holds it must then read it again."""

        def attempt() -> T:
            draft = self.read(name)
            result = change(draft)
            if self.commit([Commit(draft)]) != [Committed.RELEASED]:
                raise _Overtaken(f"the cluster {name} keeps changing; try again")
            return result

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Overtaken),
            wait=tenacity.wait_random(0, 0.02),
            stop=tenacity.stop_after_delay(8),
            reraise=True,
        )(attempt)

    def tombstones(self, draft: Draft, ids: Sequence[str]) -> dict[str, float]:
        """When each of these nodes was deleted, for those that were."""
        key = self._redis.key("tombstones", draft.cluster.name)
        expiries = self._redis.calls(("ZSCORE", key, each) for each in ids)
        stored = {
            each: float(expiry) / 1000 - TOMBSTONE_SECONDS
            for each, expiry in zip(ids, expiries, strict=True)
            if expiry is not None
        }
        return stored | draft.buried

    def permits(
        self, driver: str, limit: int, lifetime: float, wanted: list[str], returned: list[str]
    ) -> set[str]:
        """Returns permits to call a driver, and asks for others. Gives those granted."""
        given = {"driver": driver, "limit": limit, "wanted": wanted, "returned": returned}
        (reply,) = self._redis.run("permits", [{**given, "lifetime": milliseconds(lifetime)}])
        return {ticket.decode() for ticket in reply.value}
