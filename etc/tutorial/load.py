"""Sends requests to the active nodes in turn, as visitors behind a load balancer would.

It works in rounds of five seconds, and prints what became of each round's requests. With an
`--until` option it goes on until the cluster has that size and refuses nothing.
"""

import argparse
import math
import time
from concurrent.futures import ThreadPoolExecutor

from client import active_addresses, ask_node

ROUND_SECONDS = 5
MAX_SECONDS = 180


def send_round(rate: int) -> tuple[int, list[str | None]]:
    """Returns the number of nodes at the end, and the answer to each request."""
    requests, started = [], time.monotonic()
    with ThreadPoolExecutor(max_workers=50) as pool:
        for number in range(rate * ROUND_SECONDS):
            if number % rate == 0 and not (addresses := active_addresses()):
                raise SystemExit("web has no active node; run `autoscaler resize web 1` first")
            requests.append(pool.submit(ask_node, addresses[number % len(addresses)]))
            time.sleep(max(started + (number + 1) / rate - time.monotonic(), 0))
    return len(addresses), [request.result() for request in requests]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, required=True, help="requests a second, 1 to 100")
    parser.add_argument("--until-at-least", type=int, default=0, metavar="NODES")
    parser.add_argument("--until-at-most", type=int, default=math.inf, metavar="NODES")
    options = parser.parse_args()
    if not 1 <= options.rate <= 100:
        parser.error("--rate must be 1 to 100")
    low, high = options.until_at_least, options.until_at_most
    once = (low, high) == (0, math.inf)
    for _ in range(MAX_SECONDS // ROUND_SECONDS):
        nodes, answers = send_round(options.rate)
        refused = answers.count(None)
        counts = f"nodes {nodes}  served {len(answers) - refused:3}  refused {refused:3}"
        print(f"rate {options.rate:2}  {counts}", flush=True)
        if once or (low <= nodes <= high and not refused):
            return
    raise SystemExit(f"gave up after {MAX_SECONDS} s; see `autoscaler history web`")


if __name__ == "__main__":
    main()
