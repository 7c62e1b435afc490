"""Hands a command from the API to a worker, and its reply back. Each is taken at most once."""

import time

import msgspec

from autoscaler.model.errors import Unavailable
from autoscaler.model.values import Value, new_id
from autoscaler.store.connection import Connection

# A worker must take a command within so many seconds, and say as often that it is still at it.
PATIENCE = 10
# Well under the connection's timeout.
_BLOCK_SECONDS = 1
_KEPT = 60
_RETRY_SECONDS = 0.2
_IN_DOUBT = "the command may be half done; repeat it"


class DelegatedCommand(Value, frozen=True):
    id: str
    body: msgspec.Raw


class DelegatedCommands:
    def __init__(self, redis: Connection) -> None:
        self._redis, self._queue = redis, redis.key("commands", "waiting")
        self._closed = False

    def close(self) -> None:
        """Ends every wait for a reply, so that the process can exit. Workers go on."""
        self._closed = True

    def ask(self, body: bytes) -> bytes:
        """Returns a worker's reply, for which it waits as long as that worker lives."""
        redis, command = self._redis, DelegatedCommand(new_id(), msgspec.Raw(body))
        stored = msgspec.json.encode(command)
        redis.calls(
            [
                # Without this key no worker begins it, so one that was given up is not done later.
                ("SET", self._alive(command), "", "EX", PATIENCE),
                ("RPUSH", self._queue, stored),
                # It outlasts the asker, who learns from it whether a worker has taken it.
                ("EXPIRE", self._queue, _KEPT),
            ]
        )
        deadline = time.monotonic() + PATIENCE
        answered = time.monotonic()
        while not self._closed:
            try:
                alive = redis.call("GET", self._alive(command))
                if reply := redis.call("BLPOP", self._reply(command), _BLOCK_SECONDS):
                    return bytes(reply[1])
                # The deadline holds even if Redis's clock goes back.
                late = not alive and time.monotonic() > deadline
                untaken = late and redis.call("LREM", self._queue, 1, stored)
            except Unavailable as error:
                # The worker goes on meanwhile.
                if time.monotonic() - answered > PATIENCE:
                    raise Unavailable(f"{error}; {_IN_DOUBT}") from error
                time.sleep(_RETRY_SECONDS)
                continue
            answered = time.monotonic()
            if untaken:
                raise Unavailable("no worker took the command, so nothing was done; try again")
            if late and alive is None:
                raise Unavailable(f"the worker stopped, so {_IN_DOUBT}")
        raise Unavailable(f"the API is stopping, so {_IN_DOUBT}")

    def take(self) -> DelegatedCommand | None:
        """Waits a moment for a command."""
        if not (found := self._redis.call("BLPOP", self._queue, _BLOCK_SECONDS)):
            return None
        try:
            command = msgspec.json.decode(found[1], type=DelegatedCommand)
        except msgspec.DecodeError:
            return None
        return command if self.renew(command) else None

    def renew(self, command: DelegatedCommand) -> bool:
        return bool(self._redis.call("SET", self._alive(command), "taken", "XX", "EX", PATIENCE))

    def reply(self, command: DelegatedCommand, body: bytes) -> None:
        key = self._reply(command)
        self._redis.calls([("RPUSH", key, body), ("EXPIRE", key, _KEPT)])

    def _alive(self, command: DelegatedCommand) -> str:
        return self._redis.key("commands", command.id)

    def _reply(self, command: DelegatedCommand) -> str:
        return self._redis.key("commands", command.id, "reply")
