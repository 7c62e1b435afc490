"""Defines the arrival, which every message format is parsed into."""

from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.values import Value


class Address(Value, frozen=True):
    cluster: str
    action: Event
    count: int | str | None = None


# Stands in an alarm until a rule of the fleet gives it a cluster and an action.
UNROUTED = Address("", Event.SCALE_OUT)


class Arrival(Value, frozen=True):
    """Holds one alarm of a message. It is unrouted for as long as the alarm has no cluster."""

    sender: str
    alarm: Alarm
    # What a rule of the fleet may call it.
    names: tuple[str | None, ...] = ()
    # What its retries, duplicates and repeats have in common, if `repeat_window` holds for it.
    series: str | None = None
    # Why it is a dead letter, although the rest of its message can be read.
    fault: str | None = None
    # The alerts that it was made of, and whether their sender left out others.
    alerts: tuple[object, ...] = ()
    truncated: bool = False
