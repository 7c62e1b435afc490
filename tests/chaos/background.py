"""Runs a sender or an operator beside a test."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager


@contextmanager
def in_background(work):
    """Calls `work` on a thread, with an event that is set on leaving. Raises what it raised."""
    leaving = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(work, leaving)
        try:
            yield
        finally:
            leaving.set()
        running.result()
