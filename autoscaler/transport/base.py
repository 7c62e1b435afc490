"""The two interfaces that a transport implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from autoscaler.model.alarms import Message
from autoscaler.model.placement import PlacementRequest, PlacementResult


class AlarmPublisher(ABC):
    """Takes alarms for the workers. Threads may share one, and each failure is `Unavailable`."""

    @abstractmethod
    def publish(self, message: Message) -> None:
        """Returns once the message is stored durably. After a failure it may still arrive."""

    @abstractmethod
    def backlog(self) -> int:
        """Makes sure that messages have a place to wait, and returns how many wait there."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class PlacementService(ABC):
    """Answers a worker's placement requests. Threads may share one."""

    @abstractmethod
    def place(self, requests: Sequence[PlacementRequest]) -> list[PlacementResult]:
        """Returns one result for each request, or raises `Unavailable`. Asking again is safe."""
