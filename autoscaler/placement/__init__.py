"""Chooses hosts for nodes, and exports the plug-in interface of filters."""

from autoscaler.model.errors import Invalid
from autoscaler.model.fleet import Aggregate, Host
from autoscaler.model.placement import Demand, PoolNames
from autoscaler.placement.base import Mismatch, StaticFilter

__all__ = ["Aggregate", "Demand", "Host", "Invalid", "Mismatch", "PoolNames", "StaticFilter"]
