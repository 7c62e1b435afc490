"""The stateful test with a probe and a rollout policy on `web`, to which most steps then go."""

import weakref

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule

from autoscaler.engine import prober
from autoscaler.model.probes import Outcome, ProbeResult
from autoscaler.model.requests import Replace, RollOut
from autoscaler.operations.marks import UnprotectNode
from autoscaler.operations.revisions import RollBack
from tests.helpers.fleets import policy
from tests.stateful.base import afterwards, picks
from tests.stateful.machine import EngineMachine
from tests.stateful.promises import INTERVAL

# A "sour" image fails so long after it first passed, which is well within the bake.
SOUR_AFTER, BAKE = 20, 70
# The rules of `EngineMachine` that stay rules. Others are aimed at `web` below.
_KEPT = {
    "behave",
    "clock_jumps",
    "drain",
    "host_dies_or_returns",
    "misbehave_for_a_while",
    "redis_is_emptied",
    "redis_is_restored",
    "worker_dies",
}


def _is_bad(image):
    return not (image or "good").startswith("good")


def _serves(node):
    return node.status == "active" and node.healthy and not node.in_doubt


class ReleaseMachine(EngineMachine):
    @initialize(workers=st.integers(1, 2), batch=st.integers(1, 2), delete_first=st.booleans())
    def start(self, workers, batch, delete_first):
        self.batch, self.delete_first, self.image = batch, delete_first, "good"
        self.outage = self.mended = False
        self.probers, self.cut_off = weakref.WeakKeyDictionary(), set()
        # The bad images that the engine had no way to keep out of force.
        self.excused = set()
        super().start(can_mark=True, workers=workers)

    def declared(self):
        web, *others = super().declared()
        probe = {"port": 80, "interval": 10, "failures": 2}
        healing = {"ready_timeout": 60, "unreachable_for": 120, "replace_lost": True}
        order = "delete_first" if self.delete_first else "create_first"
        web["profile"]["options"] = {"image": self.image}
        web["policies"] = [
            *(each for each in web["policies"] if each["type"] != "health"),
            policy(
                "heal", "health", probe=probe, unhealthy_for=INTERVAL, max_unhealthy=2, **healing
            ),
            policy("roll", "rollout", batch=self.batch, order=order, bake=BAKE),
        ]
        return web, *others

    def round(self):
        for number, worker in enumerate(self.workers):
            if worker not in self.probers:
                self.probers[worker] = prober.Prober(
                    worker.store, self.rig.settings, self.sender(number), worker.engine.wake
                )
            for _ in range(2):
                self.probers[worker].run_round()
        return super().round()

    def sender(self, number):
        def send(jobs):
            for _, address, deliver in jobs:
                deliver(ProbeResult(self.answer(number, address), "is as it is"))

        return send

    def answer(self, number, address):
        vm, now = next((v for v in self.cloud.vms if v.id == address), None), self.cloud.now()
        if address is None or vm is None:
            return Outcome.SILENT if address else Outcome.NO_TARGET
        if number in self.cut_off:
            # With no other node to ask, a worker cannot know that it is cut off.
            vm.failed |= len(self.probers[self.workers[number]]._clusters["web"].nodes) < 2
            return Outcome.SILENT
        never = (vm.image or "").startswith("never")
        sour = _is_bad(vm.image) and now > (vm.passed_at or now) + SOUR_AFTER
        if vm.host in self.cloud.dead or (
            (vm.hangs or self.outage or never or sour) and not self.mended
        ):
            vm.failed = True
            return Outcome.SILENT if vm.host in self.cloud.dead else Outcome.FAILED
        vm.passed_at = vm.passed_at or now
        return Outcome.PASSED

    # The rules on healthy capacity. They see each step of `web` beside the nodes as they were.

    def before_commit(self, record):
        super().before_commit(record)
        if record.cluster.name != "web":
            return
        vms, wrongs = {vm.id: vm for vm in self.cloud.vms}, self.cloud.wrongs
        image = record.profile.options["image"]
        if not any(node.status == "active" for node in record.members):
            self.excused.add(image)
        if _is_bad(image) and image not in self.excused and not self.mended:
            wrongs.append(f"releases: scale-outs use {image}")
        for id_, old in record.nodes.stored.items():
            node, vm = record.nodes.get(id_), vms.get(id_)
            joins = old and node and old.phase == "probing" and node.goal == "serving"
            if joins and node.phase != "probing" and vm and not vm.passed_at:
                wrongs.append(f"releases: {vm.name} took traffic before it passed a probe")
        for action in record.actions.values():
            if type(action.request) is Replace and action.request.automatic and action.plan:
                self.check_repair(record, action, vms)
        self.check_capacity(record)

    def check_repair(self, record, action, vms):
        for id_ in action.request.nodes if action.id not in record._stored_actions else ():
            vm = vms.get(id_)
            if vm and not (vm.failed or record.nodes[id_].health != "healthy"):
                self.cloud.wrongs.append(f"releases: the sound {vm.name} was condemned")

    def check_capacity(self, record):
        """A roll-out may take a node that serves only for one that does, or within its batch."""
        table, stored = record.nodes, record.nodes.stored
        rolling = {id_ for id_, each in record.actions.items() if type(each.request) is RollOut}
        taken = [
            old
            for id_, old in stored.items()
            if old and _serves(old) and not old.replaces
            if (node := table.get(id_)) and node.goal == "gone" and node.action in rolling
            if node.healthy and (node.probe is None or node.probe.health != "unhealthy")
        ]
        heirs = {old.replaces: table.get(id_) for id_, old in stored.items() if old}
        successors = [node for each in taken if (node := heirs.get(each.id))]
        # Even with `delete_first`, a canary may be made first, in the room of a missing node.
        if self.delete_first and sum(map(_serves, successors)) < len(taken):
            # Nodes that a scale-out is still making have never been capacity.
            places = sum(n.status == "active" or bool(n.replaces) for n in table.counted)
            places = max(places, record.cluster.min_size)
            left, least = sum(map(_serves, table.counted)), places - self.batch
        else:
            left = sum(node.phase != "probing" and node.healthy for node in successors)
            least = len(taken)
        if left < least:
            self.cloud.wrongs.append(f"releases: healthy capacity fell to {left} of {least}")

    # Operators.

    def release(self, kind):
        self.image = f"{kind}{next(self.numbers)}"
        self.apply()

    @rule(kind=st.sampled_from(["good", "never", "sour"]), then=afterwards)
    def apply_a_release(self, kind, then):
        self.release(kind)
        self.go_on(then)

    @rule(kind=st.sampled_from(["good", "never", "sour"]), seconds=st.sampled_from([105, 330]))
    def let_a_release_run(self, kind, seconds):
        self.release(kind)
        self.pass_time(seconds)

    @rule(to=st.none() | st.integers(1, 4), then=afterwards)
    def roll_back(self, to, then):
        self.operate(RollBack("web", to))
        self.go_on(then)

    @rule(
        what=st.sampled_from(["out", "in", "resize", "protect", "cancel", "pause"]),
        number=picks,
        then=afterwards,
    )
    def interfere(self, what, number, then):
        if what in ("out", "in"):
            self.alarm("web", what == "out", 1, False, False, then)
        elif what == "resize":
            self.resize("web", 2 + number % 4, then)
        elif what == "protect":
            self.protect("web", number, number % 3 > 0, then)
        elif what == "cancel":
            self.cancel("web", number, then)
        else:
            self.pause("web", 100, then)

    # The world.

    @rule(
        number=picks, what=st.sampled_from(["hangs", "hangs", "sickens", "dies"]), then=afterwards
    )
    def node_fails(self, number, what, then):
        if what == "hangs" and (vm := self.pick("web", number)):
            vm.hangs = not vm.hangs
        self.machine_changes("web" if what != "hangs" else "nobody", number, what, None, then)

    @rule(seconds=st.sampled_from([45, 240]), then=afterwards)
    def shared_dependency_fails(self, seconds, then):
        self.outage = True
        self.pass_time(seconds)
        self.outage = False
        self.go_on(then)

    @rule(number=picks, seconds=st.sampled_from([45, 240]), then=afterwards)
    def worker_loses_the_network(self, number, seconds, then):
        self.cut_off = {number % len(self.workers)}
        self.pass_time(seconds)
        self.cut_off = set()
        self.go_on(then)

    def note_loss_of_redis(self):
        # The fleet's profile now counts as good, and so do the nodes that listings show.
        self.excused |= {self.image, *(vm.image for vm in self.cloud.vms)}
        super().note_loss_of_redis()

    def remove_surplus(self):
        """On hosts that adoption has over-filled, a canary finds no room though one goes first."""
        super().remove_surplus()
        self.free_a_canary()
        revisions = self.rig.store.clusters.read("web").revisions
        if (
            revisions.rolled_back
            and "no host" in revisions.rolled_back.message
            and self.cloud.misled
        ):
            self.operate(RollBack("web", revisions.applied))

    def free_a_canary(self):
        """If every node is protected, a release waits until an operator lets one go."""
        record = self.rig.store.clusters.read("web")
        if record.revisions.on_trial and {node.protected for node in record.members} == {True}:
            node = next(iter(record.members))
            self.rig.run(UnprotectNode("web", node.id))
            for vm in self.cloud.of("web"):
                vm.protected &= vm.id != node.id
            self.pass_time(INTERVAL)

    def recover(self):
        self.mended = True
        # No mark names a profile, so a machine that is adopted later may pass for a new one.
        known = set(self.rig.store.clusters.read("web").nodes)
        self.release("good")
        super().recover()
        record = self.rig.store.clusters.read("web")
        outdated = known | {node.id for node in record.outdated}
        vms = (vm for vm in self.cloud.of("web") if vm.id in outdated and not vm.protected)
        old = [vm.name for vm in vms if vm.image != self.image]
        assert not old, f"releases: {self.image} never reached {old}"
        assert not record.revisions.on_trial, f"releases: {self.image} stays on trial"


def _plain(method):
    return lambda self, *arguments, **named: method(self, *arguments, **named)


for _name, _method in vars(EngineMachine).items():
    if hasattr(_method, "hypothesis_stateful_rule") and _name not in _KEPT:
        setattr(ReleaseMachine, _name, _plain(_method))
