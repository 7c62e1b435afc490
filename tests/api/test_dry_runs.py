"""A request that asks for a dry run, however it is spelt, gets one or is refused. It never acts."""

import json

import pytest

from autoscaler.operations.dead_letters import ListAlarms
from autoscaler.operations.fleet import ExportFleet
from autoscaler.operations.hosts import ListHosts
from tests.helpers.deployment import TOKEN
from tests.helpers.teams import SHOP, Client, audited, client_of, shared, shop

C = f"/v1/clusters/{SHOP}"
NAMES = "dry_run", "dry-run", "DRY_RUN", "Dry-Run", "dryRun", "dryrun"
# Each is a query, and members for the body.
SPELLINGS = [
    *((f"{name}=true", "") for name in NAMES),
    *(("", f'"{name}": true') for name in NAMES),
    *((f"dry_run{value}", "") for value in ("", "=", "=1", "=True", "=yes", "=maybe")),
    *(("", f'"dry_run": {value}') for value in ("1", '"true"', '"on"', "[true]")),
    ("dry_run=true&dry_run=false", ""),
    ("dry_run=true&dry-run=false", ""),
    ("dry_run=true", '"dry_run": false'),
    ("dry_run=true", '"dry_run": null'),
    ("dry_run=false", '"dry_run": true'),
    ("", '"dry_run": true, "dry-run": true'),
    ("", '"dry_run": true, "dry_run": false'),
    ("", '"dry_run": true, "reason": "a", "Reason": "a"'),
]


@pytest.fixture(scope="module")
def api(tmp_path_factory, quick_redis):
    with shared(tmp_path_factory.mktemp("dry"), quick_redis) as api:
        api.site.scale("resize", SHOP, size=1)
        api.site.lab.put({"id": "old", "name": "old", "host": "h1"})
        yield api


@pytest.mark.parametrize(
    ("path", "options", "previews"),
    [
        (f"{C}/scale-out", {}, True),
        (f"{C}/scale-in", {}, True),
        (f"{C}/resize", {"size": 3}, True),
        (f"{C}/replace", {"outdated": True}, True),
        (f"{C}/measure", {"metric": "cpu", "value": 1}, True),
        (f"{C}/adopt", {"machines": ["old"]}, True),
        ("/v1/hosts/h1/drain", {}, True),
        ("/v1/fleet", {"clusters": [shop(max_size=7)]}, True),
        ("/v1/alarms", {"cluster": SHOP, "action": "scale_out"}, False),
        (f"{C}/pause", {}, False),
        (f"{C}/forget", {"all": True}, False),
        ("/v1/tokens", {"name": "new", "role": "admin"}, False),
    ],
)
def test_it_never_acts(api, path, options, previews):
    def state():
        return [api.site.run(each) for each in (ListAlarms(), ListHosts(), ExportFleet())]

    admin, before = client_of(api, "admin"), state()
    method = "PUT" if path == "/v1/fleet" else "POST"
    senders = [(admin, ""), (client_of(api, "sender"), ""), (Client(api.address, TOKEN), "")]
    senders.append((Client(api.address), "&" + api.signed(SHOP).partition("?")[2]))
    with audited(api.site) as entries:
        for query, members in SPELLINGS:
            body = "{" + ", ".join(filter(None, [json.dumps(options)[1:-1], members])) + "}"
            for client, signature in senders:
                reply = client.ask(method, f"{path}?{query}{signature}", body)
                expected = (200, 400) if previews and client is admin else (400, 401, 403)
                assert reply.status in expected, (client.name, query, body)
        plain = admin.ask(method, f"{path}?dry_run=true", options)
    assert plain.status == (200 if previews else 400)
    assert {each["result"] for each in entries} <= {"refused"}
    assert state() == before


def test_a_dry_run_that_is_switched_off_acts(api):
    for client in client_of(api, "sender"), Client(api.address, TOKEN):
        for query, body in ("?dry_run=false", None), ("", {"dry_run": False}):
            assert client.follow(client.post(f"{C}/scale-out{query}", body))["count"] == 1
