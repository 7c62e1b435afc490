"""Whatever keeps a cluster from serving or scaling is shown for as long as it lasts."""

import pytest

from autoscaler.drivers import DriverError
from autoscaler.engine import conditions
from autoscaler.operations.actions import CancelAction
from autoscaler.operations.hosts import DrainHost, ListHosts, UndrainHost
from autoscaler.operations.nodes import ListNodes
from tests.helpers.fleets import cluster, four_hosts, host, policy
from tests.helpers.scenarios import is_listing, tracking


def shown(rig, name="web"):
    """Gives each condition's severity by its code."""
    found = rig.conditions(name)
    for each in found.values():
        assert all(each[key] for key in ("since", "message", "advice"))
    return {code: each["severity"] for code, each in found.items()}


def used(rig):
    return {row["name"]: row["nodes"] for row in rig.run(ListHosts()) if row["nodes"]}


@pytest.mark.parametrize("away", [{"h1"}, {"h2", "h3"}])
def test_unreachable_host_is_shown_and_gets_no_node(rig, away):
    rig.apply(cluster("web", policy("heal", "health")), cluster("db")).scale(count=4)
    rig.cloud.unreachable = away
    rig.wait(60)
    since = rig.conditions()["host_unreachable"]["since"]
    rig.wait(7200, step=1800)
    assert (shown(rig), shown(rig, "db")) == ({"host_unreachable": "unsafe"}, {})
    assert rig.conditions()["host_unreachable"]["since"] == since
    assert {row["name"] for row in rig.run(ListHosts()) if row["unreachable_since"]} == away
    for row in rig.run(ListNodes()):
        health = "unknown" if row["host"] in away else "healthy"
        assert (row["health"], row["healthy"]) == (health, True)
    assert rig.cloud.count("create") == 4
    for name in ("web", "db"):
        assert rig.scale(cluster=name, count=4).code == "ok"
    assert {each: used(rig)[each] for each in away} == dict.fromkeys(away, 1)
    rig.cloud.unreachable = set()
    rig.wait(60)
    assert not any(row["unreachable_since"] for row in rig.run(ListHosts()))
    rig.scale()
    assert (shown(rig), sum(used(rig)[each] for each in away)) == ({}, len(away) + 1)


def test_empty_host_that_is_unreachable_is_not_picked(rig):
    rig.cloud.unreachable = {"h1"}
    rig.apply(cluster()).scale(count=4)
    assert ("h1" in rig.cloud.hosts(), shown(rig)) == (False, {})


def test_unknown_node_does_not_hold_up_the_repair_of_another(rig):
    rig.apply(cluster("web", policy("heal", "health", max_unhealthy=1))).scale(count=4)
    (sick,) = [node.id for node in rig.nodes() if node.is_on("h4")]
    rig.cloud.unreachable, rig.cloud.unhealthy = {"h1", "h2"}, {sick}
    rig.wait(300, step=60)
    assert [id_ for verb, _, id_ in rig.cloud.calls if verb == "delete"] == [sick]


@pytest.mark.parametrize("ever_worked", [True, False])
@pytest.mark.parametrize("answer", [DriverError("it is down"), RuntimeError("it is down"), -1])
def test_source_that_gives_nothing_usable_is_shown(rig, answer, ever_worked):
    rig.source.values.append(60 if ever_worked else answer)
    rig.apply(cluster("web", tracking("total", source="prom", query="q", max_age=200), min_size=1))
    rig.source.values.append(answer)
    rig.wait(150, step=50)
    assert "no_metric" not in shown(rig)
    for seconds in (60, 7200):
        rig.wait(seconds)
        assert shown(rig)["no_metric"] == "unsafe"
    rig.source.values.append(60)
    rig.wait(60)
    assert shown(rig) == {}


@pytest.mark.parametrize("ending", ["measurement", "no policy"])
def test_sender_that_falls_silent_is_shown(rig, ending):
    rig.apply(cluster("web", tracking("total", max_age=200))).measure(60)
    rig.wait(201)
    assert shown(rig) == {"no_metric": "unsafe"}
    rig.measure(60) if ending == "measurement" else rig.apply(cluster())
    assert shown(rig) == {}


@pytest.mark.parametrize("room", [0, 2])
@pytest.mark.parametrize("ending", ["more hosts", "lower minimum"])
def test_full_hosts_below_the_minimum_are_shown(rig, room, ending):
    small = [host("h1", vcpus=2 * room + 1)]
    rig.apply(cluster(min_size=3), hosts=small)
    for seconds in (1, 60, 7200):
        rig.wait(seconds)
        assert shown(rig) == {"below_min": "unsafe", "no_capacity": "warning"}
    if ending == "more hosts":
        rig.apply(cluster(min_size=3), hosts=[host("h2")])
    else:
        rig.apply(cluster(min_size=room), hosts=small)
        assert "below_min" not in shown(rig)
        rig.wait(900)
    assert shown(rig) == {}


@pytest.mark.parametrize("minimum", [0, 2])
def test_failing_creates_are_shown_while_nodes_are_wanted_or_the_back_off_runs(rig, minimum):
    rig.cloud.broken["create"] = {"*"}
    rig.apply(cluster(min_size=minimum)).scale()
    expected = {"creates_failing": "warning"} | ({"below_min": "unsafe"} if minimum else {})
    assert shown(rig) == expected
    assert "cannot create" in rig.conditions()["creates_failing"]["message"]
    rig.wait(3000, step=1000)
    assert shown(rig) == (expected if minimum else {})
    rig.cloud.broken["create"] = set()
    rig.wait(900)
    assert (shown(rig), rig.size()) == ({}, minimum)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_failing_listings_are_shown(rig, from_the_start):
    if not from_the_start:
        rig.apply(cluster())
    rig.cloud.broken["list"] = {"*"}
    rig.apply(cluster()).wait(180, step=30)
    assert shown(rig) == {"listing_failing": "unsafe"}
    rig.cloud.broken["list"] = set()
    rig.wait(60)
    assert shown(rig) == {}


def test_unhealthy_nodes_are_shown(rig):
    rig.apply(cluster(min_size=2))
    sick = rig.nodes()[0]
    rig.cloud.unhealthy = {sick.id}
    rig.wait(60)
    assert shown(rig) == {"nodes_unhealthy": "warning"}
    assert sick.name in rig.conditions()["nodes_unhealthy"]["message"]
    rig.cloud.unhealthy = set()
    rig.wait(60)
    assert shown(rig) == {}


@pytest.mark.parametrize(("low", "high", "alarms"), [(2, 3, 0), (1, 1, 0), (5, 5, 0), (2, 3, 1)])
def test_creating_stops_while_listings_never_show_what_was_created(rig, low, high, alarms):
    rig.cloud.omitted = {"h1", "h2", "h3", "h4"}
    rig.apply(cluster(min_size=low, max_size=high))
    for seconds in [60] * 16 + [900] * 16:
        rig.wait(seconds)
        for _ in range(alarms):
            rig.scale()
    assert len(rig.cloud.machines) <= 2 * high
    assert shown(rig)["listing_suspect"] == "unsafe"
    rig.cloud.omitted = set()
    rig.wait(60)
    assert rig.size() == len(rig.cloud.machines)
    assert shown(rig).keys() <= {"above_max"}


@pytest.mark.parametrize("lies", [True, False])
@pytest.mark.parametrize("ending", ["delete works", "deleted by hand"])
def test_machine_that_outlives_its_delete_keeps_its_claim(rig, lies, ending):
    rig.apply(cluster(), hosts=[host("h1", vcpus=4)]).scale(count=2)
    failing = rig.cloud.undeletable if lies else rig.cloud.broken["delete"]
    failing.add("*")
    rig.scale("scale_in", nodes=[gone := rig.nodes()[0].id])
    assert rig.scale().code == "no_valid_host"
    rig.wait(1800, step=120)
    tries = rig.cloud.count("delete")
    rig.wait(1800, step=120)
    assert 1 <= rig.cloud.count("delete") - tries <= (3 if lies else 15)
    assert (shown(rig), used(rig), rig.size()) == ({"deletes_failing": "warning"}, {"h1": 2}, 1)
    if ending == "deleted by hand":
        del rig.cloud.machines[gone]
    if ending == "delete works" or not lies:
        failing.clear()
    rig.wait(1000, step=500)
    assert (shown(rig), used(rig), rig.violations()) == ({}, {"h1": 1}, [])


def test_repair_is_not_repeated_when_the_sick_machine_outlives_its_delete(rig):
    rig.apply(cluster("web", policy("heal", "health"), min_size=2))
    rig.cloud.unhealthy, rig.cloud.undeletable = {rig.nodes()[0].id}, {"*"}
    rig.wait(2400, step=120)
    assert (rig.cloud.count("create"), sum(used(rig).values()), rig.size()) == (3, 3, 2)
    assert shown(rig) == {"deletes_failing": "warning"}


@pytest.mark.parametrize("others", [["h2"], ["h2", "h4"]])
def test_one_id_on_several_hosts_is_reported_and_counted(rig, others):
    rig.apply(cluster()).scale()
    (node,) = rig.nodes()
    for each in others:
        rig.cloud.machines[each] = rig.cloud.machines[node.id] | {"host": each}
    rig.wait(180, step=60)
    assert (used(rig), rig.size()) == (dict.fromkeys(["h1", *others], 1), 1)
    assert shown(rig) == {"listing_suspect": "unsafe"}
    assert all(each in rig.conditions()["listing_suspect"]["message"] for each in others)
    for each in others:
        del rig.cloud.machines[each]
    rig.wait(60)
    assert (shown(rig), rig.cloud.count("delete"), rig.violations()) == ({}, 0, [])


def test_create_whose_claim_redis_lost_is_counted_on_both_hosts(rig, monkeypatch):
    def keys():
        return rig.redis.keys(f"{rig.settings.namespace}:*")

    def create(machine, timeout):
        rig.cloud.put(machine.id, machine.host, name=machine.name)
        rig.cloud.machines[machine.host] = rig.cloud.machines.pop(machine.id)

    monkeypatch.setattr(rig.cloud, "create", create)
    rig.apply(cluster()).send()
    placements = rig.worker.until_started("place")
    replica = {key: rig.redis.dump(key) for key in keys()}
    rig.worker.jobs += placements
    for job in rig.worker.until_started("create"):
        job()
    rig.flush()
    for key, value in replica.items():
        rig.redis.restore(key, 0, value)
    rig.store.hosts.drain([("h1", "h1")])
    rig.take_over()
    rig.wait(180, step=60)
    assert (rig.cloud.hosts(), used(rig), rig.size()) == (["h1", "h2"], {"h1": 1, "h2": 1}, 1)
    assert shown(rig) == {"listing_suspect": "unsafe"}


@pytest.mark.parametrize("commands", ["one", "hosts first", "hosts long before"])
def test_slow_listing_after_redis_was_emptied_overcommits_no_host(rig, commands):
    hosts, clusters = [host("h1", vcpus=4)], (cluster("slow"), cluster("web", min_size=2))
    rig.apply(clusters[0], hosts=hosts).scale(cluster="slow", count=2)
    rig.flush()
    if commands != "one":
        rig.apply(hosts=hosts).wait(30 if commands == "hosts long before" else 1)
    rig.apply(*clusters, hosts=hosts if commands == "one" else [], settle=False)
    held = rig.worker.settle_holding(lambda call: is_listing(call) and call.cluster == "slow")
    rig.wait(20, step=5)
    rig.worker.jobs += held
    rig.wait(60)
    assert (rig.cloud.hosts(), used(rig), rig.size("slow")) == (["h1"] * 2, {"h1": 2}, 2)


def test_cluster_that_is_applied_after_others_have_grown_is_listed_before_more_claims(rig):
    hosts = [host("h1", vcpus=8)]
    for id_, name in (("a", "web"), ("b", "slow"), ("c", "slow")):
        rig.cloud.put(id_, "h1", name)
    rig.apply(cluster(min_size=2), hosts=hosts)
    rig.apply(cluster("slow"), cluster("db", min_size=2), hosts=[], settle=False)
    held = rig.worker.settle_holding(lambda call: is_listing(call) and call.cluster == "slow")
    rig.wait(20, step=5)
    rig.worker.jobs += held
    rig.wait(60)
    assert (rig.cloud.hosts(), used(rig)) == (["h1"] * 4, {"h1": 4})


@pytest.mark.parametrize("new_host", [False, True])
def test_restore_names_and_keeps_a_newer_cluster_that_has_nodes(rig, tmp_path, new_host):
    rig.apply(cluster(), hosts=[host("h1", vcpus=4)]).scale()
    rig.backup(tmp_path / "backup")
    hosts = [host("h2", vcpus=2)] if new_host else []
    rig.apply(cluster("db", min_size=1 + new_host), cluster("empty"), hosts=hosts)
    before = used(rig)
    assert rig.restore(tmp_path / "backup", overwrite=True)["kept"] == ["db"]
    assert used(rig) == before
    rig.wait(180, step=60)
    assert (used(rig), rig.scale().code, rig.cloud.count("delete")) == (before, "no_valid_host", 0)


@pytest.mark.parametrize("event", ["after_create", "before_delete", "after_delete"])
def test_reason_is_the_last_real_error_of_a_hook_whose_last_try_is_cut_short(
    make_rig, monkeypatch, event
):
    def call(_self, _machine, _address, _event, timeout):
        rig.skip(min(timeout, 7))
        raise DriverError("the pool is locked" if timeout > 7 else "it timed out")

    rig = make_rig(max_attempts=1)
    rig.apply(cluster("web", policy("lb", "hook", hook="lb", timeout=20, events=[event])))
    if event != "after_create":
        rig.scale()
    monkeypatch.setattr(type(rig.balancer), "call", call)
    message = rig.send("scale_out" if event == "after_create" else "scale_in")
    rig.wait(40, step=2)
    action = rig.action(message)
    assert "the pool is locked" in action.reason
    assert "timed out" not in action.reason


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("stuck", ["hook", "delete"])
def test_scale_in_that_times_out_does_not_claim_to_have_removed_what_runs(make_rig, stuck, count):
    rig = make_rig(action_timeout=100)
    rig.apply(cluster("web", policy("lb", "hook", hook="lb", timeout=1000))).scale(count=2)
    if stuck == "hook":
        rig.balancer.broken.add("before_delete")
    else:
        rig.cloud.broken["delete"] = {"*"}
    message = rig.send("scale_in", count=count)
    rig.settle()
    rig.wait(120, step=40)
    action = rig.action(message)
    assert (len(rig.cloud.machines), action.status in ("failed", "partial")) == (2, True)
    assert f"removed {count} of" not in action.reason


@pytest.mark.parametrize(("kind", "value"), [("average", 90), ("average", 60), ("total", 120)])
def test_growth_from_nothing_has_a_true_reason(rig, kind, value):
    assert rig.apply(cluster("web", tracking(kind))).measure(value) > 0
    action = rig.history()[0]
    assert "within" not in " ".join([action.reason, *(each.reason for each in action.verdicts)])


@pytest.mark.parametrize("worker", ["alive", "dead"])
@pytest.mark.parametrize("state", ["running", "queued"])
def test_cancelled_action_is_announced_once(rig, state, worker):
    running = rig.apply(cluster()).send()
    rig.worker.until_started("create")
    message = running if state == "running" else rig.send("scale_in")
    rig.run(CancelAction(id_ := rig.action(message).id))
    if worker == "dead":
        rig.take_over()
    rig.wait(120, step=60)
    assert [each.code for each in rig.finished if each.id == id_] == ["cancelled"]


def test_undrain_enters_the_history_and_is_announced(rig):
    rig.apply(cluster(), cluster("db"), hosts=four_hosts()).scale()
    assert [sent["cluster"] for sent in rig.run(DrainHost("h1"))["actions"]] == ["web"]
    rig.settle()
    rig.run(UndrainHost("h1"))
    rig.settle()
    last = rig.history()[0]
    assert (last.request.action, "h1" in last.reason) == ("undrain", True)
    assert (rig.finished[-1].id, rig.history("db")) == (last.id, [])


def test_code_that_the_table_lacks_is_an_error_and_does_not_go_unshown(rig, monkeypatch):
    rig.apply(cluster("web"))
    monkeypatch.setattr(conditions, "_nodes", lambda ctx: [("misspelt", ctx.now, "trouble")])
    with pytest.raises(ValueError, match="misspelt"):
        rig.conditions("web")
