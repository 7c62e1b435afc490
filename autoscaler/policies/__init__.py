"""Policies: pure rules on the BEFORE and AFTER hooks. These names are the plug-in interface."""

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.errors import Invalid
from autoscaler.policies.base import Effect, Outcome, Policy, Reject, Size, StartCooldown, View

__all__ = [
    "Alarm",
    "Code",
    "Effect",
    "Event",
    "Invalid",
    "Outcome",
    "Policy",
    "Reject",
    "Size",
    "StartCooldown",
    "View",
]
