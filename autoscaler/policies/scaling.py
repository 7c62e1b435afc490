"""Implements Senlin's scaling policy: take a step, then cool down."""

from collections.abc import Iterator
from enum import StrEnum
from fractions import Fraction
from typing import Annotated, Literal

from msgspec import Meta

from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.errors import Invalid
from autoscaler.model.values import Value, duration, plural
from autoscaler.policies.base import Outcome, Policy, Seconds, View, cooling, size_from_count
from autoscaler.policies.effects import Effect, Size, StartCooldown


class Kind(StrEnum):
    CHANGE_IN_CAPACITY = "CHANGE_IN_CAPACITY"
    EXACT_CAPACITY = "EXACT_CAPACITY"
    CHANGE_IN_PERCENTAGE = "CHANGE_IN_PERCENTAGE"


class Adjustment(Value, frozen=True):
    type: Kind = Kind.CHANGE_IN_CAPACITY
    number: Annotated[float, Meta(ge=0, le=10**15)] = 1
    min_step: Annotated[int, Meta(ge=0)] = 1
    best_effort: bool = False
    cooldown: Seconds = 0

    def __post_init__(self) -> None:
        if self.number % 1 and self.type is not Kind.CHANGE_IN_PERCENTAGE:
            raise Invalid(f"must be a whole number for {self.type}, not {self.number:g}", "number")

    def step(self, size: int, direction: int) -> Size:
        if self.type is Kind.EXACT_CAPACITY:
            count = max(direction * (int(self.number) - size), 0)
            reason = f"the target is {plural(int(self.number), 'node')}"
        elif self.type is Kind.CHANGE_IN_PERCENTAGE:
            # In floating point, 18.4% of 375 is just under 69.
            share = Fraction(str(self.number)) * size // 100
            count = max(share, self.min_step)
            reason = f"{self.number:g}% of {size} is {share}"
            if count > share:
                reason += f", raised to min_step {count}"
        else:
            count = int(self.number)
            reason = f"the step is {count}"
        return Size(size + direction * count, reason, self.best_effort)


class CooldownPolicy(Policy, frozen=True):
    """Scales in one direction by the step that a subclass proposes, and then cools down."""

    event: Event
    cooldown_after: Literal["any", "own"] = "any"

    def __post_init__(self) -> None:
        if not self.event.direction:
            raise Invalid(f"must be scale_out or scale_in, not {self.event}", "event")

    def propose(self, view: View, alarm: Alarm) -> Iterator[Effect]:
        raise NotImplementedError

    def sizes(self, action: Event) -> bool:
        return action is self.event

    def before(self, view: View, alarm: Alarm) -> Iterator[Effect]:
        if alarm.action is not self.event:
            return
        if view.cooldown_left:
            yield cooling(view.cooldown_left)
        else:
            yield from self.propose(view, alarm)

    def after(self, view: View, outcome: Outcome) -> Iterator[Effect]:
        seconds = self.cooldown_length()
        if not seconds or not outcome.action.direction:
            return
        if self.cooldown_after == "any" or outcome.action is self.event:
            reason = f"cools down for {duration(seconds)} at size {outcome.size_after}"
            yield StartCooldown(seconds, reason)


class Scaling(CooldownPolicy, frozen=True):
    adjustment: Adjustment = Adjustment()

    def __post_init__(self) -> None:
        super().__post_init__()
        empties = self.event is Event.SCALE_IN and self.adjustment.type is Kind.EXACT_CAPACITY
        if self.adjustment.number == 0 and not empties:
            raise Invalid("must be above 0", "adjustment", "number")

    def cooldown_length(self) -> float:
        return self.adjustment.cooldown

    def propose(self, view: View, alarm: Alarm) -> Iterator[Effect]:
        if alarm.count is not None:
            yield size_from_count(view, alarm, best_effort=self.adjustment.best_effort)
        else:
            yield self.adjustment.step(view.size, self.event.direction)
