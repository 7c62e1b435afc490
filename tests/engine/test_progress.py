"""A cluster that can move on does so: nothing waits for good, or for what it need not."""

import pytest

from autoscaler.model.alarms import Event
from autoscaler.operations.clusters import Pause, Resume
from tests.helpers.fleets import cluster, host, policy, scaling
from tests.helpers.scenarios import imaged, images, is_create, tracking

HEAL = policy("heal", "health")


def protected_above(rig, maximum, *policies):
    """Makes four protected nodes, and then lowers the maximum."""
    rig.apply(cluster("web", *policies)).scale(count=4)
    for node in rig.nodes():
        rig.set_protection(node.id)
    rig.apply(cluster("web", *policies, max_size=maximum)).wait(7200, step=3600)
    assert (rig.size(), rig.conditions()["above_max"]["severity"]) == (4, "warning")
    return rig.nodes()


@pytest.mark.parametrize("maximum", [0, 2, 3])
def test_lowered_maximum_takes_effect_as_nodes_lose_their_protection(rig, maximum):
    for freed, node in enumerate(protected_above(rig, maximum), 1):
        rig.set_protection(node.id, False)
        rig.wait(60)
        assert rig.size() == max(4 - freed, maximum)
        assert ("above_max" in rig.conditions()) == (rig.size() > maximum)


@pytest.mark.parametrize("obstacle", ["pause", "min_age"])
def test_lowered_maximum_takes_effect_once_it_can(rig, obstacle):
    young = policy("victims", "deletion", min_age=600 if obstacle == "min_age" else 0)
    rig.apply(cluster("web", young)).scale(count=4)
    if obstacle == "pause":
        rig.run(Pause("web", seconds=600))
    assert rig.apply(cluster("web", young, max_size=2)).size() == 4
    rig.wait(720, step=120)
    assert (rig.size(), rig.conditions()) == (2, {})


@pytest.mark.parametrize("policies", [(), (scaling("shrink", "scale_in"),)])
def test_named_node_can_leave_above_the_maximum(rig, policies):
    for id_ in "abcd":
        rig.cloud.put(id_, "h1")
    rig.apply(cluster("web", *policies, max_size=2))
    assert rig.scale("scale_in", nodes=["b"]).code == "ok"
    assert "b" not in rig.cloud.machines


def test_scaling_policy_refuses_a_step_that_stays_above_the_maximum(rig):
    protected_above(rig, 2, scaling("shrink", "scale_in"))
    assert rig.scale("scale_in").code == "above_max"


NO_ROOM = {
    "anti-affinity": ([policy("apart", "affinity")], [host(f"h{n}") for n in range(4)]),
    "full hosts": ([], [host(f"h{n}", vcpus=2) for n in range(4)]),
    "one full host": ([], [host("h1", vcpus=8)]),
}


@pytest.mark.parametrize("minimum", [0, 4])
@pytest.mark.parametrize("why", NO_ROOM)
def test_sick_node_goes_first_if_its_successor_has_no_room(rig, why, minimum):
    policies, hosts = NO_ROOM[why]
    web = cluster("web", HEAL, *policies, min_size=minimum, max_size=4)
    rig.apply(web, hosts=hosts).scale("resize", size=4)
    sick, *well = [node.id for node in rig.nodes()]
    rig.cloud.unhealthy = {sick}
    rig.wait(360, step=60)
    assert (sick in rig.cloud.machines, set(well) < rig.cloud.machines.keys()) == (False, True)
    assert (rig.size(), rig.conditions(), rig.violations()) == (4, {}, [])


@pytest.mark.parametrize("why", ["creates fail", "no host is enabled"])
def test_failed_repairs_back_off(rig, why):
    rig.apply(cluster("web", HEAL), hosts=[host("h1")]).scale(count=2)
    rig.cloud.unhealthy = {rig.nodes()[0].id}
    if why == "creates fail":
        rig.cloud.broken["create"] = {"*"}
    else:
        rig.apply(cluster("web", HEAL), hosts=[host("h1", enabled=False)])
    rig.wait(3600, step=60)
    assert 1 <= sum(each.status == "failed" for each in rig.history()) <= 10
    assert rig.conditions()
    rig.cloud.broken["create"] = set()
    rig.apply(cluster("web", HEAL), hosts=[host("h1")]).wait(1200, step=300)
    assert (rig.size(), rig.conditions(), rig.violations()) == (2, {}, [])


@pytest.mark.parametrize("batch", [1, 2, 4])
@pytest.mark.parametrize("why", NO_ROOM)
def test_delete_first_needs_no_room_and_dips_by_one_batch(rig, why, batch):
    policies, hosts = NO_ROOM[why]
    rig.apply(imaged("old", *policies, min_size=4), hosts=hosts)
    rig.apply(imaged("new", *policies, min_size=4), hosts=hosts)
    assert rig.scale("replace", outdated=True, batch=batch).code == "no_valid_host"
    rig.cloud.calls.clear()
    message = rig.send("replace", outdated=True, batch=batch, delete_first=True)
    rig.wait(10, step=2)
    action = rig.action(message)
    assert (action.code, action.replaced, action.change) == ("ok", 4, 0)
    verbs = [verb for verb, *_ in rig.cloud.calls if verb != "list"]
    assert verbs == (["delete"] * batch + ["create"] * batch) * (4 // batch)
    assert (images(rig), rig.conditions(), rig.violations()) == (["new"] * 4, {}, [])


@pytest.mark.parametrize("failing", ["create", "delete"])
def test_delete_first_stops_after_a_batch_that_fails(make_rig, failing):
    rig = make_rig(action_timeout=100)
    rig.apply(imaged("old")).scale(count=4)
    rig.apply(imaged("new")).cloud.broken[failing] = {"*"}
    message = rig.send("replace", outdated=True, delete_first=True)
    rig.wait(300, step=60)
    assert rig.action(message).status in ("failed", "partial")
    assert (
        sum(node.options["image"] == "old" and node.status == "active" for node in rig.nodes()) == 3
    )


def test_delete_first_spares_a_protected_node(rig):
    rig.apply(imaged("old")).scale(count=2)
    rig.set_protection(rig.nodes()[0].id)
    rig.apply(imaged("new")).scale("replace", outdated=True, delete_first=True)
    assert (images(rig), rig.violations()) == (["new", "old"], [])


GROWTH = {
    "tracking": lambda rig: rig.measure(8 * 60),
    "resize": lambda rig: rig.send("resize", size=8),
    "min_size": lambda rig: rig.apply(imaged("new", tracking("total"), min_size=8), settle=False),
}


@pytest.mark.parametrize("way", GROWTH)
@pytest.mark.parametrize("busy_with", ["scale-out", "roll-out"])
def test_growth_does_not_wait_for_a_node_that_boots(rig, busy_with, way):
    rig.apply(imaged("old", tracking("total"))).scale("resize", size=4)
    rig.apply(imaged("new", tracking("total"))).skip(1)
    if busy_with == "scale-out":
        rig.deliver({"cluster": "web", "action": "measure", "metric": "cpu", "value": 5 * 60})
    else:
        rig.send("replace", outdated=True)
    booting = rig.worker.settle_holding(is_create)
    rig.wait(30, step=10)
    GROWTH[way](rig)
    rig.wait(1)
    assert (len(booting), len(rig.cloud.machines)) == (1, 7 if busy_with == "scale-out" else 8)
    rig.worker.jobs += booting
    rig.wait(10, step=2)
    assert (rig.size(), rig.violations()) == (8, [])


def test_repair_does_not_wait_for_a_node_that_boots(rig):
    rig.cloud.timeout = 600
    rig.apply(cluster("web", HEAL, min_size=2)).send()
    sick = rig.nodes()[0].id
    rig.worker.settle_holding(is_create)
    rig.cloud.unhealthy = {sick}
    rig.wait(300, step=30)
    assert (sick in rig.cloud.machines, len(rig.cloud.machines)) == (False, 2)


@pytest.mark.parametrize("listings", [0, 1, 3])
@pytest.mark.parametrize("action", ["scale_out", "replace"])
def test_hook_gets_the_address_that_only_a_listing_gives(rig, monkeypatch, action, listings):
    rig.cloud.put("old", "h1", address="192.0.2.1")
    rig.apply(cluster("web", policy("lb", "hook", hook="lb", events=["after_create"])))
    listing, call, seen = rig.cloud.list, type(rig.balancer).call, []

    def list_with_late_address(scope, timeout):
        for id_ in rig.cloud.machines.keys() - {"old"}:
            seen.append(id_)
            rig.cloud.machines[id_]["address"] = "192.0.2.2" if len(seen) > listings else None
        return listing(scope, timeout)

    def call_with_address(self, machine, address, event, timeout):
        self.broken.clear() if address else self.broken.add(event)
        call(self, machine, address, event, timeout)

    monkeypatch.setattr(rig.cloud, "list", list_with_late_address)
    monkeypatch.setattr(type(rig.balancer), "call", call_with_address)
    message = rig.send(action, **{"nodes": ["old"]} if action == "replace" else {})
    rig.wait(50, step=5)
    assert (rig.action(message).code, rig.balancer.addresses) == ("ok", ["192.0.2.2"])
    assert rig.cloud.count("create") == 1


@pytest.mark.parametrize("only", [None, Event.SCALE_IN, Event.SCALE_OUT])
@pytest.mark.parametrize("during", ["create", "delete"])
@pytest.mark.parametrize("worker", ["stays", "changes"])
def test_paused_time_does_not_count_against_a_roll_out(make_rig, during, only, worker):
    rig = make_rig(action_timeout=300)
    rig.apply(imaged("old")).scale(count=3)
    message = rig.apply(imaged("new")).send("replace", outdated=True)
    calls = rig.worker.until_started(during)
    rig.run(Pause("web", only=only))
    rig.worker.jobs += calls
    rig.settle()
    rig.wait(1000, step=500)
    assert rig.action(message).status == "pending"
    if worker == "changes":
        rig.take_over()
    rig.run(Resume("web"))
    rig.wait(4, step=2)
    assert (rig.action(message).code, images(rig), rig.violations()) == ("ok", ["new"] * 3, [])
