"""Shared things have limits and are shared fairly: a driver's calls, the record, and Redis."""

import pytest

from autoscaler.model.alarms import Message
from autoscaler.operations.actions import CancelAction
from autoscaler.operations.clusters import Pause
from autoscaler.operations.marks import ForgetNodes, ProtectNode
from autoscaler.transport import intake
from tests.helpers.fleets import cluster
from tests.helpers.scenarios import is_create, is_listing


@pytest.mark.parametrize("concurrency", [2, 16])
@pytest.mark.parametrize("verb", ["create", "delete"])
def test_cluster_whose_calls_hang_leaves_room_for_others(rig, concurrency, verb):
    rig.cloud.concurrency = concurrency
    rig.apply(cluster(max_size=20), cluster("db"))
    if verb == "delete":
        rig.scale(count=20)
    message = rig.send("resize", size=20 if verb == "create" else 0)
    hanging = rig.worker.settle_holding(lambda call: call.verb == verb)
    assert concurrency / 2 <= len(hanging) < concurrency
    rig.skip(2)
    assert rig.worker.settle_holding(lambda call: call.verb == verb) == []
    assert rig.conditions()["driver_busy"]["severity"] == "warning"
    assert (rig.scale(cluster="db", count=3).code, rig.conditions("db")) == ("ok", {})
    rig.worker.jobs += hanging
    rig.wait(2, step=1)
    assert (rig.action(message).code, rig.conditions(), rig.violations()) == ("ok", {}, [])


@pytest.mark.parametrize("concurrency", [2, 16])
def test_slow_listings_never_take_the_place_of_creates(rig, concurrency):
    rig.cloud.concurrency = concurrency
    rig.apply(cluster(max_size=20), *(cluster(f"c{n}") for n in range(2 * concurrency)))
    rig.send(count=20)
    undisturbed = rig.worker.settle_holding(is_create)
    rig.worker.jobs += undisturbed
    rig.scale("resize", size=0)
    rig.skip(60)
    assert len(rig.worker.settle_holding(is_listing)) == concurrency
    rig.send(count=20)
    assert len(rig.worker.settle_holding(is_create)) == len(undisturbed) >= concurrency / 2


@pytest.mark.parametrize("ending", ["cancel", "deadline", "dead worker"])
def test_call_that_nobody_awaits_gives_its_place_back(make_rig, ending):
    rig = make_rig(max_attempts=1)
    rig.cloud.concurrency = 1
    message = rig.apply(cluster(), cluster("db")).send()
    rig.worker.until_started("create")
    waiting = rig.send(cluster="db")
    rig.wait(4, step=2)
    assert (rig.size("db"), len(rig.cloud.machines)) == (1, 0)
    assert "driver_busy" in rig.conditions("db")
    if ending == "cancel":
        rig.run(CancelAction(rig.action(message).id))
    elif ending == "deadline":
        rig.wait(rig.cloud.timeout, step=10)
    else:
        rig.take_over()
    rig.wait(4, step=1)
    assert (rig.action(waiting, "db").code, rig.conditions("db")) == ("ok", {})


@pytest.mark.parametrize("command", ["pause", "cancel", "protect", "forget"])
def test_command_wins_although_a_worker_steps_during_each_round_trip(rig, monkeypatch, command):
    rig.apply(cluster(min_size=1, max_size=2))
    (node,), running = rig.nodes(), rig.send()
    rig.worker.until_started("create")
    action_id, commit, trips = rig.action(running).id, rig.store.clusters.commit, []

    def slow_commit(commits):
        trips.append(commits)
        assert len(trips) < 5, "it keeps losing"
        for _ in range(3):
            rig.send()
            rig.skip(0.02)
            rig.worker.round()
        return commit(commits)

    monkeypatch.setattr(rig.store.clusters, "commit", slow_commit)
    {
        "pause": lambda: rig.run(Pause("web")),
        "cancel": lambda: rig.run(CancelAction(action_id)),
        "protect": lambda: rig.run(ProtectNode("web", node.id)),
        "forget": lambda: rig.run(ForgetNodes("web", [node.id], 10)),
    }[command]()
    assert len(trips) > 1, "the worker never got in between"
    rig.wait(0.1)
    assert [each.request.action for each in rig.history()].count(command) == 1
    assert rig.store.clusters.read("web").inbox_length == 0, "workers go on at once"


def bytes_held(rig):
    keys = rig.redis.keys(f"{rig.settings.namespace}:*")
    return sum(rig.redis.memory_usage(key, samples=0) or 0 for key in keys)


@pytest.mark.parametrize(
    "body",
    [
        b'{"cluster": "wbe", "action": "scale_out", "pad": "%s"}' % (b"x" * 10**6),
        b"\xff" * 10**6,
        b"\x00" * 10**5,
    ],
    ids=["unknown cluster", "no text", "escaped"],
)
def test_dead_letters_take_at_most_16_mib(rig, body):
    rig.apply(cluster())
    for _ in range(6):
        intake.record(rig.store, [Message(body)] * (5 * 10**6 // len(body)))
    assert rig.store.inbox.dead_letter_count() > 0
    assert bytes_held(rig) <= 16 * 2**20
    rig.flush()


@pytest.mark.parametrize("field", ["reason", "alarm", "id", "policy", "nodes", "count"])
def test_long_field_is_not_stored_whole(rig, field):
    rig.apply(cluster())
    before = bytes_held(rig)
    rig.deliver({"cluster": "web", "action": "scale_in", field: "x" * 500_000})
    rig.settle()
    rig.redis.delete(rig.store.redis.key("dead-letters"))
    assert bytes_held(rig) - before < 50_000


@pytest.mark.parametrize("stuck", ["unlisted", "creating"])
@pytest.mark.parametrize(
    "request_", [{"action": "resize", "size": 1}, {"action": "scale_in"},
                 {"action": "replace", "outdated": True}],
    ids=lambda each: each["action"],
)  # fmt: skip
def test_requests_at_a_stuck_cluster_stay_within_max_pending(make_rig, stuck, request_):
    rig = make_rig(max_pending=10)
    rig.cloud.broken["list"] = {"*"} if stuck == "unlisted" else set()
    rig.apply(cluster()).send("resize", size=3)
    creates = rig.worker.settle_holding(is_create)
    for _ in range(3):
        rig.deliver(*[{"cluster": "web", **request_}] * 50)
        rig.settle()
    last = rig.send("resize", size=2)
    rig.settle()
    assert sum(each.status == "pending" for each in rig.history()) <= 10 + 2
    rig.cloud.broken["list"] = set()
    rig.worker.jobs += creates
    rig.wait(4, step=2)
    assert (rig.action(last).status != "pending", rig.size()) == (True, 2)


def test_metrics_that_no_policy_reads_take_bounded_room(rig):
    def send(numbers):
        measure = {"cluster": "web", "action": "measure", "value": 1}
        rig.deliver(*(measure | {"metric": f"m{number}"} for number in numbers))
        rig.settle()
        return len(rig.store.clusters.read("web").state.measurements)

    rig.apply(cluster())
    assert send(range(200)) == send(range(200, 400))
