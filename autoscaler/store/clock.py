"""Estimates Redis's time, and detects the jumps that it makes."""

import functools
import math
import socket
import threading
import time
from pathlib import Path

# A smaller difference is drift, and is followed silently.
JUMP_SECONDS = 2.0


@functools.cache
def monotonic_clock_id() -> str:
    """Returns an id for the monotonic clock that all processes of a boot or container share."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{socket.gethostname()}-{boot}"


class Clock:
    """Estimates Redis's time from the replies of scripts. It is thread-safe."""

    def __init__(self) -> None:
        self.monotonic = time.monotonic
        self._lock = threading.Lock()
        # Redis's time less the monotonic time lies between these.
        self._low, self._high = -math.inf, math.inf
        self._jumped_at = self._last_at = -math.inf
        self._watching_from = math.inf
        # The sum of the jumps that stored times have not been told of yet.
        self.jumped = 0.0

    @property
    def age(self) -> float:
        """Returns the seconds since Redis last told its time."""
        return self.monotonic() - self._last_at

    def now(self) -> float:
        return self._low + self.monotonic()

    def steady(self) -> float:
        """Returns the time without the unreported jumps, which is what stored times go by."""
        return self.offset + self.monotonic()

    @property
    def offset(self) -> float:
        """Returns `steady` less the monotonic time."""
        with self._lock:
            return self._low - self.jumped

    def resume_from(self, offset: float) -> None:
        """Detects a jump since an earlier process stored its `offset`."""
        with self._lock:
            self._watching_from = -math.inf
            self.jumped = self._low - offset if abs(self._low - offset) > JUMP_SECONDS else 0

    def watched_for(self) -> float:
        """Returns for how many seconds this process would have noticed a jump."""
        return self.monotonic() - self._watching_from

    def observe(self, reading: float, sent: float, received: float) -> None:
        """Updates the estimate from a time, cut to ms, that Redis read between two local times."""
        low, high = reading - received, reading + 0.001 - sent
        with self._lock:
            if sent < self._jumped_at:
                # Another thread's later reply has already shown a jump.
                return
            self._watching_from = min(self._watching_from, received)
            self._last_at = received
            if low > self._high + JUMP_SECONDS or high < self._low - JUMP_SECONDS:
                self.jumped += low - self._low
                self._jumped_at = received
            if low <= self._high and high >= self._low:
                low, high = max(low, self._low), min(high, self._high)
            self._low, self._high = low, high

    def mark_reported(self, seconds: float) -> None:
        """Notes that so much of `jumped` has been reported."""
        with self._lock:
            self.jumped = 0 if self.jumped == seconds else self.jumped - seconds
