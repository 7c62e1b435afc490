"""`doctor`: each finding appears with its cause, and not without it."""

import re
import threading
from pathlib import Path

import pytest

from autoscaler.cli.main import main
from autoscaler.engine import conditions
from autoscaler.model.placement import Allocation, Claim
from autoscaler.operations import doctor
from autoscaler.operations.clusters import Resume
from autoscaler.operations.doctor.findings import as_finding
from autoscaler.operations.doctor.node_keys import KeyUse
from autoscaler.operations.hosts import DrainHost
from autoscaler.operations.revisions import RollBack
from autoscaler.store import consistency
from autoscaler.store.encoding import encode_allocation, usage_field
from tests.helpers.cli import rows, run
from tests.helpers.deployment import NO_BROKER
from tests.helpers.fleets import cluster, host, scaling
from tests.helpers.ports import LOOPBACK, free_port
from tests.helpers.scenarios import imaged, rolling
from tests.helpers.servers import RedisServer, wait_for

DOCS = Path(__file__).parents[2] / "docs"


def staffed(deployment):
    deployment.config.chmod(0o600)
    for kind in "worker", "filter-worker":
        deployment.store.announce(kind, "pretended", 600)
    return deployment


def found(deployment, status=1):
    return {row["check"]: row["problem"] for row in rows(deployment, "doctor", status=status)}


def rewrite(deployment, old, new):
    deployment.config.write_text(deployment.config.read_text().replace(old, new))


def troubles(rig):
    """The findings on clusters and hosts, which need no broker."""
    problems = (
        *doctor.cluster.check(rig.context, "web", KeyUse(rig.settings.api)),
        *doctor.fleet.check(rig.context),
    )
    return {finding.check: finding.problem for finding in map(as_finding, problems)}


def test_every_condition_has_a_whole_entry_in_the_runbook():
    runbook = (DOCS / "how-to/runbook.md").read_text()
    entries = re.findall(r"(?ms)^## `(\w+)`\n\n\*\*(\w+)\.\*\*(.*?)(?=^## )", runbook)
    assert [(code, severity.lower()) for code, severity, _ in entries] == [
        (code, severity) for code, (severity, _) in conditions.CODES.items()
    ]
    for code, _, text in entries:
        assert "```sh\nautoscaler " in text, code
        assert "**It ends**" in text, code
    for name, words in re.findall(r"(?m)^autoscaler (\S+)([^#\n]*)", runbook):
        options = {each for option in main.commands[name].params for each in option.opts}
        assert set(re.findall(r"--[\w-]+", words)) <= options


def test_a_worker_that_has_not_read_the_new_transport_url_is_found(deploy):
    deploy(rabbit=NO_BROKER).apply(cluster()).up()
    edited = deploy()
    wait_for(lambda: '"transport"' in edited.cli("doctor", "--json").stdout)
    assert "without the broker" in found(edited)["transport"]


def test_from_nothing_to_healthy(deploy):
    web = deploy()
    web.config.chmod(0o644)
    assert list(found(web)) == ["no_fleet", "worker", "filter_worker", "permissions"]
    assert "systemctl start autoscaler-worker@1" in run(web, "doctor", status=1).stdout
    web.config.chmod(0o640)
    web.apply(cluster("web", scaling())).send()
    assert "1 message" in found(web)["backlog"]
    assert web.up().scale().change == 1
    assert run(web, "doctor").stdout == "All is well.\n"
    web.publish(b"rubbish")
    web.scale()
    assert list(found(web)) == ["dead_letters"]


def test_one_server_being_down_hides_nothing_of_the_other(deploy, redis_server, rabbit_server):
    web, nowhere = deploy().apply(cluster()), f"{LOOPBACK}:{free_port()}"
    web.config.chmod(0o600)
    web.send()
    good = web.config.read_text()
    rewrite(web, f"{LOOPBACK}:{redis_server.port}", nowhere)
    assert list(found(web)) == ["redis", "backlog"]
    rewrite(web, f"{LOOPBACK}:{rabbit_server.port}", nowhere)
    assert list(found(web)) == ["redis", "broker"]
    web.config.write_text(good.replace(f"{LOOPBACK}:{rabbit_server.port}", nowhere))
    assert list(found(web)) == ["broker", "worker", "filter_worker"]


def test_the_settings_of_redis(deploy, tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        web = staffed(deploy(redis=server).apply(cluster()))
        web.redis.config_set("appendfsync", "everysec")
        assert list(found(web, status=0)) == ["appendfsync"]
        web.redis.config_set("appendonly", "no")
        web.redis.config_set("maxmemory-policy", "volatile-lru")
        assert list(found(web)) == ["appendonly", "eviction"]
        web.redis.config_set("maxmemory-policy", "noeviction")
        web.redis.config_set("maxmemory", 100_000)
        rewrite(web, "[redis]", "[redis]\nwait_for_replicas = 1")
        assert list(found(web)) == ["writes", "replicas", "appendonly", "memory"]

        web.redis.config_set("maxmemory", 0)
        rewrite(web, "wait_for_replicas = 1", "")
        web.redis.execute_command("ACL SETUSER default -config")
        assert list(found(web)) == ["appendonly", "unchecked"]
        web.redis.execute_command("ACL SETUSER default -info")
        assert list(found(web, status=0)) == ["unchecked"]


def test_what_is_stored_and_cannot_be_used_here(deploy):
    web = staffed(deploy().apply(cluster("web", scaling()), cluster("db")))
    key = web.store.redis.key
    rewrite(web, web.lab.command, "/no/such/program")
    assert "/no/such/program" in found(web)["driver"]
    rewrite(web, "[driver:lab]\ntype = exec", "[driver:lab]\ntype = absent")
    assert "installed" in found(web)["driver"]
    web.config.write_text(web.config.read_text().partition("[driver:lab]")[0])
    spec = web.redis.hget(key("clusters"), "web")
    web.redis.hset(key("clusters"), "web", spec.replace('"scaling"', '"exotic"'))
    web.redis.hset(key("cluster", "db"), "state", "{")
    web.redis.zadd(key("due"), {"web": 1})
    findings = found(web)
    assert list(findings) == ["stalled", "driver", "policy", "unreadable"]
    assert "[driver:lab]" in findings["driver"]
    for schema, check in ("3", "schema"), ("unfinished-restore-1", "restore"):
        web.redis.set(key("schema"), schema)
        assert list(found(web)) == [check]


def test_a_failing_driver(rig):
    rig.apply(cluster()).scale()
    assert troubles(rig) == {}
    for hosts in rig.cloud.broken.values():
        hosts.add("*")
    rig.scale("scale_in")
    rig.scale()
    assert troubles(rig).keys() == {"backoff", "leftovers", "deletes"}
    rig.wait(80, step=4)
    assert troubles(rig).keys() == {"leftovers", "deletes", "listing"}
    for hosts in rig.cloud.broken.values():
        hosts.clear()
    rig.wait(120, step=60)
    assert troubles(rig) == {}


def test_a_cluster_below_its_minimum_is_one_finding_which_is_unsafe_once_a_try_has_failed(rig):
    def bounds():
        found = map(as_finding, doctor.cluster.check(rig.context, "web", KeyUse(rig.settings.api)))
        return [(each.severity, each.condition) for each in found if "min" in str(each)]

    rig.apply(cluster(min_size=1, paused=True), hosts=[])
    assert (troubles(rig).keys(), bounds()) == ({"bounds"}, [("warning", None)])
    rig.run(Resume("web"))
    rig.settle()
    assert troubles(rig).keys() == {"bounds", "no_capacity"}
    assert bounds() == [("unsafe", "below_min")]


def test_a_condition_under_two_checks_is_printed_once(deploy):
    web = deploy(reconcile_interval=0.5, max_attempts=1).apply(cluster()).up()
    web.config.chmod(0o600)
    web.scale()
    web.lab.rule("delete", "fail")
    web.lab.rule("create", "half")
    web.scale("scale_in")
    web.scale()
    wait_for(lambda: found(web, status=0).keys() >= {"leftovers", "deletes"})
    text = run(web, "doctor").stdout
    assert text.count("cannot be deleted") == 1
    assert "warning (leftovers, deletes, deletes_failing): web: " in text


def test_surplus_misplaced_and_waiting(rig):
    rig.apply(cluster(max_size=1), hosts=[host("h1", vcpus=2)]).scale()
    rig.cloud.put("stranger", "h1")
    rig.wait(60)
    rig.send()
    assert troubles(rig).keys() == {"bounds", "misplaced"}
    rig.skip(301)
    assert "1 alarm undecided" in troubles(rig)["queued"]


def test_a_drained_host_is_named_until_it_is_empty(rig):
    rig.apply(cluster(), hosts=[host("h1", vcpus=4)]).scale()
    rig.run(DrainHost("h1"))
    rig.settle()
    assert troubles(rig)["drained"] == "h1 is drained, and still has 1 node"
    rig.apply(cluster(), hosts=[host("h1", vcpus=4), host("h2", vcpus=4)])
    rig.run(DrainHost("h1"))
    rig.settle()
    assert [node.host[0] for node in rig.nodes()] == ["h2"]
    assert "drained" not in troubles(rig)


@pytest.mark.parametrize("damage", ["usage", "no usage", "leak", "lost", "rubbish"])
def test_claims_that_do_not_add_up_are_mended(rig, damage):
    rig.apply(cluster(), hosts=[host("h1", vcpus=4)]).scale()
    usage, claims = rig.store.redis.key("usage"), rig.store.redis.key("claims", "web")
    (node,) = rig.nodes()
    command = {
        "usage": ("HINCRBY", usage, usage_field(node.host, "vcpus"), 2),
        "no usage": ("DEL", usage),
        "leak": (
            "HSET",
            claims,
            "ghost",
            encode_allocation(Allocation(Claim("h1", "h1", {"vcpus": 2}))),
        ),
        "lost": ("HDEL", claims, node.id),
        "rubbish": ("HSET", claims, node.id, "rubbish"),
    }
    rig.redis.execute_command(*command[damage])
    # A filter worker that has loaded the wrong usage must hear of the right one.
    rig.worker.placing.cache._cursor = None
    rig.worker.placing.refresh()
    assert "claims" in troubles(rig)
    assert consistency.repair(rig.store) > 0
    assert (troubles(rig), rig.violations()) == ({}, [])
    assert rig.scale(count=2).change == 1


def test_the_command_mends(deploy):
    web = staffed(deploy().apply(cluster()))
    web.redis.hset(web.store.redis.key("usage"), usage_field(("h2", "h2"), "vcpus"), 8)
    assert "h2" in found(web)["claims"]
    assert run(web, "doctor", "--mend").stdout == "All is well.\n"


def test_busy_clusters_raise_no_false_alarm_and_hide_no_true_one(rig):
    rig.apply(cluster(), cluster("db"))
    rig.scale()
    leak = ("h1", "h1"), "disks"
    rig.redis.hset(rig.store.redis.key("usage"), usage_field(*leak), 3)
    sizes = [(name, size) for size in (5, 0) * 10 for name in ("web", "db")]
    thread = threading.Thread(
        target=lambda: [rig.scale("resize", name, size=size) for name, size in sizes]
    )
    thread.start()
    readings = []
    while thread.is_alive():
        readings.append(consistency.drift(rig.store))
    assert readings
    assert [each for each in readings if each != ({}, {leak: (3, 0)})] == []


def test_a_rolled_back_cluster_is_checked_for_the_secrets_of_the_revision_that_it_keeps_to(rig):
    rig.apply(imaged("${autoscaler.secret.join}", rolling()))
    rig.apply(imaged("v2", rolling()))
    rig.run(RollBack("web"))
    findings = troubles(rig)
    assert "it keeps to revision 1" in findings["rolled_back"]
    # The rig's configuration has the secret's file, and no section for it.
    assert findings["secret"] == "web: the configuration has no [secret:join]"


def test_a_driver_placed_cluster_with_a_quota_is_said_to_need_a_filter_worker(deploy):
    placed = {"profile": {"placement": "driver"}}
    clusters = cluster("free", **placed), cluster("bound", project_id="lab", **placed)
    projects = [{"name": "lab", "quota": {"nodes": 2}}]
    site = deploy(rabbit=NO_BROKER).apply(*clusters, cluster(project_id="lab"), projects=projects)
    assert found(site)["filter_worker"].endswith("to check the quota: bound")
    assert "filter_worker" not in found(staffed(site), status=None)
