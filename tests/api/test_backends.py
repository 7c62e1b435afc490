"""The threads and publishers behind the API."""

from autoscaler.api.backends import Backends
from autoscaler.isolation import in_background


def test_a_check_that_starts_after_the_close_does_not_hang(rig):
    backends = Backends(rig.settings)
    backends.close()
    assert in_background(backends.backlog, "late check").result(timeout=10) == 0
