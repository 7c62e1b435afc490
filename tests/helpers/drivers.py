"""A machine and a scope to call a driver with, and waits for processes."""

import time

import psutil

from autoscaler.drivers import Machine, Scope
from autoscaler.drivers.process_groups import wait_until

MACHINE = Machine("ns", "web", "a1", "web-a1", "h1", "h1", None, {"vcpus": 2}, {})
SCOPE = Scope("ns", "web")


def eventually(condition):
    assert wait_until(condition, time.monotonic() + 30)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
