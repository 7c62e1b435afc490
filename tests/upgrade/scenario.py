"""What the release stores before it is killed, and how all of that must end after an upgrade.

Most clusters are named for the stage in which their action is left. That action's message has
the id `under-way`.
"""

import json
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tests.helpers.fleets import cluster, host, policy, scaling
from tests.helpers.servers import wait_for
from tests.upgrade import data, views
from tests.upgrade.site import HOUR
from tests.upgrade.versions import kill_with_children

UNDER_WAY = "under-way"
HOSTS = [
    host("h1", zone="az1", tags=["ssd"], connection="ssh://h1.invalid"),
    host("h2", zone="az2", capabilities={"nic": {"gbps": 2.5}, "flags": []}),
    host("h3", zone="az2", tags=["ssd"], allocation_ratios={"vcpus": 1.15}),
    # Only the cluster `draining` fits on these.
    host("x1", hypervisor="xen"),
    host("x2", hypervisor="xen"),
]
_AGGREGATES = [{"name": "rack", "hosts": ["h1", "h2"], "metadata": {"row": "7"}}]
_HOOK = policy("balance", "hook", hook="balancer", timeout=HOUR)
_TRACKING = {
    "metric": "jobs",
    "target": 10,
    "kind": "total",
    "stabilization": HOUR,
    "max_age": HOUR,
}
# Lua's JSON library would round the number, and turn the list into an object.
_OPTIONS = {"serial": 2**53 + 1, "disks": [], "motd": "grüß"}

# The size that each cluster has at first, and the one that it must have in the end.
SIZES = {
    "web": (4, 3),
    "paused": (1, 1),
    "failing": (0, 0),
    "stuck": (0, 1),
    "custom": (1, 1),
    "tracking": (0, 3),
    "inbox": (0, 2),
    "placing": (0, 1),
    "creating": (0, 3),
    "joining": (0, 1),
    "leaving": (1, 0),
    "grace": (1, 0),
    "long-grace": (1, 0),
    "deleting": (1, 0),
    "rolling": (3, 3),
    "draining": (1, 1),
}
# What the release shows of each action that is under way: its code, and its cluster's nodes.
_STAGES = {
    "web": ("held", ["active"] * 2),
    "inbox": ("queued", []),
    "placing": ("waiting", ["creating"]),
    "creating": ("running", ["creating"] * 2),
    "joining": ("running", ["creating"]),
    "leaving": ("running", ["deleting"]),
    "grace": ("waiting", ["deleting"]),
    "long-grace": ("waiting", ["deleting"]),
    "deleting": ("running", ["deleting"]),
    "rolling": ("running", ["active"] * 4 + ["creating"]),
    "draining": ("running", ["active", "creating"]),
}
# A running worker takes what it has recorded at once. This is one that dies in between.
_RECORD = """
import pathlib, sys
from autoscaler.config.load import load_settings
from autoscaler.engine.intake import record
from autoscaler.model.alarms import Message
from autoscaler.store.store import Store

store = Store(load_settings(pathlib.Path(sys.argv[1])))
record(store, [Message(body.encode()) for body in sys.argv[2:]])
"""


def custom_cluster(**properties):
    """A cluster that uses the plug-in's policy, filter and driver, and fits only on h3."""
    everything = policy("all", "acme_everything", hook="balancer", source="prom", **properties)
    return cluster("custom", everything, driver="files", profile={"hints": {"tag": ["ssd"]}})


def seen_by_plugin(site, **fields):
    action = site.scale("custom", "scale_out", alarm="describe", **fields)
    assert action["code"] == "no_value", action
    return json.loads(site.rows("explain", action["id"])["verdicts"][-1]["reason"])


def write_fleet(site, image):
    special = [
        cluster(
            "web",
            scaling(cooldown=HOUR, cooldown_after="own"),
            hold=["scale_out"],
            alarms=[{"name": "WebIdle", "action": "scale_in"}],
            profile={"options": _OPTIONS},
        ),
        custom_cluster(),
        cluster("tracking", policy("jobs", "target_tracking", **_TRACKING)),
        cluster("joining", _HOOK),
        cluster("leaving", _HOOK),
        cluster("grace", policy("wait", "deletion", grace_period=8), _HOOK),
        cluster("long-grace", policy("wait", "deletion", grace_period=HOUR)),
        cluster("rolling", profile={"options": {"image": image}}),
        cluster("draining", profile={"hypervisor": "xen"}),
    ]
    clusters = {name: cluster(name) for name in SIZES} | {each["name"]: each for each in special}
    return site.write_fleet(*clusters.values(), hosts=HOSTS, aggregates=_AGGREGATES)


@dataclass
class Stored:
    """What the release left in Redis, on its back ends and in a backup, and what it showed."""

    namespace: str
    folder: Path
    dumped: list
    views: dict
    # Machines of the cluster `web`, as the lab had them.
    protected: dict
    forgotten: dict
    deleted: dict

    @property
    def backup(self):
        return self.folder / "backup.json"

    def copy_to(self, site):
        data.load(site.redis, self.dumped)
        for part in ("lab/machines", "files"):
            shutil.copytree(self.folder / part, site.folder / part, dirs_exist_ok=True)
        # Sites share the broker, on which a failed test may have left messages.
        site.purge_queue()

    def node_ids(self, name, *statuses):
        nodes = self.views["nodes"].values()
        return {n["id"] for n in nodes if n["cluster"] == name and n["status"] in statuses}


def record(site):
    """Runs the release until every stage is reached, and kills it."""
    site.run("apply", write_fleet(site, "v1"))
    worker, filter_worker = site.up()
    sized = [name for name, (size, _) in SIZES.items() if size and name != "custom"]
    sent = {name: site.send(name, "resize", size=SIZES[name][0]) for name in sized}
    for name, id_ in sent.items():
        assert site.outcome(name, id_)["code"] == "ok"
    wait_for(lambda: site.statuses("custom") == ["active"])
    site.run("apply", write_fleet(site, "v2"))

    machines = _store_history(site)
    _store_failures(site)
    _store_tracking_memory(site)
    _begin_actions(site)
    kill_with_children(filter_worker)
    site.send("placing", "scale_out", id=UNDER_WAY)
    wait_for(lambda: all(_in_stage(site, name) for name in _STAGES.keys() - {"inbox", "grace"}))
    # It comes last, since its time runs out.
    site.send("grace", "scale_in", id=UNDER_WAY)
    wait_for(lambda: _in_stage(site, "grace"))
    kill_with_children(worker)

    alarm = {"cluster": "inbox", "action": "scale_out", "count": 2, "id": UNDER_WAY}
    measurement = {"cluster": "tracking", "action": "measure", "metric": "jobs", "value": 10}
    site.version.python("-c", _RECORD, site.config, json.dumps(alarm), json.dumps(measurement))
    assert [site.redis.llen(site.key("inbox", name)) for name in ("inbox", "tracking")] == [1, 1]
    assert [name for name in _STAGES if not _in_stage(site, name)] == []
    assert site.redis.get(site.key("schema")) == b"1"
    assert "Traceback" not in site.logs()
    site.run("backup", site.folder / "backup.json")
    return Stored(site.namespace, site.folder, data.dump(site.redis), views.read(site), *machines)


def _in_stage(site, name):
    return (site.action(name, UNDER_WAY).get("code"), site.statuses(name)) == _STAGES[name]


def _store_history(site):
    assert site.scale("web", "scale_out", id="remembered", reason="größer")["code"] == "ok"
    assert site.scale("web", "scale_out")["code"] == "cooldown"
    protected, forgotten, deleted, other, _ = site.lab.machines(cluster="web")
    # With the marks left as they are, only Redis knows of these two orders.
    with site.lab.ruling("mark", "fail"), site.lab.ruling("unmark", "fail"):
        site.run("protect", "web", protected["id"])
        site.run("forget", "web", forgotten["id"])
    assert site.scale("web", "scale_in", nodes=[deleted["id"], other["id"]])["code"] == "ok"
    site.run("pause", "paused", "--reason", "maintenance")
    site.publish({"cluster": "later", "action": "scale_out", "id": "too-early"})
    site.publish(["no alarm"])
    wait_for(lambda: len(site.rows("dead-letters")) == 2)
    return protected, forgotten, deleted


def _store_failures(site):
    site.lab.rule("create", "half", times=1, cluster="stuck")
    site.lab.rule("delete", "fail", cluster="stuck")
    site.lab.rule("create", "fail", cluster="failing")
    assert site.scale("stuck", "scale_out")["code"] == "ok"
    assert site.scale("failing", "scale_out")["code"] == "driver_error"
    wait_for(lambda: any(node["error"] for node in site.rows("nodes", "stuck")))
    wait_for(lambda: site.statuses("failing") == [])
    site.run("pause", "failing", "--only", "scale-in", "--for", HOUR)


def _store_tracking_memory(site):
    """Leaves 5 nodes, of which only the remembered peak keeps 3 when a measurement asks for 1."""
    site.send("tracking", "measure", metric="jobs", value=30)
    wait_for(lambda: site.statuses("tracking") == ["active"] * 3)
    site.send("tracking", "measure", metric="jobs", value=10)
    assert site.scale("tracking", "resize", size=5)["code"] == "ok"


def _begin_actions(site):
    lab, endpoint = site.lab, site.endpoint
    lab.rule("create", "hold", cluster="creating")
    lab.rule("create", "hold", cluster="draining")
    lab.rule("create", "hold", times=1, cluster="rolling")
    lab.rule("delete", "hold", cluster="deleting")
    endpoint.held |= {("joining", "after_create"), ("leaving", "before_delete")}

    site.send("web", "scale_out", id=UNDER_WAY, alarm="WebBusy")
    site.send("creating", "scale_out", id=UNDER_WAY, count=2)
    site.send("creating", "scale_out", id="behind")
    site.send("joining", "scale_out", id=UNDER_WAY)
    for name in ("leaving", "long-grace", "deleting"):
        site.send(name, "scale_in", id=UNDER_WAY)
    site.run("replace", "rolling", "--outdated", "--batch", 2, "--id", UNDER_WAY)
    site.run("drain", "x1", "--id", UNDER_WAY)

    def held_calls():
        return Counter(call["cluster"] for call in lab.ledger(does=["hold"]))

    wait_for(lambda: held_calls() >= Counter(creating=2, draining=1, rolling=1, deleting=1))
    wait_for(lambda: endpoint.events(cluster="joining") and endpoint.events(cluster="leaving"))
