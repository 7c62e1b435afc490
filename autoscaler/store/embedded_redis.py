"""Runs standalone's own Redis: a child server if one is installed, else fakeredis in memory."""

import secrets
import select
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import tenacity

from autoscaler.config.settings import RedisSettings
from autoscaler.model.errors import AutoscalerError, Unavailable
from autoscaler.store.connection import Connection

_LOOPBACK = "127.0.0.1"
# Ends the server when our end of its input closes, as it does even if we are killed.
_EXIT_WITH_PARENT = ("/bin/sh", "-c", 'exec 3<&0; (read -r _ <&3; kill 0) & exec "$@"', "sh")


class PrivateRedis(NamedTuple):
    url: str
    description: str


def private_redis(folder: Path) -> AbstractContextManager[PrivateRedis]:
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    return _child(program, folder) if program else _in_memory()


@contextmanager
def _child(program: str, folder: Path) -> Iterator[PrivateRedis]:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        port = probe.getsockname()[1]
    password = secrets.token_hex(16)
    url = f"redis://default:{password}@{_LOOPBACK}:{port}/0"
    config, log = folder / "redis.conf", folder / "redis.log"
    config.touch(mode=0o600)
    config.write_text(
        f'bind {_LOOPBACK}\nport {port}\nrequirepass {password}\nsave ""\n'
        "appendonly yes\nappendfsync always\nmaxmemory-policy noeviction\n"
    )
    with (
        log.open("wb") as output,
        # In a session of its own, so that Ctrl-C leaves it up while the worker winds down.
        subprocess.Popen(
            [*_EXIT_WITH_PARENT, program, config.name],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,
        ) as server,
    ):
        try:
            tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(Unavailable),
                wait=tenacity.wait_fixed(0.02),
                stop=lambda attempt: server.poll() is not None or attempt.attempt_number > 3000,
            )(Connection(RedisSettings(url), "").call, "DBSIZE")
        except tenacity.RetryError:
            raise AutoscalerError(f"{program} did not start; see {log}") from None
        yield PrivateRedis(url, f"a private {Path(program).name}, saved in {folder}")


@contextmanager
def _in_memory() -> Iterator[PrivateRedis]:
    try:
        import fakeredis
        import lupa  # noqa: F401
    except ImportError:
        raise AutoscalerError(
            "standalone needs redis-server on PATH, or the extra `embedded`: "
            "run `pip install '.[embedded]'` in a clone"
        ) from None
    server = fakeredis.TcpFakeServer((_LOOPBACK, 0))
    server.daemon_threads = True
    server.RequestHandlerClass = _whole_replies(server.RequestHandlerClass)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield PrivateRedis(
            f"redis://{_LOOPBACK}:{server.server_address[1]}/0",
            "memory, as redis-server is not installed: nothing is saved, "
            "and any local user can change it",
        )
    finally:
        server.shutdown()
        server.server_close()


def _whole_replies(handler: Any) -> type:
    """Returns a handler that sends whole replies. fakeredis's own cuts a long one short."""

    class Handler(handler):  # type: ignore[misc]
        disable_nagle_algorithm = True

        def setup(self) -> None:
            super().setup()
            self.writer.write = self.write_all

        def write_all(self, reply: bytes) -> None:
            rest = memoryview(reply)
            while rest:
                select.select([], [self.connection], [])
                rest = rest[self.connection.send(rest) :]

    return Handler
