"""The supervisor ends a process of which one part has died."""

import pytest

from autoscaler.daemons.supervisor import Supervisor


@pytest.mark.parametrize("error", [RuntimeError, SystemExit, KeyboardInterrupt])
def test_a_part_that_dies_of_anything_stops_the_process(error):
    def die():
        raise error

    supervisor = Supervisor()
    supervisor.start("part", die)
    assert supervisor.stopping.wait(10)
    assert supervisor.run(grace=10) == 1
