"""What a node's reports do to scale-ins, roll-outs and the loss of Redis."""

import pytest

from autoscaler.operations.actions import CancelAction
from autoscaler.operations.clusters import Pause, Resume
from autoscaler.operations.hosts import DrainHost
from tests.helpers.fleets import cluster, host, policy, scaling
from tests.helpers.jobs import boot, in_phase, pool, tell, waiting, work
from tests.helpers.scenarios import imaged, images

WITH_TOKEN = {"options": {"user_data": "${autoscaler.node_token}"}}


def grown(rig, count, spec=None, **parts):
    rig.apply(spec or cluster(), **parts).scale(count=count)
    return rig.nodes()


def stored(rig, pattern):
    return rig.redis.keys(rig.store.redis.key(pattern))


def test_scale_in_takes_idle_nodes_and_then_ends_busy(rig):
    first, second, third = grown(rig, 3)
    assert [tell(rig, node, "busy") for node in (first, third)] == [200, 200]
    assert rig.scale("scale_in", count=2).change == -1
    assert set(rig.cloud.machines) == {first.id, third.id}
    for request in {"force": True}, {"nodes": [first.name], "force": True}:
        action = rig.scale("scale_in", **request)
        assert (action.status, action.code) == ("rejected", "busy")
    assert rig.scale("resize", size=0).code == "busy"
    assert work(rig) == {first.id: "busy", third.id: "busy"}
    assert rig.report(second, "busy") == 401
    tell(rig, first, "idle")
    assert rig.scale("resize", size=0).change == -1
    assert (set(rig.cloud.machines), rig.violations()) == ({third.id}, [])


def test_job_that_begins_between_the_choice_and_its_commit_keeps_its_node(rig, monkeypatch):
    (node,) = grown(rig, 1)
    commit, answers = rig.worker.store.clusters.commit, []

    def racing(commits):
        if not answers and any(not each.record.nodes.size for each in commits):
            answers.append(rig.report(node, "busy"))
        return commit(commits)

    monkeypatch.setattr(rig.worker.store.clusters, "commit", racing)
    assert (rig.scale("scale_in").code, answers) == ("busy", [200])
    assert (rig.cloud.count("delete"), rig.violations()) == (0, [])


def test_node_that_has_been_chosen_gets_no_job(rig):
    (node,) = grown(rig, 1, cluster("web", policy("grace", "deletion", grace_period=30)))
    rig.scale("scale_in")
    assert (rig.report(node, "busy"), rig.report(node, "idle")) == (409, 200)
    rig.wait(30)
    assert (rig.report(node, "idle"), stored(rig, "report*")) == (401, [])


def test_report_changes_no_revision(rig):
    (node,) = grown(rig, 1)
    before = rig.store.clusters.read("web").revision
    assert [rig.report(node, each) for each in ("idle", "busy", "busy")] == [200] * 3
    assert rig.store.clusters.read("web").revision == before


def test_busy_time_is_renewed_and_expires(rig):
    (node,) = grown(rig, 1)
    for _ in range(3):
        assert tell(rig, node, "busy", seconds=60) == 200
        rig.wait(50)
        assert rig.scale("scale_in").code == "busy"
    rig.wait(10)
    assert work(rig) == {node.id: None}
    assert rig.scale("scale_in").change == -1


@pytest.mark.parametrize("seconds", [7200, -7200])
def test_jump_of_the_clock_neither_ends_nor_extends_a_busy_time(rig, seconds):
    (node,) = grown(rig, 1)
    tell(rig, node, "busy", seconds=60)
    rig.jump(seconds)
    rig.wait(50, step=10)
    assert rig.scale("scale_in").code == "busy"
    rig.wait(20, step=10)
    assert rig.scale("scale_in").change == -1


def test_node_has_time_to_renew_after_every_service_was_down(rig, monkeypatch):
    (node,) = grown(rig, 1)
    tell(rig, node, "busy")
    rig.skip(7200)
    monkeypatch.setattr("autoscaler.store.clusters.monotonic_clock_id", lambda: "rebooted")
    rig.take_over()
    assert rig.scale("scale_in").code == "busy"
    rig.wait(300)
    assert rig.scale("scale_in").change == -1


def test_reports_that_arrive_late_do_not_touch_the_next_job(rig):
    (node,) = grown(rig, 1)
    assert [rig.report(node, each, job="a") for each in ("busy", "idle", "busy")] == [200, 200, 409]
    assert work(rig) == {node.id: "idle"}
    assert (rig.report(node, "busy", job="b"), rig.report(node, "idle", job="a")) == (200, 200)
    assert work(rig) == {node.id: "busy"}


def test_done_node_goes_whatever_the_cooldown_the_grace_and_the_minimum(rig):
    hooks, grace = policy("lb", "hook", hook="lb"), policy("grace", "deletion", grace_period=30)
    spec = cluster("web", scaling("shrink", "scale_in", cooldown=600), hooks, grace, min_size=1)
    (node,) = rig.apply(spec).nodes()
    rig.redis.set(rig.store.cooldown_key("web", "shrink"), "then")
    assert tell(rig, node, "done") == 200
    assert node.id not in rig.cloud.machines
    assert {("before_delete", node.id), ("after_delete", node.id)} <= set(rig.balancer.told)
    assert (rig.size(), rig.violations()) == (1, [])


def test_done_node_waits_for_protection_and_a_pause_and_takes_no_job(rig):
    (node,) = grown(rig, 1)
    rig.set_protection(node.id)
    assert [tell(rig, node, each) for each in ("done", "idle", "busy")] == [200, 200, 409]
    rig.run(Pause("web"))
    rig.set_protection(node.id, False)
    rig.wait(60)
    assert rig.size() == 1
    rig.run(Resume("web"))
    rig.settle()
    assert (rig.cloud.machines, rig.violations()) == ({}, [])


def test_roll_out_goes_on_while_a_job_outlasts_the_action_timeout(rig):
    busy, *_ = sorted(grown(rig, 3, imaged("old")), key=lambda node: node.created_at)
    tell(rig, busy, "busy")
    message = rig.apply(imaged("new")).send("replace", outdated=True)
    rig.settle()
    assert [node.id for node in in_phase(rig, "finishing")] == [busy.id]
    assert images(rig).count("new") == 3
    for _ in range(3):
        rig.wait(3000)
        assert tell(rig, busy, "busy") == 200
    assert rig.action(message).reason == f"waiting for the job on {busy.name} to end"
    assert (rig.report(busy, "idle"), rig.report(busy, "busy")) == (200, 409)
    rig.wait(1)
    assert (rig.action(message).status, rig.action(message).replaced) == ("succeeded", 3)
    assert (images(rig), rig.violations()) == (["new"] * 3, [])


def test_roll_out_waits_for_the_room_that_a_job_holds(rig):
    hosts = [host("h1", vcpus=6)]
    nodes = grown(rig, 2, imaged("old"), hosts=hosts)
    for node in nodes:
        tell(rig, node, "busy")
    message = rig.apply(imaged("new"), hosts=hosts).send("replace", outdated=True)
    rig.wait(120, step=60)
    assert (rig.action(message).code, len(rig.cloud.machines)) == ("waiting", 3)
    for node in nodes:
        tell(rig, node, "idle")
    assert rig.action(message).status == "succeeded"
    assert (images(rig), rig.violations()) == (["new"] * 2, [])


def test_delete_first_waits_for_the_job_too(rig):
    (node,) = grown(rig, 1, imaged("old"))
    tell(rig, node, "busy", seconds=5000)
    message = rig.apply(imaged("new")).send("replace", outdated=True, delete_first=True)
    rig.settle()
    rig.wait(4000, step=2000)
    assert list(rig.cloud.machines) == [node.id]
    rig.wait(1000)
    assert (rig.action(message).status, images(rig)) == ("succeeded", ["new"])


def test_node_whose_successor_is_on_its_way_takes_no_job_after_its_present_one(rig):
    (node,) = grown(rig, 1)
    tell(rig, node, "busy")
    rig.run(DrainHost(node.host[0]))
    creates = rig.worker.until_started("create")
    assert [rig.report(node, each) for each in ("busy", "idle", "busy")] == [200, 200, 409]
    rig.wait(0.02)
    rig.worker.jobs += creates
    rig.settle()
    assert (rig.history()[0].status, rig.history()[0].replaced) == ("succeeded", 1)
    assert (rig.size(), rig.violations(), stored(rig, "replaced:*")) == (1, [], [])


@pytest.mark.parametrize("end", ["cancel", "failure"])
def test_node_that_took_a_job_during_its_create_keeps_it(rig, end):
    message = rig.apply(cluster()).send()
    creates = rig.worker.until_started("create")
    (node,) = rig.nodes()
    assert rig.report(node, "busy") == 200
    if end == "cancel":
        rig.run(CancelAction(rig.action(message).id))
    else:
        rig.cloud.broken["create"] = {node.host[0]}
    rig.worker.jobs += creates
    rig.wait(600, step=60)
    assert node.id in rig.cloud.machines
    tell(rig, node, "idle")
    assert node.id not in rig.cloud.machines


def test_finishing_node_whose_machine_is_gone_holds_up_nothing(rig):
    (node,) = grown(rig, 1)
    tell(rig, node, "busy")
    message = rig.send("replace", nodes=[node.id])
    rig.settle()
    del rig.cloud.machines[node.id]
    rig.wait(180, step=60)
    assert (rig.action(message).status, rig.violations()) == ("succeeded", [])


def test_after_redis_is_emptied_a_node_waits_and_is_then_presumed_busy(rig):
    spec = cluster(profile=WITH_TOKEN)
    quiet, talking = grown(rig, 2, spec)
    rig.flush()
    assert rig.report(talking, "busy") == 503
    rig.apply(spec, settle=False)
    assert rig.report(talking, "busy") == 503
    rig.settle()
    assert rig.scale("scale_in").code == "busy"
    assert tell(rig, talking, "idle") == 200
    assert rig.scale("resize", size=0).change == -1
    assert work(rig) == {quiet.id: "busy"}
    rig.wait(3600)
    assert rig.scale("scale_in").change == -1


def test_node_of_a_cluster_that_takes_no_jobs_is_not_presumed_busy(rig):
    grown(rig, 1)
    rig.flush()
    assert rig.apply(cluster()).scale("scale_in").change == -1


def test_restore_presumes_jobs_and_deletes_no_node_that_was_finishing_one(rig, tmp_path):
    old, other = grown(rig, 2, cluster(profile=WITH_TOKEN))
    tell(rig, old, "busy")
    rig.scale("replace", nodes=[old.id])
    rig.backup(tmp_path / "backup")
    rig.flush()
    rig.restore(tmp_path / "backup")
    rig.wait(120, step=60)
    assert rig.scale("resize", size=0).code == "busy"
    assert {old.id, other.id} < set(rig.cloud.machines)


@pytest.mark.parametrize("emptied", [True, False])
def test_max_jobs_holds_from_a_restore_until_the_first_step(rig, tmp_path, emptied):
    waiting(rig.apply(cluster("web", pool(max_jobs=2))), 1)
    (node,) = boot(rig)
    rig.backup(tmp_path / "backup")
    if emptied:
        rig.flush()
    rig.restore(tmp_path / "backup", overwrite=not emptied)
    answers = [rig.report(node, each) for each in ("busy", "idle") * 2]
    assert (answers, rig.report(node, "busy")) == ([200] * 4, 409)


@pytest.mark.parametrize("stepped", [True, False])
def test_job_that_ends_after_a_restore_counts_towards_max_jobs(rig, tmp_path, stepped):
    waiting(rig.apply(cluster("web", pool(max_jobs=1))), 1)
    (node,) = boot(rig)
    tell(rig, node, "busy", job="a")
    rig.backup(tmp_path / "backup")
    rig.restore(tmp_path / "backup", overwrite=True)
    if stepped:
        rig.settle()
    assert (rig.report(node, "idle", job="a"), rig.report(node, "busy", job="b")) == (200, 409)
    rig.wait(1)
    assert (node.id in rig.cloud.machines, rig.violations()) == (False, [])


@pytest.mark.parametrize("damage", ["-1", "inf", "many"])
def test_damaged_max_jobs_stops_no_backup_and_is_stored_anew(rig, tmp_path, damage):
    waiting(rig.apply(cluster("web", pool(max_jobs=2))), 1)
    rig.store.redis.call("HSET", rig.store.redis.key("cluster", "web"), "max_jobs", damage)
    rig.backup(tmp_path / "backup")
    rig.restore(tmp_path / "backup", overwrite=True)
    rig.wait(120, step=60)
    assert rig.store.clusters.read("web").reports.max_jobs == 2
