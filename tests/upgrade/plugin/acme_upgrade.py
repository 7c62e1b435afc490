"""A plug-in written for the release, which uses all that its docs/plugins.md offers.

It stands for code that users have written, so it must not change to suit a later version.
"""

import json
import sys
from pathlib import Path

from autoscaler.config.options import AbsolutePath, Word
from autoscaler.drivers import Created, Driver, DriverError, Listed, Listing
from autoscaler.placement import Mismatch, StaticFilter
from autoscaler.policies import (
    Affinity,
    CallHook,
    Code,
    Constrain,
    Event,
    HookEvent,
    Invalid,
    Linger,
    MoveBounds,
    Policy,
    Query,
    RankVictims,
    Reject,
    Remember,
    Size,
    Spare,
    StartCooldown,
    Submit,
    WakeAt,
)

EVENTS = HookEvent.AFTER_CREATE, HookEvent.BEFORE_DELETE, HookEvent.AFTER_DELETE


def origin():
    """The folders from which this process has imported modules of `autoscaler`."""
    modules = [each for name, each in sys.modules.copy().items() if name.startswith("autoscaler")]
    return sorted({each.__file__.rpartition("/autoscaler/")[0] for each in modules})


def fields(value, names):
    return {name: getattr(value, name) for name in names.split()}


def describe(view, alarm):
    node = "id name status host created_at protected healthy health_since"
    return fields(view, "now size listed_at cooldown_left") | {
        "cluster": fields(view.cluster, "name min_size max_size project_id"),
        "bounds": fields(view.bounds, "low high"),
        "nodes": [fields(each, node) for each in view.nodes],
        "measurements": {
            name: fields(each, "id time value problem") for name, each in view.measurements.items()
        },
        "memory": dict(view.memory),
        "alarm": fields(alarm, "action count size value name metric force"),
    }


class Everything(Policy, frozen=True):
    """Refuses an alarm named `describe` with what it sees, and resizes to the metric `wanted`."""

    hook: str
    source: str
    cooldown: float = 3600

    def __post_init__(self):
        if self.cooldown < 0:
            raise Invalid("must not be negative", "cooldown")

    def review(self, setting):
        setting.require("hook", self.hook)
        setting.require("source", self.source)
        yield f"{setting.cluster.name} has {setting.bounds.high} of {setting.max_nodes}"

    def sizes(self, action):
        return action in (Event.SCALE_OUT, Event.SCALE_IN)

    def cooldown_length(self):
        return self.cooldown

    def bounds(self, now):
        yield MoveBounds("one node is always needed", 1, 6)

    def before(self, view, alarm):
        if alarm.name == "describe":
            yield Reject(Code.NO_VALUE, json.dumps(describe(view, alarm), separators=",:"))
            return
        if self.sizes(alarm.action):
            if view.cooldown_left:
                yield Reject(Code.COOLDOWN, "the last change is still settling")
                return
            target = view.size * 3 if alarm.action is Event.SCALE_OUT else view.size - 1
            yield Size(target, f"from {view.size} to {target}", True, Code.NO_CHANGE)
        by_age = tuple(node.id for node in sorted(view.nodes, key=lambda node: node.created_at))
        yield Constrain("only az2 is near", {"az2": 100}, Affinity.RATHER_APART)
        yield RankVictims(by_age, "it is the oldest")
        yield Spare(by_age[:1], "the first of their cluster")
        yield Linger(0.1, "connections must end")
        yield CallHook(self.hook, EVENTS, 60, "the balancer must know")

    def after(self, view, outcome):
        change = [outcome.action.value, outcome.size_before, outcome.size_after]
        yield StartCooldown(self.cooldown, "the size has changed")
        yield Remember({**view.memory, "change": change}, "it keeps the last change")

    def tick(self, view):
        yield Query(self.source, "sum(load)", "load", 1, "it watches the load")
        wanted = view.measurements.get("wanted")
        if wanted is None or wanted.id == view.memory.get("seen"):
            return
        if wanted.value is None:
            yield Reject(Code.NO_VALUE, "nobody knows what is wanted")
        elif view.now < wanted.time + 0.2:
            yield WakeAt(wanted.time + 0.2, "the wish may yet change")
        else:
            yield Submit(Event.RESIZE, "it was wanted", None, int(wanted.value), ())
            yield Remember({**view.memory, "seen": wanted.id})


class TagFilter(StaticFilter):
    reads = ("tags",)
    hints = ("tag",)

    def __init__(self, demand, pools):
        super().__init__(demand, pools)
        if "" in demand.hints.get("tag", ()):
            raise Invalid("must not be empty", "hints", "tag")

    def applies(self):
        return "tag" in self.demand.hints

    def check(self, host, aggregates):
        lacking = [tag for tag in self.demand.hints["tag"] if tag not in host.tags]
        return Mismatch(f"it lacks {lacking[0]}, says {origin()}") if lacking else None


class FolderDriver(Driver):
    folder: AbsolutePath
    domain: Word = "acme"

    def check(self):
        if not self.folder.is_dir():
            raise DriverError(f"{self.folder} is no folder")

    def create(self, machine, timeout):
        record = fields(machine, "id name host cluster resources") | {"origin": origin()}
        draft = Path(self.folder, f"{machine.id}.draft")
        draft.write_text(json.dumps(record))
        draft.rename(draft.with_suffix(".json"))
        return Created(f"{machine.name}.{self.domain}", f"{machine.id}.json")

    def delete(self, machine, timeout):
        (self.folder / (machine.ref or f"{machine.id}.json")).unlink(missing_ok=True)

    def list(self, scope, timeout):
        try:
            records = [json.loads(path.read_text()) for path in self.folder.glob("*.json")]
        except FileNotFoundError:
            raise DriverError("a machine was deleted during the listing") from None
        ours = [each for each in records if each["cluster"] == scope.cluster]
        return Listing(tuple(Listed(each["id"], each["name"], each["host"]) for each in ours))
