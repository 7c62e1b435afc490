"""Four workers and three filter workers, all after the same thing."""

import itertools
from collections import Counter

import pytest

from tests.chaos.site import Site
from tests.helpers.fleets import cluster, host, scaling
from tests.helpers.servers import wait_for

pytestmark = pytest.mark.both_transports


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis_server, broker):
    folder = tmp_path_factory.mktemp("races")
    with Site(folder, redis_server, broker, lease_ttl=15, reconcile_interval=60) as site:
        yield site.apply().up(workers=4, filter_workers=3)


def race(site, alarms):
    """Publishes (cluster, fields) pairs in one burst, and counts how they ended."""
    first = len(site.published)
    site.publish(
        *({"cluster": name, "id": str(n), **f} for n, (name, f) in enumerate(alarms, first))
    )
    site.settle()
    return Counter(a.code for name in {name for name, _ in alarms} for a in site.history(name))


def test_thousand_alarms_scale_a_cluster_with_a_cooldown_once(site):
    site.apply(cluster("cooling", scaling(cooldown=3600)))
    assert race(site, [("cooling", {"action": "scale_out"})] * 1000) == {"ok": 1, "cooldown": 999}
    assert len(site.lab.ledger(verb="create", event="start", cluster="cooling")) == 1


def test_thousand_alarms_keep_a_cluster_without_one_in_its_bounds(site):
    site.apply(cluster("bounded", min_size=2, max_size=7))
    wait_for(lambda: len(site.hosts_of("bounded")) == 2)
    runs = [("bounded", {"action": way}) for way in ("scale_out", "scale_in") for _ in range(250)]
    codes = race(site, runs * 2)
    assert codes.keys() == {"ok", "above_max", "below_min"}
    sizes = {action.size_before + action.change for action in site.history("bounded")}
    assert sizes == set(range(2, 8))


def test_filter_workers_share_out_the_last_slots_exactly(site):
    hosts = [host(f"gpu{n}", resources={"gpus": 2}) for n in range(3)]
    names = [f"rival{n}" for n in range(12)]
    site.apply(*(cluster(n, profile={"resources": {"gpus": 1}}) for n in names), hosts=hosts)
    for rounds in range(1, 4):
        codes = race(site, [(name, {"action": "scale_out"}) for name in names])
        assert codes["no_valid_host"] == 6 * rounds
        taken = Counter(host for name in names for host in site.hosts_of(name))
        assert taken == {"gpu0": 2, "gpu1": 2, "gpu2": 2}
        race(site, [(name, {"action": "resize", "size": 0}) for name in names])


def test_driver_concurrency_holds_over_all_workers(site):
    names = [f"eager{n}" for n in range(10)]
    roomy = [host(f"big{n}", resources={"disks": 25}) for n in range(4)]
    wants = {"resources": {"disks": 1}}
    site.apply(*(cluster(n, driver="narrow", profile=wants) for n in names), hosts=roomy)
    # A first listing needs a turn too, and would wait behind the creates that are held.
    wait_for(lambda: all(r.state.listing.driver for r in site.store.clusters.read_many(names)))

    def creates():
        return [call for call in site.lab.ledger(verb="create") if call["cluster"] in names]

    with site.lab.ruling("create", "hold"):
        for name in names:
            site.send(cluster=name, count=10)
        wait_for(lambda: len(creates()) >= 8)
        wait_for(lambda: sum(bool(n.claim) for name in names for n in site.nodes(name)) == 100)
    site.settle()
    assert max(itertools.accumulate(1 if c["event"] == "start" else -1 for c in creates())) == 8
    assert [len(site.hosts_of(name)) for name in names] == [10] * 10
    assert len(creates()) == 2 * 100
