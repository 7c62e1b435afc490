"""Tracks process groups that outlive their starter, so that any worker can find and stop them."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from autoscaler.model.values import Value

# The environment variable that holds a group's `mark`.
MARK = "AUTOSCALER_NODE_ID"


def wait_until(condition: Callable[[], object], deadline: float) -> bool:
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.02)
    return True


def _start_time(pid: int) -> str:
    """Returns a start time that tells a process from a later one with its pid, on any clock."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    booted_at = psutil.boot_time()
    return f"{boot}+{psutil.Process(pid).create_time() - booted_at:.2f}"


class Group(Value, frozen=True):
    pid: int
    birth: str
    mark: str

    @classmethod
    def led_by(cls, pid: int, mark: str) -> "Group":
        return cls(pid, _start_time(pid), mark)

    def is_running(self) -> bool:
        """Returns whether the group's leader is running."""
        return self._has_leader() and _is_alive(self.pid)

    def stop(self, grace: float, deadline: float) -> bool:
        """Sends TERM, and KILL after `grace` seconds. Returns whether all ended in time."""
        if not (self._has_leader() or any(map(self._is_marked, self._members()))):
            return True
        for signum, until in (signal.SIGTERM, time.monotonic() + grace), (signal.SIGKILL, deadline):
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signum)
            if wait_until(lambda: not self._members(), until):
                with suppress(ChildProcessError):
                    os.waitpid(self.pid, os.WNOHANG)
                return True
        return False

    def _has_leader(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return _start_time(self.pid) == self.birth
        return False

    def _is_marked(self, pid: int) -> bool:
        # With the leader gone, only this tells its children from a stranger's group of that id.
        with suppress(psutil.Error):
            return psutil.Process(pid).environ().get(MARK) == self.mark
        return False

    def _members(self) -> list[int]:
        members = []
        for pid in psutil.pids():
            with suppress(OSError):
                if os.getpgid(pid) == self.pid and _is_alive(pid):
                    members.append(pid)
        return members


def _is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # A process shows as a zombie while its other threads, and its sockets, are still there.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False
