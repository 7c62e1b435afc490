"""Measures how busy the nodes are, and sends their average to the autoscaler as `busy`.

It plays the part of a monitoring system, until it is stopped or an hour has passed.
"""

import time
from statistics import mean

from client import active_addresses, ask_node, call_api

INTERVAL = 2
ROUNDS = 3600 // INTERVAL


def busy_seconds(addresses: list[str]) -> dict[str, float]:
    """Returns how long each node that answers has worked so far."""
    answers = {address: ask_node(address, "/busy") for address in addresses}
    return {address: float(text) for address, text in answers.items() if text}


def main() -> None:
    for _ in range(ROUNDS):
        addresses, started = active_addresses(), time.monotonic()
        before = busy_seconds(addresses)
        time.sleep(INTERVAL)
        after = busy_seconds(active_addresses())
        elapsed = time.monotonic() - started
        # An average over nodes that came or went meanwhile would say little about any size.
        if before and before.keys() == after.keys():
            percent = round(100 * mean(after[each] - before[each] for each in before) / elapsed)
            message = {"cluster": "web", "action": "measure", "metric": "busy", "value": percent}
            call_api("/v1/alarms", message)


if __name__ == "__main__":
    main()
