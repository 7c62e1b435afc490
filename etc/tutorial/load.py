"""Sends requests to the active nodes in turn, as visitors behind a load balancer would.

It prints what became of them every five seconds.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from client import active_addresses, ask_node

REPORT_SECONDS = 5


def send(rate: int, seconds: int) -> tuple[int, list[str | None]]:
    """Returns the number of nodes at the end, and the answer to each request."""
    requests, started = [], time.monotonic()
    with ThreadPoolExecutor(max_workers=50) as pool:
        for number in range(rate * seconds):
            if number % rate == 0 and not (addresses := active_addresses()):
                raise SystemExit("web has no active node; run `autoscaler resize web 1` first")
            requests.append(pool.submit(ask_node, addresses[number % len(addresses)]))
            time.sleep(max(started + (number + 1) / rate - time.monotonic(), 0))
    return len(addresses), [request.result() for request in requests]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=int, required=True, help="requests a second, 1 to 100")
    parser.add_argument("--seconds", type=int, required=True, help="for how long, 1 to 600")
    options = parser.parse_args()
    if not (1 <= options.rate <= 100 and 1 <= options.seconds <= 600):
        parser.error("--rate must be 1 to 100, and --seconds 1 to 600")
    for elapsed in range(0, options.seconds, REPORT_SECONDS):
        seconds = min(REPORT_SECONDS, options.seconds - elapsed)
        nodes, answers = send(options.rate, seconds)
        refused = answers.count(None)
        counts = f"nodes {nodes}  served {len(answers) - refused:3}  refused {refused:3}"
        print(f"{elapsed + seconds:3} s  {counts}", flush=True)


if __name__ == "__main__":
    main()
