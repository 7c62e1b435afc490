"""Zones, affinity and packing on a live record, on the way up and on the way down."""

import pytest

from tests.helpers.fleets import cluster, host, policy
from tests.helpers.rig import Worker


def zones(**weights):
    listed = [{"name": name, "weight": weight} for name, weight in weights.items()]
    return policy("zones", "zone_placement", zones=listed)


def affinity(rule):
    return policy("group", "affinity", servergroup={"policies": rule})


def by_zone(rig):
    hosts = rig.cloud.hosts()
    return sum(name in ("h1", "h2") for name in hosts), sum(name in ("h3", "h4") for name in hosts)


def test_zones_stay_in_proportion_both_ways(rig):
    rig.apply(cluster("web", zones(az1=100, az2=200)))
    for size, expected in [(3, (1, 2)), (9, (3, 6)), (6, (2, 4)), (1, (0, 1))]:
        rig.scale("resize", size=size)
        assert by_zone(rig) == expected


def test_other_zones_take_the_share_of_a_full_one(rig):
    hosts = [host("h1", vcpus=2, zone="az1"), host("h3", zone="az2"), host("h9", zone="az9")]
    rig.apply(cluster("web", zones(az1=1, az2=1)), hosts=hosts).scale(count=6)
    assert rig.cloud.hosts() == ["h1"] + ["h3"] * 5


def test_node_in_a_zone_that_is_no_longer_listed_leaves_first(rig):
    rig.apply(cluster()).scale(count=2)
    rig.scale(count=2)
    rig.apply(cluster("web", zones(az2=1))).scale("scale_in", count=2)
    assert rig.cloud.hosts() == ["h3", "h4"]


@pytest.mark.parametrize(
    ("rule", "hosts"),
    [
        ("anti-affinity", ["h1", "h2", "h3"]),
        ("soft-anti-affinity", ["h1", "h1", "h2", "h2", "h3"]),
        ("affinity", ["h1"] * 4),
        ("soft-affinity", ["h1"] * 4 + ["h2"]),
    ],
)
def test_five_nodes_under_each_rule(rig, rule, hosts):
    fleet = [host("h1", vcpus=8), host("h2", vcpus=6), host("h3", vcpus=4)]
    rig.apply(cluster("web", affinity(rule)), hosts=fleet).scale(count=2)
    rig.scale(count=3)
    assert (rig.cloud.hosts(), rig.violations()) == (hosts, [])


@pytest.mark.parametrize(
    ("rule", "left"), [("soft-anti-affinity", ["h1", "h2"]), ("soft-affinity", ["h1", "h1"])]
)
def test_scale_in_mends_a_soft_rule(rig, rule, left):
    rig.apply(cluster(), hosts=[host("h1")]).scale()
    rig.apply(hosts=[host("h2", vcpus=2)]).scale()
    rig.scale()
    rig.apply(cluster("web", affinity(rule))).scale("scale_in")
    assert rig.cloud.hosts() == left


def test_leaving_node_still_keeps_others_off_its_host(rig):
    rig.apply(cluster("web", affinity("anti-affinity")), hosts=[host("h1")]).scale()
    rig.cloud.broken["delete"] = {"*"}
    rig.scale("scale_in")
    assert rig.scale().code == "no_valid_host"


def test_pack_fills_the_fullest_host_first(rig):
    hosts = [host("h1", vcpus=8), host("h2", vcpus=8)]
    rig.cloud.put("first", "h2")
    rig.apply(cluster(profile={"weigher": "pack"}), hosts=hosts).scale(count=4)
    assert rig.cloud.hosts() == ["h1"] + ["h2"] * 4


@pytest.mark.parametrize(
    ("rule", "hosts"), [("anti-affinity", ["h1", "h2"]), ("affinity", ["h1", "h1"])]
)
def test_hard_rule_holds_when_two_filter_workers_place_at_the_same_moment(rig, rule, hosts):
    weigher = "pack" if rule == "anti-affinity" else "spread"
    rig.apply(cluster("web", affinity(rule), profile={"weigher": weigher})).send(count=2)
    (job,) = rig.worker.until_started("place")
    (ask,) = (call.ask for call in rig.worker.engine._sessions["web"].running.values())
    one, other = (type(ask)(ask.cluster, (node,), ask.request) for node in ask.nodes)
    claims, rival = rig.worker.store.claims, Worker(rig)
    claim = claims.claim

    def overtaken(*arguments):
        claims.claim = claim
        rival.placing.place([other])
        return claim(*arguments)

    claims.claim = overtaken
    rig.worker.placing.place([one])
    job()
    rig.settle()
    assert (rig.cloud.hosts(), rig.violations()) == (hosts, [])
