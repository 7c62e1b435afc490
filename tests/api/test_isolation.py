"""No answer to a project's token names another project's cluster, even when things go wrong."""

import pytest

from autoscaler.api import openapi
from tests.helpers.description import operations_of
from tests.helpers.fleets import host, scaling
from tests.helpers.servers import wait_for
from tests.helpers.teams import HOSTS, RESEARCH, SHOP, client_of, research, shared, shop

# A listing that goes by prefix shows its machines as the shop's.
NEIGHBOUR = f"{SHOP}-{RESEARCH}"


@pytest.fixture
def api(tmp_path, quick_redis):
    with shared(tmp_path, quick_redis, worker={"reconcile_interval": 0.3}) as api:
        yield api


def test_a_troubled_neighbour_is_named_only_to_a_token_with_no_project(api):
    site, admin, root = api.site, client_of(api, "admin", "shop"), client_of(api, "admin")
    on_xen = {"profile": {"hypervisor": "xen"}}
    site.apply(
        research(scaling(cooldown=3000), name=NEIGHBOUR, **on_xen),
        shop(name="cramped", **on_xen),
        hosts=[*HOSTS, host("small", 2, hypervisor="xen")],
    )
    for name in SHOP, RESEARCH, NEIGHBOUR:
        assert site.scale(cluster=name).change == 1
    crowded_out = admin.follow(admin.post("/v1/clusters/cramped/scale-out"))
    assert crowded_out["code"] == "no_valid_host"
    # One entry of the audit log is about both projects.
    assert root.post("/v1/hosts/h1/drain").status == 200
    assert root.put_fleet(shop(max_size=9), research(max_size=9)).status == 200
    assert admin.post(f"/v1/clusters/{RESEARCH}/pause").status == 404
    site.lab.rule("list", "prefix")
    wait_for(lambda: NEIGHBOUR in str(root.get(f"/v1/clusters/{SHOP}")["conditions"]))
    assert "listing_suspect" in str(admin.get(f"/v1/clusters/{SHOP}")["conditions"])
    site.redis.hset(site.store.redis.key("cluster", RESEARCH), "state", "{")

    routes = [each[4:] for each in operations_of(openapi.description()) if each.startswith("GET")]
    fields = {"cluster": SHOP, "id": crowded_out["id"], "driver": "lab", "file": "absent"}
    paths = [route.format(**fields) for route in routes]
    paths += [path.replace(SHOP, "cramped") for path in paths if SHOP in path]
    paths += [f"/v1/overview/hosts?host={name}" for name in ("h1", "h2", "small")]
    paths += ["/v1/nodes?host=small", "/v1/clusters?limit=1", "/v1/nodes?limit=1"]
    replies = {path: admin.ask("GET", path) for path in paths}
    replies["preview"] = admin.post("/v1/clusters/cramped/resize", {"size": 2, "dry_run": True})
    replies["apply"] = admin.put_fleet(shop(max_size=8), query="?dry_run=true")
    replies["prune"] = admin.put_fleet(query="?prune=true")
    assert [path for path, reply in replies.items() if RESEARCH in reply.text] == []
    assert [path for path, reply in replies.items() if reply.status >= 500] == []
    assert {row["name"]: row["nodes"] for row in admin.get("/v1/hosts")}["small"] == 0
    for path in "/v1/alarms", "/v1/audit", "/v1/targets", "/v1/nodes", "/metrics", "/v1/overview":
        assert SHOP in replies[path].text
        assert RESEARCH in root.ask("GET", path).text
    assert admin.get(f"/v1/audit?cluster={RESEARCH}") == []
    assert admin.get(f"/v1/alarms?cluster={RESEARCH}") == []
    for listing in "clusters", "nodes", "targets":
        assert admin.ask("GET", f"/v1/{listing}?cluster={RESEARCH}").status == 404
