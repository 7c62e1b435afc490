"""Talking to Redis: the client, the scripts, the clock and what counts as an outage."""

import functools
import hashlib
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from typing import Any, NamedTuple

import msgspec
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from autoscaler.config.settings import RedisSettings
from autoscaler.model.errors import ConfigError, Unavailable

SCHEMA = "1"
HISTORY_LENGTH = 1000
_REPLICA_WAIT_MS = 2000
_MAX_CONNECTIONS = 1000

Command = tuple[object, ...]


class NoFleet(Unavailable):
    """Redis answers, but holds nothing of this namespace."""


class Reply(NamedTuple):
    status: str
    value: Any = None


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


@functools.cache
def _script(name: str) -> tuple[str, str]:
    folder = resources.files("autoscaler.store") / "lua"
    constants = f"local SCHEMA, HISTORY_LENGTH = '{SCHEMA}', {HISTORY_LENGTH}\n"
    text = constants + "".join((folder / f"{part}.lua").read_text() for part in ("common", name))
    return text, hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def _client(settings: RedisSettings) -> redis.Redis:
    # No retries: a call that timed out may have run, and the caller must know that.
    options: dict[str, Any] = {
        "socket_timeout": 4,
        "socket_connect_timeout": 2,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "max_connections": _MAX_CONNECTIONS,
    }
    if not settings.sentinels:
        return redis.Redis.from_url(settings.url, **options)
    from_url = redis.connection.parse_url(settings.url) if settings.url else {}
    for name in ("host", "port"):
        from_url.pop(name, None)
    tls = {name: value for name, value in from_url.items() if name.startswith("ssl_")}
    if from_url.pop("connection_class", None) is redis.SSLConnection:
        tls["ssl"] = True
    asking = {**options, **tls, "socket_timeout": 1, "socket_connect_timeout": 1}
    sentinel = redis.Sentinel(
        settings.sentinels, sentinel_kwargs={**asking, "password": settings.sentinel_password}
    )
    client: redis.Redis = sentinel.master_for(settings.service_name, **options | from_url | tls)
    return client


class Connection:
    """Thread-safe. Every failure of the server is raised as `Unavailable`."""

    def __init__(self, settings: RedisSettings, namespace: str) -> None:
        try:
            self._client = _client(settings)
        except ValueError as error:
            raise ConfigError(f"[redis] url: {error}") from None
        where = self._client.get_connection_kwargs()
        address = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self.address = f"service {settings.service_name}" if settings.sentinels else address
        self._replicas = settings.wait_for_replicas
        self._prefix = f"{namespace}:"
        self._clock_offset: float | None = None

    def key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    def now(self) -> float:
        """Redis's time as of its last script, plus what has passed here since."""
        if self._clock_offset is None:
            seconds, microseconds = self.call("TIME")
            self._clock_offset = seconds + microseconds / 1e6 - time.monotonic()
        return self._clock_offset + time.monotonic()

    def call(self, *command: object) -> Any:
        with self._guard():
            return self._client.execute_command(*command)

    def calls(self, commands: Iterable[Command]) -> list[Any]:
        """Many commands in one round trip. They are not atomic."""
        with self._guard():
            return self._pipeline(commands)

    def run(self, script: str, inputs: Sequence[object], *, durable: bool = False) -> list[Reply]:
        """Runs a script once for each input, in one round trip.

        With `durable`, it returns only when the configured replicas have the writes too.
        """
        if not inputs:
            return []
        text, sha = _script(script)
        commands: list[Command] = [
            ("EVALSHA", sha, 0, self._prefix, msgspec.json.encode(each)) for each in inputs
        ]
        if waits := durable and self._replicas > 0:
            commands.append(("WAIT", self._replicas, _REPLICA_WAIT_MS))
        with self._guard():
            try:
                replies = self._pipeline(commands)
            except redis.exceptions.NoScriptError:
                # Another process may have loaded it halfway through, so some may have run.
                # Each script is safe to repeat.
                replies = self._pipeline([("SCRIPT LOAD", text), *commands])[1:]
        if waits and (confirmed := replies.pop()) < self._replicas:
            raise Unavailable(f"only {confirmed} of {self._replicas} Redis replicas confirmed")
        self._clock_offset = replies[-1][0] / 1000 - time.monotonic()
        results = [Reply(status.decode(), *rest) for _, status, *rest in replies]
        for status, value in results:
            if status == "schema":
                self.check_schema(value)
        return results

    def check_schema(self, found: bytes | None) -> None:
        if not found:
            raise NoFleet("no fleet has been applied yet: run `autoscaler apply FILE`")
        if found != SCHEMA.encode():
            version = found.decode(errors="replace")
            raise Unavailable(f"Redis holds format {version}, and this release reads {SCHEMA}")

    def close(self) -> None:
        self._client.close()

    def _pipeline(self, commands: Iterable[Command]) -> list[Any]:
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        # Left to itself, redis-py would quote the command, and so the data, in its error.
        replies = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except redis.ResponseError as error:
            if isinstance(error, redis.ReadOnlyError):
                # It has become a replica. New connections ask again who leads.
                self._client.connection_pool.disconnect(inuse_connections=False)
            raise Unavailable(f"Redis at {self.address} refused: {error}") from error
        except redis.sentinel.MasterNotFoundError as error:
            raise Unavailable(f"no sentinel knows a master for the Redis {self.address}") from error
        except (redis.RedisError, OSError) as error:
            raise Unavailable(f"cannot reach Redis at {self.address}: {error}") from error
