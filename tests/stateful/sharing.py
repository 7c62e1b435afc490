"""The stateful test with projects and priorities: five clusters on hosts that hold seven nodes."""

import dataclasses
import itertools
from contextlib import suppress

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from autoscaler.config.section import Entry, Section
from autoscaler.model.access import Caller, Role
from autoscaler.model.errors import AutoscalerError, Forbidden
from autoscaler.model.lifecycle import Phase
from autoscaler.operations.actions import CancelAction
from autoscaler.operations.base import Context
from autoscaler.operations.clusters import Pause
from autoscaler.operations.fleet import ApplyFleet, uploaded
from autoscaler.operations.hosts import DrainHost, UndrainHost
from autoscaler.operations.marks import ProtectNode, UnprotectNode
from autoscaler.store import consistency
from autoscaler.store.encoding import encode
from tests.helpers.fleets import cluster, host, policy
from tests.helpers.rig import Worker
from tests.helpers.sharing import sized, waiting
from tests.helpers.sharing_rules import SharingRules, allocations, taken
from tests.stateful.base import ACTION_TIMEOUT, RigMachine, afterwards, picks
from tests.stateful.promises import GRACE, LEASE

HOSTS = {"h1": 4, "h2": 4, "h3": 6}
LONGEST_WAIT, REGROWS_FOR = 400, 24 * 3600
# How late a limit may be acted on: a take-over, a step of the test, and the controller's answer.
SLACK = 2 * LEASE + 60
# By cluster: its project, and the size of its nodes.
CLUSTERS = {
    "shop": ("shop", sized(2)),
    "db": ("shop", sized(4)),
    "batch": ("research", sized(2)),
    "spot": ("research", sized(2)),
    "remote": ("research", sized(2) | {"placement": "driver"}),
}
SPARED = "busy", "protected", "paused"
MAX_PRIORITY = {"shop": 100, "research": 50}

clusters, projects = st.sampled_from(list(CLUSTERS)), st.sampled_from(list(MAX_PRIORITY))
priorities, hosts = st.sampled_from([-5, 0, 10, 50, 100]), st.sampled_from(list(HOSTS))
quotas = st.sampled_from([{}, {"vcpus": 6}, {"vcpus": 10}, {"nodes": 2}, {"nodes": 5, "vcpus": 14}])
changes = st.one_of(
    st.fixed_dictionaries({"priority": priorities}),
    st.fixed_dictionaries({"preemptible": st.booleans()}),
    st.fixed_dictionaries({"wait_for_room": st.sampled_from([0, 100, LONGEST_WAIT])}),
    st.fixed_dictionaries({"min_size": st.integers(0, 2)}),
)


class SharingMachine(RigMachine):
    @initialize(workers=st.integers(1, 2), shop=quotas, research=quotas)
    def start(self, workers, shop, research):
        rig = self.make_rig()
        self.rules = SharingRules(self.patch).watch(rig)
        self.workers = [rig.worker, *(Worker(rig) for _ in range(workers - 1))]
        self.now, self.skew, self.restored = rig.store.clock.monotonic, 0, False
        # When each wait and each hold was first seen.
        self.seen = {}
        self.hosts, self.quotas = dict(HOSTS), {"shop": {}, "research": {}}
        self.fields = {
            "shop": {"priority": 100, "min_size": 1},
            "db": {"priority": 50, "preemptible": True, "wait_for_room": 100},
            "batch": {"min_size": 1, "preemptible": True, "wait_for_room": LONGEST_WAIT},
            "spot": {"priority": 10, "preemptible": True},
            "remote": {"preemptible": True},
        }
        self.apply()
        self.pass_time(0)
        for name, size in ("batch", 4), ("spot", 2):
            self.send(name, "resize", size=size)
        self.pass_time(0)
        self.quotas = {"shop": shop, "research": research}
        self.apply()

    def declared(self, name, **changed):
        project, profile = CLUSTERS[name]
        slow = [policy("slow", "deletion", grace_period=GRACE)] * (name in ("batch", "db"))
        fields = self.fields[name] | changed
        return cluster(name, *slow, project_id=project, profile=profile, max_size=6, **fields)

    def project(self, name):
        return {"name": name, "quota": self.quotas[name], "max_priority": MAX_PRIORITY[name]}

    def apply(self):
        parts = {
            "hosts": list(itertools.starmap(host, self.hosts.items())),
            "projects": list(map(self.project, self.quotas)),
        }
        self.rig.apply(*map(self.declared, CLUSTERS), settle=False, **parts)

    # Running the workers, each of which is a filter worker and a controller too.

    def round(self):
        """Returns whether anything happened."""
        busy = False
        for worker in self.workers:
            worker.round()
            sessions = worker.engine._sessions.values()
            busy |= any(each.wake_at == 0 for each in sessions)
            for each in sessions:
                each.wake_at = min(each.wake_at, 1)
            busy |= bool(worker.run_jobs())
        if any(self.rig.cloud.broken.values()):
            self.rules.excuse_second_choices()
        return busy

    def settle(self):
        quiet = 0
        for _ in range(500):
            if (quiet := 0 if self.round() else quiet + 1) == 3:
                return self.check_ages()
        raise AssertionError("sharing: the engine does not come to rest")

    def pass_time(self, seconds, step=LEASE / 2):
        self.settle()
        for _ in range(round(seconds / step)):
            self.rig.skip(step)
            self.settle()

    def send(self, name, action, **fields):
        self.rig.worker = self.workers[len(self.rig.published) % len(self.workers)]
        return self.rig.send(action, name, **fields)

    def operate(self, command):
        self.rules.excuse_second_choices()
        with suppress(AutoscalerError):
            self.rig.run(command)

    def pick(self, name, number):
        nodes = [node for node in self.rig.nodes(name) if node.phase is Phase.ACTIVE]
        nodes.sort(key=lambda node: node.created_at)
        return nodes[number % len(nodes)] if nodes else None

    # Senders and nodes.

    @rule(name=clusters, count=st.integers(1, 3), then=afterwards)
    def scale_out(self, name, count, then):
        self.send(name, "scale_out", count=count)
        self.go_on(then)

    @rule(names=st.lists(clusters, min_size=2, max_size=4), then=afterwards)
    def several_scale_out(self, names, then):
        for name in names:
            self.send(name, "scale_out")
        self.go_on(then)

    @rule(name=clusters, then=afterwards)
    def scale_in(self, name, then):
        self.send(name, "scale_in")
        self.go_on(then)

    @rule(name=clusters, number=picks, seconds=st.sampled_from([40, 400]), then=afterwards)
    def take_a_job(self, name, number, seconds, then):
        node, until = self.pick(name, number), self.now() + seconds - 3
        if node and self.rig.report(node, "busy", seconds, cluster=name) == 200:
            self.rules.busy[node.id] = until
        self.rules.excuse_second_choices()
        self.go_on(then)

    @rule(name=st.sampled_from(["batch", "spot"]), why=st.sampled_from(SPARED), then=afterwards)
    def shop_asks_while_a_cluster_is_spared(self, name, why, then):
        steps = {
            "busy": lambda number: self.take_a_job(name, number, 400, (0, 0)),
            "protected": lambda number: self.protect(name, number, True, (0, 0)),
            "paused": lambda _: self.pause(name, 100, (0, 0)),
        }
        for number in range(self.rig.size(name)):
            steps[why](number)
        self.scale_out("shop", 1, then)

    # Operators.

    @rule(name=clusters, size=st.integers(0, 5), then=afterwards)
    def resize(self, name, size, then):
        self.send(name, "resize", size=size)
        self.go_on(then)

    @rule(
        name=clusters, number=picks, count=st.integers(1, 3), first=st.booleans(), then=afterwards
    )
    def replace(self, name, number, count, first, then):
        if nodes := {node.id for n in range(count) if (node := self.pick(name, number + n))}:
            self.send(
                name, "replace", nodes=sorted(nodes), batch=1 + number % 2, delete_first=first
            )
        self.go_on(then)

    @rule(name=hosts, drained=st.booleans(), then=afterwards)
    def drain(self, name, drained, then):
        self.operate((DrainHost if drained else UndrainHost)(name))
        self.go_on(then)

    @rule(name=clusters, number=picks, on=st.sampled_from([True, True, False]), then=afterwards)
    def protect(self, name, number, on, then):
        if node := self.pick(name, number):
            self.operate((ProtectNode if on else UnprotectNode)(name, node.id))
        self.go_on(then)

    @rule(name=clusters, seconds=st.sampled_from([100, 400]), then=afterwards)
    def pause(self, name, seconds, then):
        self.operate(Pause(name, seconds=seconds))
        self.go_on(then)

    @rule(name=clusters, number=picks, then=afterwards)
    def cancel(self, name, number, then):
        if open_ := list(self.rig.store.clusters.read(name).actions):
            self.operate(CancelAction(open_[number % len(open_)]))
        self.go_on(then)

    @rule(project=projects, quota=quotas, then=afterwards)
    def change_a_quota(self, project, quota, then):
        self.quotas[project] = quota
        self.apply()
        self.go_on(then)

    @rule(name=clusters, change=changes, by_token=st.booleans(), then=afterwards)
    def change_a_cluster(self, name, change, by_token, then):
        project = CLUSTERS[name][0]
        allowed = change.get("priority", 0) <= MAX_PRIORITY[project]
        if by_token:
            assert self.apply_as(project, clusters=[self.declared(name, **change)]) == allowed, (
                f"sharing: the token of {project} was answered wrongly for {change}"
            )
        if allowed:
            self.fields[name] |= change
            self.apply()
            self.rules.excuse_second_choices()
        if allowed and "priority" in change:
            self.rules.priorities_changed()
        self.go_on(then)

    @rule(
        name=clusters,
        quota=quotas,
        way=st.sampled_from(["quota", "max_priority", "priority", "prune", "move"]),
        then=afterwards,
    )
    def a_token_tries_for_more(self, name, quota, way, then):
        project = CLUSTERS[name][0]
        own = [self.declared(each) for each in CLUSTERS if CLUSTERS[each][0] == project]
        attempts = {
            "quota": {"projects": [self.project(project) | {"quota": quota}]},
            "max_priority": {
                "projects": [self.project(project) | {"max_priority": 1000}],
                "clusters": [self.declared(name, priority=1000)],
            },
            "priority": {"clusters": [self.declared(name, priority=MAX_PRIORITY[project] + 1)]},
            "prune": {"clusters": own, "prune": True},
            "move": {"clusters": [self.declared(name) | {"project_id": "unlisted"}]},
        }
        self.apply_as(project, **attempts[way])
        self.go_on(then)

    def apply_as(self, project, prune=False, **parts):
        """Applies with a project's own token, and returns whether that was allowed."""
        settings, entries = self.rig.settings, [Entry("projects", project, 1)]
        grant = {"driver:lab": Section("rig", "driver:lab", entries)}
        settings = dataclasses.replace(settings, sections={**settings.sections, **grant})
        context = Context(settings, Caller("token", Role.ADMIN, project), print, self.rig.store)
        try:
            context.run(ApplyFleet(uploaded(encode(parts).encode(), several=False), prune))
        except Forbidden:
            return False
        return True

    # The world.

    @rule(
        verb=st.sampled_from(["create", "delete"]),
        where=st.sampled_from([*HOSTS, "*", None, None]),
        then=afterwards,
    )
    def calls_fail(self, verb, where, then):
        self.rig.cloud.broken[verb] = {where} if where else set()
        self.rules.excuse_second_choices()
        self.go_on(then)

    @rule(number=picks, late_calls=st.booleans(), then=afterwards)
    def worker_dies(self, number, late_calls, then):
        number %= len(self.workers)
        dead, self.workers[number] = self.workers[number], Worker(self.rig)
        dead.round()
        self.workers[number].round()
        if late_calls:
            dead.run_jobs()
        dead.store.redis.close()
        self.go_on(then)

    @rule(seconds=st.sampled_from([86400, -86400, 600]), then=afterwards)
    def clock_jumps(self, seconds, then):
        # Back to the right time, if it was wrong.
        seconds = -self.skew or seconds
        self.skew += seconds
        self.rig.jump(seconds)
        if seconds > 0:
            # It can end a hold early, which docs/reference/sharing.md lists as a limit.
            self.rules.excuse_second_choices()
        self.go_on(then)

    @rule(name=clusters, meanwhile=afterwards, then=afterwards)
    def redis_is_restored(self, name, meanwhile, then):
        self.rig.backup(path := self.folder / "backup")
        self.scale_out(name, 1, meanwhile)
        self.promises_hold()
        self.rig.flush()
        self.rig.restore(path)
        # Reports are lost, and a victim that has gone since is on record again.
        self.rules.watch(self.rig)
        self.restored, self.seen = True, {}
        self.go_on(then)

    # The checks.

    @invariant()
    def promises_hold(self):
        store = self.rig.store
        assert not self.rules.wrongs, f"sharing: {self.rules.wrongs[0]}"
        assert consistency.drift(store) == ({}, {}), "sharing: claims differ from the nodes"
        fleet = store.fleets.read().fleet
        limits = {each.name: (each.quota, each.max_priority) for each in fleet.projects}
        assert limits == {
            name: (quota, MAX_PRIORITY[name]) for name, quota in self.quotas.items()
        }, "sharing: a token has changed its project's limits"
        for each in fleet.clusters:
            given = CLUSTERS[each.name][0], self.fields[each.name].get("priority", 0)
            assert (each.project_id, each.priority) == given, f"sharing: {each.name} has escaped"
            record = store.clusters.read(each.name)
            assert record.fault is None, f"promise 9: {record.fault}"

    def check_ages(self):
        """Nothing is held or waits for ever."""
        limits = {
            (key, each.hold): ACTION_TIMEOUT + GRACE
            for key, each in allocations(self.rig).items()
            if each.hold
        }
        for record in self.rig.store.clusters.read_many(list(CLUSTERS)):
            for node in record.nodes.waiting.values():
                regrows = record.actions[node.action].request.automatic
                limits[node.name, "waits"] = (
                    REGROWS_FOR * regrows + LONGEST_WAIT + ACTION_TIMEOUT + GRACE
                )
        self.seen = {what: self.seen.get(what, self.now()) for what in limits}
        for what, since in self.seen.items():
            assert self.now() - since <= limits[what] + SLACK, f"sharing: for too long, {what}"

    def recover(self):
        """Stops every fault, and requires rest: first on the full hosts, and then with room."""
        rig = self.rig
        for each in rig.cloud.broken.values():
            each.clear()
        for name in HOSTS:
            self.drain(name, False, (0, 0))
        self.pass_time(120, 30)
        self.pass_time(1200, 100)
        self.until(self.unrest)
        evicted = len(self.rules.victims)
        self.pass_time(3600, 900)
        assert len(self.rules.victims) == evicted, "sharing: evictions go on with nobody asking"

        self.hosts["spare"], self.quotas = 200, {name: {} for name in self.quotas}
        self.apply()
        self.until(self.violations)

    def violations(self):
        """Leaves out past sizes: minimums change, clocks jump, and replacements delete first."""
        found = self.rig.violations(lost_writes=self.restored)
        return [each for each in found if "took the size to" not in each]

    def until(self, problems):
        for step in (15, 60, 60, 120, 900, 3600):
            self.pass_time(2 * step, step)
            self.promises_hold()
            if not (left := list(problems())):
                return
        raise AssertionError(f"sharing: it does not settle: {left}")

    def unrest(self):
        """Yields the nodes that still change, and those that wait though they could have room."""
        rig, stored = self.rig, allocations(self.rig)
        records = rig.store.clusters.read_many(list(CLUSTERS))
        yield from (f"room is held for {key}" for key, each in stored.items() if each.hold)
        for record in records:
            nodes = record.nodes.changing.values()
            yield from (f"{n.name} is {n.phase}" for n in nodes if n.phase is not Phase.WAITING)
            for node in waiting(rig, record.cluster.name):
                plan = record.actions[node.action].plan
                for name, vcpus in self.hosts.items():
                    lower = (r for r in records if r.cluster.priority < record.cluster.priority)
                    room = vcpus - taken(stored, name) + sum(_could_free(r, name) for r in lower)
                    if room >= plan.profile.resources["vcpus"] and (name, name) not in plan.tried:
                        yield f"{node.name} waits, and would fit on {name}"


def _could_free(record, host):
    """Returns the vcpus that pre-emption could take from a cluster on a host."""
    active = [node for node in record.nodes.counted if node.phase is Phase.ACTIVE]
    free = [n for n in active if n.is_on(host) and not (n.protected or n.action) and n.claim]
    free = [node for node in free if node.id not in record.nodes.successors]
    most = max(len(active) - record.cluster.min_size, 0) * record.cluster.preemptible
    return sum(node.claim.resources.get("vcpus", 0) for node in free[:most])
