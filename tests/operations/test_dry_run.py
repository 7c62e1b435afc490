"""What a dry run reports of a roll-out."""

import pytest

from autoscaler.operations.scaling import Replace
from tests.helpers.fleets import cluster, policy


def preview_rollout(rig, *policies, **fields):
    rig.apply(cluster("web", *policies))
    rig.scale("resize", size=3)
    rig.apply(cluster("web", *policies, profile={"options": {"image": "new"}}))
    return rig.run(Replace(cluster="web", outdated=True, dry_run=True, **fields))


@pytest.mark.parametrize("delete_first", [False, True])
def test_a_frequent_timer_does_not_cut_the_grace_periods_short(rig, delete_first):
    often = policy("often", "schedule", cron="* * * * *", duration=30, max_size=9)
    slowly = policy("slowly", "deletion", grace_period=86400)
    action = preview_rollout(rig, often, slowly, delete_first=delete_first)
    assert (action["status"], action["replaced"], len(action["victims"])) == ("succeeded", 3, 3)


@pytest.mark.parametrize(
    ("delete_first", "why"),
    [(False, "once its successor is ready"), (True, "before its successor is made")],
)
def test_it_says_when_each_old_node_would_go(rig, delete_first, why):
    action = preview_rollout(rig, delete_first=delete_first)
    assert [each["why"] for each in action["victims"]] == [why] * 3
