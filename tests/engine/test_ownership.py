"""Whose a listed machine is, when listings lie and operators move, forget and restore."""

import pytest

from autoscaler.model.errors import AutoscalerError
from autoscaler.operations.marks import AdoptMachines, ForgetNodes, ProtectNode, UnprotectNode
from tests.helpers.fleets import cluster, policy
from tests.helpers.scenarios import by_prefix, is_listing

PET = "0123456789abcdef"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.json"


@pytest.fixture
def two(rig):
    return rig.apply(cluster(), cluster("web-db"))


def adopt_pet(rig, name="web-db", id_=PET, **listed):
    rig.cloud.put(id_, "h1", cluster=None, name="pet", **listed)
    rig.run(AdoptMachines(name, [id_]))
    return id_


def new_node(rig, name="web"):
    rig.scale(cluster=name)
    (node,) = rig.nodes(name)
    return node.id


def move_to_db(rig, id_):
    rig.run(ForgetNodes("web", [id_], 10))
    rig.wait(60)
    rig.run(AdoptMachines("web-db", [id_]))
    rig.wait(60)


def forget_with_mark_kept(rig, name, id_):
    rig.cloud.can_mark = False
    rig.run(ForgetNodes(name, [id_], 10))
    rig.cloud.can_mark = True


def only_web_lists_it(machine, name):
    return name == "web"


def shrink_web(rig):
    rig.wait(180, step=60)
    rig.scale("resize", size=0)
    rig.wait(60)


def test_name_made_for_a_cluster_that_is_not_applied_yet_is_not_taken(two):
    id_ = new_node(two, "web-db")
    two.cloud.belongs = by_prefix
    two.flush()
    shrink_web(two.apply(cluster()))
    assert id_ in two.cloud.machines


@pytest.mark.parametrize("make", [new_node, adopt_pet])
@pytest.mark.parametrize("left", ["forgotten", "vanished"])
def test_machine_of_a_removed_cluster_is_not_taken(two, make, left):
    id_ = make(two, "web-db")
    if left == "forgotten":
        forget_with_mark_kept(two, "web-db", id_)
    else:
        two.cloud.hidden = {id_}
        two.wait(180, step=60)
        two.cloud.hidden = set()
    two.cloud.belongs = by_prefix
    shrink_web(two.apply(cluster(), prune=True))
    assert id_ in two.cloud.machines


@pytest.mark.parametrize("left", ["forgotten", "vanished"])
@pytest.mark.parametrize("past", ["created", "deleted", "vanished"])
def test_own_past_with_a_machine_does_not_outrank_a_later_owner(two, past, left):
    id_ = new_node(two)
    if past == "created":
        move_to_db(two, id_)
    else:
        if past == "deleted":
            two.scale("scale_in")
        else:
            two.cloud.machines[id_]["cluster"] = None
        two.wait(180, step=60)
        adopt_pet(two, id_=id_)
    if left == "forgotten":
        forget_with_mark_kept(two, "web-db", id_)
    else:
        two.cloud.hidden = {id_}
        two.wait(180, step=60)
        two.cloud.hidden = set()
    two.cloud.belongs = only_web_lists_it
    shrink_web(two)
    assert id_ in two.cloud.machines


def restored(rig, file):
    """Restores a fresh backup, and lets truthful listings bear it out."""
    rig.backup(file)
    rig.restore(file, overwrite=True)
    rig.wait(300, step=60)


def test_restore_does_not_hand_a_moved_node_back_to_its_maker(two, file):
    move_to_db(two, id_ := new_node(two))
    restored(two, file)
    two.cloud.belongs = by_prefix
    shrink_web(two)
    assert (id_ in two.cloud.machines, two.size("web-db")) == (True, 1)


def test_restore_does_not_open_an_adopted_node_to_other_clusters(two, file):
    adopt_pet(two)
    restored(two, file)
    two.cloud.belongs = only_web_lists_it
    shrink_web(two)
    assert PET in two.cloud.machines


def test_restore_does_not_let_adopt_take_another_clusters_node(two, file):
    id_ = new_node(two, "web-db")
    restored(two, file)
    two.cloud.belongs = by_prefix
    two.wait(60)
    with pytest.raises(AutoscalerError):
        two.run(AdoptMachines("web", [id_]))


def test_twin_of_a_restored_node_is_deleted(two, file):
    id_ = new_node(two)
    two.cloud.machines[id_]["ref"] = "original"
    two.wait(60)
    restored(two, file)
    two.cloud.copy(id_, "h3", "twin")
    two.wait(300, step=60)
    assert list(two.cloud.machines) == [id_]


@pytest.mark.parametrize("was", ["active", "deleting"])
def test_restore_spares_a_node_that_the_replaced_data_has_in_another_cluster(two, file, was):
    id_ = new_node(two)
    if was == "deleting":
        two.cloud.broken["delete"] = {"*"}
        two.scale("scale_in")
    two.backup(file)
    move_to_db(two, id_)
    two.cloud.broken["delete"] = set()
    two.cloud.belongs = only_web_lists_it
    two.restore(file, overwrite=True)
    shrink_web(two)
    assert id_ in two.cloud.machines


def test_restore_spares_a_node_that_was_forgotten_and_unmarked(two, file):
    id_ = new_node(two)
    two.cloud.broken["delete"] = {"*"}
    two.scale("scale_in")
    two.backup(file)
    two.run(ForgetNodes("web", [id_], 10))
    two.cloud.broken["delete"] = set()
    # Listings are behind, and still show the mark.
    two.cloud.machines[id_]["cluster"] = "web"
    two.restore(file, overwrite=True)
    two.wait(60)
    assert id_ in two.cloud.machines


def test_restore_keeps_a_node_that_was_adopted_again_since_the_backup(two, file):
    forget_with_mark_kept(two, "web", id_ := new_node(two))
    two.backup(file)
    two.run(AdoptMachines("web", [id_]))
    two.restore(file, overwrite=True)
    two.wait(300, step=60)
    assert two.size() == 1


@pytest.mark.parametrize("gap", ["hidden", "unreachable"])
def test_forgotten_machine_stays_forgotten_after_one_listing_lacks_it(two, gap):
    id_ = new_node(two)
    two.run(ForgetNodes("web", [id_], 10))
    # Listings are behind, or the unmark succeeded without effect.
    machine = two.cloud.machines[id_]
    machine["cluster"] = "web"
    getattr(two.cloud, gap).add(id_ if gap == "hidden" else machine["host"])
    two.wait(60)
    getattr(two.cloud, gap).clear()
    shrink_web(two)
    assert id_ in two.cloud.machines


def with_stray(rig):
    id_ = new_node(rig)
    rig.cloud.machines[id_]["ref"] = "original"
    rig.wait(60)
    rig.cloud.copy(id_, "h3", "twin")
    rig.cloud.unhealthy = {id_}
    rig.wait(60)
    (stray,) = [node for node in rig.nodes() if node.copy_of]
    return id_, stray.id


def test_forgotten_stray_is_not_deleted(two):
    _, stray = with_stray(two)
    forget_with_mark_kept(two, "web", stray)
    two.cloud.unhealthy = set()
    two.wait(120, step=60)
    assert "twin" in two.cloud.machines


def test_forgetting_a_stray_leaves_the_mark_of_the_node(two):
    """The fake driver unmarks by id, as the OpenStack driver does."""
    id_, stray = with_stray(two)
    two.run(ForgetNodes("web", [stray], 10))
    assert two.cloud.machines[id_]["cluster"] == "web"


def test_machine_listed_as_protected_during_its_grace_period_stays(rig, monkeypatch):
    id_ = new_node(rig.apply(cluster("web", policy("slow", "deletion", grace_period=300))))
    mark = rig.cloud.mark

    def mark_during_a_scale_in(*arguments):
        mark(*arguments)
        rig.scale("scale_in")

    monkeypatch.setattr(rig.cloud, "mark", mark_during_a_scale_in)
    with pytest.raises(AutoscalerError, match="deleting"):
        rig.run(ProtectNode("web", id_))
    assert rig.cloud.machines[id_]["protected"]
    rig.wait(420, step=60)
    assert id_ in rig.cloud.machines
    assert [(node.status, node.protected) for node in rig.nodes()] == [("active", True)]
    (scale_in,) = [each for each in rig.history() if each.request.action == "scale_in"]
    assert scale_in.code == "cancelled"
    assert "it is listed as protected" in scale_in.reason


def test_listing_that_began_before_an_unprotect_does_not_undo_it(rig, monkeypatch):
    id_ = new_node(rig.apply(cluster()))
    rig.run(ProtectNode("web", id_))
    rig.skip(60)
    held = rig.worker.settle_holding(is_listing)
    earlier, truth = [rig.cloud._listing(lambda _: True)], rig.cloud.list
    rig.run(UnprotectNode("web", id_))
    monkeypatch.setattr(rig.cloud, "list", lambda *a: earlier.pop() if earlier else truth(*a))
    rig.worker.jobs += held
    rig.wait(300, step=60)
    assert (earlier, rig.nodes()[0].protected) == ([], False)


def test_protection_that_a_listing_brings_is_in_the_history(two):
    two.cloud.machines[new_node(two)]["protected"] = True
    two.wait(120, step=60)
    (entry,) = [each for each in two.history() if each.request.action == "protect"]
    assert "it is listed as protected" in entry.reason


def test_assignment_ends_with_the_machine(two):
    adopt_pet(two, "web")
    assigned = two.store.redis.key("assigned")
    assert two.store.redis.call("HVALS", assigned) == [b"web"]
    shrink_web(two)
    assert two.store.redis.call("HVALS", assigned) == []


def test_name_that_only_ends_with_a_back_ends_id_is_no_other_clusters(two):
    two.cloud.put("101", "h1", name="vm-101")
    two.wait(60)
    assert (two.size(), two.conditions()) == (1, {})


def test_status_names_adopt_when_a_truthful_listing_is_refused(two):
    move_to_db(two, id_ := new_node(two))
    adopt_pet(two)
    two.flush()
    two.apply(cluster(), cluster("web-db")).wait(600, step=60)
    assert "autoscaler adopt" in two.conditions("web-db")["listing_suspect"]["message"]
    two.run(AdoptMachines("web-db", [id_]))
    two.wait(60)
    assert {node.id for node in two.nodes("web-db")} == {id_, PET}
    assert two.conditions("web-db") == {}
