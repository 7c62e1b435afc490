"""How actions are decided and how they end."""

import pytest
from msgspec.structs import replace

from autoscaler.drivers import Created, Uncertain
from autoscaler.model.errors import FleetError, Unavailable
from autoscaler.operations.clusters import ClearCooldowns, Pause, Resume
from tests.helpers.fleets import cluster, host, scaling


def outcome(action):
    return action.status, action.code, action.change


def cooldown_left(rig, policy):
    return rig.redis.pttl(rig.store.cooldown_key("web", policy)) / 1000


def test_nodes_spread_and_the_newest_leaves_first(rig):
    rig.apply(cluster())
    assert outcome(rig.scale(count=3)) == ("succeeded", "ok", 3)
    assert rig.cloud.hosts() == ["h1", "h2", "h3"]
    rig.scale()
    assert outcome(rig.scale("scale_in")) == ("succeeded", "ok", -1)
    assert rig.cloud.hosts() == ["h1", "h2", "h3"]
    assert rig.violations() == []


def test_first_checks_come_in_their_order(rig):
    rig.apply(cluster("web", scaling()))
    rig.run(Pause("web", "maintenance"))
    stale = {"time": rig.store.now() - 601}
    assert rig.scale(state="ok", policy="nope", **stale).code == "not_firing"
    assert rig.scale(policy="nope", **stale).code == "expired"
    assert "maintenance" in rig.scale(policy="nope").reason
    rig.run(Resume("web"))
    assert rig.scale(policy="nope").code == "unknown_policy"
    assert rig.cloud.machines == {}


def test_alarms_are_decided_in_order_each_on_the_size_that_the_last_left(rig):
    rig.apply(cluster(max_size=3))
    ids = [rig.send(count=2), rig.send(count=2), rig.send("scale_in"), rig.send(count=2)]
    rig.settle()
    assert [rig.action(id_).code for id_ in ids] == ["ok", "above_max", "ok", "ok"]
    assert [action.request.id for action in rig.history()] == ids[::-1]
    assert rig.violations() == []


def test_any_change_starts_every_cooldown_and_a_resize_none(rig):
    rig.apply(cluster("web", scaling(cooldown=100), scaling("shrink", "scale_in", cooldown=200)))
    rig.scale("resize", size=2)
    assert cooldown_left(rig, "grow") < 0
    rig.scale()
    assert [round(cooldown_left(rig, name), -1) for name in ("grow", "shrink")] == [100, 200]
    assert rig.scale("scale_in").code == "cooldown"
    assert rig.scale("resize", size=5).code == "ok"
    assert rig.scale("scale_in", force=True).code == "ok"
    rig.wait(101)
    assert (rig.scale("scale_in").code, rig.scale().code) == ("cooldown", "ok")


def test_key_set_by_hand_imposes_a_cooldown(rig):
    rig.apply(cluster("web", scaling()))
    rig.redis.set(rig.store.cooldown_key("web", "grow"), "freeze")
    assert "until its key is deleted" in rig.scale().reason
    rig.run(ClearCooldowns("web"))
    assert rig.scale().code == "ok"


@pytest.mark.parametrize(("cooldown", "left"), [(1000, 900), (150, 50), (50, 0), (0, 0)])
def test_apply_retimes_a_running_cooldown(rig, cooldown, left):
    rig.apply(cluster("web", scaling(cooldown=300))).scale()
    rig.skip(100)
    rig.apply(cluster("web", scaling(cooldown=cooldown)))
    assert round(cooldown_left(rig, "grow"), -1) == left


def test_those_that_fit_are_created(rig):
    rig.apply(cluster("web", scaling(cooldown=60)), hosts=[host("h1", vcpus=5)])
    assert outcome(rig.scale(count=3)) == ("partial", "no_valid_host", 2)
    rig.wait(61)
    refused = rig.scale()
    assert outcome(refused) == ("failed", "no_valid_host", 0)
    assert "h1: it has 1 vcpus free, not 2" in refused.reason
    assert cooldown_left(rig, "grow") < 0
    assert rig.violations() == []


def test_slot_gives_up_after_max_attempts_and_cleans_up(rig):
    rig.apply(cluster()).cloud.broken["create"] = {"*"}
    action = rig.scale()
    assert outcome(action) == ("failed", "driver_error", 0)
    assert [attempt.host for attempt in action.attempts] == ["h1", "h2", "h3"]
    assert "cannot create" in action.reason
    assert rig.violations() == []


def test_running_out_of_hosts_after_a_failed_create_is_the_drivers_fault(rig):
    rig.apply(cluster(), hosts=[host("h1")]).cloud.broken["create"] = {"*"}
    assert rig.scale().code == "driver_error"


def test_cluster_grows_to_its_minimum_and_shrinks_to_a_lowered_maximum(rig):
    rig.apply(cluster(min_size=4))
    assert rig.size() == 4
    rig.apply(cluster(max_size=2))
    assert rig.size() == 2
    assert "max_size was lowered to 2" in rig.history()[0].reason
    assert rig.violations() == []


def test_unreachable_minimum_is_retried_calmly_and_at_once_on_new_hosts(rig):
    rig.apply(cluster(min_size=1), hosts=[])
    rig.wait(120, step=10)
    assert [action.code for action in rig.history()] == ["no_valid_host"] * 3
    rig.apply(hosts=[host("h1")])
    assert rig.size() == 1


def test_scale_in_takes_a_node_on_a_disabled_host_before_the_newest(rig):
    rig.apply(cluster())
    for _ in range(3):
        rig.scale()
    rig.apply(hosts=[host("h1", enabled=False)]).scale("scale_in")
    assert rig.cloud.hosts() == ["h2", "h3"]


def test_leaving_node_holds_nothing_up(rig):
    rig.apply(cluster()).scale(count=2)
    leaving = rig.send("scale_in")
    deletes = rig.worker.until_started("delete")
    assert outcome(rig.scale(count=3)) == ("succeeded", "ok", 3)
    assert rig.action(leaving).code == "running"
    rig.worker.jobs += deletes
    rig.settle()
    assert rig.violations() == []


def test_pause_stops_what_has_not_started_but_not_a_resize(rig):
    rig.apply(cluster()).scale()
    interrupted = rig.send(count=2)
    placement = rig.worker.until_started("place")
    rig.run(Pause("web"))
    rig.worker.jobs += placement
    rig.settle()
    assert outcome(rig.action(interrupted)) == ("failed", "cancelled", 0)
    assert rig.cloud.count("create") == 1
    assert (rig.scale("resize", size=3).code, rig.scale("resize", size=0).code) == ("ok", "ok")
    assert rig.violations() == []


def test_pause_holds_the_retry_of_a_delete_and_the_growth_to_the_minimum(rig):
    rig.apply(cluster()).scale()
    rig.cloud.broken["delete"] = {"*"}
    rig.scale("scale_in")
    rig.cloud.broken["delete"] = set()
    rig.run(Pause("web"))
    rig.apply(cluster(min_size=2)).wait(100)
    assert (rig.cloud.count("create"), rig.cloud.count("delete")) == (1, 1)
    rig.run(Resume("web"))
    rig.settle()
    assert len(rig.nodes()) == len(rig.cloud.machines) == 2


def test_action_waits_for_a_filter_worker_until_its_deadline(make_rig):
    def nobody(asks):
        raise Unavailable("no filter worker answered")

    rig = make_rig(action_timeout=50).apply(cluster())
    rig.worker.placing.place = nobody
    waiting = rig.scale()
    assert (waiting.code, waiting.reason) == ("waiting", "no host yet: no filter worker answered")
    rig.wait(51)
    assert outcome(rig.history()[0]) == ("failed", "timeout", 0)
    assert rig.violations() == []


def test_node_is_deleted_with_the_options_that_created_it(rig):
    seen = []

    def delete(machine, timeout):
        seen.append((machine.options, machine.resources))
        del rig.cloud.machines[machine.id]

    rig.cloud.delete = delete
    rig.apply(cluster(profile={"options": {"image": "old"}})).scale()
    rig.apply(cluster(profile={"options": {"image": "new"}, "resources": {"vcpus": 8}}))
    rig.scale("scale_in")
    assert seen == [({"image": "old"}, {"vcpus": 2})]
    assert dict(rig.store.claims.usage()) == {}


def test_apply_never_strands_a_node(rig):
    rig.apply(cluster()).scale()
    with pytest.raises(FleetError, match="web"):
        rig.apply(prune=True)
    with pytest.raises(FleetError, match="h1"):
        rig.apply(cluster(), hosts=[host("h2")], prune=True)
    with pytest.raises(FleetError, match="driver"):
        rig.apply(cluster(driver="other"))
    rig.scale("scale_in")
    rig.apply(hosts=[], prune=True)
    assert rig.store.clusters.names() == []


def test_history_keeps_changes_through_a_flood_of_refusals(rig):
    rig.apply(cluster("web", scaling(cooldown=60)))
    change = rig.scale()
    rig.deliver(*[{"cluster": "web", "action": "scale_out"}] * 1200)
    rig.settle()
    history = rig.history()
    assert (len(history), history[-1]) == (1001, change)
    assert rig.redis.hlen(rig.store.redis.key("actions", "web")) == 1001


def test_one_clusters_damaged_record_stops_no_other(rig):
    rig.apply(cluster(), cluster("db"))
    rig.redis.hset(rig.store.redis.key("nodes", "db"), "x", "{")
    rig.send(cluster="db")
    assert rig.scale().code == "ok"


@pytest.mark.parametrize("expiry", [600, None])
def test_scaling_never_shortens_an_imposed_cooldown(rig, expiry):
    rig.apply(cluster("web", scaling(cooldown=5))).scale("resize", size=2)
    rig.redis.set(rig.store.cooldown_key("web", "grow"), "freeze", ex=expiry)
    rig.scale("scale_in")
    rig.wait(500)
    assert rig.scale().code == "cooldown"


def test_maximum_that_was_raised_and_lowered_during_a_pause_is_acted_on(rig):
    rig.apply(cluster(max_size=3)).run(Pause("web"))
    rig.apply(cluster(max_size=10)).scale("resize", size=10)
    rig.apply(cluster(max_size=5)).run(Resume("web"))
    rig.settle()
    assert rig.size() == 5


def test_apply_restores_a_deleted_schema_key(rig):
    rig.apply(cluster()).redis.delete(rig.store.redis.key("schema"))
    assert rig.apply(cluster()).scale().code == "ok"


def test_back_end_may_pick_the_host_and_then_the_fleet_needs_none(rig):
    create, deleted = rig.cloud.create, []

    def choose(machine, timeout):
        assert machine.host is None
        create(replace(machine, host="far-away"), timeout)
        return Created("10.0.0.9", "server-7", "far-away")

    rig.cloud.create, rig.worker.placing.place = choose, None
    rig.apply(cluster(profile={"placement": "driver"}), hosts=[])
    assert rig.scale().code == "ok"
    rig.wait(120, step=60)
    assert [(node.host[0], node.address) for node in rig.nodes()] == [("far-away", "10.0.0.9")]
    assert rig.violations() == []
    rig.cloud.delete = lambda machine, timeout: deleted.append(machine.ref)
    rig.scale("scale_in")
    assert deleted == ["server-7"]


def test_uncertain_create_keeps_its_claim_until_a_delete_after_its_deadline(rig):
    def unanswered(machine, timeout):
        raise Uncertain("no answer")

    rig.apply(cluster(), hosts=[host("h1")]).cloud.create = unanswered
    rig.scale()
    assert [node.status for node in rig.nodes()] == ["deleting"]
    rig.wait(100)
    assert (rig.cloud.count("delete"), rig.violations()) == (2, [])


@pytest.mark.parametrize("imposed", [True, False])
def test_alarm_that_waited_meets_the_cooldown_keys_as_they_are_now(rig, imposed):
    rig.apply(cluster("web", scaling("shrink", "scale_in")))
    key = rig.store.cooldown_key("web", "shrink")
    if not imposed:
        rig.redis.set(key, "freeze")
    rig.send("resize", size=1)
    (create,) = rig.worker.until_started("create")
    waiting = rig.send("scale_in")
    rig.settle()
    rig.redis.set(key, "freeze") if imposed else rig.redis.delete(key)
    create()
    rig.settle()
    assert rig.action(waiting).code == ("cooldown" if imposed else "ok")
