"""Nodes that take jobs, among late reports, wrong listings, operators and dying workers."""

import random

import pytest

from autoscaler.operations.clusters import Pause, Resume
from autoscaler.operations.scaling import Resize
from tests.helpers.crashes import Fuse, survive
from tests.helpers.fleets import cluster, policy
from tests.helpers.jobs import boot, in_phase, pool, tell, waiting, work
from tests.helpers.scenarios import imaged, images

LOST = policy("lb", "hook", hook="lb", events=["lost"])


def one_node(rig, *policies, **fields):
    rig.apply(cluster("web", *policies, **fields)).scale()
    boot(rig)
    (node,) = rig.nodes()
    return node


def test_late_reports_of_ended_jobs_never_end_the_present_one(rig):
    node = one_node(rig)
    for job in "ab":
        assert [rig.report(node, each, job=job) for each in ("busy", "idle")] == [200, 200]
    assert rig.report(node, "busy", job="a") == 409
    assert rig.report(node, "busy", job="c") == 200
    assert [rig.report(node, each, 1, job="b") for each in ("busy", "idle")] == [409, 200]
    rig.wait(60)
    assert rig.scale("scale_in").code == "busy"


def test_late_end_of_an_ended_job_leaves_one_with_no_id_alone(rig):
    node = one_node(rig)
    for each, job in ("busy", "a"), ("idle", "a"), ("busy", None), ("idle", "a"):
        assert rig.report(node, each, job=job) == 200
    assert rig.scale("scale_in").code == "busy"


def test_request_for_a_job_that_is_overtaken_by_its_end_leaves_the_node_idle(rig):
    node = one_node(rig)
    assert [rig.report(node, each, job="a") for each in ("idle", "busy")] == [200, 409]


def test_node_that_renews_is_not_lost_whatever_the_listings_say(rig):
    node = one_node(rig, LOST)
    rig.cloud.hidden.add(node.id)
    for _ in range(5):
        # Reports are timed to the millisecond, and this one must come after the last listing.
        rig.skip(1)
        assert tell(rig, node, "busy") == 200
        rig.wait(60)
    assert rig.balancer.told == []
    rig.wait(120, step=60)
    assert rig.balancer.told == [("lost", node.id)]


def vanish_and_return(rig, node):
    rig.cloud.hidden.add(node.id)
    rig.wait(180, step=60)
    assert node.id not in work(rig)
    rig.cloud.hidden.clear()
    rig.wait(60)


def test_node_that_vanishes_and_returns_keeps_its_job(rig):
    node = one_node(rig)
    tell(rig, node, "busy", seconds=10_000)
    vanish_and_return(rig, node)
    rig.wait(9000)
    assert rig.scale("scale_in").code == "busy"
    rig.wait(1000)
    assert rig.scale("scale_in").change == -1


def test_silent_node_that_keeps_vanishing_and_returning_is_not_busy_for_good(rig):
    node = one_node(rig)
    tell(rig, node, "busy", seconds=10_000)
    for _ in range(3):
        vanish_and_return(rig, node)
        rig.wait(5000)
    assert rig.scale("scale_in").change == -1


def test_used_node_that_vanishes_and_returns_gets_no_second_job(rig):
    node = one_node(rig, pool(max_jobs=1))
    rig.run(Pause("web"))
    assert [tell(rig, node, each) for each in ("busy", "idle")] == [200, 200]
    vanish_and_return(rig, node)
    assert rig.report(node, "busy") == 409


def test_node_that_is_protected_during_its_replacement_goes_on_taking_jobs(rig):
    node = one_node(rig, pool())
    tell(rig, node, "busy")
    rig.scale("replace", nodes=[node.id])
    rig.set_protection(node.id)
    assert [tell(rig, node, each) for each in ("idle", "busy")] == [200, 200]


def test_nodes_that_give_up_as_they_boot_back_off(rig):
    waiting(rig.apply(cluster("web", pool())), 1)
    for _ in range(10):
        for node in in_phase(rig, "booting"):
            tell(rig, node, "done")
    assert (rig.cloud.count("create"), rig.cloud.machines) == (3, {})
    assert "done before it took a job" in rig.conditions()["creates_failing"]["message"]


def test_roll_out_stops_at_a_successor_that_gives_up(rig):
    rig.apply(imaged("old")).scale(count=2)
    message = rig.apply(imaged("new")).send("replace", outdated=True)
    creates = rig.worker.until_started("create")
    rig.report(in_phase(rig, "creating")[0], "done")
    rig.worker.jobs += creates
    rig.wait(180, step=60)
    assert (rig.action(message).code, images(rig)) == ("driver_error", ["old", "old"])


@pytest.mark.parametrize("max_size", [1, 10])
@pytest.mark.parametrize("trouble", ["silent", "unhealthy"])
def test_idle_node_that_cannot_take_a_job_does_not_starve_it(rig, trouble, max_size):
    waiting(rig.apply(cluster("web", pool(idle_for=100), max_size=max_size)), 1)
    (dead,) = boot(rig)
    if trouble == "unhealthy":
        rig.cloud.unhealthy.add(dead.id)
    rig.wait(630, step=30)
    (new,) = boot(rig)
    assert (list(rig.cloud.machines), rig.cloud.count("create")) == ([new.id], 2)


def test_successor_that_waits_for_a_job_to_end_is_no_use_to_a_waiting_one(rig):
    node = one_node(rig, pool(), min_size=0)
    tell(rig, node, "busy")
    rig.scale("replace", nodes=[node.id], delete_first=True)
    rig.wait(10)
    waiting(rig, 1)
    assert len(in_phase(rig, "booting")) == 1


def test_status_says_that_a_job_keeps_the_cluster_below_its_minimum(rig):
    (node,) = rig.apply(cluster(min_size=1)).nodes()
    tell(rig, node, "busy")
    rig.scale("replace", nodes=[node.id], delete_first=True)
    assert f"{node.name} must end its job" in rig.conditions()["below_min"]["message"]


def test_pool_catches_up_after_a_pause_with_no_new_measurement(rig):
    rig.apply(cluster("web", pool(idle_for=10)))
    for count in 1, 0:
        rig.run(Pause("web"))
        waiting(rig, count)
        rig.wait(300, step=60)
        rig.run(Resume("web"))
        rig.wait(60, step=30)
        boot(rig)
        assert len(rig.cloud.machines) == count
    assert [each.code for each in rig.history()].count("paused") == 2


def test_preview_does_not_fail_a_boot_or_outwait_a_job(rig):
    node = one_node(rig, pool())
    tell(rig, node, "busy", seconds=60)
    rig.scale()
    row = rig.run(Resize.of({"cluster": "web", "size": 0, "dry_run": True}))
    assert [each["id"] for each in row["victims"]] == [in_phase(rig, "booting")[0].id]


@pytest.mark.parametrize("damage", ["{", "[]", '{"work": "busy"}'])
def test_damaged_report_costs_no_job_and_is_named(rig, damage):
    node = one_node(rig)
    tell(rig, node, "busy")
    rig.redis.hset(rig.store.redis.key("reports", "web"), node.id, damage)
    rig.send("scale_in")
    rig.wait(60, step=30)
    assert node.id in rig.cloud.machines
    assert f"field {node.id} of its `reports:` key" in rig.conditions()["fault"]["message"]
    rig.redis.hdel(rig.store.redis.key("reports", "web"), node.id)
    assert rig.report(node, "busy") == 200
    rig.wait(120, step=60)
    assert (list(rig.cloud.machines), rig.conditions()) == ([node.id], {})


@pytest.mark.parametrize("moment", range(1, 22, 2))
def test_worker_that_dies_during_a_roll_out_kills_no_job(rig, monkeypatch, moment):
    node = one_node(rig, pool(max_jobs=1))
    tell(rig, node, "busy")
    fuse, chance, rig.late = Fuse(monkeypatch), random.Random(moment), []
    rig.send("replace", nodes=[node.id])
    for _ in range(3):
        fuse.left = -1 if fuse.blown else moment
        survive(rig, rig.settle, chance)
        fuse.left = -1
        for job in rig.late:
            job()
        rig.late = []
        boot(rig)
    assert (fuse.blown, len(rig.cloud.machines), tell(rig, node, "busy")) == (True, 2, 200)
    rig.report(node, "idle")
    waiting(rig, 0)
    rig.wait(600, step=150)
    assert (rig.cloud.machines, rig.violations()) == ({}, [])
