"""Windows of time in which a cluster has other bounds."""

import functools
import math
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Meta

from autoscaler.model.errors import Invalid
from autoscaler.model.values import rfc3339
from autoscaler.policies.base import Policy, PositiveSeconds, Setting, View
from autoscaler.policies.effects import Effect, MoveBounds, WakeAt

Count = Annotated[int, Meta(ge=0)]


class Schedule(Policy, frozen=True):
    """Whether a window is open follows from the time alone, so downtime misses no edge."""

    cron: str
    duration: PositiveSeconds
    timezone: str = "UTC"
    min_size: Count | None = None
    max_size: Count | None = None

    def __post_init__(self) -> None:
        if self.min_size is None and self.max_size is None:
            raise Invalid("or max_size is required", "min_size")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise Invalid("must be a time zone such as Europe/Berlin", "timezone") from None
        try:
            _first_start(self.cron, self.timezone, 0)
        except CronSimError as error:
            raise Invalid(f"must be like '0 8 * * 1-5' ({error})", "cron") from None

    def review(self, setting: Setting) -> tuple[()]:
        low = setting.bounds.low if self.min_size is None else self.min_size
        high = setting.bounds.high if self.max_size is None else self.max_size
        if high > setting.max_nodes:
            raise Invalid(f"must be at most max_nodes_per_cluster, {setting.max_nodes}", "max_size")
        if low > high:
            key = "max_size" if self.min_size is None else "min_size"
            raise Invalid(f"would give the window a minimum of {low} and a maximum of {high}", key)
        return ()

    def bounds(self, now: float) -> Iterator[MoveBounds]:
        if (start := self._start(now)) <= now:
            reason = f"its window opened at {rfc3339(start)}"
            yield MoveBounds(reason, self.min_size, self.max_size)

    def tick(self, view: View) -> Iterator[Effect]:
        if (start := self._start(view.now)) < math.inf:
            yield WakeAt(start if start > view.now else start + self.duration)

    def _start(self, now: float) -> float:
        """Of the first window that has not yet ended."""
        return _first_start(self.cron, self.timezone, math.floor(now - self.duration))


@functools.lru_cache(1024)
def _first_start(cron: str, timezone: str, after: int) -> float:
    starts = CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(timezone)))
    # In the hour that a clock change repeats, the first that it offers may lie in the past.
    return next((time for start in starts if (time := start.timestamp()) > after), math.inf)
