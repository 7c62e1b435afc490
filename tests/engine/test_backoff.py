"""What keeps a failing driver, or a flood of alarms, from running away."""

import pytest

from autoscaler.operations.clusters import ClearCooldowns
from tests.helpers.fleets import cluster, host
from tests.helpers.rig import Worker


def backoff_seconds(rig):
    return rig.store.clusters.read("web").state.backoff.seconds


@pytest.fixture
def failing(rig):
    rig.apply(cluster()).cloud.broken["create"] = {"*"}
    assert rig.scale().code == "driver_error"
    return rig


def test_backoff_doubles_up_to_its_cap(failing):
    waits = []
    for _ in range(7):
        waits.append(backoff_seconds(failing))
        failing.wait(waits[-1] - 5)
        assert failing.scale(force=True).code == "backoff"
        failing.wait(5)
        assert failing.scale().code == "driver_error"
    assert waits == [30, 60, 120, 240, 480, 900, 900]


@pytest.mark.parametrize(
    "reset",
    [
        lambda rig: rig.run(ClearCooldowns("web")),
        lambda rig: rig.apply(cluster(profile={"options": {"image": "mended"}})),
        lambda rig: rig.scale("resize", size=1),
    ],
    ids=["clear", "profile", "resize"],
)
def test_backoff_is_reset(failing, reset):
    failing.cloud.broken["create"] = set()
    assert "cannot create" in failing.scale().reason
    reset(failing)
    assert failing.scale().code == "ok"


def test_host_where_a_create_failed_ranks_last_for_a_while(rig):
    rig.cloud.put("first", "h4")
    rig.apply(cluster(), cluster("db")).cloud.broken["create"] = {"h1", "h2", "h3"}
    assert rig.scale().code == "driver_error"
    rig.wait(60)
    assert [attempt.host for attempt in rig.scale().attempts] == ["h4"]
    rig.cloud.broken["create"] = set()
    assert [attempt.host for attempt in rig.scale(cluster="db").attempts] == ["h4"]
    rig.wait(600)
    assert [attempt.host for attempt in rig.scale().attempts] == ["h1"]


def test_host_that_ranks_last_is_still_used(rig):
    rig.apply(cluster(), hosts=[host("h1")]).cloud.broken["create"] = {"*"}
    rig.scale()
    rig.cloud.broken["create"] = set()
    assert rig.scale("resize", size=1).code == "ok"


@pytest.mark.parametrize("hosts", [1, 3, 4, 30])
@pytest.mark.parametrize("min_size", [0, 2])
def test_leftovers_that_cannot_be_deleted_do_not_pile_up(rig, min_size, hosts):
    rig.cloud.broken.update(create={"*"}, delete={"*"})
    rig.apply(cluster(min_size=min_size, max_size=2), hosts=[host(f"h{n}") for n in range(hosts)])
    for _ in range(20):
        rig.scale(count=min_size or 1)
        rig.wait(30)
    leftovers = rig.cloud.hosts()
    # The nodes of one round may share a host, as they do when all is well.
    assert max(map(leftovers.count, leftovers)) <= (2 if min_size and hosts % 2 else 1)
    assert len(leftovers) <= 12
    assert "backoff" in {action.code for action in rig.history()}

    rig.cloud.broken.update(create=set(), delete=set())
    rig.wait(60)
    if not min_size:
        assert rig.scale(count=2).code == "ok"
    assert (len(rig.cloud.machines), rig.violations()) == (2, [])


@pytest.mark.parametrize("failures", [1, 2, 8])
def test_delete_that_fails_and_then_works_shrinks_once(rig, failures):
    rig.apply(cluster()).scale(count=3)
    rig.cloud.broken["delete"] = {"*"}
    action = rig.scale("scale_in")
    assert (action.status, action.code, action.change) == ("partial", "driver_error", -1)
    while rig.cloud.count("delete") < failures:
        rig.wait(60)
        assert (rig.size(), len(rig.nodes())) == (2, 3)
    rig.cloud.broken["delete"] = set()
    rig.wait(60)
    assert len({id_ for verb, _, id_ in rig.cloud.calls if verb == "delete"}) == 1
    assert (len(rig.cloud.machines), rig.violations()) == (2, [])


def test_calls_at_once_are_limited_over_all_workers_and_use_no_attempt(rig):
    rig.cloud.concurrency = 8
    names = [f"c{n}" for n in range(10)]
    rig.apply(*map(cluster, names), hosts=[host(f"h{n}") for n in range(4)])
    workers, most = [rig.worker, Worker(rig), Worker(rig)], 0
    for n, name in enumerate(names):
        rig.deliver({"cluster": name, "action": "scale_out", "count": 10}, worker=workers[n % 3])
    for _ in range(200):
        for worker in workers:
            worker.round()
        turns = [turn for worker in workers for turn in worker.engine._sessions.values()]
        creates = [call for t in turns for call in t.running.values() if call.verb == "create"]
        most = max(most, len(creates))
        for worker in workers:
            worker.run_jobs()
    assert (most, rig.cloud.count("create"), len(rig.cloud.machines)) == (8, 100, 100)
    assert rig.violations() == []


def queue_behind_a_create(rig, *messages, first=None):
    """Messages are scale-ins unless they say otherwise, since those wait for creates."""
    rig.send(**first or {"action": "resize", "size": 8})
    create = rig.worker.until_started("create")
    ids = []
    for message in messages:
        ids.append(rig.send(**{"action": "scale_in"} | message))
        rig.settle()
    rig.worker.jobs += create
    rig.settle()
    return [rig.action(id_).code for id_ in ids]


def test_newer_message_for_a_named_alarm_supersedes_a_queued_one(rig):
    rig.apply(cluster())
    cpu, memory = {"alarm": "cpu"}, {"alarm": "memory"}
    late = memory | {"time": rig.store.now() - 30}
    codes = queue_behind_a_create(rig, cpu, memory, {}, {}, cpu | {"state": "ok"}, late)
    assert codes == ["superseded", "ok", "ok", "ok", "not_firing", "superseded"]


def test_named_scale_in_from_before_the_last_scale_out_is_superseded(rig):
    rig.apply(cluster()).scale(count=2)
    assert queue_behind_a_create(rig, {"alarm": "idle"}, {}, first={"count": 1}) == [
        "superseded",
        "ok",
    ]
    rig.skip(1)
    assert rig.scale("scale_in", alarm="idle").code == "ok"


def test_oldest_alarm_past_max_pending_is_shed_but_never_a_resize(make_rig):
    rig = make_rig(max_pending=2).apply(cluster())
    codes = queue_behind_a_create(rig, {"action": "resize", "size": 5}, {}, {}, {})
    assert codes == ["ok", "overloaded", "ok", "ok"]


def test_resize_does_not_expire_while_it_queues(make_rig):
    rig = make_rig(alarm_max_age=10).apply(cluster())
    rig.send(count=4)
    create = rig.worker.until_started("create")
    ids = rig.send("resize", size=3), rig.send("scale_in")
    rig.wait(12)
    rig.worker.jobs += create
    rig.settle()
    assert [rig.action(id_).code for id_ in ids] == ["ok", "expired"]
    assert rig.scale("resize", size=1, time=rig.store.now() - 11).code == "expired"
