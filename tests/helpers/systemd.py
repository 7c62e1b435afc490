"""The socket on which systemd hears from a service."""

import socket
import tempfile
from contextlib import suppress

import pytest


class Manager:
    """The other end of NOTIFY_SOCKET."""

    def __init__(self, listener, path):
        self._listener = listener
        listener.bind(path)
        self.environment = {"NOTIFY_SOCKET": path, "WATCHDOG_USEC": "3000000"}

    def next(self, timeout=30):
        self._listener.settimeout(timeout)
        with suppress(TimeoutError):
            return self._listener.recv(100).decode().strip()


@pytest.fixture
def manager():
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        yield Manager(listener, f"{folder}/notify")
