"""Choosing hosts. These names are the plug-in interface."""

from autoscaler.model.errors import Invalid
from autoscaler.model.fleet import Aggregate, Host
from autoscaler.model.placement import Demand, PoolNames
from autoscaler.placement.base import Mismatch, StaticFilter

__all__ = ["Aggregate", "Demand", "Host", "Invalid", "Mismatch", "PoolNames", "StaticFilter"]
