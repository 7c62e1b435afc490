"""Back ends that create and delete machines. These names are the plug-in interface."""

from autoscaler.drivers.base import Driver, DriverError, Scope, Uncertain, Unsupported
from autoscaler.model.errors import Invalid
from autoscaler.model.nodes import Created, Listed, Listing, Machine

__all__ = [
    "Created",
    "Driver",
    "DriverError",
    "Invalid",
    "Listed",
    "Listing",
    "Machine",
    "Scope",
    "Uncertain",
    "Unsupported",
]
