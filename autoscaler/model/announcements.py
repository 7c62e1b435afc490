"""Decides when to announce that a condition has begun or ended, so that flapping cannot flood.

A beginning is announced at once, and so is a first end. If the condition comes back, its next end
is announced only once it has stayed away for a while, and that wait doubles with each return.
"""

from msgspec.structs import replace

from autoscaler.model.values import Value

FIRST_WAIT, LONGEST_WAIT = 60, 1800
# A condition that has been away for so long is new when it returns.
FORGET_AFTER = 3600


class Announced(Value, frozen=True):
    """Records what one receiver has been told of one condition of one cluster."""

    # The receiver believes that it holds.
    holds: bool = True
    # How often it has come back after its end was announced.
    returns: int = 0
    absent_since: float | None = None


def review(last: Announced | None, present: bool, now: float) -> Announced | None:
    """Returns the new record. An announcement is due if its `holds` has changed."""
    if present:
        returns = last.returns + (not last.holds) if last else 0
        return Announced(returns=returns)
    if last is None:
        return None
    # A time in the future is from a clock that has since gone back.
    since = now if last.absent_since is None else min(last.absent_since, now)
    if not last.holds and now - since >= FORGET_AFTER:
        return None
    wait = last.returns and min(FIRST_WAIT * 2 ** min(last.returns - 1, 10), LONGEST_WAIT)
    return replace(last, holds=last.holds and now - since < wait, absent_since=since)
