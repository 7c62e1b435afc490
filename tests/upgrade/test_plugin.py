"""A plug-in that was written for the release does the same there and on the new code."""

import json
import re
import time

import pytest

from tests.helpers.servers import wait_for
from tests.upgrade.endpoint import LOAD
from tests.upgrade.scenario import HOSTS, custom_cluster, seen_by_plugin
from tests.upgrade.site import HOUR
from tests.upgrade.versions import HERE


@pytest.fixture(params=["release", "new"])
def site(request, make_site):
    return make_site(request.getfixturevalue(request.param))


def test_the_plugin_uses_all_that_the_release_documents(release_source):
    page = (release_source / "docs/plugins.md").read_text()
    tables = page[page.index("## Policies") : page.index("## Drivers")]
    rows = [line for line in tables.splitlines() if line.startswith("| `")]
    # The first column has the hooks, effects and members. Rows of the view name further fields.
    first = "".join(row.split("|")[1] for row in rows)
    inner = "".join(re.findall(r"(?:with|has) ((?:`\w+`(?:, | and )?)+)", "".join(rows)))
    names = set(re.findall(r"`([\w.]+)", first + inner)) - {"View"}
    assert {"review", "WakeAt", "listed_at", "health_since", "force", "reads"} <= names
    used = set(re.findall(r"self\.demand|\w+", (HERE / "plugin/acme_upgrade.py").read_text()))
    assert names - used == set()


def test_it_reviews_a_fleet(site):
    report = site.rows("validate", site.write_fleet(custom_cluster(), hosts=HOSTS))
    assert any("custom has 10 of 1000" in warning for warning in report["warnings"])

    no_hook, no_tag = custom_cluster(), custom_cluster()
    no_hook["policies"][0]["properties"]["hook"] = "absent"
    no_tag["profile"]["hints"]["tag"] = [""]
    for spec, error in [
        (custom_cluster(cooldown=-1), "cooldown: must not be negative"),
        (no_hook, "[hook:absent]"),
        (no_tag, "tag: must not be empty"),
    ]:
        done = site.cli("validate", site.write_fleet(spec, hosts=HOSTS))
        assert (done.status, error in done.stderr) == (2, True), done


def test_its_policy_filter_and_driver_run(site):
    began, key = time.time(), site.key("cooldown", "custom", "all")
    site.run("apply", site.write_fleet(custom_cluster(), hosts=HOSTS))
    site.up()

    # The moved minimum makes a node, on the one host that the zone and the filter leave.
    wait_for(lambda: site.redis.exists(key))
    (first,) = site.rows("nodes")
    assert (first["host"], first["address"]) == ("h3", f"{first['name']}.acme")
    site.run("protect", "custom", first["id"])
    site.send("custom", "measure", metric="wanted")
    wait_for(lambda: any("nobody knows" in row["reason"] for row in site.rows("history", "custom")))
    wait_for(lambda: seen_by_plugin(site)["nodes"][0]["health_since"])
    _check_view(seen_by_plugin(site, count=2, value=7.5), first, began)
    forced = seen_by_plugin(site, force=True)
    assert (forced["cooldown_left"], forced["alarm"]["force"]) == (0, True)
    site.run("unprotect", "custom", first["id"])

    assert site.scale("custom", "scale_out", policy="all")["code"] == "cooldown"
    site.run("apply", site.write_fleet(custom_cluster(cooldown=2 * HOUR), hosts=HOSTS))
    assert HOUR < site.redis.ttl(key) <= 2 * HOUR

    site.send("custom", "measure", metric="wanted", value=2)
    wait_for(lambda: site.statuses("custom") == ["active"] * 2)
    (second,) = [node for node in site.rows("nodes") if node["id"] != first["id"]]
    assert site.scale("custom", "resize", size=3)["code"] == "ok"
    # Three times as many is cut to the moved maximum.
    assert site.scale("custom", "scale_out", force=True)["size_after"] == 6

    # The oldest is spared, so the next one goes.
    shrunk = site.scale("custom", "scale_in", force=True)
    assert (shrunk["code"], shrunk["size_after"]) == ("ok", 5)
    assert site.endpoint.events(id=second["id"]) == [
        "after_create",
        "before_delete",
        "after_delete",
    ]
    reasons = {verdict["reason"] for verdict in site.rows("explain", shrunk["id"])["verdicts"]}
    assert {"only az2 is near", "connections must end", "the size has changed"} <= reasons

    machines = [json.loads(path.read_text()) for path in site.files.iterdir()]
    assert {each["id"] for each in machines} == {node["id"] for node in site.rows("nodes")}
    made = [(each["host"], each["resources"], each["origin"]) for each in machines]
    assert made == [("h3", {"vcpus": 2}, [str(site.version.path)])] * 5


def _check_view(seen, node, began):
    def recent(moment):
        return began - 1 < moment < time.time() + 1

    (shown,) = seen.pop("nodes")
    load, wanted = map(seen.pop("measurements").pop, ["load", "wanted"])
    times = seen.pop("now"), seen.pop("listed_at"), load["time"], wanted["time"]
    assert all(map(recent, [*times, shown.pop("created_at"), shown.pop("health_since")]))
    assert (load["value"], wanted["value"]) == (LOAD, None)
    assert all([load["id"], wanted["id"], wanted["problem"]])
    assert HOUR / 2 < seen.pop("cooldown_left") <= HOUR
    assert shown == {
        "id": node["id"],
        "name": node["name"],
        "status": "active",
        "host": ["h3", "h3"],
        "protected": True,
        "healthy": True,
    }
    assert seen == {
        "size": 1,
        "cluster": {"name": "custom", "min_size": 0, "max_size": 10, "project_id": "default"},
        "bounds": {"low": 1, "high": 6},
        "memory": {"change": ["resize", 0, 1]},
        "alarm": {
            "action": "scale_out",
            "count": 2,
            "size": None,
            "value": 7.5,
            "name": "describe",
            "metric": None,
            "force": False,
        },
    }
