"""Faults that are aimed at an action under way. Each returns the seconds that recovery took."""

import time
from contextlib import ExitStack

from tests.helpers.servers import wait_for


def takeover(site, strike):
    """Strikes the worker in the middle of a create. Another must finish the action meanwhile."""
    size = len(site.hosts_of("before"))
    with ExitStack() as fault:
        with site.lab.ruling("create", "hold", cluster="before"):
            message = site.send(cluster="before")
            worker = wait_for(lambda: site.creating("before"))
            struck = time.monotonic()
            fault.enter_context(strike(worker))
        action = site.outcome(message, "before")
        seconds = time.monotonic() - struck
    assert (action.code, len(site.hosts_of("before"))) == ("ok", size + 1)
    return seconds


def outage(site, fault):
    """A create ends while a server is away. Afterwards its action and a new one must succeed."""
    with ExitStack() as away:
        with site.lab.ruling("create", "hold", cluster="before"):
            message = site.send(cluster="before")
            wait_for(lambda: site.creating("before"))
            complaints = _complaints(site)
            away.enter_context(fault)
        wait_for(lambda: _complaints(site) > complaints)
    back = time.monotonic()
    assert site.outcome(site.send(cluster="after"), "after", 60).code == "ok"
    assert site.outcome(message, "before", 60).code == "ok"
    return time.monotonic() - back


def _complaints(site):
    return sum(worker.log.read_text().count('"waiting"') for worker in site.alive("worker"))
