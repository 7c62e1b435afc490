"""Tests of the openstack driver that must pass on both the stand-in and a real Nova."""

import pytest
from msgspec.structs import replace

from autoscaler.drivers import DriverError, Machine, Permanent, Scope
from autoscaler.drivers.contract import Bench
from autoscaler.model.fleet import Host, Profile

LONG = 60
SMALL = {"vcpus": 1, "memory_mb": 2048, "disk_gb": 20}


def template_for(cloud):
    return Machine("ns", "web", "", "", cloud.hosts[1], cloud.hosts[1], None, {}, cloud.options)


def everything(cloud, driver=None):
    hosts = [Host(name, name) for name in cloud.hosts]
    return (driver or cloud.admin).list_all("ns", hosts, LONG)


def changed(machine, **options):
    return replace(machine, options=machine.options | options)


class Rules:
    """Needs a fixture `cloud`, which has the drivers `admin` and `member` and causes events."""

    @pytest.fixture
    def bench(self, cloud):
        bench = Bench(cloud.admin, template_for(cloud))
        yield bench
        for machine in bench.machines:
            bench.delete(machine)

    def test_capacity_is_placements(self, cloud):
        host = cloud.admin.discover(LONG).hosts[0]
        assert host.nodename == f"{host.name}.cloud.test"
        assert host.capacity("vcpus") == (host.resources["vcpus"] - 2) * 4
        assert host.capacity("memory_mb") == (host.resources["memory_mb"] - 4096) * 1.5
        assert host.capacity("disk_gb") == host.resources["disk_gb"] - 20

    def test_one_listing_has_every_cluster_and_all_other_servers(self, cloud, bench):
        ours, cousin = bench.create(bench.new()), bench.create(bench.new(cluster="other"))
        stranger = bench.create(bench.new(namespace="ns-2"))
        cloud.add_neighbour("impostor", {"autoscaler:node": f"ns/{ours.cluster}/{ours.id}"})
        whole = everything(cloud)
        refs = {name: [each.ref for each in found] for name, found in whole.clusters.items()}
        assert refs == {ours.cluster: [ours.ref], "other": [cousin.ref]}
        foreign = {each.name: each for each in whole.foreign}
        assert foreign[stranger.name].resources == foreign["impostor"].resources == SMALL
        assert foreign[stranger.name].host == stranger.host
        assert not foreign.keys() & {ours.name, cousin.name}
        members = everything(cloud, cloud.member)
        assert (members.clusters.keys(), members.foreign) == (refs.keys(), ())

    def test_a_soft_deleted_server_is_gone_and_still_takes_room(self, cloud, bench):
        machine = bench.create(bench.new())
        cloud.delete_softly()
        bench.delete(machine)
        scope = replace(bench.scope(machine), refs={machine.id: machine.ref})
        assert cloud.admin.list(scope, LONG).machines == ()
        found = [each for each in everything(cloud).foreign if each.name == machine.name]
        assert [(each.host, each.resources) for each in found] == [(machine.host, SMALL)]

    @pytest.mark.parametrize("event", ["crash", "force_down"])
    def test_a_host_that_is_down_is_unreachable(self, cloud, bench, event):
        machine = bench.create(bench.new())
        assert not everything(cloud).unreachable
        getattr(cloud, event)(machine.host)
        listing = cloud.admin.list(Scope("ns", machine.cluster), LONG)
        assert (listing.unreachable, len(listing.machines)) == ({machine.host}, 1)
        cloud.disable(machine.host)
        cloud.force_down(cloud.hosts[0])
        assert everything(cloud).unreachable == {machine.host, cloud.hosts[0]}

    def test_a_locked_server_is_protected_even_from_an_admin(self, cloud, bench):
        machine = bench.create(bench.new())
        cloud.lock(machine.ref, True)
        for call in cloud.admin.delete, cloud.admin.delete_copy:
            with pytest.raises(DriverError, match="is locked"):
                call(machine, LONG)
        with pytest.raises(DriverError, match="is locked"):
            cloud.admin.mark(machine, False, LONG)
        assert [each.protected for each in bench.expect(machine, machine)] == [True]
        cloud.lock(machine.ref, False)
        assert [each.protected for each in bench.expect(machine, machine)] == [False]

    def test_only_a_refusal_of_the_host_is_worth_another_try(self, cloud, bench):
        with pytest.raises(DriverError, match="nowhere") as caught:
            bench.create(bench.new(host="nowhere", nodename="nowhere"))
        assert type(caught.value) is DriverError
        for wrong in "flavor", "key_name", "availability_zone":
            with pytest.raises(Permanent):
                bench.create(changed(bench.new(), **{wrong: "missing"}))
        with pytest.raises(Permanent, match="requested_destination"):
            cloud.member.create(bench.new(), LONG)
        cloud.use_up_quota()
        with pytest.raises(Permanent, match="Quota exceeded"):
            bench.create(bench.new())

    def test_a_build_that_finds_no_host_is_on_none(self, cloud, bench):
        machine = bench.new()
        cloud.disable(machine.host)
        with pytest.raises(DriverError, match="No valid host") as caught:
            bench.create(machine)
        assert type(caught.value) is DriverError
        assert [(m.host, m.healthy) for m in bench.expect(machine, machine)] == [(None, False)]

    def test_a_private_flavor_is_found(self, cloud, bench):
        assert bench.create(changed(bench.new(), flavor=cloud.add_private_flavor())).ref

    def test_verify_names_all_that_is_missing(self, cloud):
        cloud.admin.verify(LONG)
        with pytest.raises(DriverError, match="count_foreign cannot see other projects"):
            cloud.member.verify(LONG)
        good = cloud.options | {"availability_zone": cloud.zone}
        bad = good | {"flavor": "huge", "key_name": "my key", "availability_zone": "moon"}
        for driver in cloud.admin, cloud.member:
            driver.verify_profile(Profile("nova", options=good), [], LONG)
            with pytest.raises(DriverError, match=r"named huge; .*named my key; .*named moon"):
                driver.verify_profile(Profile("nova", options=bad), [], LONG)
