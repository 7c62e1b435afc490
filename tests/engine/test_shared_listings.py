"""One listing for all clusters of a driver, and the machines in it that are not ours."""

import pytest
from msgspec.structs import replace

from autoscaler.drivers import DriverError, Foreign, FullListing, FullListingDriver, Permanent
from autoscaler.model.hosts import ForeignUse
from autoscaler.operations import preflight
from autoscaler.operations.doctor import fleet as fleet_checks
from autoscaler.operations.hosts import DrainHost, ListHosts
from autoscaler.operations.marks import AdoptMachines, ForgetNodes, ProtectNode, UnprotectNode
from autoscaler.operations.storage import RepairClaims
from tests.helpers.fleets import cluster, host
from tests.helpers.rig import Cloud, Worker

NAMES = [f"web{n}" for n in range(30)]


class SharedCloud(FullListingDriver, Cloud):
    """A machine of the cluster None is foreign, and has `size` vcpus."""

    count_foreign, timeout, size = True, Cloud.timeout, 6

    def __init__(self):
        Cloud.__init__(self)

    def list_all(self, namespace, hosts, timeout):
        self._call("list", None, None)
        names = {each["cluster"] for each in self.machines.values()} - {None}
        marked = {n: self._listing(lambda m, n=n: m["cluster"] == n).machines for n in names}
        others = self._listing(lambda m: m["cluster"] is None).machines
        resources = {"vcpus": self.size, "gpus": 1} if self.size else {}
        marked = {n: tuple(replace(m, resources=resources) for m in marked[n]) for n in marked}
        foreign = tuple(Foreign(each.name, each.host, resources=resources) for each in others)
        return FullListing(marked, foreign, frozenset(self.unreachable))


@pytest.fixture
def rig(make_rig):
    rig = make_rig()
    rig.cloud = SharedCloud()
    rig.worker = Worker(rig)
    return rig


def used(rig):
    return {row["name"]: row["used"]["vcpus"] for row in rig.run(ListHosts())}


def test_many_clusters_cost_one_listing_in_each_interval(rig):
    rig.apply(*map(cluster, NAMES), hosts=[host("h1", 1000)])
    for name in NAMES:
        rig.scale(cluster=name)
        rig.wait(1.7)
    rig.wait(120, 5)
    before = rig.cloud.count("list")
    rig.wait(600, 5)
    assert 9 <= rig.cloud.count("list") - before <= 11
    assert rig.violations() == []


def test_a_listing_that_outlasts_an_interval_serves_the_clusters_that_waited(rig, monkeypatch):
    def slow(*arguments):
        whole = list_all(*arguments)
        # The worker goes on renewing its leases meanwhile.
        for _ in range(14):
            rig.skip(5)
            rig.worker.round()
        return whole

    rig.cloud.concurrency = 4
    rig.apply(*map(cluster, NAMES)).wait(120, 5)
    list_all, before = rig.cloud.list_all, rig.cloud.count("list")
    monkeypatch.setattr(rig.cloud, "list_all", slow)
    rig.skip(60)
    began = rig.store.now()
    while any(rig.store.clusters.read(n).state.listing.good_at < began - 1 for n in NAMES):
        rig.worker.round()
        rig.worker.run_jobs()
    assert rig.cloud.count("list") - before <= 2


def test_a_lost_machine_is_noticed_as_soon_as_with_a_listing_of_its_own(rig):
    rig.apply(cluster(), cluster("db")).scale()
    rig.wait(120, 5)
    rig.cloud.machines.clear()
    rig.wait(130, 5)
    assert rig.size() == 0


@pytest.mark.parametrize("change", ["create", "delete", "unprotect", "forget"])
def test_a_listing_from_before_a_change_is_never_taken_for_evidence(rig, change):
    rig.apply(cluster(), cluster("db")).scale(count=2)
    first, _ = rig.nodes()
    rig.run(ProtectNode("web", first.id))
    rig.wait(90, 5)
    rig.scale("scale_out", "db")
    # The listing that confirms this delete is the latest, and newer than the last one of web.
    rig.scale("scale_in", "db")
    rig.wait(5, 1)
    {
        "create": rig.scale,
        "delete": lambda: rig.scale("scale_in"),
        "unprotect": lambda: rig.run(UnprotectNode("web", first.id)),
        "forget": lambda: rig.run(ForgetNodes("web", (first.id,))),
    }[change]()
    rig.settle()
    expected = {node.id: node.protected for node in rig.nodes()}
    entries, deletes = len(rig.history()), rig.cloud.count("delete")
    for _ in range(40):
        rig.wait(2)
        assert {node.id: node.protected for node in rig.nodes()} == expected
        assert not any(node.missing_since for node in rig.nodes())
    assert (len(rig.history()), rig.cloud.count("delete")) == (entries, deletes)


def test_a_failing_back_end_is_shown_on_each_cluster_and_not_asked_for_each(rig):
    rig.apply(*map(cluster, NAMES)).wait(120, 5)
    rig.cloud.broken["list"].add("*")
    before = rig.cloud.count("list")
    rig.wait(120, 1)
    assert all("listing_failing" in rig.conditions(name) for name in NAMES)
    assert rig.cloud.count("list") - before < len(NAMES)


def test_foreign_machines_use_up_their_host_until_they_go(rig):
    rig.cloud.put("mail", "h1", cluster=None)
    rig.cloud.put("elsewhere", "unknown", cluster=None)
    rig.apply(cluster(min_size=2), hosts=[host("h1", 8)])
    (row,) = rig.run(ListHosts())
    assert (row["nodes"], row["used"]["vcpus"]) == (1, 8)
    assert row["foreign"] == [{"name": "mail", "resources": {"vcpus": 6}}]
    assert rig.run(RepairClaims()) == {"wrong": 0}
    assert [each["name"] for each in rig.run(DrainHost("h1", dry_run=True))["foreign"]] == ["mail"]

    rig.cloud.unreachable.add("h1")
    rig.wait(70, 5)
    assert used(rig) == {"h1": 8}
    rig.cloud.unreachable.clear()
    del rig.cloud.machines["mail"]
    rig.wait(60, 5)
    assert rig.run(ListHosts())[0]["foreign"] == []
    # By now its tries that found no room have begun a back-off.
    rig.wait(120, 5)
    assert (rig.size(), used(rig), rig.violations()) == (2, {"h1": 4}, [])


def test_without_count_foreign_only_a_drain_names_them(rig):
    rig.cloud.count_foreign = False
    rig.cloud.put("mail", "h1", cluster=None)
    rig.apply(cluster(), hosts=[host("h1", 8)])
    assert (used(rig), rig.run(ListHosts())[0]["foreign"]) == ({"h1": 0}, [])
    assert [each["name"] for each in rig.run(DrainHost("h1"))["foreign"]] == ["mail"]


def test_they_count_again_after_a_restore_and_not_once_their_driver_is_out_of_use(rig, tmp_path):
    rig.cloud.put("mail", "h1", cluster=None)
    hosts = [host("h1", 8)]
    rig.apply(cluster(), hosts=hosts).backup(tmp_path / "backup")
    rig.restore(tmp_path / "backup", overwrite=True)
    rig.settle()
    assert used(rig) == {"h1": 6}
    rig.apply(hosts=hosts, prune=True)
    assert used(rig) == {"h1": 0}


def test_a_marked_machine_that_no_cluster_will_adopt_is_foreign(rig):
    hosts = [host("h1", 100), host("h2", 100, enabled=False)]
    rig.apply(cluster(), hosts=hosts).scale(count=2)
    forgotten, kept = rig.nodes()
    rig.cloud.copy(kept.id, "h2", "twin")
    rig.cloud.put("orphan", "h1", cluster="pruned")
    rig.wait(60)
    assert used(rig) == {"h1": 2 + 2 + 6, "h2": 2}
    rig.cloud.can_mark = False
    rig.run(ForgetNodes("web", (forgotten.id, *(n.id for n in rig.nodes() if n.copy_of))))
    rig.wait(60)
    assert used(rig) == {"h1": 2 + 6 + 6, "h2": 6}
    named = rig.run(DrainHost("h1", dry_run=True))["foreign"]
    assert [each["name"] for each in named] == ["orphan", forgotten.name]
    rig.cloud.can_mark = True
    rig.run(AdoptMachines("web", (forgotten.id,)))
    rig.wait(60)
    assert used(rig)["h1"] == 2 + 2 + 6


def test_the_room_of_a_forgotten_machine_is_not_given_to_its_successor(rig):
    rig.cloud.size = 2
    rig.apply(cluster(min_size=1), hosts=[host("h1", 2)])
    rig.run(ForgetNodes("web", (rig.nodes()[0].id,)))
    rig.settle()
    assert (rig.size(), used(rig), len(rig.cloud.machines)) == (0, {"h1": 2}, 1)


@pytest.mark.parametrize("listing", ["works", "fails"])
def test_an_adopted_machine_is_counted_again_at_once_and_blocks_no_growth(rig, listing):
    rig.cloud.size = 2
    rig.cloud.put("mail", "h1", cluster=None)
    rig.apply(cluster(), hosts=[host("h1", 4 if listing == "works" else 6)])
    rig.run(AdoptMachines("web", ("mail",)))
    rig.cloud.broken["list"] = {"*"} if listing == "fails" else set()
    rig.scale()
    assert rig.size() == 2


def two_drivers(rig):
    other = SharedCloud()
    rig.worker = Worker(rig, other=other)
    for cloud, name in (rig.cloud, "mail"), (other, "box"):
        cloud.put(name, "h1", cluster=None)
        cloud.put("both", "h1", cluster=None)
    return other, (cluster(), cluster("db", driver="other")), [host("h1", 100)]


def test_two_drivers_of_one_host_count_what_either_sees_and_nothing_twice(rig):
    other, clusters, hosts = two_drivers(rig)
    rig.apply(*clusters, hosts=hosts)
    assert used(rig) == {"h1": 18}
    # One that fails for good does not hide what the other finds.
    rig.cloud.broken["list"].add("*")
    other.put("new", "h1", cluster=None)
    rig.wait(60)
    assert used(rig) == {"h1": 24}
    rig.apply(clusters[1], hosts=hosts, prune=True)
    assert (used(rig), rig.violations()) == ({"h1": 18}, [])


def test_what_only_a_driver_without_count_foreign_sees_is_named_by_a_drain_alone(rig):
    other, clusters, hosts = two_drivers(rig)
    other.count_foreign = False
    rig.apply(*clusters, hosts=hosts)
    assert used(rig) == {"h1": 12}
    assert rig.store.foreign.read()["h1", "h1"].uncounted == (("box", {"vcpus": 6}),)
    assert [each["name"] for each in rig.run(ListHosts())[0]["foreign"]] == ["both", "mail"]
    assert [each["name"] for each in rig.run(DrainHost("h1"))["foreign"]] == ["both", "mail", "box"]


def test_a_write_does_not_undo_another_drivers_that_came_in_between(rig, monkeypatch):
    def write(store, driver):
        use = ForeignUse(driver, ((driver, {"vcpus": 1}),), counted=True)
        store.foreign.write(driver, {("h1", "h1"): use}, ())

    def interrupted(*arguments):
        write(rig.store, "other")
        return run(*arguments)

    rig.apply(hosts=[host("h1", 8)])
    slow = rig.new_store()
    run = slow.redis.run
    monkeypatch.setattr(slow.redis, "run", interrupted)
    write(slow, "lab")
    assert (used(rig), rig.violations()) == ({"h1": 2}, [])


def test_a_listing_that_outlasts_its_drivers_last_cluster_leaves_nothing(rig):
    rig.cloud.put("mail", "h1", cluster=None)
    hosts = [host("h1", 8)]
    rig.apply(cluster(), hosts=hosts).skip(60)
    (job,) = rig.worker.until_started("list")
    rig.apply(hosts=hosts, prune=True, settle=False)
    job()
    assert (used(rig), rig.violations()) == ({"h1": 0}, [])


def test_they_stop_counting_when_the_section_gets_a_type_that_cannot_see_them(rig):
    rig.cloud.put("mail", "h1", cluster=None)
    rig.apply(cluster(), hosts=[host("h1", 8)])
    rig.cloud = Cloud()
    rig.take_over()
    rig.settle()
    assert (used(rig), rig.violations()) == ({"h1": 0}, [])


def test_a_dead_host_that_leaves_the_fleet_keeps_nothing(rig):
    rig.cloud.put("mail", "h1", cluster=None)
    rig.apply(cluster(), hosts=[host("h1", 8), host("h2", 8)])
    rig.cloud.unreachable.add("h1")
    rig.apply(cluster(), hosts=[host("h2", 8)], prune=True).wait(60)
    assert (rig.store.foreign.read(), dict(rig.store.claims.usage())) == ({}, {})


def test_doctor_warns_of_one_with_no_limits(rig):
    rig.cloud.size = 0
    rig.cloud.put("mail", "h1", cluster=None)
    rig.apply(cluster())
    assert "mail" in dict(fleet_checks.check(rig.context))["unlimited"]


def test_an_error_that_no_host_can_cure_is_tried_once_and_penalizes_none(rig, monkeypatch):
    tries = []

    def refuse(machine, _timeout):
        tries.append(machine.host)
        raise Permanent("over quota")

    monkeypatch.setattr(rig.cloud, "create", refuse)
    action = rig.apply(cluster()).scale()
    assert (action.code, len(tries), "over quota" in action.reason) == ("driver_error", 1, True)
    assert rig.store.claims.snapshot(None).penalized == frozenset()
    assert "creates_failing" in rig.conditions()


def test_each_distinct_profile_is_verified_once_and_none_with_bad_credentials(rig):
    class Picky(SharedCloud):
        refused = False

        def verify(self, timeout):
            if self.refused:
                raise DriverError("401")

        def verify_profile(self, profile, hosts, timeout):
            self.calls.append(len(hosts))
            if profile.options:
                raise DriverError("no such image")

    wrong = {"options": {"image": "x"}}
    clusters = cluster("a"), cluster("b", profile=wrong), cluster("c", profile=wrong)
    hosts = [host("h1"), host("h2", enabled=False), host("h3", hypervisor="xen")]
    fleet, driver = rig.apply(*clusters, hosts=hosts).store.fleets.read().fleet, Picky()
    assert list(preflight.problems({"lab": driver}, fleet, rig.settings.pools)) == [
        "b, c: no such image"
    ]
    driver.refused = True
    assert list(preflight.problems({"lab": driver}, fleet, rig.settings.pools)) == [
        "the driver lab: 401"
    ]
    assert driver.calls == [1, 1]
