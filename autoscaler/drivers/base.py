"""What a driver is."""

from abc import ABC, abstractmethod
from collections.abc import Collection

from autoscaler.config.options import Count, Seconds
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.fleet import Host
from autoscaler.model.nodes import Listing, Machine
from autoscaler.model.values import Value


class DriverError(AutoscalerError):
    """A call failed. The text goes into the action's reason, so it must hold no secret."""


class Scope(Value, frozen=True):
    """Whose machines to list, and the fleet's hosts, on which they may be."""

    namespace: str
    cluster: str
    hosts: Collection[Host] = ()


class Driver(ABC):
    """A back end.

    Calls come from many threads and many workers. Those for one machine may repeat and
    overlap, and must converge on its id. Each must end within its `timeout`, in seconds.

    Each public, annotated attribute is an option of the driver's `[driver:NAME]` section, and
    is required unless the class gives it a value. The types are in `autoscaler.config.options`.
    """

    # The longest that one call may take.
    timeout: Seconds = 600
    # Calls at once, over all workers. 0 is no limit.
    concurrency: Count = 16

    def __init__(self, **options: object) -> None:
        """Must be cheap and touch nothing: commands build drivers only to check the options."""
        vars(self).update(options)

    def check(self) -> None:
        """Raises DriverError if the driver cannot run on this machine."""
        return

    @abstractmethod
    def create(self, machine: Machine, timeout: float) -> str | None:
        """Makes the machine exist, and returns its address if that is known."""

    @abstractmethod
    def delete(self, machine: Machine, timeout: float) -> None:
        """Makes the machine not exist. One that is already gone is no error."""

    def list(self, scope: Scope, timeout: float) -> Listing | None:
        """The machines that carry the cluster's mark, or None if this driver cannot tell."""
        return None
