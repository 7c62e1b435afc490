"""The record against the driver's list."""

import pytest

from tests.helpers.fleets import cluster, host


def events(rig):
    return [action.request.action for action in rig.history()][::-1]


@pytest.fixture
def four(rig):
    """A cluster of exactly four, with a node on each host."""
    return rig.apply(cluster(min_size=4, max_size=4))


def test_vanished_node_is_replaced_after_two_listings(four):
    four.cloud.machines.popitem()
    four.wait(60)
    assert events(four) == ["resize"]
    four.wait(60)
    assert events(four) == ["resize", "vanish", "resize"]
    assert (four.cloud.count("delete"), four.violations()) == (0, [])


def test_one_listing_that_lacks_a_node_changes_nothing(four):
    for omitted in [{"h1"}, set()] * 3:
        four.cloud.omitted = omitted
        four.wait(60)
    assert events(four) == ["resize"]


@pytest.mark.parametrize("fault", ["unreachable", "failing"])
def test_what_cannot_be_seen_is_left_alone(four, fault):
    if fault == "unreachable":
        four.cloud.unreachable = {"h1"}
    else:
        four.cloud.broken["list"] = {"*"}
    four.wait(240, step=20)
    assert (events(four), four.violations()) == (["resize"], [])


def test_node_that_returns_is_adopted_past_the_maximum_and_nothing_is_deleted(four):
    four.cloud.omitted = {"h1"}
    four.wait(120, step=60)
    four.cloud.omitted = set()
    four.wait(600, step=60)
    assert events(four) == ["resize", "vanish", "resize", "adopt"]
    assert (four.size(), four.cloud.count("delete"), four.violations()) == (5, 0, [])


def test_deleted_machine_that_comes_back_is_deleted_again(rig):
    rig.apply(cluster()).scale()
    (machine,) = rig.cloud.machines.values()
    rig.scale("scale_in")
    rig.cloud.put(machine["id"], machine["host"])
    rig.wait(60)
    assert events(rig) == ["scale_out", "scale_in", "repair"]
    assert (rig.cloud.machines, rig.violations()) == ({}, [])


def test_slow_listing_neither_adopts_a_deleted_node_nor_misses_a_new_one(rig):
    rig.apply(cluster()).scale()
    rig.skip(60)
    (listing,) = rig.worker.until_started("list")
    before = dict(rig.cloud.machines)
    rig.scale("scale_in")
    rig.scale()
    now, rig.cloud.machines = rig.cloud.machines, before
    listing()
    rig.cloud.machines = now
    rig.settle()
    assert events(rig) == ["scale_out", "scale_in", "scale_out"]
    assert [node.missing_since for node in rig.nodes()] == [None]


def test_migrated_node_moves_with_its_claim(rig):
    rig.apply(cluster()).scale()
    (machine,) = rig.cloud.machines.values()
    machine["host"] = "h3"
    rig.wait(60)
    assert (events(rig), rig.violations()) == (["scale_out", "move"], [])


def test_scale_in_takes_an_unhealthy_node_first(rig):
    rig.apply(cluster()).scale()
    rig.cloud.unhealthy = set(rig.cloud.machines)
    rig.scale()
    rig.wait(60)
    rig.scale("scale_in")
    assert rig.cloud.hosts() == ["h2"]


def test_emptied_redis_finds_the_machines_again_and_deletes_none(rig):
    clusters = cluster(min_size=2), cluster("db")
    rig.apply(*clusters).scale(cluster="db", count=5)
    machines = dict(rig.cloud.machines)
    rig.flush()
    rig.apply(cluster(min_size=2), cluster("db", max_size=3)).wait(300, step=60)
    assert rig.cloud.machines == machines
    assert rig.violations(lost_writes=True) == []


def test_no_host_is_claimed_after_a_flush_until_every_cluster_is_listed(rig):
    fleet = {"hosts": [host("h1", vcpus=2), host("h2", vcpus=2)]}
    rig.apply(cluster(), cluster("db"), **fleet).scale(cluster="db")
    rig.flush()
    rig.apply(cluster(min_size=1), cluster("db"), settle=False, **fleet)
    listings = rig.worker.until_started("list")
    slow = next(job for job in listings if job.args[0].cluster == "db")
    rig.worker.jobs += [job for job in listings if job is not slow]
    rig.settle()
    assert rig.cloud.hosts() == ["h1"]
    rig.worker.jobs.append(slow)
    rig.settle()
    assert rig.cloud.hosts() == ["h1", "h2"]


def test_failing_listing_holds_other_clusters_up_for_one_interval_at_most(rig):
    rig.apply(cluster(min_size=1), cluster("db", driver="other"))
    stuck = rig.send(cluster="db")
    rig.wait(50, step=10)
    assert (rig.size(), rig.cloud.count("create"), rig.action(stuck, "db").code) == (
        1,
        0,
        "waiting",
    )
    rig.wait(20, step=10)
    assert rig.cloud.count("create") == 1
    assert rig.action(stuck, "db").code == "driver_error"
    assert "[driver:other]" in rig.action(stuck, "db").reason


def test_scale_in_takes_a_node_that_is_missing_before_a_live_one(rig):
    rig.apply(cluster(min_size=1)).scale()
    rig.cloud.omitted = {"h1"}
    rig.wait(60)
    rig.scale("scale_in")
    assert rig.cloud.hosts() == ["h2"]


def test_first_listing_with_unreachable_hosts_does_not_double_the_cluster(four):
    four.flush()
    four.cloud.unreachable = {"h1", "h2", "h3", "h4"}
    four.apply(cluster(min_size=4, max_size=4)).wait(30)
    four.cloud.unreachable = set()
    four.wait(180, step=30)
    assert (len(four.cloud.machines), four.violations(lost_writes=True)) == (4, [])


def test_applying_other_clusters_does_not_restart_a_listing(rig):
    rig.apply(cluster(), settle=False)
    listing = rig.worker.until_started("list")
    rig.apply(cluster("db", driver="other"))
    rig.worker.jobs += listing
    assert (rig.scale("resize", size=0).code, rig.cloud.count("list")) == ("no_change", 1)
