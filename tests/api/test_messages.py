"""What travels with a message that a token sends: its project, its actor and its id."""

import json

import pytest

from autoscaler.operations.dead_letters import ListAlarms, ListDeadLetters, ReplayDeadLetters
from tests.helpers.deployment import TOKEN
from tests.helpers.servers import wait_for
from tests.helpers.teams import (
    HOSTS,
    RESEARCH,
    SHOP,
    Client,
    at_rest,
    audited,
    client_of,
    research,
    shared,
    shop,
)

pytestmark = pytest.mark.both_transports

OUT = f"/v1/clusters/{SHOP}/scale-out"


@pytest.fixture(scope="module")
def api(tmp_path_factory, quick_redis, broker):
    with shared(tmp_path_factory.mktemp("messages"), quick_redis, broker) as api:
        rule = {"name": "busy", "action": "scale_out"}
        theirs = research(alarms=[rule, rule | {"name": "theirs"}])
        api.site.apply(shop(alarms=[rule]), theirs, hosts=HOSTS)
        yield api


def fates(client, count):
    """Waits until a sender has so many rows in the list of alarms, and returns them in order."""
    wait_for(lambda: len(client.get("/v1/alarms")) >= count)
    return [(row["cluster"], row["fate"]) for row in client.get("/v1/alarms")][::-1]


def test_rules_labels_dead_letters_and_replay_keep_to_the_project(api):
    site, sender = api.site, client_of(api, "sender", "shop")
    before = site.history(RESEARCH)
    labels = {"alertname": "x", "cluster": RESEARCH, "action": "scale_out"}
    bodies = [
        {"alarm": "busy"},
        {"alarm": "theirs"},
        {"cluster": RESEARCH, "action": "scale_out", "project": "research"},
        {"alerts": [{"status": "firing", "labels": labels}]},
        {"cluster": "absent", "action": "scale_out"},
    ]
    for number, body in enumerate(bodies, 1):
        assert sender.post("/v1/alarms", body).status == 202
        (own, _), *others = fates(sender, number)
    dead = [(RESEARCH, "dead_letter")] * 2 + [("absent", "dead_letter")]
    assert (own, others) == (SHOP, [(None, "unrouted"), *dead])
    assert client_of(api, "viewer", "research").get("/v1/alarms") == []
    assert {row["actor"] for row in site.run(ListDeadLetters())} == {sender.name}
    assert all("it will come back" in row["note"] for row in site.run(ReplayDeadLetters()))
    assert fates(sender, 8)[5:] == dead
    assert site.history(RESEARCH) == before

    site.apply(shop(name="absent"), hosts=HOSTS)
    site.run(ReplayDeadLetters())
    action = sender.get(f"/v1/actions/{fates(sender, 11)[-1][1]}?wait=30")
    assert (action["cluster"], action["actor"]) == ("absent", sender.name)
    anyone = client_of(api, "sender")
    anyone.post("/v1/alarms", {"alarm": "busy"})
    assert {name for name, _ in fates(anyone, 2)} == {SHOP, RESEARCH}


def test_a_sender_gives_no_order_in_any_form(api):
    sender, node = client_of(api, "sender", "shop"), "any-node"
    orders = [
        {"action": "resize", "size": 0},
        {"Action ": "CLUSTER_RESIZE", "size": 0},
        {"action": "replace", "outdated": True},
        {"action": "scale_in", "nodes": [node]},
        {"action": "scale_out", "force": True},
    ]
    requests = [("/v1/alarms", {"cluster": SHOP, **each}) for each in orders]
    requests += [("/v1/alarms", {"event_type": "x", "payload": body}) for _, body in requests]
    inward = OUT.replace("-out", "-in")
    requests += [(OUT, {"force": True}), (f"{OUT}?force=true", None), (f"{OUT}?Force=1", None)]
    requests += [(inward, {"nodes": [node]}), (inward, {"node": node})]
    requests += [(f"{inward}?{name}={node}", None) for name in ("nodes", "node", "NODES")]
    for path, body in requests:
        with audited(api.site) as entries:
            assert sender.post(path, body).status == 403, (path, body)
        assert [each["result"] for each in entries] == ["refused"]
    assert sender.get("/v1/alarms") == []


def test_the_actor_comes_from_the_credential_and_never_from_a_body(api):
    operator, lie = client_of(api, "operator", "shop"), {"actor": "somebody-else"}
    own = {"cluster": SHOP, "action": "scale_out", **lie}
    for client, path, body, actor in (
        (operator, "/v1/alarms", own, operator.name),
        (operator, OUT, lie, operator.name),
        (operator, f"/v1/clusters/{SHOP}/resize", {"size": 1, **lie}, operator.name),
        (Client(api.address, TOKEN), "/v1/alarms", own, "sender:autoscaler"),
        (Client(api.address), api.signed(SHOP), lie, "sender:senlin"),
    ):
        assert operator.follow(client.post(path, body))["actor"] == actor
    for command in "pause", "resume":
        assert operator.post(f"/v1/clusters/{SHOP}/{command}", lie).status == 200
    history = operator.get(f"/v1/clusters/{SHOP}/history")
    assert [row["actor"] for row in history[:2]] == [operator.name] * 2
    assert lie["actor"] not in json.dumps(operator.get("/v1/audit"))


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (OUT, None),
        ("/v1/alarms", {"cluster": SHOP, "action": "scale_out"}),
        (f"/v1/clusters/{SHOP}/resize", {"size": 9}),
    ],
)
def test_an_idempotency_key_is_the_id_and_scales_once(api, path, body):
    operator = client_of(api, "operator", "shop")
    key = {"Idempotency-Key": f"{operator.name} a/b?c%"}
    first = operator.post(path, body, key)
    assert (first.body["status"], first.body["message_id"]) == ("queued", key["Idempotency-Key"])
    action = operator.follow(first)
    assert action["status"] == "succeeded"
    assert operator.follow(operator.post(path, body, key))["id"] == action["id"]
    wait_for(lambda: api.site.run(ListAlarms())[0]["fate"] == "duplicate")
    assert operator.post(path, body, {"Idempotency-Key": "x" * 256}).status == 400


def test_a_wait_ends_with_the_action_or_with_its_time(api):
    at_rest(api.site)
    sender = client_of(api, "sender", "shop")
    with api.site.lab.ruling("create", "hold"):
        location = sender.post(OUT).headers["Location"]
        wait_for(lambda: sender.ask("GET", location).status == 200)
        assert sender.get(f"{location}?wait=0.2")["status"] == "pending"
    assert sender.get(f"{location}?wait=1e9")["status"] == "succeeded"
    assert sender.ask("GET", "/v1/actions/absent?wait=0.1").status == 404
    assert sender.ask("GET", f"{location}?wait=soon").status == 400


def test_the_link_header_leads_through_a_listing_and_keeps_its_filter(api):
    operator, first = client_of(api, "operator", "shop"), f"/v1/alarms?cluster={SHOP}"
    for _ in range(3):
        operator.follow(operator.post(OUT))
    whole, paged, path = operator.get(first), [], f"{first}&limit=2"
    while path:
        reply = operator.ask("GET", path)
        paged += reply.body
        path = reply.headers.get("Link", "").partition(">")[0][1:]
        operator.follow(operator.post(OUT))
    assert paged == whole
    assert operator.ask("GET", f"{first}&cursor=x").status == 400


def test_a_whole_message_with_force_is_taken_at_its_clusters_address(api):
    operator = client_of(api, "operator", "shop")
    body = {"cluster": SHOP, "action": "scale_out", "state": "firing", "force": True}
    assert operator.follow(operator.post(OUT, body))["message"]["force"] is True
    assert operator.post(OUT, body | {"action": "scale_in"}).status == 400


@pytest.mark.parametrize(("role", "status"), [("sender", 403), ("operator", 400)])
def test_a_resize_is_not_taken_for_a_scale_out(api, role, status):
    assert client_of(api, role, "shop").post(OUT, {"action": "resize", "size": 2}).status == status
