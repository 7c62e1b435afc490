"""Stores tokens and the console's sessions. Of each secret, Redis holds only a hash."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import msgspec

from autoscaler.model.access import Token
from autoscaler.store.connection import Connection, milliseconds
from autoscaler.store.encoding import encode

_SESSIONS_PER_TOKEN = 1000
_decode = msgspec.json.Decoder(Token).decode


class Tokens:
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def all(self) -> Iterator[Token]:
        """Yields the tokens in no order. One that cannot be read opens nothing."""
        for stored in self._redis.call("HVALS", self._redis.key("tokens")):
            with suppress(msgspec.DecodeError):
                yield _decode(stored)

    def are_lost(self) -> bool:
        """Says whether Redis has no trace of any token, nor a fleet, as after it was emptied."""
        key = self._redis.key
        return not self._redis.call("EXISTS", key("tokens"), key("revoked"), key("schema"))

    def unknown(self, tokens: Sequence[Token]) -> list[Token]:
        """Returns those that are neither in use nor known to have been revoked."""
        names = {token.name for token in self.all()}
        key = self._redis.key("revoked")
        revoked = self._redis.calls(("SISMEMBER", key, token.digest) for token in tokens)
        pairs = zip(tokens, revoked, strict=True)
        return [token for token, gone in pairs if not gone and token.name not in names]

    def revoked(self) -> tuple[str, ...]:
        digests = self._redis.call("SMEMBERS", self._redis.key("revoked"))
        return tuple(sorted(digest.decode() for digest in digests))

    def add_revoked(self, digests: Collection[str]) -> list[str]:
        """Takes over a backup's revocations, and returns the names of the tokens that this ends."""
        if digests:
            self._redis.call("SADD", self._redis.key("revoked"), *digests)
        return [t.name for t in self.all() if t.digest in digests and self.revoke(t.name)]

    def add(self, token: Token) -> bool:
        """Stores a token, unless its name is in use or it has been revoked."""
        return self._run(name=token.name, digest=token.digest, token=encode(token))

    def revoke(self, name: str) -> bool:
        """Removes a token for good, and returns whether there was one."""
        # Tokens work during a restore too, so it must be possible to end one.
        return self._run(name=name, any_schema=True)

    def _run(self, **given: object) -> bool:
        # A team's pipeline may need a token in order to apply the first fleet.
        (reply,) = self._redis.run("token", [{**given, "before_fleet": True}], durable=True)
        return reply.status == "ok"

    def open_session(self, token: str, session: str, seconds: float) -> None:
        """Starts a session of a token, both given as digests. The oldest of too many ends."""
        key, now = self._redis.key("sessions", token), self._redis.now()
        self._redis.calls(
            [
                ("ZADD", key, milliseconds(now + seconds), session),
                ("ZREMRANGEBYRANK", key, 0, -_SESSIONS_PER_TOKEN - 1),
                ("PEXPIRE", key, milliseconds(seconds)),
            ]
        )

    def has_session(self, token: str, session: str) -> bool:
        end = self._redis.call("ZSCORE", self._redis.key("sessions", token), session)
        return end is not None and float(end) > milliseconds(self._redis.now())

    def close_session(self, token: str, session: str) -> None:
        self._redis.call("ZREM", self._redis.key("sessions", token), session)
