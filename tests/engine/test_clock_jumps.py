"""A jump of Redis's clock stops no service, and shortens no wait."""

import itertools

import pytest

from autoscaler.model.alarms import Event
from autoscaler.operations.actions import CancelAction
from autoscaler.operations.clusters import Pause
from tests.helpers.fleets import cluster, policy, scaling
from tests.helpers.rig import Worker
from tests.helpers.scenarios import tracking

DAY = 86400


def excursion(rig, seconds, worker="stays"):
    """Has the clock wrong by so much for ten seconds, with one worker or another running."""
    rig.jump(seconds)
    if worker != "stays":
        rig.worker = Worker(rig)
    rig.wait(10, step=5)
    rig.jump(-seconds)
    if worker == "only during":
        rig.worker = Worker(rig)
    rig.settle()


WORKERS = ["stays", "starts during", "only during"]


@pytest.mark.parametrize("worker", WORKERS)
@pytest.mark.parametrize("seconds", [DAY, 600, -DAY])
def test_service_is_normal_as_soon_as_the_clock_is_right_again(rig, seconds, worker):
    rig.apply(cluster("web", tracking("total"), max_size=20)).measure(120)
    rig.jump(seconds)
    if worker != "stays":
        rig.worker = Worker(rig)
    rig.wait(5)
    rig.measure(120)
    rig.wait(5)
    rig.jump(-seconds)
    if worker == "only during":
        rig.worker = Worker(rig)
    rig.wait(1)
    assert rig.measure(240) == 4
    rig.cloud.put("found", "h1")
    rig.wait(60)
    assert (rig.size(), rig.scale(alarm="high").code, rig.conditions()) == (5, "ok", {})
    rig.wait(1)
    assert (rig.scale("scale_in", alarm="low").code, rig.violations()) == ("ok", [])


@pytest.mark.parametrize("worker", WORKERS)
@pytest.mark.parametrize("seconds", [DAY, -DAY])
def test_queries_go_on_after_the_clock_was_wrong(rig, seconds, worker):
    rig.source.values.append(120)
    rig.apply(cluster("web", tracking("total", source="prom", query="q", interval=15)))
    excursion(rig, seconds, worker)
    rig.source.values.append(240)
    rig.wait(20, step=10)
    assert (rig.size(), rig.conditions()) == (4, {})


def jump(rig, seconds, worker, back):
    if back:
        return excursion(rig, seconds, worker)
    rig.jump(seconds)
    if worker != "stays":
        rig.worker = Worker(rig)
    return rig.wait(10, step=5)


def forward_jumps(test):
    test = pytest.mark.parametrize("worker", WORKERS[:2])(test)
    jumps = [(DAY, True), (DAY, False), (320, True)]
    return pytest.mark.parametrize(("seconds", "back"), jumps)(test)


@forward_jumps
def test_jump_never_shortens_a_grace_period(rig, seconds, back, worker):
    rig.apply(cluster("web", policy("victims", "deletion", grace_period=300))).scale()
    message = rig.scale("scale_in").request.id
    jump(rig, seconds, worker, back)
    rig.wait(280, step=70)
    assert len(rig.cloud.machines) == 1
    rig.wait(100, step=50)
    assert (rig.cloud.machines, rig.action(message).code) == ({}, "ok")


@forward_jumps
def test_jump_never_shortens_a_cooldown(rig, seconds, back, worker):
    rig.apply(cluster("web", scaling("shrink", "scale_in", cooldown=300))).scale("resize", size=4)
    rig.wait(300)
    assert rig.scale("scale_in").code == "ok"
    jump(rig, seconds, worker, back)
    for _ in range(2):
        assert rig.scale("scale_in").code == "cooldown"
        rig.wait(140, step=70)
    assert rig.scale("scale_in").code == "cooldown"
    rig.wait(100, step=50)
    assert rig.scale("scale_in").code == "ok"


@forward_jumps
def test_jump_condemns_no_node_early(rig, seconds, back, worker):
    rig.apply(cluster("web", policy("heal", "health", unhealthy_for=300), min_size=2))
    rig.cloud.unhealthy = {sick := rig.nodes()[0].id}
    rig.wait(60)
    jump(rig, seconds, worker, back)
    rig.wait(240, step=60)
    assert sick in rig.cloud.machines
    rig.wait(240, step=60)
    assert sick not in rig.cloud.machines


@pytest.mark.parametrize("seconds", [DAY, -DAY])
def test_jump_neither_ends_nor_prolongs_a_pause(rig, seconds):
    rig.apply(cluster()).run(Pause("web", seconds=300))
    rig.settle()
    excursion(rig, seconds)
    rig.wait(280)
    assert rig.scale().code == "paused"
    rig.wait(20)
    assert rig.scale().code == "ok"


@pytest.mark.parametrize("seconds", [DAY, -DAY])
def test_create_that_runs_across_a_jump_counts(rig, seconds):
    message = rig.apply(cluster()).send()
    creates = rig.worker.until_started("create")
    excursion(rig, seconds)
    rig.worker.jobs += creates
    rig.settle()
    assert (rig.action(message).code, rig.cloud.count("create"), rig.violations()) == ("ok", 1, [])


@pytest.mark.parametrize("commands", [1, 2])
@pytest.mark.parametrize("seconds", [DAY, -DAY])
def test_command_before_any_worker_sees_a_jump_changes_no_wait(rig, seconds, commands):
    grace = policy("victims", "deletion", grace_period=300)
    rig.apply(cluster("web", grace, scaling(cooldown=300))).scale()
    rig.scale("scale_in")
    rig.jump(seconds)
    for _ in range(commands):
        rig.context.edit("web", lambda ctx: ctx.note(Event.UNDRAIN, "changes nothing"))
    rig.wait(280, step=20)
    assert (len(rig.cloud.machines), rig.scale().code) == (1, "cooldown")
    rig.wait(60, step=20)
    assert (len(rig.cloud.machines), rig.scale().code) == (0, "ok")


@pytest.mark.parametrize("seconds", [DAY, -DAY])
def test_cancel_before_any_worker_sees_a_jump_leaves_nothing_waiting(rig, seconds):
    message = rig.apply(cluster()).send()
    creates = rig.worker.until_started("create")
    rig.jump(seconds)
    rig.run(CancelAction(rig.action(message).id))
    rig.worker.jobs += creates
    rig.wait(600, step=20)
    assert (rig.cloud.machines, rig.nodes()) == ({}, [])


@pytest.mark.parametrize("other", ["never", "before", "between", "after"])
@pytest.mark.parametrize("jumps", [(DAY, DAY), (DAY, -600), (-DAY, 2 * DAY)])
def test_a_jump_that_shows_while_another_is_reported_counts_once(rig, jumps, other):
    rig.apply(cluster())
    ours, theirs = Worker(rig).store, Worker(rig).store
    for store in ours, theirs:
        store.clusters.due()
    rig.jump(jumps[0])
    ours.redis.sync_clock()
    rig.jump(jumps[1])
    for moment in "before", "between", "after":
        if moment == other:
            theirs.redis.sync_clock()
            theirs.clusters.due()
        ours.clusters.due()
    shift = int(rig.redis.hget(ours.redis.key("clock"), "shift"))
    assert shift / 1000 == pytest.approx(sum(jumps), abs=1)


@pytest.mark.parametrize("jumps", [(DAY, -DAY), (-600, -DAY)])
def test_a_jump_back_counts_after_a_worker_has_reported_the_one_before_and_died(rig, jumps):
    rig.apply(cluster())
    ours, theirs = Worker(rig).store, Worker(rig).store
    for store in ours, theirs:
        store.clusters.due()
    rig.jump(jumps[0])
    for store in ours, theirs:
        store.redis.sync_clock()
    theirs.clusters.due()
    rig.jump(jumps[1])
    for _ in range(3):
        ours.clusters.due()
    shift = int(rig.redis.hget(ours.redis.key("clock"), "shift"))
    assert shift / 1000 == pytest.approx(sum(jumps), abs=1)


@pytest.mark.parametrize("jumps", [(-DAY,), (DAY, -DAY), (-DAY, -DAY)])
def test_a_jump_back_shortens_no_busy_time_however_far_it_has_been_reported(rig, jumps):
    rig.apply(cluster()).scale()
    (node,) = rig.nodes()
    workers = Worker(rig).store, Worker(rig).store
    orders = (each for n in range(4) for each in itertools.product((0, 1), repeat=n))
    for order in orders:
        for store in workers * 2:
            store.clusters.due()
        for seconds in jumps[:-1]:
            rig.jump(seconds)
            workers[0].redis.sync_clock()
        rig.jump(jumps[-1])
        for number in order:
            workers[number].clusters.due()
        assert rig.report(node, "busy", seconds=400) == 200
        for store in workers * 2:
            store.clusters.due()
        report = rig.store.clusters.read("web").reports.by_node[node.id]
        assert report.until - rig.store.now() == pytest.approx(400, abs=10), order


@pytest.mark.parametrize("quiet", [0, 45, 900])
@pytest.mark.parametrize("unseen", [0, 20])
@pytest.mark.parametrize("seconds", [-30, -600, -DAY])
def test_a_jump_back_shortens_no_busy_time_however_old_the_last_commit(rig, seconds, unseen, quiet):
    rig.apply(cluster()).scale()
    (node,) = rig.nodes()
    rig.skip(quiet)
    rig.jump(seconds)
    rig.skip(unseen)
    assert rig.report(node, "busy", seconds=400) == 200
    rig.wait(390, step=10)
    assert rig.scale("scale_in").code == "busy"
    rig.wait(20, step=10)
    assert rig.scale("scale_in").change == -1


@pytest.mark.parametrize("seconds", [-30, -DAY])
def test_a_worker_that_cannot_measure_a_jump_back_shortens_no_busy_time(rig, monkeypatch, seconds):
    rig.apply(cluster()).scale()
    (node,) = rig.nodes()
    old = Worker(rig).store
    old.clusters.due()
    rig.jump(seconds)
    monkeypatch.setattr("autoscaler.store.clusters.monotonic_clock_id", lambda: "rebooted")
    new = Worker(rig).store
    new.clusters.due()
    assert rig.report(node, "busy", seconds=400) == 200
    for store in (old, new) * 2:
        store.clusters.due()
    report = rig.store.clusters.read("web").reports.by_node[node.id]
    assert report.until - rig.store.now() == pytest.approx(400, abs=10)


@pytest.mark.parametrize("seconds", [5, -5])
def test_a_jump_revives_no_busy_time_from_an_old_jump_that_nobody_saw(rig, seconds):
    rig.apply(cluster()).scale()
    rig.jump(-60)
    assert rig.report(rig.nodes()[0], "busy", seconds=3600) == 200
    rig.jump(60)
    rig.wait(7 * DAY, step=DAY)
    rig.jump(seconds)
    rig.wait(10, step=5)
    assert rig.scale("scale_in").change == -1


def test_a_clock_that_keeps_jumping_extends_a_busy_time_once(rig):
    rig.apply(cluster()).scale()
    assert rig.report(rig.nodes()[0], "busy", seconds=1200) == 200
    for _ in range(7):
        rig.wait(300, step=100)
        excursion(rig, 600)
    assert rig.scale("scale_in").change == -1


@pytest.mark.parametrize("then", [600, -5])
def test_a_busy_time_from_between_two_unreported_jumps_holds_after_a_recent_commit(rig, then):
    rig.apply(cluster()).scale()
    rig.jump(-600)
    assert rig.report(rig.nodes()[0], "busy", seconds=400) == 200
    rig.jump(then)
    rig.wait(380, step=20)
    assert rig.scale("scale_in").code == "busy"


@pytest.mark.parametrize("seconds", [DAY, -DAY])
def test_a_jump_while_a_busy_node_has_vanished_leaves_it_its_time(rig, seconds):
    rig.apply(cluster()).scale()
    (node,) = rig.nodes()
    assert rig.report(node, "busy", seconds=4 * 3600) == 200
    rig.cloud.hidden.add(node.id)
    rig.wait(600, step=60)
    assert not rig.nodes()
    rig.jump(seconds)
    rig.wait(10, step=5)
    rig.cloud.hidden.clear()
    rig.wait(3 * 3600, step=600)
    assert rig.scale("scale_in").code == "busy"
    rig.wait(2 * 3600, step=600)
    assert rig.scale("scale_in").change == -1


def test_a_damaged_report_does_not_keep_a_jump_from_being_reported(rig):
    rig.apply(cluster()).scale()
    key = rig.store.redis.key
    rig.redis.hset(key("reports", "web"), mapping={"a": "{", "b": "7", "c": '{"work":"busy"}'})
    store = Worker(rig).store
    store.clusters.due()
    rig.jump(-DAY)
    for _ in range(2):
        store.clusters.due()
    assert int(rig.redis.hget(key("clock"), "shift")) / 1000 == pytest.approx(-DAY, abs=1)


def test_a_backup_that_no_worker_has_corrected_for_a_jump_back_is_corrected_later(rig, tmp_path):
    rig.apply(cluster("web", tracking("total"), max_size=20)).measure(120)
    rig.run(Pause("web", seconds=100))
    rig.jump(-DAY)
    rig.backup(tmp_path / "backup")
    rig.flush()
    rig.restore(tmp_path / "backup")
    rig.take_over()
    rig.wait(120, step=20)
    assert (rig.measure(240), rig.conditions()) == (4, {})


@pytest.mark.parametrize("corrected", [True, False])
def test_restoring_an_uncorrected_backup_keeps_the_length_of_a_pause(rig, tmp_path, corrected):
    rig.apply(cluster()).scale()
    if not corrected:
        rig.run(Pause("web", seconds=300))
    rig.jump(-DAY)
    rig.backup(tmp_path / "backup")
    if corrected:
        rig.wait(10, step=5)
        rig.run(Pause("web", seconds=300))
    rig.restore(tmp_path / "backup", overwrite=True)
    rig.take_over()
    rig.wait(200, step=50)
    assert rig.scale().code == "paused"
    rig.wait(150, step=50)
    assert rig.scale().code == "ok"


@pytest.mark.parametrize("name", ["web", "newer"])
@pytest.mark.parametrize("corrected", [True, False])
@pytest.mark.parametrize("age", [0, 2 * DAY])
def test_restoring_a_backup_from_before_a_jump_back_keeps_the_length_of_a_pause(
    rig, tmp_path, age, corrected, name
):
    rig.apply(cluster()).backup(tmp_path / "backup")
    rig.skip(age)
    rig.apply(cluster(), cluster("newer")).scale(cluster=name)
    rig.run(Pause(name, seconds=300))
    rig.jump(-DAY)
    if corrected:
        rig.wait(10, step=5)
    rig.restore(tmp_path / "backup", overwrite=True)
    rig.wait(250, step=50)
    assert rig.scale("scale_in", cluster=name).code == "paused"
    rig.wait(150, step=50)
    assert rig.scale("scale_in", cluster=name).code == "ok"
