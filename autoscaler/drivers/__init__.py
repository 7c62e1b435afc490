"""Exports the plug-in interface of drivers, which create and delete machines."""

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
