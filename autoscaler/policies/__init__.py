"""Policies: pure rules on the BEFORE and AFTER hooks. These names are the plug-in interface."""

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.errors import Invalid
from autoscaler.model.placement import Affinity
from autoscaler.policies.base import (
    Constrain,
    Effect,
    Outcome,
    Policy,
    Reject,
    Setting,
    Size,
    StartCooldown,
    View,
)

__all__ = [
    "Affinity",
    "Alarm",
    "Code",
    "Constrain",
    "Effect",
    "Event",
    "Invalid",
    "Outcome",
    "Policy",
    "Reject",
    "Setting",
    "Size",
    "StartCooldown",
    "View",
]
