"""The sums that feed the console follow changes, and agree with a full reading."""

from collections import Counter

import pytest

from autoscaler.model.access import Caller, Role
from autoscaler.operations.hosts import DrainHost, ListHosts
from autoscaler.operations.marks import ProtectNode
from autoscaler.operations.overview import GetHostOverview, GetOverview
from autoscaler.operations.summaries import summaries_of
from tests.helpers.fleets import cluster, four_hosts, host

pytestmark = pytest.mark.slow


def assert_agrees(site):
    summaries_of(site.store).expire()
    found, listed = site.run(GetHostOverview()), site.run(ListHosts())
    assert sorted(found["hosts"], key=lambda row: row["name"]) == listed
    enabled = [row for row in listed if row["enabled"]]
    assert (found["enabled"], found["disabled"]) == (len(enabled), len(listed) - len(enabled))
    for what in "capacity", "used":
        assert +Counter(found[what]) == sum((Counter(row[what]) for row in enabled), Counter())


def test_hosts_follow_claims_drains_applies_and_a_lost_log(site, monkeypatch):
    site.apply(cluster()).up().scale(count=3)
    assert_agrees(site)
    site.scale(count=4)
    site.scale("scale_in", count=2)
    with monkeypatch.context() as patched:
        patched.setattr(site.store.claims, "usage", lambda: pytest.fail("it read every host"))
        summaries_of(site.store).expire()
        assert site.run(GetHostOverview())["used"] == {"vcpus": 10}
    site.store.hosts.drain([("h1", "h1")])
    assert_agrees(site)
    site.apply(cluster(), hosts=[*four_hosts(), host("h5", enabled=False)])
    assert_agrees(site)
    site.scale("resize", size=0)
    site.redis.delete(site.store.redis.key("usage-log"))
    assert_agrees(site)


def test_a_drained_host_is_a_trouble_only_to_those_with_nodes_there(site):
    clusters = cluster(project_id="shop"), cluster("other", project_id="lab")
    site.apply(*clusters, hosts=[host("h1")]).up().scale()
    site.run(ProtectNode("web", site.nodes()[0].name))
    site.run(DrainHost("h1"))
    for project, nodes in (None, 1), ("shop", 1), ("lab", 0):
        context = site.context.for_caller(Caller("me", Role.VIEWER, project), print)
        assert context.run(GetOverview())["drained"] == [{"host": "h1", "nodes": 1}] * nodes
        hosts = context.run(GetHostOverview())
        assert (hosts["troubled"], hosts["hosts"][0]["nodes"]) == (nodes, nodes)
