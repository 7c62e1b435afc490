"""Redis fails over, and Redis forgets: nothing is deleted, and the record recovers."""

import pytest

from tests.chaos.groups import RedisGroup
from tests.chaos.site import Site
from tests.chaos.traffic import populate, traffic
from tests.helpers.servers import RedisServer, wait_for

# With nothing but these, any delete is one too many.
GROWTH = [lambda rng: {"action": "scale_out", "count": 1}]
ROOMY = {"driver": "lab", "max_size": 200, "room": 200}
ROUNDS = [1, pytest.param(10, marks=[pytest.mark.long, pytest.mark.timeout(600)])]


def grow(site, count):
    """Waits until the traffic has added so many machines."""
    target = len(site.lab.machines()) + count
    wait_for(lambda: len(site.lab.machines()) >= target, 60)


def recovered(site):
    site.settle(lost_writes=True)
    assert site.lab.ledger(verb="delete") == []
    adopted = sum(action.request.action == "adopt" for action in site.actions())
    print(f"{len(site.lab.machines())} machines, {adopted} of them adopted, none deleted")
    assert adopted


@pytest.mark.parametrize("rounds", ROUNDS)
def test_fail_over_loses_nothing_with_wait_for_replicas(tmp_path, rabbit_server, rng, rounds):
    with RedisGroup(tmp_path, replicas=2) as redis:
        options = {"redis": redis.options | {"wait_for_replicas": 1}}
        with Site(tmp_path / "site", redis, rabbit_server, options) as site:
            clusters = populate(site, 4, **ROOMY)
            with traffic(site.up(), clusters, rng, 5, GROWTH):
                for number in range(rounds):
                    grow(site, rng.randint(2, 6))
                    if number % 2:
                        redis.rejoin()
                        redis.fail_over()
                    else:
                        # The worker records an alarm on the master alone, and hands it back.
                        with redis.losing_writes():
                            wait_for(lambda: site.queue("alarms")[1] == 0)
                    grow(site, 2)
            site.settle()
            print(f"{len(set(site.published))} alarms, {len(site.lab.machines())} machines")


@pytest.mark.parametrize("rounds", ROUNDS)
def test_fail_over_that_loses_writes(tmp_path, rabbit_server, rng, rounds):
    with (
        RedisGroup(tmp_path, replicas=1) as redis,
        Site(tmp_path / "site", redis, rabbit_server, {"redis": redis.options}) as site,
    ):
        clusters = populate(site, 4, **ROOMY)
        with traffic(site.up(), clusters, rng, 5, GROWTH):
            for _ in range(rounds):
                grow(site, rng.randint(2, 6))
                with redis.losing_writes():
                    grow(site, rng.randint(4, 8))
            grow(site, 2)
        recovered(site)


@pytest.mark.parametrize("rounds", ROUNDS)
def test_flush_and_apply(tmp_path, rabbit_server, rng, rounds):
    with (
        RedisServer(tmp_path / "redis") as redis,
        Site(tmp_path / "site", redis, rabbit_server) as site,
    ):
        clusters = populate(site, 4, **ROOMY)
        site.lab.rule("create", "slow", on=0.2)
        with traffic(site.up(), clusters, rng, 5, GROWTH):
            for _ in range(rounds):
                grow(site, rng.randint(4, 12))
                redis.call("FLUSHALL")
                # With no fleet, the worker must leave alarms on the broker.
                wait_for(lambda: site.queue("alarms")[1] == 0)
                populate(site, 4, **ROOMY)
            grow(site, 2)
        recovered(site)
