"""The openstack driver, alone and under the services. Nothing answers at a server's address."""

import pytest
import yaml
from msgspec.structs import replace

from autoscaler.drivers import DriverError
from autoscaler.drivers.contract import Bench, DriverContract
from tests.drivers.openstack_rules import Rules, template_for
from tests.helpers.fleets import cluster
from tests.helpers.servers import wait_for

pytestmark = pytest.mark.openstack


class TestContractAsAdmin(DriverContract):
    @pytest.fixture
    def driver(self, cloud):
        return cloud.admin

    @pytest.fixture
    def template(self, cloud):
        return template_for(cloud)


class TestContractAsMember(DriverContract):
    @pytest.fixture
    def driver(self, cloud):
        return cloud.member

    @pytest.fixture
    def template(self, cloud):
        return replace(template_for(cloud), host=None, nodename=None)


class TestRules(Rules):
    pass


def test_a_failed_spawn_shows_the_hypervisors_error_or_says_where_it_is(cloud):
    bench = Bench(cloud.admin, template_for(cloud))
    failing = cloud.folder / f"fail-{bench.template.host}"
    failing.touch()
    with pytest.raises(DriverError, match="nova-compute's log"):
        bench.create(bench.new())
    cloud.switch_on("one-attempt")
    failing.touch()
    with pytest.raises(DriverError, match="was told to fail this spawn"):
        bench.create(bench.new())


def test_the_whole_path_from_discovery_to_a_scale_in(cloud, deploy):
    section = {"type": "openstack", "count_foreign": "true", **cloud.settings("admin")}
    site = deploy(sections={"driver:nova": section}, reconcile_interval=2)
    fleet = yaml.safe_load(site.cli("discover", "nova").stdout)
    profile = {"options": cloud.options, "resources": {"vcpus": 1, "memory_mb": 2048}}
    cloud.add_neighbour("next-door", {})
    site.apply(cluster(driver="nova", profile=profile), hosts=fleet["hosts"]).up()

    def placed():
        ours = [each for each in cloud.servers() if each["tenant_id"] == cloud.project]
        return {each["name"]: each["OS-EXT-SRV-ATTR:host"] for each in ours}

    def foreign():
        return [each["name"] for row in site.rows("hosts") for each in row["foreign"]]

    wait_for(lambda: "next-door" in foreign())
    (cloud.folder / f"fail-{cloud.hosts[1]}").touch()
    assert site.scale(count=3).code == "ok"
    wait_for(lambda: len(site.nodes()) == 3)
    assert placed() == {node.name: node.claim.host for node in site.nodes()}
    assert cloud.hosts[1] not in placed().values()

    locked = site.nodes()[0]
    cloud.lock(locked.ref, True)
    wait_for(lambda: any(node.protected for node in site.nodes()))
    assert site.scale("scale_in", count=2).code == "ok"
    assert list(placed()) == [locked.name]

    cloud.use_up_quota()
    before = cloud.requests("POST /v2.1/servers 403")
    assert "Quota exceeded" in site.scale().reason
    assert cloud.requests("POST /v2.1/servers 403") == before + 1
