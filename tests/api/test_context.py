"""The threads and publishers behind the API."""

from autoscaler.api.context import ApiContext
from autoscaler.isolation import in_background


def test_a_check_that_starts_after_the_close_does_not_hang(rig):
    context = ApiContext(rig.settings)
    context.close()
    assert in_background(context.backlog, "late check").result(timeout=10) == 0
