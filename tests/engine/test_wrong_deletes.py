"""No machine is deleted on evidence that is partial, late or about another machine."""

import pytest

from autoscaler.integrations.sources.base import Reading
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.operations.audit import ListAudit
from autoscaler.operations.marks import AdoptMachines, ForgetNodes, ProtectNode, UnprotectNode
from autoscaler.operations.nodes import ListNodes
from autoscaler.operations.scaling import Replace, ScaleIn
from tests.helpers.fleets import cluster, four_hosts, host, policy
from tests.helpers.scenarios import by_prefix, imaged, is_listing, tracking


def one_by_one(rig, size):
    """Grows the cluster, and gives its nodes with the oldest first."""
    for _ in range(size):
        rig.scale()
        rig.skip(1)
    return sorted(rig.nodes(), key=lambda node: node.created_at)


def reachable(rig):
    return [each for each in rig.cloud.hosts() if each not in rig.cloud.unreachable]


@pytest.mark.parametrize("pushed", [False, True])
@pytest.mark.parametrize(
    ("size", "kind", "value"), [(8, "average", 60), (2, "average", 58), (8, "total", 480)]
)
def test_reading_that_beats_the_first_listing_deletes_nothing(rig, size, kind, value, pushed):
    web = cluster("web", tracking(kind) if pushed else tracking(kind, source="prom", query="q"))
    rig.source.values.append(value)
    for number in range(size):
        rig.cloud.put(f"m{number}", f"h{number % 4 + 1}")
    rig.apply(web, settle=False)
    listings = rig.worker.settle_holding(is_listing)
    if pushed:
        rig.measure(value)
    rig.wait(20)
    rig.worker.jobs += listings
    rig.wait(400, step=100)
    assert (rig.size(), rig.cloud.count("delete"), rig.cloud.count("create")) == (size, 0, 0)


@pytest.mark.parametrize("criteria", ["YOUNGEST_FIRST", "OLDEST_FIRST", "RANDOM"])
@pytest.mark.parametrize(
    "requests",
    [[{"action": "scale_in"}] * 2, [{"action": "scale_in", "count": 2}],
     [{"action": "resize", "size": 2}]],
)  # fmt: skip
def test_nodes_on_unreachable_hosts_are_no_survivors(rig, criteria, requests):
    victims = policy("victims", "deletion", criteria=criteria)
    nodes = one_by_one(rig.apply(cluster("web", victims)), 4)
    rig.apply(cluster("web", victims, min_size=2))
    rig.cloud.unreachable = rig.cloud.broken["delete"] = {node.host[0] for node in nodes[:2]}
    rig.wait(60)
    for request in requests:
        rig.scale(**request)
        rig.wait(60)
    assert len(reachable(rig)) == 2


def test_reachable_nodes_stay_at_the_minimum_when_the_unreachable_are_protected(rig):
    nodes = one_by_one(rig.apply(cluster()), 4)
    rig.apply(cluster(min_size=2))
    for node in nodes[:2]:
        rig.set_protection(node.id)
    rig.cloud.unreachable = {node.host[0] for node in nodes[:2]}
    rig.wait(60)
    for _ in range(2):
        rig.scale("scale_in")
    assert len(reachable(rig)) == 2


def at_maximum(rig):
    return rig.apply(cluster(min_size=1, max_size=4))


def on_full_hosts(rig):
    return rig.apply(cluster(min_size=1), hosts=[host("h1", vcpus=8)])


def with_failing_creates(rig):
    rig.apply(cluster(min_size=1)).scale("resize", size=4)
    rig.cloud.broken["create"] = {"*"}
    return rig


@pytest.mark.parametrize("ending", ["ok", "silence"])
@pytest.mark.parametrize("unable", [at_maximum, on_full_hosts, with_failing_creates])
def test_scale_out_that_cannot_be_met_outranks_a_scale_in(rig, unable, ending):
    unable(rig).scale("resize", size=4)
    for _ in range(8):
        rig.wait(60)
        rig.scale(alarm="CpuHigh")
        refused = rig.scale("scale_in", alarm="MemoryLow")
        assert (refused.code, "CpuHigh" in refused.reason) == ("superseded", True)
    assert rig.scale("scale_in").code == "ok", "an operator's scale-in has no name"
    if ending == "ok":
        rig.scale(alarm="CpuHigh", state="ok")
    else:
        rig.wait(600, step=300)
    assert (rig.scale("scale_in", alarm="MemoryLow").code, rig.size()) == ("ok", 2)


@pytest.mark.parametrize(("kind", "true"), [("total", 600), ("average", 60)])
@pytest.mark.parametrize("share", [0, 0.2, 0.8])
def test_answer_with_a_warning_may_grow_and_never_shrinks(rig, kind, true, share):
    rig.apply(cluster(max_size=30)).scale("resize", size=10)
    rig.source.values.append(Reading(true * share, "store b is down"))
    web = cluster("web", tracking(kind, source="prom", query="q", interval=100), max_size=30)
    rig.apply(web).wait(900, step=100)
    assert rig.cloud.count("delete") == 0
    assert any("store b is down" in action.reason for action in rig.history())
    assert "store b is down" in rig.conditions()["no_metric"]["message"]
    rig.source.values.append(Reading(true * 2, "store b is down"))
    rig.wait(100)
    assert rig.size() == 20
    rig.source.values.append(true / 2)
    rig.wait(900, step=100)
    assert (rig.size() < 20, rig.conditions()) == (True, {})


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("adopted", [1, 2])
@pytest.mark.parametrize("protected", [True, False])
def test_replacement_takes_only_the_old_node_or_its_successor(rig, size, adopted, protected):
    old = one_by_one(rig.apply(cluster()), size)
    rig.send("replace", nodes=[old[0].id])
    creates = rig.worker.until_started("create")
    rig.run((ProtectNode if protected else UnprotectNode)("web", old[0].id))
    names = [f"pet{number}" for number in range(adopted)]
    for name in names:
        rig.cloud.put(name, "h4", cluster=None)
    rig.run(AdoptMachines("web", names))
    rig.worker.jobs += creates
    rig.wait(120, step=60)
    kept = {*names, *(node.id for node in (old if protected else old[1:]))}
    assert kept <= rig.cloud.machines.keys()
    assert (len(rig.cloud.machines), rig.violations()) == (size + adopted, [])


@pytest.mark.parametrize("days", [0, 6])
@pytest.mark.parametrize("listing", ["before", "across", "after"])
def test_machine_whose_id_was_once_deleted_can_be_adopted(rig, monkeypatch, days, listing):
    (node,) = one_by_one(rig.apply(cluster()), 1)
    rig.scale("scale_in")
    rig.wait(days * 86400 + 60)
    rig.cloud.put(node.id, "h2", cluster=None, name="restored")
    mark, late = rig.cloud.mark, []

    def mark_while_listed(*arguments):
        rig.skip(60)
        held = rig.worker.settle_holding(is_listing)
        if listing == "before":
            rig.worker.jobs += held
            rig.settle()
        mark(*arguments)
        if listing != "before":
            (rig.worker.jobs if listing == "after" else late).extend(held)
            rig.settle()

    monkeypatch.setattr(rig.cloud, "mark", mark_while_listed)
    (row,) = rig.run(AdoptMachines("web", ["restored"]))
    rig.worker.jobs += late
    rig.wait(180, step=60)
    assert (row["mark_error"], list(rig.cloud.machines)) == (None, [node.id])
    assert rig.run(ListAudit(limit=1))[0]["detail"].count("adopted restored") == 1
    assert ([each.status for each in rig.nodes()], rig.violations()) == (["active"], [])


def test_a_bug_in_a_drivers_marks_fails_one_call_and_not_the_command(rig, monkeypatch):
    first, second = one_by_one(rig.apply(cluster()), 2)
    rig.cloud.put("a", "h1", cluster=None, name="a")
    rig.cloud.put("b", "h1", cluster=None, name="b")

    def failing(call):
        def fail(machine, *arguments):
            if machine.id in (first.id, "a"):
                raise KeyError("tags")
            call(machine, *arguments)

        return fail

    for verb in "mark", "unmark":
        monkeypatch.setattr(rig.cloud, verb, failing(getattr(rig.cloud, verb)))
    bug = "KeyError: 'tags'"
    assert rig.run(ProtectNode("web", first.id))["mark_error"] == bug
    assert [node.id for node in rig.nodes() if node.protected] == [first.id]
    with pytest.raises(AutoscalerError, match=f"is unchanged, but .* protection: {bug}; repeat"):
        rig.run(UnprotectNode("web", first.id))
    rows = rig.run(AdoptMachines("web", ["a", "b"]))
    rows += rig.run(ForgetNodes("web", (first.id, second.id)))
    assert [row["mark_error"] for row in rows] == [bug, None, bug, None]
    assert [node.id for node in rig.nodes()] == ["b"]


@pytest.mark.parametrize(("listings", "step"), [(1, 60), (3, 60), (5, 86400)])
def test_node_that_vanishes_and_returns_is_the_node_that_it_was(rig, listings, step):
    rig.cloud.can_mark = False
    node, _ = one_by_one(rig.apply(imaged("old")), 2)
    rig.apply(imaged("new")).run(ProtectNode("web", node.id))
    before = rig.run(ListNodes("web"))[0]
    rig.cloud.hidden = {node.id}
    rig.wait(listings * step, step=step)
    rig.cloud.hidden = set()
    rig.take_over()
    rig.wait(60)
    assert rig.run(ListNodes("web"))[0] == before
    assert (before["protected"], before["outdated"]) == (True, True)
    rig.scale("resize", size=0)
    assert list(rig.cloud.machines) == [node.id]


@pytest.mark.parametrize("redis", ["kept", "emptied"])
@pytest.mark.parametrize("belongs", [by_prefix, lambda machine, name: True])
def test_machines_of_another_cluster_are_never_adopted(rig, belongs, redis):
    clusters, truthful = (cluster(), cluster("web-db")), rig.cloud.belongs
    rig.apply(*clusters).scale(count=2)
    rig.scale(cluster="web-db", count=2)
    theirs = {node.id for node in rig.nodes("web-db")}
    rig.set_protection(min(theirs), cluster="web-db")
    rig.cloud.belongs = belongs
    if redis == "emptied":
        rig.flush()
        rig.apply(*clusters)
    rig.wait(120, step=60)
    assert (rig.size(), rig.size("web-db")) == (2, 2)
    assert "web-db" in rig.conditions()["listing_suspect"]["message"]
    rig.scale("resize", size=0)
    rig.wait(120, step=60)
    assert rig.cloud.machines.keys() == theirs
    rig.cloud.belongs = truthful
    rig.wait(60)
    assert (rig.conditions(), rig.conditions("web-db")) == ({}, {})


@pytest.mark.parametrize("name", ["pet", "web-0123456789ab"])
def test_machine_that_another_cluster_adopted_is_not_taken_whatever_its_name(rig, name):
    rig.apply(cluster(), cluster("web-db"))
    rig.cloud.put("0123456789abcdef", "h1", cluster=None, name=name)
    rig.run(AdoptMachines("web-db", [name]))
    rig.cloud.belongs = by_prefix
    rig.wait(120, step=60)
    rig.scale("scale_in")
    assert (rig.size(), rig.size("web-db"), rig.cloud.count("delete")) == (0, 1, 0)
    assert "listing_suspect" in rig.conditions()


@pytest.mark.parametrize("siblings", [0, 1])
@pytest.mark.parametrize("left", ["vanished", "forgotten"])
def test_machine_that_has_left_another_clusters_record_is_not_taken(rig, left, siblings):
    id_ = "0123456789abcdef"
    rig.apply(cluster(), cluster("web-db")).scale("resize", cluster="web-db", size=siblings)
    rig.cloud.put(id_, "h1", cluster=None, name="pet")
    rig.run(AdoptMachines("web-db", ["pet"]))
    if left == "vanished":
        rig.cloud.belongs = lambda machine, name: (
            machine["cluster"] == name and machine["id"] != id_
        )
    else:
        rig.drop_node("pet", unmarked=False, cluster="web-db")
    rig.wait(600, step=30)
    assert rig.size("web-db") == siblings
    rig.cloud.belongs = lambda machine, name: name == "web" or machine["id"] != id_
    rig.wait(120, step=60)
    assert (rig.size(), "listing_suspect" in rig.conditions()) == (0, True)
    rig.scale("scale_in")
    assert id_ in rig.cloud.machines


@pytest.fixture
def namesakes(rig):
    for id_ in ("a", "b"):
        rig.cloud.put(id_, "h1", name="pet")
    return rig.apply(cluster())


@pytest.mark.parametrize("action", ["scale_in", "replace"])
def test_message_with_an_ambiguous_name_is_refused(namesakes, action):
    rig = namesakes
    with pytest.raises(BadInput, match="a, b"):
        rig.run({"scale_in": ScaleIn, "replace": Replace}[action](cluster="web", nodes=("pet",)))
    for nodes in (["pet"], ["a", "pet"]):
        refused = rig.scale(action, nodes=nodes)
        assert (refused.status, "a, b" in refused.reason) == ("rejected", True)
    assert rig.cloud.machines.keys() == {"a", "b"}
    assert rig.scale(action, nodes=["a"]).code == "ok"
    assert rig.cloud.machines.keys() & {"a", "b"} == {"b"}


@pytest.mark.parametrize(
    "command",
    [
        ProtectNode("web", "pet"),
        UnprotectNode("web", "pet"),
        ForgetNodes("web", ["pet"], 10),
        AdoptMachines("web", ["free"]),
    ],
)
def test_command_with_an_ambiguous_name_is_refused(namesakes, command):
    for id_ in ("c", "d"):
        namesakes.cloud.put(id_, "h2", cluster=None, name="free")
    before = namesakes.nodes(), repr(namesakes.cloud.machines)
    with pytest.raises(BadInput, match="give an id"):
        namesakes.run(command)
    assert (namesakes.nodes(), repr(namesakes.cloud.machines)) == before


def test_forgetting_an_empty_list_of_nodes_forgets_none(namesakes):
    assert (namesakes.run(ForgetNodes("web", [], 10)), namesakes.size()) == ([], 2)


@pytest.mark.parametrize("batch", [2, 3])
@pytest.mark.parametrize("trouble", ["unhealthy", "hidden", "unreachable"])
@pytest.mark.parametrize("noticed", [True, False])
def test_no_node_is_retired_for_a_sick_successor(make_rig, batch, trouble, noticed):
    rig = make_rig(action_timeout=600)
    hosts = [host(f"h{number}") for number in range(6)]
    rig.apply(imaged("old"), hosts=hosts).scale(count=batch)
    old = set(rig.cloud.machines)
    message = rig.apply(imaged("new"), hosts=hosts).send("replace", outdated=True, batch=batch)
    first, *others = rig.worker.until_started("create")
    first()
    rig.wait(10, step=5)
    (sick,) = rig.cloud.machines.keys() - old
    place = rig.cloud.machines[sick]["host"]
    getattr(rig.cloud, trouble).add(place if trouble == "unreachable" else sick)
    rig.wait(60 if noticed else 1)
    rig.worker.jobs += others
    rig.wait(120, step=60)
    rig.wait(800, step=400)
    well = rig.cloud.machines.keys() - {sick}
    assert (len(well), bool(old & well)) == (batch, True)
    assert rig.action(message).status in ("failed", "partial")


@pytest.mark.parametrize("seen_moving", [True, False])
@pytest.mark.parametrize("destination", ["h2", "h4"])
def test_running_copy_is_the_node_and_the_one_that_is_shut_off_stays(rig, destination, seen_moving):
    (node,) = one_by_one(rig.apply(cluster("web", policy("heal", "health"))), 1)
    rig.cloud.machines["moved"] = rig.cloud.machines[node.id] | {"host": destination}
    if seen_moving:
        rig.wait(60)
    rig.cloud.unhealthy = {node.id}
    rig.wait(600, step=60)
    (row,) = [row for row in rig.run(ListNodes("web")) if row["status"] == "active"]
    assert (row["id"], row["host"], row["health"]) == (node.id, destination, "healthy")
    assert (rig.cloud.count("create"), rig.cloud.count("delete")) == (1, 0)
    assert list(rig.conditions()) == ["listing_suspect"]
    del rig.cloud.machines[node.id]
    rig.wait(60)
    assert (rig.conditions(), rig.violations()) == ({}, [])


@pytest.mark.parametrize("twin_first", [True, False])
@pytest.mark.parametrize("where", ["h1", "h3"])
def test_twin_is_deleted_by_its_own_ref_and_never_the_copy_on_record(rig, where, twin_first):
    (node,) = one_by_one(rig.apply(cluster()), 1)
    rig.cloud.machines[node.id]["ref"] = "m-original"
    rig.wait(60)
    for ref in ("a-twin", "z-twin"):
        rig.cloud.copy(node.id, where, ref)
    if twin_first:
        rig.cloud.machines[node.id] = rig.cloud.machines.pop(node.id)
    rig.wait(120, step=60)
    deletes = sorted((verb, m.id, m.ref) for verb, m in rig.cloud.given if verb != "create")
    assert deletes == [("delete_copy", node.id, "a-twin"), ("delete_copy", node.id, "z-twin")]
    assert (list(rig.cloud.machines), rig.conditions(), rig.violations()) == ([node.id], {}, [])


@pytest.mark.parametrize("trouble", ["unhealthy", "hidden", "unreachable"])
def test_twin_stays_while_the_copy_on_record_is_in_doubt(rig, trouble):
    (node,) = one_by_one(rig.apply(cluster()), 1)
    rig.cloud.machines[node.id]["ref"] = "original"
    rig.wait(60)
    rig.cloud.copy(node.id, "h3", "twin")
    getattr(rig.cloud, trouble).add("h1" if trouble == "unreachable" else node.id)
    rig.wait(180, step=60)
    assert rig.cloud.count("delete") == 0


def test_copy_on_record_is_not_taken_for_the_twin_after_its_host_was_away(rig):
    (node,) = one_by_one(rig.apply(cluster()), 1)
    rig.cloud.machines[node.id]["ref"] = "original"
    rig.wait(60)
    rig.cloud.copy(node.id, "h3", "twin")
    rig.cloud.unreachable = {"h1"}
    rig.wait(60)
    rig.cloud.unreachable = set()
    rig.wait(120, step=60)
    assert node.id in rig.cloud.machines


@pytest.mark.parametrize("why", ["scale_in", "replace", "failed create"])
def test_delete_is_given_the_connections_that_the_fleet_has_now(rig, why):
    def hosts(scheme):
        return [each | {"connection": f"{scheme}://{each['name']}"} for each in four_hosts()]

    rig.apply(cluster(), hosts=hosts("old")).send()
    creates = rig.worker.until_started("create")
    rig.apply(cluster(), hosts=hosts("new"))
    if why == "failed create":
        rig.cloud.broken["create"] = {"h1"}
    rig.worker.jobs += creates
    rig.settle()
    if why != "failed create":
        rig.scale(why, nodes=[rig.nodes()[0].id])
    (machine,) = [machine for verb, machine in rig.cloud.given if verb == "delete"]
    assert machine.connection == "new://h1"
    assert sorted(machine.fleet_connections) == [f"new://h{number}" for number in (1, 2, 3, 4)]


def test_failing_delete_takes_up_a_corrected_connection(rig):
    rig.apply(cluster(), hosts=[host("h1", connection="old")]).scale()
    rig.cloud.broken["delete"] = {"*"}
    rig.scale("scale_in")
    rig.apply(cluster(), hosts=[host("h1", connection="new")]).wait(60)
    assert rig.cloud.given[-1][1].connection == "new"
