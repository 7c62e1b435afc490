"""Nothing is deleted on missing evidence, and nothing waits for evidence that cannot come."""

import pytest

from autoscaler.engine import executor
from autoscaler.operations.actions import CancelAction
from autoscaler.operations.clusters import ClearCooldowns, Pause
from tests.helpers.fleets import cluster, host, policy


def imaged(image, **fields):
    return cluster(profile={"options": {"image": image}}, **fields)


def images(rig):
    return sorted(node.options["image"] for node in rig.nodes())


@pytest.fixture
def twinned(rig):
    rig.apply(cluster()).scale()
    (rig.node,) = rig.nodes()
    rig.cloud.machines[rig.node.id]["ref"] = "original"
    rig.wait(60)
    rig.cloud.copy(rig.node.id, "h4", "twin")
    return rig


@pytest.mark.parametrize(("listings", "protected"), [(1, False), (1, True), (3, True)])
def test_listing_that_shows_only_the_twin_does_not_cost_the_original(twinned, listings, protected):
    twinned.set_protection(twinned.node.id, protected)
    twinned.cloud.hidden = {twinned.node.id}
    twinned.wait(60 * listings, step=60)
    twinned.cloud.hidden = set()
    twinned.wait(120, step=60)
    assert twinned.node.id in twinned.cloud.machines


def test_protected_twin_outlives_its_node(twinned):
    twinned.cloud.machines["twin"]["protected"] = True
    twinned.wait(60)
    twinned.scale("scale_in")
    twinned.wait(180, step=30)
    assert list(twinned.cloud.machines) == ["twin"]


def test_machine_that_is_deleted_by_hand_ends_a_failing_delete(rig):
    rig.apply(cluster()).scale()
    rig.wait(60)
    rig.cloud.broken["delete"] = {"*"}
    rig.scale("scale_in")
    rig.cloud.machines.clear()
    rig.wait(300, step=20)
    assert (rig.nodes(), list(rig.conditions())) == ([], [])


def test_roll_out_retires_nothing_while_listings_fail(rig):
    rig.apply(imaged("old")).scale(count=2)
    rig.apply(imaged("new")).cloud.broken["list"] = {"*"}
    message = rig.send("replace", outdated=True)
    rig.wait(180, step=30)
    assert (rig.action(message).code, images(rig)) == ("driver_error", ["old"] * 2)
    assert "has not been listed yet" in rig.action(message).reason


def test_cancel_takes_back_a_successor_that_no_listing_has_shown(rig):
    rig.apply(imaged("old")).scale(count=2)
    message = rig.apply(imaged("new")).send("replace", outdated=True, batch=2)
    first, second = rig.worker.until_started("create")
    first()
    rig.worker.round()
    rig.run(CancelAction(rig.action(message).id))
    second()
    rig.wait(60, step=20)
    assert (images(rig), rig.violations()) == (["old"] * 2, [])


def test_restored_nodes_of_a_driver_with_no_list_are_trusted(make_rig, tmp_path, monkeypatch):
    monkeypatch.setattr(executor.CallExecutor, "can_list", lambda *_: False)
    rig = make_rig().apply(cluster(min_size=2))
    rig.backup(tmp_path / "backup")
    rig.flush()
    rig.restore(tmp_path / "backup")
    old = {node.id for node in rig.nodes()}
    rig.scale()
    assert rig.scale("scale_in", nodes=[n.id for n in rig.nodes() if n.id not in old]).code == "ok"


def test_paused_successor_whose_predecessor_has_gone_gives_way_to_a_resize(rig):
    rig.apply(imaged("old")).scale(count=4)
    rig.apply(imaged("new")).send("replace", outdated=True, delete_first=True)
    deletes = rig.worker.until_started("delete")
    rig.run(Pause("web"))
    rig.worker.jobs += deletes
    rig.settle()
    assert (rig.scale("resize", size=2).code, rig.violations()) == ("ok", [])


def test_cluster_that_a_failing_delete_keeps_short_is_below_its_minimum(rig):
    rig.apply(imaged("old", min_size=2)).apply(imaged("new", min_size=2))
    rig.cloud.broken["delete"] = {"*"}
    rig.scale("replace", outdated=True, delete_first=True, batch=2)
    assert list(rig.conditions()) == ["below_min", "deletes_failing"]


def test_broken_cluster_does_not_keep_a_host_from_the_others(rig):
    rig.apply(cluster("web"), cluster("db"), hosts=[host("h1")]).scale(cluster="db")
    rig.cloud.unreachable.add("h1")
    rig.wait(60)
    rig.redis.hset(rig.store.redis.key("cluster", "db"), "state", "{")
    rig.cloud.unreachable.clear()
    rig.wait(120, step=60)
    assert rig.scale().change == 1


def test_policy_that_cannot_name_its_metrics_is_a_fault(rig, monkeypatch):
    monkeypatch.setattr(
        "autoscaler.policies.target_tracking.TargetTracking.metrics", lambda _: 1 / 0
    )
    rig.apply(cluster("web", policy("cpu", "target_tracking", metric="cpu", target=60)))
    assert list(rig.conditions()) == ["fault"]


def test_listings_that_hang_stay_a_condition_from_one_timeout_to_the_next(make_rig):
    rig, shown = make_rig(reconcile_interval=10).apply(cluster()), []
    for _ in range(30):
        rig.skip(10)
        rig.worker.settle_holding(lambda call: call.verb == "list")
        shown.append("listing_failing" in rig.conditions())
    assert all(shown[4:])


@pytest.fixture
def omitting(rig):
    """Listings leave out h1, which so looks the emptiest host whenever its penalty has ended."""
    rig.cloud.belongs = lambda machine, name: machine["host"] != "h1"
    return rig.apply(cluster(min_size=1), hosts=[host("h1", 1000), host("h2")])


def churn(rig, rounds):
    for _ in range(rounds):
        rig.scale("resize", size=2)
        rig.wait(420, step=60)
        rig.scale("resize", size=1)
    return sum(machine["host"] == "h1" for machine in rig.cloud.machines.values())


def test_host_that_listings_leave_out_is_avoided_ever_longer(omitting):
    omitting.wait(420, step=60)
    assert churn(omitting, 30) <= 6
    message = omitting.conditions()["listing_suspect"]["message"]
    assert "new nodes on h1, which may still run, so it is avoided for" in message
    assert omitting.size() == 1


@pytest.mark.parametrize("end", ["listed", "cleared", "waited"])
def test_host_that_listings_left_out_is_used_again(omitting, end):
    churn(omitting, 3)
    assert "listing_suspect" in omitting.conditions()
    omitting.cloud.belongs = lambda machine, name: True
    if end != "listed":
        omitting.cloud.machines = {
            id_: each for id_, each in omitting.cloud.machines.items() if each["host"] != "h1"
        }
    if end == "cleared":
        omitting.run(ClearCooldowns("web"))
    omitting.wait(3600 if end == "waited" else 60, step=60)
    assert omitting.conditions() == {}
    omitting.wait(omitting.settings.worker.host_penalty, step=60)
    before = set(omitting.cloud.machines)
    omitting.scale()
    assert [node.host[0] for node in omitting.nodes() if node.id not in before] == ["h1"]
