"""One run of each policy on real servers. They share a deployment, with a cluster each."""

import json
import secrets
from datetime import UTC, datetime

import pytest

from tests.helpers.deployment import Deployment
from tests.helpers.endpoint import SECRET, Endpoint
from tests.helpers.fleets import cluster, policy, scaling
from tests.helpers.servers import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.both_transports]


@pytest.fixture(scope="module")
def endpoint(transport):
    """Each transport gets a new one, which has heard nothing yet."""
    with Endpoint() as server:
        yield server


@pytest.fixture(scope="module")
def live(tmp_path_factory, redis_server, broker, endpoint):
    folder, namespace = tmp_path_factory.mktemp("live"), f"live{secrets.token_hex(4)}"
    sections = {"hook:lb": {"url": endpoint.url}}
    deployment = Deployment(
        folder, redis_server, broker, namespace, sections, reconcile_interval=0.5
    )
    try:
        yield deployment.apply().up()
        assert "Traceback" not in deployment.logs()
        assert SECRET not in deployment.logs()
    finally:
        deployment.close()


def start(live, name, *policies, driver="noop", **fields):
    live.apply(cluster(name, *policies, driver=driver, **fields))
    settle(live, name, fields.get("min_size", 0))


def settle(live, name, size):
    wait_for(lambda: [node.status for node in live.nodes(name)] == ["active"] * size)


def test_step(live):
    steps = [{"from": 70, "to": 85}, {"from": 85, "number": 3}]
    start(live, "step", policy("burst", "step", event="scale_out", steps=steps))
    actions = [live.scale(cluster="step", value=value) for value in (60, 70, 90)]
    assert [action.change for action in actions] == [0, 1, 3]
    assert "90 is in the step from 85" in live.cli("explain", actions[-1].id).stdout


def test_pushed_total_goes_from_zero_and_back(live):
    start(live, "jobs", policy("q", "target_tracking", metric="queue", target=100, kind="total"))
    for value, size in [(250, 3), (0, 0)]:
        wait_for(lambda: all(action.finished_at for action in live.history("jobs")))
        live.send("measure", "jobs", metric="queue", value=value)
        settle(live, "jobs", size)
    assert any("250 / 100 asks for 3 nodes" in each.reason for each in live.history("jobs"))


def test_schedule(live):
    opens = int(live.store.now()) + 2
    cron = datetime.fromtimestamp(opens, UTC).strftime("%S %M %H * * *")
    window = policy("day", "schedule", cron=cron, duration=3600, min_size=2)
    live.apply(cluster("office", window, driver="noop"))
    settle(live, "office", 2)
    assert min(node.created_at for node in live.nodes("office")) >= opens
    assert live.scale("scale_in", "office").code == "below_min"


def test_deletion(live):
    start(live, "aging", policy("victims", "deletion", criteria="YOUNGEST_FIRST", grace_period=0.5))
    live.scale(cluster="aging")
    (oldest,) = live.nodes("aging")
    live.scale(cluster="aging", count=2)
    action = live.scale("scale_in", "aging", count=2)
    assert [node.id for node in live.nodes("aging")] == [oldest.id]
    assert action.finished_at >= action.received_at + 0.5


def test_hook_by_url_is_tried_until_it_succeeds(live, endpoint):
    start(live, "hooked", policy("lb", "hook", hook="lb"), driver="lab")
    endpoint.reply = 503, b""
    message = live.send(cluster="hooked")
    wait_for(lambda: "answered 503" in getattr(live.action(message, "hooked"), "reason", ""))
    endpoint.reply = 200, b""
    assert live.outcome(message, "hooked").code == "ok"
    (node,) = live.nodes("hooked")
    assert live.scale("scale_in", "hooked").code == "ok"
    told = [json.loads(request.body) for request in endpoint.requests]
    events = [each["event"] for each in told]
    assert events == ["after_create"] * max(len(told) - 2, 2) + ["before_delete", "after_delete"]
    assert {(each["id"], each["address"]) for each in told} == {(node.id, f"{node.name}.lab")}


def test_health(live):
    # The lab's health goes by host, so each node gets a host to itself.
    heal, large = policy("heal", "health", unhealthy_for=0.4), {"resources": {"vcpus": 33}}
    start(live, "ill", heal, driver="lab", profile=large, min_size=2)
    sick, well = live.nodes("ill")
    with live.lab.ruling("list", "unhealthy", on=sick.host[0], cluster="ill"):
        wait_for(lambda: sick.id not in {node.id for node in live.nodes("ill")})
    settle(live, "ill", 2)
    machines = {machine["id"] for machine in live.lab.machines(cluster="ill")}
    assert (sick.id in machines, well.id in machines, len(machines)) == (False, True, 2)


def test_hold(live):
    start(live, "held", scaling(cooldown=900), hold=["scale_out"])
    live.scale(cluster="held")
    message = live.send(cluster="held", alarm="cpu-high")
    wait_for(lambda: getattr(live.action(message, "held"), "code", None) == "held")
    live.redis.pexpire(live.store.cooldown_key("held", "grow"), 100)
    assert (live.outcome(message, "held").code, len(live.nodes("held"))) == ("ok", 2)
