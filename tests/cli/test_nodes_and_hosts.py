"""Adopting, protecting, draining and rolling out, through the commands."""

import json
import secrets
import subprocess
from collections import Counter
from functools import partial

import pytest

from autoscaler.model.hosts import ForeignUse
from autoscaler.model.nodes import Listed
from tests.helpers.cli import aimed, refusal, rows, run
from tests.helpers.deployment import Deployment
from tests.helpers.fleets import cluster, host, policy
from tests.helpers.invariants import violations
from tests.helpers.nova import OPTIONS, Nova
from tests.helpers.servers import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.both_transports, pytest.mark.also_through_api]


@pytest.fixture(scope="module")
def nova(tmp_path_factory, transport):
    """Each transport gets a new one, as their tests use the same names."""
    with Nova(tmp_path_factory.mktemp("nova")) as server:
        yield server


@pytest.fixture(scope="module")
def live(tmp_path_factory, redis_server, broker, nova, transport):
    """Each test has its own clusters and hosts on it."""
    folder, sections = tmp_path_factory.mktemp("living"), {"driver:nova": nova.section()}
    site = Deployment(
        folder, redis_server, broker, f"live{secrets.token_hex(4)}", sections, lease_ttl=2
    )
    try:
        yield aimed(site.apply().up(), transport)
    finally:
        site.close()


def add(site, name, *policies, kind=None, image="old", vcpus=64, **fields):
    kind = kind or name
    profile = {"hypervisor": kind, "options": {"image": image}}
    hosts = [host(f"{kind}-{n}", vcpus, hypervisor=kind) for n in (1, 2)]
    site.apply(cluster(name, *policies, profile=profile, **fields), hosts=hosts)


def grow(site, name, size):
    run(site, "resize", name, size, "--wait")
    return [row["name"] for row in rows(site, "nodes", name)]


def fewest(ledger):
    """How far each cluster's count of running machines ever was below where it began."""
    now, least = Counter(), Counter()
    for entry in ledger:
        name, call = entry["cluster"], (entry["verb"], entry["event"])
        now[name] += (call == ("create", "end") and entry["acted"]) - (call == ("delete", "start"))
        least[name] = min(least[name], now[name])
    return -least


def test_senlin_servers_are_adopted_scaled_and_let_go(live, nova):
    old = [nova.add_server(f"node-{n}", metadata={"cluster_id": "abc"}) for n in range(30)]
    other = nova.add_server("node-0", metadata={"cluster_id": "other"})
    profile = {"options": OPTIONS}
    live.apply(cluster(driver="nova", profile=profile, min_size=30, max_size=40, paused=True))
    assert "--match" in refusal(live, "adopt", "web")
    assert "give an id" in refusal(live, "adopt", "web", "node-0")
    assert "no machine" in refusal(live, "adopt", "web", "--match", "cluster_id=")
    adopting = "adopt", "web", "--match", "cluster_id=abc"
    assert "Would adopt 30" in run(live, *adopting, "--dry-run").stdout
    assert not any(server.tags for server in old)

    run(live, *adopting)
    assert {(row["name"], row["host"]) for row in rows(live, "nodes", "web")} == {
        (server.name, server.host) for server in old
    }
    run(live, "resume", "web")
    assert (nova.creates, nova.deletes, other.tags) == (0, 0, [])
    assert rows(live, "scale-out", "web", "--wait")["size_after"] == 31
    assert rows(live, "scale-in", "web", "--wait")["size_after"] == 30

    assert "pause" in refusal(live, "forget", "web", "--all")
    run(live, "pause", "web")
    assert run(live, "forget", "web", "--all").stderr == ""
    assert (nova.creates, nova.deletes, nova.running()) == (1, 1, [*old, other])
    assert all((server.metadata, server.tags) == ({"cluster_id": "abc"}, []) for server in old)
    assert [row["nodes"] for row in rows(live, "hosts") if row["name"][0] == "h"] == [0] * 4


def test_a_failing_driver_leaves_a_true_record(deploy):
    site = deploy().apply(cluster())
    for name in "abc":
        site.lab.put({"id": name, "name": name, "host": "h1"})
    with site.lab.ruling("mark", "fail", id="b"):
        assert "b was not adopted" in run(site, "adopt", "web", *"abc", status=1).stderr
    assert {node.id for node in site.nodes()} == {"a", "c"}
    run(site, "adopt", "web", *"abc")

    with site.lab.ruling("mark", "lack"):
        assert "only Redis" in run(site, "protect", "web", "a").stderr
    with site.lab.ruling("mark", "fail"):
        assert "unchanged" in refusal(site, "unprotect", "web", "a", status=1)
    assert [row["name"] for row in rows(site, "nodes") if row["protected"]] == ["a"]

    assert "no node" in refusal(site, "forget", "web", "a", "nobody")
    site.lab.rule("unmark", "hold", id="a")
    site.lab.rule("unmark", "lack", id="b")
    warnings = run(site, "forget", "web", "a", "b", "--timeout", 1).stderr
    assert (warnings.count("may keep its mark"), len(site.nodes())) == (2, 1)
    run(site, "adopt", "web", "a", "b")
    assert len(site.nodes()) == 3


def test_drain_empties_a_host_of_three_clusters_without_a_dip(live):
    names = "one", "two", "three"
    for name in names:
        add(live, name, kind="rack")
        grow(live, name, 2)
    (kept,) = (row["name"] for row in rows(live, "nodes", "two", "--host", "rack-1"))
    run(live, "protect", "two", kept)
    start = len(live.lab.ledger())

    foreseen = rows(live, "drain", "rack-1", "--dry-run", status=1)
    assert [each["host"] for a in foreseen["actions"] for each in a["hosts"]] == ["rack-2"] * 2
    assert not any(row["drained"] for row in rows(live, "hosts"))
    done = run(live, "drain", "rack-1", "--wait", status=1)
    assert f"{kept} of two is protected, and left on rack-1" in done.stdout
    assert [row["name"] for row in rows(live, "nodes", "--host", "rack-1")] == [kept]

    run(live, "unprotect", "two", kept)
    assert "disabled and empty" in run(live, "drain", "rack-1", "--wait").stdout
    assert not fewest(live.lab.ledger()[start:])
    assert [live.hosts_of(name) for name in names] == [["rack-2"] * 2] * 3
    add(live, "one", kind="rack")
    assert [row["name"] for row in rows(live, "hosts") if row["drained"]] == ["rack-1"]
    run(live, "undrain", "rack-1")
    grow(live, "one", 3)
    assert "rack-1" in live.hosts_of("one")


def test_a_drain_names_the_machines_that_are_not_ours_and_fails(deploy):
    site = deploy().apply(hosts=[host("h1", 8), host("h2")])
    mail = ForeignUse("lab", (("mail", {"vcpus": 6}),), counted=True)
    site.store.foreign.write("lab", {("h1", "h1"): mail}, ())
    assert "vcpus 6/8" in run(site, "hosts").stdout
    for options in ["--dry-run"], [], ["--wait"]:
        printed = run(site, "drain", "h1", *options, status=1).stdout
        assert "mail is no node of ours" in printed
        assert "and empty" not in printed
    assert rows(site, "drain", "h1", status=1)["foreign"] == rows(site, "hosts")[0]["foreign"]
    run(site, "drain", "h2", "--wait")


def test_drain_needs_one_host_of_the_fleet(deploy):
    site = deploy().apply(hosts=[host("ironic", nodename=name) for name in "ab"])
    assert "no host" in refusal(site, "drain", "h1")
    assert "ironic/a, ironic/b" in refusal(site, "drain", "ironic")
    run(site, "drain", "ironic", "--all", "--wait")
    run(site, "undrain", "ironic/a")
    assert [row["drained"] for row in rows(site, "hosts")] == [False, True]


def test_roll_out_outlives_two_workers_and_serves_an_alarm(live):
    # Room for one batch, so the dry run must count on what each batch frees.
    add(live, "roll", vcpus=14, max_size=11)
    old = grow(live, "roll", 10)
    add(live, "roll", vcpus=14, max_size=11, image="bad")
    rolling = "replace", "roll", "--outdated", "--batch", "2"
    foreseen = rows(live, *rolling, "--dry-run")
    assert len(foreseen["hosts"]) == 10
    assert {each["name"] for each in foreseen["victims"]} == set(old)
    with live.lab.ruling("create", "fail", cluster="roll"):
        failed = rows(live, *rolling, "--wait", status=1)
    assert (failed["replaced"], "refuses to create" in failed["reason"]) == (0, True)
    wait_for(lambda: [row["name"] for row in rows(live, "nodes", "roll")] == old)

    add(live, "roll", vcpus=14, max_size=11, image="new")
    words = [*live.command, *rolling, "--wait", "--json"]

    def kill_the_worker_in(verb):
        wait_for(lambda: len(live.lab.ledger(verb=verb, does=["hold"])) >= 2)
        (worker,) = live.alive("worker")
        worker.kill()
        worker.wait()
        live.lab.lift(verb)

    live.lab.rule("create", "hold", cluster="roll")
    live.lab.rule("delete", "hold", cluster="roll")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as cli:
        try:
            kill_the_worker_in("create")
            alarm = live.send("scale_out", "roll")
            live.start("worker")
            kill_the_worker_in("delete")
            live.start("worker")
            output, progress = cli.communicate(timeout=60)
        finally:
            cli.kill()
    action = json.loads(output)
    assert (cli.returncode, action["replaced"], "[####----" in progress) == (0, 10, True)
    served = live.outcome(alarm, "roll").summary()
    assert (served["code"], served["finished_at"] < action["finished_at"]) == ("ok", True)
    assert [m["options"]["image"] for m in live.lab.machines(cluster="roll")] == ["new"] * 11
    assert not any(row["outdated"] for row in rows(live, "nodes", "roll"))
    assert violations(live.store, live.published, live.lab.machines()) == []


def test_a_named_node_leaves_and_an_action_is_cancelled(live):
    add(live, "pick")
    first, second = grow(live, "pick", 2)
    assert "either" in refusal(live, "replace", "pick")
    (victim,) = rows(live, "scale-in", "pick", "--node", first, "--dry-run")["victims"]
    run(live, "scale-in", "pick", "--node", victim["id"], "--wait")
    with live.lab.ruling("create", "hold", cluster="pick"):
        message = rows(live, "replace", "pick", "--node", second)["message_id"]
        wait_for(lambda: len(live.nodes("pick")) == 2)
        assert "failed (cancelled)" in run(live, "cancel", message).stdout
    wait_for(lambda: [node.name for node in live.nodes("pick")] == [second])
    assert "finished" in refusal(live, "cancel", message, status=1)


def test_values_and_measurements_reach_the_policies(live):
    step = policy("step", "step", event="scale_out", steps=[{"from": 70, "number": 2}])
    add(live, "load", step, policy("track", "target_tracking", metric="cpu", target=50))
    assert "finite" in refusal(live, "measure", "load", "cpu", "nan")
    action = rows(live, "scale-out", "load", "--value", 80, "--alarm", "hot", "--wait")
    assert (action["size_after"], action["alarm"]) == (2, "hot")
    assert rows(live, "measure", "load", "cpu", 75, "--dry-run")["size_after"] == 3
    assert not live.store.clusters.read("load").state.measurements
    run(live, "measure", "load", "cpu", 75)
    wait_for(lambda: len(live.hosts_of("load")) == 3)


def test_status_follows_a_pause_with_no_worker_to_end_it(deploy):
    site = deploy().apply(cluster())
    run(site, "pause", "web", "--only", "scale-in", "--for", 600)
    assert rows(site, "status")[0]["paused"]
    run(site, "scale-out", "web", "--dry-run")
    assert rows(site, "scale-in", "web", "--dry-run", status=1)["code"] == "paused"
    run(site, "pause", "web", "--for", 1)
    wait_for(lambda: not rows(site, "status")[0]["paused"])


def test_protection_survives_an_emptied_redis(live, transport):
    add(live, "keep")
    *_, newest = grow(live, "keep", 2)
    run(live, "protect", "keep", newest)
    live.redis.delete(*live.redis.keys(f"{live.namespace}:*"))
    assert refusal(live, "export", status=1)
    add(aimed(live, transport), "keep")
    assert rows(live, "scale-in", "keep", "--count", 2, "--wait")["count"] == 1
    assert [(row["name"], row["protected"]) for row in rows(live, "nodes")] == [(newest, True)]
    assert rows(live, "scale-in", "keep", "--wait", status=1)["code"] == "protected"


def test_a_listing_under_way_undoes_neither_forget_nor_unprotect(rig, monkeypatch):
    rig.apply(cluster()).scale(count=2)
    gone, freed = rig.nodes()
    rig.set_protection(freed.id)
    rig.skip(60)
    (listing,) = rig.worker.until_started("list")
    with monkeypatch.context() as patch:
        patch.setattr("tests.helpers.rig.Listed", partial(Listed, protected=True))
        listing()
    del rig.cloud.machines[gone.id]
    rig.drop_node(gone.id, unmarked=True)
    rig.set_protection(freed.id, False)
    rig.settle()
    assert [(node.id, node.protected) for node in rig.nodes()] == [(freed.id, False)]
