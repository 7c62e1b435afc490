"""Each fault once, on two workers and two filter workers that are never restarted to recover."""

from contextlib import ExitStack, nullcontext

import pytest

from tests.chaos import drills, faults
from tests.chaos.site import Site
from tests.chaos.traffic import populate, probe, traffic
from tests.helpers.deployment import NO_BROKER
from tests.helpers.servers import RabbitServer, RedisServer, wait_for

pytestmark = pytest.mark.both_transports

CLUSTERS = 4


@pytest.fixture(scope="module")
def site(tmp_path_factory, transport):
    folder = tmp_path_factory.mktemp("faults")
    with (
        RedisServer(folder / "redis") as redis,
        RabbitServer(folder / "rabbit")
        if transport == "rabbit"
        else nullcontext(NO_BROKER) as rabbit,
        Site(folder / "site", redis, rabbit) as site,
    ):
        site.clusters = populate(site, CLUSTERS)
        yield site.up(workers=2, filter_workers=2)


@pytest.fixture
def busy(site, rng):
    return traffic(site, site.clusters, rng, rate=10)


def test_create_that_outlives_its_killed_worker_leaves_one_machine(site, busy):
    with busy:
        drills.takeover(site, site.killed)
    first, repeat = site.lab.ledger(verb="create", event="start", cluster="before")[-2:]
    assert (first["id"], first["host"]) == (repeat["id"], repeat["host"])
    site.settle()


def test_create_that_succeeds_after_its_repeat_failed_is_deleted(site):
    site.apply(probe("late", driver="brief"), hosts=[])
    with ExitStack() as fault:
        with site.lab.ruling("create", "hold", times=1, cluster="late"):
            message = site.send(cluster="late")
            worker = wait_for(lambda: site.creating("late"))
            (node,) = site.nodes("late")
            site.lab.rule("create", "fail", id=node.id)
            fault.enter_context(site.killed(worker))
            wait_for(lambda: site.lab.ledger(verb="delete", event="end", id=node.id))
        wait_for(lambda: site.lab.ledger(verb="create", acted=True, id=node.id))
    assert site.outcome(message, "late").code == "ok"
    site.settle()
    (survivor,) = site.nodes("late")
    assert survivor.id != node.id


def test_worker_that_wakes_past_its_lease_changes_nothing(site, busy):
    refusals = site.logs().count("another worker has taken over")
    with busy:
        drills.takeover(site, faults.frozen)
        wait_for(lambda: site.logs().count("another worker has taken over") > refusals)
    site.settle()


@pytest.mark.rabbit_only
def test_request_held_by_a_killed_or_frozen_filter_worker_is_asked_again(site):
    doomed, sleeper = site.alive("filter-worker")
    with faults.frozen(sleeper):
        with faults.frozen(doomed):
            # One at a time, or they would share a request and only one process would hold it.
            messages = {"before": site.send(cluster="before")}
            wait_for(lambda: any(node.untouched for node in site.nodes("before")))
            messages["after"] = site.send(cluster="after")
            wait_for(lambda: any(node.untouched for node in site.nodes("after")))
            with site.killed(doomed):
                pass
        for name, message in messages.items():
            assert site.outcome(message, name).code == "ok"
        # The sleeper wakes to a request for a node that has come and gone.
        for name in messages:
            assert site.scale("scale_in", name).code == "ok"
    site.settle()


@pytest.mark.parametrize("fault", [faults.kill_redis, faults.fill_redis])
def test_work_resumes_after_an_outage_of_redis(site, busy, rng, fault):
    with busy:
        drills.outage(site, fault(site, rng))
    site.settle()


@pytest.mark.rabbit_only
def test_work_resumes_after_an_outage_of_rabbitmq(site, busy, rng):
    with busy:
        drills.outage(site, faults.kill_rabbitmq(site, rng))
    site.settle()


def test_driver_that_hangs_fails_half_succeeds_or_prints_rubbish(site):
    cases = {
        f"{verb}-{does}": (verb, does)
        for verb in ("create", "delete", "list")
        for does in faults.DRIVER_FAULTS
    }
    for name, (verb, does) in cases.items():
        site.lab.rule(verb, does, times=1, cluster=name)
    site.apply(*(probe(name, driver="hasty") for name in cases), hosts=[])
    for size in (2, 1):
        messages = {name: site.send("resize", name, size=size) for name in cases}
        for name, message in messages.items():
            site.outcome(message, name)
    site.settle()
    for name, (verb, does) in cases.items():
        assert site.lab.ledger(cluster=name, verb=verb, does=[does])
        assert len(site.hosts_of(name)) == 1
