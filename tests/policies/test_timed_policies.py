"""Policies that act over time: target tracking, schedules and held alarms."""

import math
from datetime import UTC, datetime

import pytest

from autoscaler.drivers import DriverError
from autoscaler.model.errors import FleetError
from tests.helpers.fleets import cluster, policy, scaling


def tracking(metric="cpu", **more):
    return policy(metric, "target_tracking", metric=metric, target=60, **more)


def start(rig, size, *policies):
    rig.apply(cluster("web", *policies, max_size=100)).scale("resize", size=size)
    rig.skip(1)
    return rig


def codes(rig):
    return [action.code for action in rig.history()][::-1][1:]


def test_measurement_acts_once_and_is_no_action_itself(rig):
    start(rig, 4, tracking())
    assert (rig.measure(60), rig.measure(90, metric="other"), codes(rig)) == (4, 4, [])
    assert rig.measure(90) == 6
    assert rig.history()[0].request.action == "scale_out"
    assert "4 nodes x 90 / 60 asks for 6 nodes" in rig.history()[0].reason
    rig.wait(100, step=20)
    assert (rig.size(), rig.measure(30)) == (6, 3)
    rig.wait(100, step=20)
    assert (rig.size(), codes(rig), rig.violations()) == (3, ["ok", "ok"], [])
    assert rig.redis.hlen(rig.store.redis.key("actions", "web")) == 3


def test_warming_nodes_are_neither_added_again_nor_taken_back(rig):
    start(rig, 4, tracking(warmup=100))
    assert [rig.measure(value) for value in (90, 90, 120, 10)] == [6, 6, 8, 8]
    rig.wait(100)
    assert (rig.size(), rig.measure(30)) == (8, 4)


def test_measurement_during_a_create_is_of_the_nodes_that_serve(rig):
    start(rig, 4, tracking())
    rig.deliver({"cluster": "web", "action": "measure", "metric": "cpu", "value": 90})
    creates = rig.worker.until_started("create")
    rig.measure(90)
    rig.worker.jobs += creates
    rig.settle()
    assert rig.size() == 6


@pytest.mark.parametrize("value", [60, 30])
def test_average_says_nothing_of_a_node_that_was_still_being_created(rig, value):
    start(rig, 4, tracking())
    rig.send("replace", nodes=[rig.nodes()[0].id], delete_first=True)
    creates = rig.worker.until_started("create")
    rig.skip(1)
    rig.measure(value)
    rig.worker.jobs += creates
    rig.wait(10, step=1)
    assert (rig.size(), rig.measure(value)) == (4, 4 * value / 60)


def test_scale_in_follows_the_highest_wish_in_the_window(rig):
    start(rig, 10, tracking(kind="total", stabilization=300))
    sizes = []
    for value in [480, 240, 120, 120, 120, 120]:
        sizes.append(rig.measure(value))
        rig.wait(100)
    assert sizes == [10, 10, 10, 8, 4, 2]
    assert rig.measure(600) == 10


def test_late_measurement_of_a_larger_cluster_does_not_shrink_it_again(rig):
    start(rig, 8, tracking())
    taken = rig.store.now()
    assert (rig.measure(30, time=taken), rig.measure(30, time=taken)) == (4, 4)


def test_silent_metric_holds_the_size_and_is_named_once(rig):
    start(rig, 10, tracking("cpu"), tracking("mem"))
    rig.measure(60)
    for _ in range(10):
        assert rig.measure(30, metric="mem") == 10
        rig.wait(30)
    assert codes(rig) == ["no_change", "no_value"]
    assert "cpu was last measured" in rig.history()[0].reason
    assert rig.measure(90, metric="mem") == 15


@pytest.mark.parametrize("value", [math.nan, math.inf, "1e999", -1, None, "NaN", [], True])
def test_bad_push_changes_nothing_and_enters_no_window(rig, value):
    start(rig, 6, tracking(kind="total", stabilization=50))
    assert rig.measure(value) == 6
    rig.wait(60)
    assert (rig.size(), codes(rig)) == (6, ["no_value"])
    assert not rig.store.clusters.read("web").state.memory["cpu"].get("peaks")


def test_query_runs_each_interval_and_its_failure_shrinks_nothing(rig):
    rig.source.values.append(360)
    rig.apply(cluster("web", tracking(kind="total", source="prom", query="q", interval=15)))
    rig.wait(45, step=5)
    assert (rig.size(), rig.source.queries) == (6, ["q"] * 4)
    rig.source.values.append(DriverError("the query's result is empty"))
    rig.wait(600, step=60)
    assert (rig.size(), "empty" in rig.history()[0].reason) == (6, True)
    rig.source.values.append(0)
    rig.wait(15)
    assert rig.size() == 0


def test_source_and_hook_must_be_configured(rig):
    for unknown in (tracking(source="nope", query="q"), policy("lb", "hook", hook="nope")):
        with pytest.raises(FleetError, match=r"needs a section \[\w+:nope\]"):
            rig.apply(cluster("web", unknown))


def window(rig, name, opens_in, duration, **bounds):
    start = datetime.fromtimestamp(rig.began + opens_in, UTC)
    cron = f"{start.second} {start.minute} {start.hour} * * *"
    return policy(name, "schedule", cron=cron, duration=duration, **bounds)


def test_windows_move_the_bounds_with_no_dip_where_they_meet(rig):
    rig.began = rig.store.now()
    day = window(rig, "am", 50, 100, min_size=6), window(rig, "pm", 150, 100, min_size=6)
    rig.apply(cluster("web", *day, window(rig, "night", 350, 100, max_size=2)))
    seen = []
    for _ in range(5):
        rig.wait(100, step=25)
        seen.append(rig.size())
        if len(seen) < 3:
            assert rig.scale("scale_in").code == "below_min"
    assert seen == [6, 6, 6, 2, 2]


def test_window_that_opened_during_downtime_counts_and_one_that_closed_does_not(rig):
    rig.began = rig.store.now()
    missed, open_ = window(rig, "a", 50, 50, min_size=9), window(rig, "b", 200, 900, min_size=3)
    rig.apply(cluster("web", missed, open_)).wait(500)
    assert rig.size() == 3


@pytest.fixture
def held(rig):
    """An alarm that has met a cooldown which outlasts alarm_max_age."""
    rig.apply(cluster("web", scaling(cooldown=900), hold=["scale_out"])).scale()
    rig.held = rig.send(alarm="cpu-high")
    rig.settle()
    assert rig.action(rig.held).code == "held"
    return rig


def test_held_alarm_is_decided_when_the_cooldown_ends_and_holds_nothing_up(held):
    assert (held.scale().code, held.scale("resize", size=3).code) == ("cooldown", "ok")
    held.wait(890)
    assert held.size() == 3
    held.wait(10)
    assert (held.action(held.held).code, held.size(), held.violations()) == ("ok", 4, [])


def test_held_alarm_is_decided_when_the_key_is_deleted(held):
    held.redis.delete(held.store.cooldown_key("web", "grow"))
    held.wait(2)
    assert held.action(held.held).code == "ok"


@pytest.mark.parametrize("later", [{"alarm": "cpu-high", "state": "ok"}, {"action": "scale_in"}])
def test_held_alarm_is_superseded(held, later):
    held.scale(**later)
    held.wait(900)
    assert held.action(held.held).code == "superseded"


@pytest.mark.parametrize(("kind", "value"), [("average", 60), ("total", 240)])
def test_replacement_under_way_is_not_taken_for_the_size(rig, kind, value):
    start(rig, 4, tracking(kind=kind))
    rig.send("replace", host="h1")
    creates = rig.worker.until_started("create")
    rig.measure(value)
    rig.worker.jobs += creates
    rig.settle()
    assert rig.size() == 4


def test_late_measurement_of_a_smaller_cluster_does_not_grow_it_again(rig):
    start(rig, 4, tracking())
    taken = rig.store.now()
    assert (rig.measure(120, time=taken), rig.measure(120, time=taken)) == (8, 8)
