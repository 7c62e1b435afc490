"""An event-driven autoscaler for private clouds and VM fleets."""

from typing import TYPE_CHECKING

from autoscaler.model.errors import FleetError

if TYPE_CHECKING:
    from autoscaler.planner import Planner

__all__ = ["FleetError", "Planner"]


def __getattr__(name: str) -> object:
    # The planner brings NumPy with it, which most commands have no use for.
    if name == "Planner":
        from autoscaler.planner import Planner

        return Planner
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
