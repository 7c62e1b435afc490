"""Prints synthetic-week.csv. No real service was measured.

The load is a floor plus a bell curve around 14:00, which is 45% lower at the weekend, times 4%
of Gaussian noise. On Wednesday evening a surge rises over 20 minutes and falls over as many, and on
Friday morning two hours are missing.
"""

import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime

MONDAY = datetime(2026, 3, 2, tzinfo=UTC).timestamp()


def samples(days: int, step: int) -> Iterator[tuple[float, int]]:
    chance = random.Random(1)
    for second in range(0, days * 86400, step):
        day, hour = second // 86400 % 7, second % 86400 / 3600
        load = 300 + 1700 * math.exp(-(((hour - 14) / 4.5) ** 2)) * (0.55 if day > 4 else 1)
        load += 1900 * max(1 - abs(hour - 20) * 3, 0) * (day == 2)
        if not (day == 4 and 9 <= hour < 11):
            yield MONDAY + second, round(load * chance.gauss(1, 0.04))


if __name__ == "__main__":
    print("# Synthetic: made by make_history.py, which states the method.")
    print("Time,Synthetic requests per second")
    for time, load in samples(days=7, step=300):
        print(f"{datetime.fromtimestamp(time, UTC):%F %R},{load}")
