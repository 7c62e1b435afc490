"""Checks the promises of docs/explanation/architecture.md: the record against the truth."""

import re
from collections import Counter
from itertools import takewhile

from autoscaler.model.actions import Status
from autoscaler.model.requests import RemoveDone
from autoscaler.operations.clusters import ListClusters
from autoscaler.store import consistency
from autoscaler.store.compression import expand
from autoscaler.store.encoding import decode_action
from tests.helpers.invariants import violations
from tests.stateful.world import CLUSTERS, LARGEST

COOLDOWN, GRACE, INTERVAL, LEASE = 100, 45, 30, 30
# How long the engine may take to notice a trouble: the longest is a call that hangs.
NOTICE = 200


def host_of(node):
    return node.host and node.host[0]


class Checker:
    """Times here are on the workers' monotonic clock, which no jump of Redis's affects."""

    def __init__(self, rig, cloud, gauges, jobs):
        self._rig, self._cloud, self._gauges, self._jobs = rig, cloud, gauges, jobs
        self._now = rig.store.clock.monotonic
        # For each cluster: how many machines operators have asked for despite any back-off.
        self._asked = Counter()
        self._jumped_at = 0
        # It outlasts Redis, so that an action of a restored history does not pass for a new one.
        self._finished = set()
        self.emptied()

    def emptied(self):
        self.sent, self._decided = [], set()
        self._revisions, self._retired, self._removed = {}, {}, Counter()
        self.scaled_at = None
        self._asked.update({name: len(self._cloud.of(name)) for name in CLUSTERS})
        self.disturbed()

    def disturbed(self, seconds=0):
        self._calm_from = max(getattr(self, "_calm_from", 0), self._now() + seconds)

    def clock_jumped(self):
        self._jumped_at = self._now()

    def sending(self, body):
        self.sent.append((body["cluster"], body["id"]))
        if body["action"] in ("resize", "replace"):
            self._asked[body["cluster"]] += 4

    def observe(self):
        """Looks at each decision as soon as it is stored."""
        redis = self._rig.store.redis
        revisions = redis.calls(("HGET", redis.key("cluster", n), "revision") for n in CLUSTERS)
        for name, revision in zip(CLUSTERS, revisions, strict=True):
            if self._revisions.get(name) != revision:
                self._revisions[name] = revision
                self._observe(self._rig.store.clusters.read(name))

    def _observe(self, record):
        name, redis = record.cluster.name, self._rig.store.redis
        self._jobs.note_absent(record)
        ids = redis.call("LRANGE", redis.key("history", name, "changed"), 0, 20)
        new = [id_ for id_ in ids if id_.decode() not in self._finished]
        stored = redis.call("HMGET", redis.key("actions", name), *new) if new else ()
        for action in (decode_action(expand(each)) for each in reversed(stored)):
            self._finished.add(action.id)
            if name == "web" and action.request.action == "scale_out":
                self.scaled_at = self._now()
            if whole := re.match(r"removed (\d+) nodes?(:|$)", action.reason):
                self._removed[name] += int(whole[1])
        for action in record.actions.values():
            if action.plan and action.id not in self._decided:
                self._decided.add(action.id)
                self._check_decision(record, action)
        for node in record.nodes.values():
            if node.phase == "grace":
                self._retired.setdefault((name, node.id), self._now())
            elif (since := self._retired.pop((name, node.id), None)) and node.phase == "deleting":
                assert self._now() - since >= GRACE - 3, (
                    f"promise 3: a grace period was cut short: {node}"
                )

    def _check_decision(self, record, action):
        cluster, request, change = record.cluster, action.request, action.plan.change
        size = action.size_before + change
        if change > 0:
            assert size <= cluster.max_size, f"promise 3: {action} passes max_size"
            if cluster.name == "web" and request.action == "scale_out" and self.scaled_at:
                assert self._now() - self.scaled_at >= COOLDOWN - 3, "promise 3: inside a cooldown"
        # A node that is done goes whatever the minimum.
        if change >= 0 or isinstance(request, RemoveDone):
            return
        away = record.state.listing.unreachable
        reachable = [node for node in record.members if host_of(node) not in away]
        taken = [
            n
            for n in record.nodes.of_action(action.id)
            if host_of(n) not in away and not n.in_doubt
        ]
        assert size >= cluster.min_size, f"promise 3: {action} passes min_size"
        if any(node.healthy for node in taken):
            assert len(reachable) >= cluster.min_size, (
                "promise 7: unreachable nodes counted as left"
            )
        if request.actor in ("policy:cpu", "policy:ahead"):
            raise AssertionError(f"promise 7: a metric on its target led to {action.plan.reason}")
        if request.actor == "policy:jobs":
            needed = min(self._gauges.read[-2:], default=cluster.max_size)
            assert size >= needed, f"promise 7: {needed} are needed, and {action.plan.reason}"

    def check(self):
        store, cloud = self._rig.store, self._cloud
        assert not cloud.wrongs, cloud.wrongs[0]
        assert consistency.drift(store) == ({}, {}), "promise 2: claims differ from the nodes"
        shown = {row["name"]: row for row in self._rig.run(ListClusters())}
        for name in CLUSTERS:
            record, history = store.clusters.read(name), store.history.of(name)
            recorded = Counter(action.request.id for action in history)
            for id_ in (id_ for cluster, id_ in self.sent if cluster == name):
                assert recorded[id_], f"promise 1: {id_} was lost"
                assert recorded[id_] == 1, f"promise 2: {id_} took effect twice"
            self._check_machines(record)
            self._jobs.check(record)
            for action in history:
                assert action.reason.strip(" :"), f"promise 6: {action} has no reason"
            assert self._removed[name] <= cloud.deletes[name], "promise 6: it claims a false delete"
            assert record.fault is None, f"promise 9: {record.fault}"
            if self._now() > self._calm_from + NOTICE:
                self._check_deadlines(record)
                self._check_conditions(record, {c["code"] for c in shown[name]["conditions"]})

    def _check_machines(self, record):
        name, vms = record.cluster.name, self._cloud.of(record.cluster.name)
        unseen = sum(not vm.was_listed for vm in vms)
        if not (unseen or record.actions or record.inbox_length):
            self._asked[name] = 0
        # The limit is on a run of machines that no listing has shown, which a listed one ends.
        run = takewhile(lambda vm: not vm.was_listed, reversed(vms))
        # If a delete lies too, nothing tells the engine of the machine until listings work again.
        lost = sum(vm.id not in record.nodes and not vm.undeleted for vm in run)
        most = 2 * LARGEST[name] + self._asked[name]
        assert lost <= most, f"promise 2: {lost} machines of {name} have leaked"
        for vm in vms:
            if vm.protected and (node := record.nodes.get(vm.id)):
                assert node.protected, f"promise 7: {vm.name} has lost its protection"

    def _check_deadlines(self, record):
        if self._now() < self._jumped_at + LEASE / 2:
            # No worker need have seen the jump yet.
            return
        # As the record's own times reckon, which may not have been told of a jump yet.
        now = self._rig.store.now() - record.clock_shift + record.written_shift
        for action in record.actions.values():
            if action.plan and action.plan.paused_at is None and record.nodes.of_action(action.id):
                assert now < action.plan.deadline + LEASE, f"promise 5: {action} is overdue"

    def _check_conditions(self, record, shown):
        cloud, name = self._cloud, record.cluster.name
        faults, vms = cloud.faults, cloud.of(name)
        honest = faults.get("list") in (None, "by prefix")
        known = [vm for vm in vms if vm.id in record.nodes and vm.was_listed]
        live = [vm for vm in vms if vm.host not in cloud.dead]
        # A node that has come since may not have been listed yet.
        rested = [
            v for v in known if self._rig.store.now() - record.nodes[v.id].since > 2 * INTERVAL
        ]
        expected = {
            "listing_failing": faults.get("list") in ("fails", "rubbish", "hangs"),
            "host_unreachable": honest and any(vm.host in cloud.dead for vm in known),
            "no_metric": name != "web" and "source" in faults,
            "fault": name == "jobs" and "policy" in faults and record.state.listing.driver,
            "nodes_unhealthy": honest
            and any(
                not v.healthy and v in live and record.nodes[v.id].phase == "active" for v in rested
            ),
            "deletes_failing": honest
            and any(
                v.undeleted and v in live and record.nodes[v.id].phase != "confirming"
                for v in vms
                if v.id in record.nodes
            ),
        }
        for code, holds in expected.items():
            assert not holds or code in shown, f"promise 8: {name} lacks {code}, and has {shown}"
        if (
            honest
            and len(live) < record.cluster.min_size
            and not record.nodes.changing
            and all(n.listed for n in record.members)
        ):
            assert shown, f"promise 8: {name} has {len(live)} machines, and no condition"
        for vm in live if honest else ():
            if vm.undeleted and not cloud.misled:
                assert vm.id in record.nodes, f"promise 4: {vm.name} runs with no claim"

    def unsettled(self):
        """What keeps the deployment from being at rest, within its bounds and with no condition."""
        store = self._rig.store
        ledger = [vars(vm) for vm in self._cloud.vms]
        left = [
            each
            for each in violations(store, [], ledger, lost_writes=True)
            if "bystander" not in each
        ]
        for row in self._rig.run(ListClusters()):
            left += [
                f"{row['name']}: {each['code']}: {each['message']}" for each in row["conditions"]
            ]
            if not row["min_size"] <= row["size"] <= row["max_size"]:
                left.append(f"{row['name']} has the size {row['size']}")
            left += [str(a) for a in store.history.of(row["name"]) if a.status is Status.PENDING]
        return [*left, *self._jobs.unsettled()]
