"""Implements step scaling, in which the alarm's value chooses the size of the step."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, field

from autoscaler.model.actions import Code
from autoscaler.model.alarms import Alarm
from autoscaler.model.errors import Invalid
from autoscaler.model.values import Value
from autoscaler.policies.base import Seconds, View, size_from_count
from autoscaler.policies.effects import Effect, Reject, Size
from autoscaler.policies.scaling import Adjustment, CooldownPolicy, Kind


class Band(Value, frozen=True):
    """Gives the step for the values from `from` up to, but without, `to`."""

    low: float | None = field(default=None, name="from")
    high: float | None = field(default=None, name="to")
    type: Kind = Kind.CHANGE_IN_CAPACITY
    number: Annotated[float, Meta(ge=0, le=10**15)] = 1
    min_step: Annotated[int, Meta(ge=0)] = 1

    def __post_init__(self) -> None:
        if self.span[0] >= self.span[1]:
            raise Invalid("must be above `from`", "to")
        self.adjustment()

    @property
    def span(self) -> tuple[float, float]:
        low = -math.inf if self.low is None else self.low
        return low, math.inf if self.high is None else self.high

    def adjustment(self) -> Adjustment:
        # A band of 0% is a band in which nothing happens, whatever min_step says.
        min_step = self.min_step if self.number else 0
        return Adjustment(self.type, self.number, min_step, best_effort=True)

    def __str__(self) -> str:
        ends = (("from", self.low), ("to", self.high))
        return " ".join(f"{word} {end:g}" for word, end in ends if end is not None) or "for all"


class StepScaling(CooldownPolicy, frozen=True, kw_only=True):
    steps: tuple[Band, ...]
    cooldown: Seconds = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.steps:
            raise Invalid("must hold at least one step", "steps")
        for lower, upper in pairwise(sorted(self.steps, key=lambda band: band.span)):
            if lower.span[1] > upper.span[0]:
                raise Invalid(f"overlap: one runs {lower}, and another {upper}", "steps")

    def cooldown_length(self) -> float:
        return self.cooldown

    def propose(self, view: View, alarm: Alarm) -> Iterator[Effect]:
        value = alarm.value
        if alarm.count is not None:
            yield size_from_count(view, alarm, best_effort=True)
        elif value is None or not math.isfinite(value):
            yield Reject(Code.NO_VALUE, "the alarm has no finite value to choose a step by")
        elif band := next((b for b in self.steps if b.span[0] <= value < b.span[1]), None):
            size = band.adjustment().step(view.size, self.event.direction)
            yield Size(size.target, f"{value:g} is in the step {band}, where {size.reason}", True)
        else:
            yield Size(view.size, f"{value:g} is in no step")
