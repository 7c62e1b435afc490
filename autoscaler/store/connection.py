"""Connects to Redis, runs commands and Lua scripts, and decides what counts as an outage."""

import functools
import hashlib
import math
import re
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
from autoscaler.store.clock import JUMP_SECONDS, Clock

SCHEMA = "2"
# What `schema` holds while the data is still, or is partly, in the format before that.
OLD_SCHEMA, MIGRATING = "1", "migrating-to-2"
_UNMIGRATED = OLD_SCHEMA.encode(), MIGRATING.encode()
HISTORY_LENGTH = 1000
# For each node of a cluster, a report may wait so many seconds for others to share its step.
REPORT_DELAY = 0.0001
# For so long, a process may follow the log of a cluster's nodes before it reads them all again.
NODE_LOG_SECONDS = 600
_REPLICA_WAIT_MS = 2000
_MAX_CONNECTIONS = 1000
_USES = re.compile("^-- Uses: (.+)$", re.MULTILINE)
# Errors of a script that come from the data that it met, and not from the server's state.
_BAD_DATA = re.compile("WRONGTYPE|attempt to|bad argument|not an integer|Expect(ed|ing) ")

Command = tuple[object, ...]


class NoFleet(Unavailable):
    """Redis answers, but holds nothing of this namespace."""


class OldFormat(Unavailable):
    """Redis holds an earlier release's data, which has yet to be migrated."""


class Reply(NamedTuple):
    status: str
    value: Any = None


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def _lua_files(name: str) -> dict[str, str]:
    """Returns the text of a Lua file by its name, after that of each file that it uses."""
    text = (resources.files("autoscaler.store") / "lua" / f"{name}.lua").read_text()
    files: dict[str, str] = {}
    for line in _USES.findall(text):
        for used in line.split(", "):
            files |= _lua_files(used)
    return files | {name: text}


@functools.cache
def _script(name: str) -> tuple[str, str]:
    constants = {
        "SCHEMA": f"'{SCHEMA}'",
        "HISTORY_LENGTH": HISTORY_LENGTH,
        "JUMP": milliseconds(JUMP_SECONDS),
        "REPORT_DELAY": REPORT_DELAY * 1000,
        "NODE_LOG_SECONDS": NODE_LOG_SECONDS,
    }
    text = "".join(f"local {name} = {value}\n" for name, value in constants.items())
    text += "".join((_lua_files("common") | _lua_files(name)).values())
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
    from_url = redis.connection.parse_url(settings.url)
    for name in ("host", "port"):
        from_url.pop(name, None)
    tls = {name: value for name, value in from_url.items() if name.startswith("ssl_")}
    if from_url.pop("connection_class", None) is redis.SSLConnection:
        tls["ssl"] = True
    lookup = {**options, **tls, "socket_timeout": 1, "socket_connect_timeout": 1}
    sentinel = redis.Sentinel(
        settings.sentinels, sentinel_kwargs={**lookup, "password": settings.sentinel_password}
    )
    client: redis.Redis = sentinel.master_for(settings.service_name, **options | from_url | tls)
    return client


class Connection:
    """Calls Redis from any thread, and raises every failure of the server as `Unavailable`."""

    def __init__(self, settings: RedisSettings, namespace: str) -> None:
        try:
            self._client = _client(settings)
        except ValueError as error:
            raise ConfigError(f"[redis] url: {error}") from None
        where = self._client.get_connection_kwargs()
        address = where.get("path") or f"{where.get('host')}:{where.get('port', 6379)}"
        self.address = f"service {settings.service_name}" if settings.sentinels else address
        self._replicas = settings.wait_for_replicas
        self.namespace, self._prefix = namespace, f"{namespace}:"
        self.clock = Clock()
        # For how long it waits when it finds data that has yet to be migrated.
        self.migration_wait = 0.0

    def key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    def now(self) -> float:
        """Returns Redis's time, by a reading that is at most a second old."""
        if self.clock.age > 1:
            self.sync_clock()
        return self.clock.now()

    def sync_clock(self) -> None:
        self.run("time", [{"any_schema": True}])

    def call(self, *command: object) -> Any:
        with self._guard():
            return self._client.execute_command(*command)

    def calls(self, commands: Iterable[Command], *, apart: bool = False) -> list[Any]:
        """Runs many commands in one round trip. They are not atomic.

        With `apart`, one that fails on damaged data gives its error, and the others count.
        """
        with self._guard():
            return self._pipeline(commands, apart=apart)

    def scan(self, *command: str, count: int, match: str | None = None) -> Iterator[Any]:
        """Yields the pages of `SCAN`, or of `HSCAN` and a key."""
        cursor, options = None, ("COUNT", count, *(("MATCH", match) if match else ()))
        while cursor != 0:
            cursor, page = self.call(*command, cursor or 0, *options)
            yield page

    def run(
        self, script: str, inputs: Sequence[object], *, durable: bool = False, apart: bool = False
    ) -> list[Reply]:
        """Runs a script once for each input, in one round trip.

        With `durable`, it returns only when the configured replicas have the writes too. With
        `apart`, a run that fails on damaged data has the status `error`, and the others count.
        """
        if not inputs:
            return []
        text, sha = _script(script)
        commands: list[Command] = [
            ("EVALSHA", sha, 0, self._prefix, msgspec.json.encode(each)) for each in inputs
        ]
        if waits := durable and self._replicas > 0:
            commands.append(("WAIT", self._replicas, _REPLICA_WAIT_MS))
        sent = self.clock.monotonic()
        with self._guard():
            try:
                replies = self._pipeline(commands, apart=apart)
            except redis.exceptions.NoScriptError:
                # Another process may have loaded it halfway through, so some may have run.
                # Each script is safe to repeat.
                replies = self._pipeline([("SCRIPT LOAD", text), *commands], apart=apart)[1:]
        if waits and (confirmed := replies.pop()) < self._replicas:
            raise Unavailable(f"only {confirmed} of {self._replicas} Redis replicas confirmed")
        if isinstance(replies[-1], list):
            self.clock.observe(replies[-1][0] / 1000, sent, self.clock.monotonic())
        results = [
            Reply(each[1].decode(), *each[2:]) if isinstance(each, list) else Reply("error", each)
            for each in replies
        ]
        for status, value in results:
            if status == "schema":
                self.check_schema(value)
                # That returns only if a migration has just ended.
                return self.run(script, inputs, durable=durable, apart=apart)
        return results

    def check_schema(self, found: bytes | None) -> None:
        """Raises `Unavailable` unless the data is in this release's format, or soon will be."""
        if found == SCHEMA.encode():
            return
        deadline, self.migration_wait = time.monotonic() + self.migration_wait, 0
        while found in _UNMIGRATED and time.monotonic() < deadline:
            time.sleep(0.2)
            found = self.call("GET", self.key("schema"))
        if not found:
            raise NoFleet("no fleet has been applied yet: run `autoscaler apply FILE`")
        if found in _UNMIGRATED:
            raise OldFormat(
                f"Redis holds format {OLD_SCHEMA}, and this release reads {SCHEMA}: "
                "start a worker of this release, or run `autoscaler migrate`"
            )
        if found != SCHEMA.encode():
            version = found.decode(errors="replace")
            raise Unavailable(f"Redis holds format {version}, and this release reads {SCHEMA}")

    def keys(self, prefix: str) -> Iterator[list[str]]:
        """Yields the keys that start so, a page at a time."""
        for page in self.scan("SCAN", count=1000, match=f"{prefix}*"):
            yield [key.decode() for key in page]

    def server_facts(self) -> dict[str, Any]:
        """Returns INFO and `appendfsync`, less whatever the server refuses to tell."""
        facts: dict[str, Any] = {}
        for command in ("INFO",), ("CONFIG GET", "appendfsync"):
            try:
                facts |= self.call(*command)
            except Unavailable as error:
                if not isinstance(error.__cause__, redis.ResponseError):
                    raise
        return facts

    def close(self) -> None:
        self._client.close()

    def _pipeline(self, commands: Iterable[Command], *, apart: bool = False) -> list[Any]:
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        # Left to itself, redis-py would quote the command, and so the data, in its error.
        replies = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception) and not (apart and _BAD_DATA.search(str(reply))):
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
