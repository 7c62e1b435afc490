"""What must hold once new workers run on the data that `scenario` made the release store."""

import json
from collections import Counter

from tests.helpers.fleets import cluster
from tests.helpers.servers import wait_for
from tests.upgrade import views
from tests.upgrade.scenario import SIZES, UNDER_WAY, seen_by_plugin
from tests.upgrade.site import HOUR

# The `count` and the `replaced` with which each action must end.
_OUTCOMES = {
    ("web", UNDER_WAY): (1, 0),
    ("inbox", UNDER_WAY): (2, 0),
    ("placing", UNDER_WAY): (1, 0),
    ("creating", UNDER_WAY): (2, 0),
    ("creating", "behind"): (1, 0),
    ("joining", UNDER_WAY): (1, 0),
    ("leaving", UNDER_WAY): (1, 0),
    ("grace", UNDER_WAY): (1, 0),
    ("deleting", UNDER_WAY): (1, 0),
    ("rolling", UNDER_WAY): (0, 3),
    ("draining", UNDER_WAY): (0, 1),
}


def check_records_are_kept(site, stored):
    """Checks what no action under way can change."""
    old, new = stored.views, views.read(site)
    ended = {id_ for id_, row in old["history"].items() if row["finished_at"]}
    kept = {
        "fleet": old["fleet"],
        "dead_letters": old["dead_letters"],
        "cooldowns": old["cooldowns"],
        "history": {id_: old["history"][id_] for id_ in ended},
        "explain": {id_: row for id_, row in old["explain"].items() if id_ in ended},
        "status": {name: {"paused": row["paused"]} for name, row in old["status"].items()},
        "hosts": {name: {"drained": row["drained"]} for name, row in old["hosts"].items()},
        "nodes": {id_: old["nodes"][id_] for id_ in stored.node_ids("web", "active")},
    }
    assert views.changes(kept, new) == {}
    assert HOUR / 2 < site.redis.ttl(site.key("cooldown", "web", "grow")) <= HOUR


def check_actions_finish(site, stored):
    # A listing must delete this machine again, for it has a tombstone.
    site.lab.put(stored.deleted)
    assert site.action("web", UNDER_WAY)["code"] == "held"
    assert site.redis.delete(site.key("cooldown", "web", "grow"))

    for (name, message_id), (count, replaced) in _OUTCOMES.items():
        row = site.outcome(name, message_id)
        assert (row["code"], row["count"], row["replaced"]) == ("ok", count, replaced), row
        assert row["id"] in stored.views["history"]
    wanted = Counter({(name, "active"): size for name, (_, size) in SIZES.items()})
    wanted["long-grace", "deleting"] = 1
    wait_for(lambda: not site.lab.machines(id=stored.deleted["id"]))
    wait_for(lambda: Counter((n["cluster"], n["status"]) for n in site.rows("nodes")) == wanted)
    assert site.action("long-grace", UNDER_WAY)["status"] == "pending"
    assert site.redis.exists(site.key("cooldown", "web", "grow"))

    nodes = {node["id"]: node for node in site.rows("nodes")}
    _check_machines(site, stored, nodes)
    _check_hooks(site, stored)
    for row in site.rows("hosts"):
        here = [node for node in nodes.values() if node["host"] == row["name"]]
        assert (row["nodes"], row["used"].get("vcpus", 0)) == (len(here), 2 * len(here)), row
    findings = {row["check"] for row in json.loads(site.cli("doctor", "--json").stdout)}
    assert findings & {"claims", "unreadable", "schema", "policy", "stalled"} == set()


def _check_machines(site, stored, nodes):
    """Each node is the machine that the release began, and no other machine was made or lost."""
    machines = {each["id"]: each["host"] for each in site.lab.machines()}
    assert machines.pop(stored.forgotten["id"])
    assert machines == {id_: n["host"] for id_, n in nodes.items() if n["cluster"] != "custom"}
    for id_, old in stored.views["nodes"].items():
        if old["status"] == "creating" or (old["cluster"] == "rolling" and not old["outdated"]):
            assert nodes[id_]["status"] == "active"
            assert old["host"] in (None, nodes[id_]["host"])
    assert [node for node in nodes.values() if node["outdated"] or node["host"] == "x1"] == []
    made = {call["id"] for call in site.lab.ledger(verb="create")}
    assert made <= nodes.keys()
    assert not made & {i for i, n in stored.views["nodes"].items() if n["status"] != "creating"}
    options = stored.protected["options"]
    assert [each["options"] for each in site.lab.machines(cluster="web")] == [options] * 4


def _check_hooks(site, stored):
    """A hook that was cut short is called again, and one that had succeeded is not."""
    events = {name: site.endpoint.events(cluster=name) for name in ("joining", "leaving", "grace")}
    assert events == {
        "joining": ["after_create"],
        "leaving": ["before_delete", "after_delete"],
        "grace": ["after_delete"],
    }
    (id_,) = stored.node_ids("joining", "creating")
    assert site.endpoint.events(id=id_, address=stored.views["nodes"][id_]["address"])


def check_rules_still_hold(site, stored):
    assert site.scale("paused", "scale_out")["code"] == "paused"
    assert site.scale("failing", "scale_out")["code"] == "backoff"
    assert site.scale("web", "scale_in", nodes=[stored.protected["id"]])["code"] == "protected"
    assert seen_by_plugin(site)["memory"] == {"change": ["resize", 0, 1]}

    first = site.action("web", "remembered")
    assert site.rows("scale-out", "web", "--id", "remembered")["duplicate_of"] == first["id"]
    site.send("web", "scale_out", id="remembered", force=True)
    wait_for(lambda: site.rows("alarms")[0]["fate"] == "duplicate")

    # New nodes would be spread over x1 too, if that were not drained.
    assert site.scale("draining", "scale_out", count=2)["code"] == "ok"
    added = [n for n in site.rows("nodes", "draining") if n["id"] not in stored.views["nodes"]]
    assert [node["host"] for node in added] == ["x2", "x2"]

    site.run("apply", site.write_fleet(cluster("later"), hosts=[]))
    (letter,) = [id_ for id_, row in stored.views["dead_letters"].items() if "later" in row["body"]]
    site.run("dead-letters", letter, "--replay")
    assert site.outcome("later", "too-early")["code"] == "ok"
