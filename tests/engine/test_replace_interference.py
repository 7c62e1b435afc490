"""Replacements, drains and restores that meet an operator or a misbehaving back end."""

import pytest

from autoscaler.engine.context import StepContext
from autoscaler.operations.actions import CancelAction
from autoscaler.operations.clusters import Pause, Resume
from autoscaler.operations.hosts import DrainHost
from autoscaler.store.node_table import NodeTable
from tests.helpers.fleets import cluster, host, policy
from tests.helpers.scenarios import active, imaged, is_create

HEAL = policy("heal", "health", unhealthy_for=120, max_unhealthy=3)


def outdate(rig, size=4, hosts=None, **fields):
    """Returns the ids of the outdated nodes."""
    rig.apply(imaged("old", **fields), hosts=hosts).scale("resize", size=size)
    rig.apply(imaged("new", **fields), hosts=hosts)
    return set(rig.cloud.machines)


def boot_sick(rig):
    create = rig.cloud.create

    def create_sick(machine, timeout):
        create(machine, timeout)
        rig.cloud.unhealthy.add(machine.id)

    rig.cloud.create = create_sick


def successors(rig):
    return {n.id for n in rig.nodes() if n.options["image"] == "new" and n.status == "active"}


def is_listing(call):
    return call.verb == "list"


def test_failing_listing_does_not_let_a_bad_image_replace_every_node(rig):
    old = outdate(rig)
    boot_sick(rig)
    rig.send("replace", outdated=True)
    creates = rig.worker.until_started("create")
    rig.cloud.broken["list"] = {"*"}
    rig.worker.jobs += creates
    rig.settle()
    rig.cloud.broken["list"] = set()
    rig.wait(5, step=1)
    assert old <= rig.cloud.machines.keys()


def test_slow_listing_does_not_retire_a_node_for_a_sick_successor(rig):
    old = outdate(rig)
    boot_sick(rig)
    rig.send("replace", outdated=True)
    listings = rig.worker.settle_holding(is_listing)
    for _ in range(3):
        rig.skip(4)
        listings += rig.worker.settle_holding(is_listing)
    rig.worker.jobs += listings
    rig.settle()
    assert old <= rig.cloud.machines.keys()


def test_cancel_retires_no_node_for_a_successor_that_was_never_listed(rig):
    old = outdate(rig)
    boot_sick(rig)
    message = rig.send("replace", outdated=True, batch=2)
    listings = rig.worker.settle_holding(is_listing)
    rig.run(CancelAction(rig.action(message).id))
    rig.worker.jobs += listings
    rig.wait(60)
    assert old <= rig.cloud.machines.keys()


def test_successor_that_sickens_during_a_pause_costs_no_old_node(rig):
    old = outdate(rig)
    rig.send("replace", outdated=True)
    creates = rig.worker.until_started("create")
    rig.run(Pause("web"))
    rig.worker.jobs += creates
    rig.settle()
    rig.cloud.unhealthy |= successors(rig)
    rig.wait(300, step=60)
    rig.run(Resume("web"))
    rig.settle()
    assert old <= rig.cloud.machines.keys()


def test_roll_out_stops_once_its_earlier_successors_are_listed_unhealthy(rig):
    old = outdate(rig)
    rig.send("replace", outdated=True)
    for _ in range(4):
        rig.cloud.unhealthy |= successors(rig)
        creates = rig.worker.settle_holding(lambda call: call.verb == "create")
        rig.cloud.unhealthy |= successors(rig)
        for create in creates:
            create()
    rig.settle()
    assert len(old & rig.cloud.machines.keys()) >= 2


def test_applying_the_old_profile_in_mid_batch_keeps_the_old_nodes(rig):
    old = outdate(rig)
    rig.send("replace", outdated=True, batch=2)
    creates = rig.worker.until_started("create")
    rig.apply(imaged("old"), settle=False)
    rig.worker.jobs += creates
    rig.wait(60)
    assert old <= rig.cloud.machines.keys()


@pytest.mark.parametrize("overwrite", [True, False])
def test_restore_does_not_delete_the_live_twin(rig, tmp_path, overwrite):
    rig.apply(cluster()).scale()
    (node,) = rig.nodes()
    rig.cloud.machines[node.id]["ref"] = "stale"
    rig.wait(60)
    rig.backup(tmp_path / "backup")
    rig.cloud.machines[node.id].update(ref="live", host="h3")
    rig.wait(180, step=60)
    rig.cloud.copy(node.id, node.host[0], "stale")
    rig.cloud.broken["delete"] = {"*"}
    rig.wait(60)
    assert [each.ref for each in rig.nodes() if each.status == "active"] == ["live"]
    rig.cloud.broken["delete"] = set()
    if not overwrite:
        rig.flush()
    rig.restore(tmp_path / "backup", overwrite=overwrite)
    rig.take_over()
    rig.wait(120, step=60)
    assert "live" in {machine["ref"] for machine in rig.cloud.machines.values()}


def test_drain_of_a_dead_host_replaces_all_its_nodes(rig):
    rig.apply(cluster(max_size=12)).scale(count=12)
    rig.cloud.unreachable, rig.cloud.broken["delete"] = {"h1"}, {"h1"}
    rig.wait(60)
    rig.run(DrainHost("h1"))
    rig.wait(600, step=60)
    assert sum(n.status == "active" and not n.is_on("h1") for n in rig.nodes()) == 12


def test_drain_moves_a_successor_whose_claim_is_not_on_record_yet(rig):
    outdate(rig, size=1, hosts=[host("h2")])
    rig.apply(imaged("new"), hosts=[host("h1", vcpus=640), host("h2")])
    rig.send("replace", outdated=True)
    rig.worker.round()
    rig.worker.run_jobs()
    assert "placing" in [node.phase for node in rig.nodes()]
    assert rig.store.hosts.clusters_on("h1") == {"web"}
    rig.run(DrainHost("h1"))
    rig.take_over()
    rig.wait(300, step=60)
    assert rig.cloud.hosts() == ["h2"]


def pause_in_delete_first(rig):
    outdate(rig, size=2, min_size=2)
    rig.send("replace", outdated=True, delete_first=True, batch=2)
    deletes = rig.worker.until_started("delete")
    rig.run(Pause("web"))
    rig.worker.jobs += deletes
    rig.settle()


def test_paused_delete_first_with_no_machine_left_has_a_condition(rig):
    pause_in_delete_first(rig)
    rig.wait(7200, step=600)
    assert "paused" in rig.conditions()["below_min"]["message"]


def test_resize_works_during_a_paused_delete_first(rig):
    pause_in_delete_first(rig)
    message = rig.send("resize", size=2)
    rig.wait(7200, step=600)
    assert rig.action(message).status != "pending"


def test_drain_does_not_hold_up_a_resize_during_a_paused_delete_first(rig):
    pause_in_delete_first(rig)
    rig.send("replace", host="h1")
    message = rig.send("resize", size=2)
    rig.wait(7200, step=600)
    assert rig.action(message).status != "pending"


def test_repair_whose_delete_fails_uses_a_host_that_is_added(rig):
    web, hosts = cluster("web", HEAL, min_size=2), [host("h1", vcpus=4)]
    rig.apply(web, hosts=hosts)
    rig.cloud.unhealthy, rig.cloud.broken["delete"] = {rig.nodes()[0].id}, {"h1"}
    rig.wait(300, step=60)
    rig.apply(web, hosts=[*hosts, host("h2")]).wait(1200, step=60)
    assert active(rig) == 2


def test_repair_keeps_a_sick_node_whose_room_would_not_fit_its_successor(rig):
    hosts = [host("h1", vcpus=8)]
    rig.apply(cluster("web", HEAL), hosts=hosts).scale(count=4)
    rig.apply(cluster("web", HEAL, profile={"resources": {"vcpus": 4}}), hosts=hosts)
    rig.cloud.unhealthy = {rig.nodes()[0].id}
    rig.wait(600, step=60)
    assert len(rig.cloud.machines) == 4


def test_repair_that_removed_first_makes_up_for_a_failed_create(rig):
    rig.apply(cluster("web", HEAL), hosts=[host("h1", vcpus=8)]).scale(count=4)
    rig.cloud.unhealthy, rig.cloud.broken["create"] = {rig.nodes()[0].id}, {"*"}
    rig.wait(300, step=60)
    rig.cloud.broken["create"] = set()
    rig.wait(3600, step=300)
    assert rig.size() == 4


def test_resize_that_counted_on_failed_creates_does_not_end_ok(rig):
    rig.apply(cluster()).scale(count=2)
    rig.send(count=4)
    doomed = rig.worker.until_started("create")
    message = rig.send("resize", size=8)
    own = rig.worker.settle_holding(lambda call: call.verb == "create")
    for broken, creates in (({"*"}, doomed), (set(), own)):
        rig.cloud.broken["create"] = broken
        rig.worker.jobs += creates
        rig.settle()
    rig.wait(5)
    assert (rig.action(message).status, list(rig.conditions())) == ("partial", ["creates_failing"])


def test_roll_out_with_room_for_one_batch_outlasts_a_stale_listing(rig):
    outdate(rig, hosts=[host("h1", vcpus=10)])
    rig.cloud.undeletable = {"*"}
    message = rig.send("replace", outdated=True)
    rig.settle()
    rig.cloud.undeletable = set()
    rig.wait(10, step=1)
    assert rig.action(message).code == "ok"


def test_restore_does_not_lift_a_pause_in_silence(rig, tmp_path):
    rig.apply(cluster()).scale(count=2)
    rig.backup(tmp_path / "backup")
    rig.run(Pause("web"))
    rig.restore(tmp_path / "backup", overwrite=True)
    rig.take_over()
    assert rig.scale("scale_in").code == "paused"


def test_stale_listing_does_not_bring_back_a_forgotten_machine(rig):
    rig.apply(cluster()).scale()
    rig.drop_node(rig.nodes()[0].id, unmarked=True)
    rig.wait(180, step=60)
    assert rig.nodes() == []


def test_replacement_whose_successor_vanishes_reports_no_growth(rig):
    old = outdate(rig, max_size=4)
    rig.cloud.create = lambda machine, timeout: None
    message = rig.send("replace", outdated=True)
    rig.wait(180, step=10)
    assert (rig.action(message).status, rig.action(message).change) == ("failed", 0)
    assert (set(rig.cloud.machines), rig.violations()) == (old, [])


def test_successor_of_a_node_that_vanishes_keeps_a_full_cluster_at_its_maximum(make_rig):
    rig = make_rig(reconcile_interval=5)
    old = min(outdate(rig, max_size=4))
    message = rig.send("replace", nodes=[old])
    creates = rig.worker.until_started("create")
    del rig.cloud.machines[old]
    rig.wait(24, step=6)
    rig.worker.jobs += creates
    rig.wait(12, step=6)
    changes = {each.request.action: each.change for each in rig.history()}
    assert (rig.action(message).code, changes["replace"], changes["vanish"]) == ("ok", 1, -1)
    assert (len(rig.cloud.machines), rig.violations()) == (4, [])


def scale_out_while_a_vanished_node_is_replaced(rig, ends_last="replace"):
    old = min(outdate(rig, max_size=4))
    rig.send("replace", nodes=[old])
    creates = {"replace": rig.worker.until_started("create")}
    del rig.cloud.machines[old]
    rig.wait(24, step=6)
    message = rig.send("scale_out")
    creates["scale_out"] = rig.worker.settle_holding(is_create)
    for action in sorted(creates, key=lambda each: each == ends_last):
        rig.worker.jobs += creates[action]
        rig.wait(30, step=6)
    return rig.action(message)


def test_successor_of_a_vanished_node_leaves_no_room_to_scale_out(make_rig):
    rig = make_rig(reconcile_interval=5)
    assert scale_out_while_a_vanished_node_is_replaced(rig).code == "above_max"
    assert (len(rig.cloud.machines), rig.violations()) == (4, [])


@pytest.mark.parametrize("ends_last", ["replace", "scale_out"])
def test_checker_finds_a_vanished_nodes_room_filled_twice(make_rig, monkeypatch, ends_last):
    def without_successors(ctx):
        return ctx.record.nodes.size - len(ctx._placed_successors())

    def counted(nodes):
        return [node for node in nodes.members if not node.replaces]

    monkeypatch.setattr(StepContext, "present_size", property(without_successors))
    monkeypatch.setattr(NodeTable, "counted", property(counted))
    rig = make_rig(reconcile_interval=5)
    assert scale_out_while_a_vanished_node_is_replaced(rig, ends_last).code == "ok"
    (problem,) = rig.violations()
    assert (len(rig.cloud.machines), "took the size to 5" in problem) == (5, True)


def test_scale_out_that_overtakes_a_queued_replacement_counts_once(make_rig):
    rig = make_rig(reconcile_interval=5)
    first, second, _ = sorted(outdate(rig, size=3, max_size=4))
    rig.send("replace", nodes=[first])
    rig.send("replace", nodes=[second])
    creates = rig.worker.until_started("create")
    rig.send("scale_out")
    rig.wait(6)
    rig.worker.jobs += creates
    creates = rig.worker.settle_holding(
        lambda call: is_create(call) and second in rig.store.clusters.read("web").nodes.successors
    )
    assert creates
    del rig.cloud.machines[second]
    rig.wait(24, step=6)
    rig.worker.jobs += creates
    rig.wait(60, step=6)
    assert (len(rig.cloud.machines), rig.violations()) == (4, [])


def test_room_of_a_scale_out_that_fails_during_a_replacement_is_used_again(make_rig):
    rig = make_rig(reconcile_interval=5)
    old = min(outdate(rig, size=3, max_size=4))
    rig.send("scale_out")
    failing = rig.worker.until_started("create")
    rig.send("replace", nodes=[old])
    creates = rig.worker.settle_holding(is_create)
    rig.cloud.broken["create"] = {"*"}
    rig.worker.jobs += failing
    rig.wait(12, step=6)
    rig.cloud.broken["create"] = set()
    del rig.cloud.machines[old]
    rig.wait(24, step=6)
    message = rig.send("scale_out")
    rig.settle()
    rig.worker.jobs += creates
    rig.wait(60, step=6)
    assert (rig.action(message).code, len(rig.cloud.machines), rig.violations()) == ("ok", 4, [])


def test_checker_finds_a_replacement_that_leaves_a_node_too_many(rig, monkeypatch):
    old = min(outdate(rig, max_size=4))
    monkeypatch.setattr("autoscaler.engine.requests.successors._retire", lambda *_: None)
    rig.scale("replace", nodes=[old])
    (problem,) = rig.violations()
    assert "took the size to 5" in problem


@pytest.mark.parametrize("other_is_replaced", [False, True])
def test_checker_excuses_no_surplus_by_another_nodes_vanishing(
    make_rig, monkeypatch, other_is_replaced
):
    rig = make_rig(reconcile_interval=5)
    old, other, *_ = sorted(outdate(rig, max_size=4))
    monkeypatch.setattr("autoscaler.engine.requests.successors._retire", lambda *_: None)
    for node in [other, old] if other_is_replaced else [old]:
        message = rig.send("replace", nodes=[node])
    creates = rig.worker.until_started("create")
    del rig.cloud.machines[other]
    rig.wait(24, step=6)
    if not other_is_replaced:
        rig.send("scale_out")
        rig.settle()
    rig.worker.jobs += creates
    rig.wait(36, step=6)
    assert len(rig.cloud.machines) == 5
    (problem,) = rig.violations()
    assert f"{rig.action(message).id} took the size to 5" in problem


def test_delete_first_goes_on_once_its_failing_delete_works(rig):
    outdate(rig)
    rig.cloud.broken["delete"] = {"*"}
    message = rig.send("replace", outdated=True, delete_first=True)
    rig.wait(60, step=20)
    assert rig.action(message).code == "waiting"
    rig.cloud.broken["delete"] = set()
    rig.wait(60)
    assert (rig.action(message).code, rig.action(message).replaced) == ("ok", 4)


def test_listing_that_lacks_the_whole_cluster_is_suspect_at_once(rig):
    rig.apply(cluster()).scale(count=3)
    rig.cloud.omitted = {"h1", "h2", "h3"}
    rig.wait(60)
    assert list(rig.conditions()) == ["listing_suspect"]


def test_command_refuses_to_delete_first_for_successors_that_fit_nowhere(deploy):
    site = deploy().apply(cluster())
    site.lab.put({"id": "a", "name": "a", "host": "h1"})
    assert site.cli("adopt", "web", "a").returncode == 0
    site.apply(cluster(profile={"resources": {"vcpus": 65}}))
    done = site.cli("replace", "web", "--outdated", "--delete-first")
    assert (done.returncode, "hosts for 0 of 1 node" in done.stderr) == (1, True)
