"""Implements a driver that creates nothing, for trying policies beside a live system."""

from autoscaler.drivers.base import Driver
from autoscaler.model.nodes import Machine


class NoopDriver(Driver):
    concurrency = 0

    def create(self, machine: Machine, timeout: float) -> None:
        return

    def delete(self, machine: Machine, timeout: float) -> None:
        return
