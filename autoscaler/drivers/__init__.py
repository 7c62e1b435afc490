"""Back ends that create and delete machines. These names are the plug-in interface."""

from autoscaler.drivers.base import Driver, DriverError, Scope
from autoscaler.model.nodes import Listed, Listing, Machine

__all__ = ["Driver", "DriverError", "Listed", "Listing", "Machine", "Scope"]
