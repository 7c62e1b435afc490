"""Exports the plug-in interface of drivers, which create and delete machines."""

from autoscaler.drivers.base import (
    Driver,
    DriverError,
    FullListingDriver,
    Permanent,
    Scope,
    Uncertain,
    Unsupported,
)
from autoscaler.model.errors import Invalid
from autoscaler.model.nodes import Created, Foreign, FullListing, Listed, Listing, Machine

__all__ = [
    "Created",
    "Driver",
    "DriverError",
    "Foreign",
    "FullListing",
    "FullListingDriver",
    "Invalid",
    "Listed",
    "Listing",
    "Machine",
    "Permanent",
    "Scope",
    "Uncertain",
    "Unsupported",
]
