"""Random operators, alarms and faults against the real engine, on a real Redis."""

import itertools
import json
from contextlib import suppress

from hypothesis import strategies as st
from hypothesis.stateful import initialize, invariant, rule

from autoscaler import plugins
from autoscaler.engine.allocator import HostAllocator
from autoscaler.engine.loop import Engine
from autoscaler.model.alarms import Message
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.nodes import HookEvent, maker_of
from autoscaler.operations.actions import CancelAction
from autoscaler.operations.clusters import Pause
from autoscaler.operations.hosts import DrainHost, UndrainHost
from autoscaler.operations.marks import AdoptMachines, ForgetNodes, ProtectNode, UnprotectNode
from autoscaler.transport import intake
from tests.helpers.fleets import cluster, host, policy, scaling
from tests.stateful import promises
from tests.stateful.base import RigMachine, afterwards, picks
from tests.stateful.jobs import IDLE, MAX_JOBS, Jobs
from tests.stateful.promises import COOLDOWN, GRACE, INTERVAL, LEASE, host_of
from tests.stateful.world import (
    CLUSTERS,
    FAULTS,
    HOSTS,
    JOIN_TOKEN,
    POOL,
    ROOM,
    Cloud,
    Gauges,
    Vm,
    moody_policy,
)

clusters, hosts = st.sampled_from(CLUSTERS), st.sampled_from(HOSTS)
# Any node may report, but only the pool's are presumed busy once their reports are lost.
reporting, busy_times = st.sampled_from([POOL, POOL, "web"]), st.sampled_from([40, 400, 5000])
faults = st.sampled_from([(part, way) for part, ways in FAULTS.items() for way in ways])


def fleet(web_max):
    zones = policy("zones", "zone_placement", zones=[{"name": "az0"}, {"name": "az1"}])

    def tracking(query, **properties):
        return policy(
            query,
            "target_tracking",
            metric=query,
            source="prom",
            query=query,
            interval=50,
            **properties,
        )

    return (
        cluster(
            "web",
            scaling(cooldown=COOLDOWN),
            policy("heal", "health", unhealthy_for=INTERVAL),
            policy("lb", "hook", hook="lb", timeout=40),
            policy("victims", "deletion", criteria="OLDEST_FIRST", grace_period=GRACE),
            zones,
            min_size=2,
            max_size=web_max,
        ),
        cluster(
            "web-db",
            policy("apart", "affinity"),
            tracking("cpu", target=50),
            # It needs one node, and tracking always overrules it.
            policy("ahead", "predictive", metric="cpu", capacity=100),
            min_size=2,
            max_size=4,
        ),
        cluster(
            "jobs",
            tracking("jobs", target=10, kind="total", tolerance=0),
            policy("moody", "moody"),
            max_size=3,
        ),
        cluster(
            POOL,
            policy(
                "pool",
                "job_pool",
                metric="waiting",
                source="prom",
                query="waiting",
                interval=50,
                idle=IDLE,
                idle_for=60,
                max_jobs=MAX_JOBS,
                boot_timeout=70,
            ),
            policy("lb", "hook", hook="lb", timeout=40, events=list(HookEvent)),
            profile={"options": {"join": "${autoscaler.hook.token}"}},
            max_size=3,
        ),
        # It shares only the workers with the others.
        cluster("bystander", driver="other", profile={"placement": "driver"}, max_size=1),
    )


def verb_of(job):
    return job.args[0].verb if hasattr(job, "args") else "place"


class Worker:
    def __init__(self, world):
        rig, self.jobs = world.rig, []
        self.store, self.committed = rig.new_store(), False
        commit = self.store.clusters.commit

        def noting(commits):
            records = [each.record for each in commits]
            self.committed |= any(r.actions or r.finished or r.nodes.changing for r in records)
            for record in records:
                world.before_commit(record)
            return commit(commits)

        self.store.clusters.commit = noting
        backends = {
            "lab": world.cloud,
            "other": world.other,
            "hook:lb": rig.balancer,
            "source:prom": world.gauges,
        }
        placing = HostAllocator(self.store, rig.settings.pools)
        self.engine = Engine(
            self.store, rig.settings, backends, placing.place, lambda _: None, self.jobs.append
        )


class EngineMachine(RigMachine):
    @initialize(can_mark=st.booleans(), workers=st.integers(1, 2))
    def start(self, can_mark, workers):
        rig = self.make_rig()
        self.cloud = Cloud(rig.store.clock.monotonic, can_mark)
        self.other, self.jobs = plugins.installed("drivers")["noop"](), Jobs(rig, self.cloud)
        rig.balancer.printed["token"] = JOIN_TOKEN
        rig.cloud = self.cloud
        self.faults, self.gauges = self.cloud.faults, Gauges(self.cloud.faults)
        self.patch.setitem(plugins.installed("policies"), "moody", moody_policy(self.faults))
        self.workers = [Worker(self) for _ in range(workers)]
        self.checker, self.web_max = promises.Checker(rig, self.cloud, self.gauges, self.jobs), 5
        self.numbers, self.skew, self.orphans = itertools.count(), 0, []
        self.moved_unrecorded = []
        self.apply()
        self.send("web", "resize", size=4)
        self.send("web-db", "resize", size=3)
        self.pass_time(INTERVAL + 1)

    # Running the workers.

    def before_commit(self, record):
        self.jobs.race(record)

    def round(self):
        """Returns whether anything happened."""
        busy = False
        self.cloud.time_out_listings()
        for worker in self.workers:
            worker.engine.run_round(0)
            if worker.committed:
                worker.committed = False
                self.checker.observe()
            busy |= any(each.wake_at == 0 for each in worker.engine._sessions.values())
            busy |= not worker.engine._events.empty() or self.run_jobs(worker.jobs)
        return busy

    def run_jobs(self, jobs):
        ready = [job for job in jobs if not self.hangs(job)]
        for job in ready:
            jobs.remove(job)
            job()
        return bool(ready)

    def hangs(self, job):
        return self.faults.get(verb_of(job)) == "hangs"

    def settle(self):
        quiet = 0
        for _ in range(500):
            if (quiet := 0 if self.round() else quiet + 1) == 2:
                return
        raise AssertionError("promise 5: the engine retries without a pause")

    def pass_time(self, seconds, step=LEASE / 2):
        self.settle()
        for _ in range(round(seconds / step)):
            if self.jobs.boot():
                self.settle()
            self.rig.skip(step)
            self.settle()
            # A call that a dead worker began may still take effect.
            self.run_jobs(self.orphans)

    def send(self, name, action, again=False, **fields):
        body = {"cluster": name, "action": action, "id": f"m{next(self.numbers)}", **fields}
        worker = self.workers[len(self.checker.sent) % len(self.workers)]
        messages = [Message(json.dumps(body).encode())] * (1 + again)
        worker.engine.wake(intake.record(worker.store, messages))
        self.checker.sending(body)
        return body["id"]

    def apply(self):
        declared = [host(name, 2 * ROOM, zone=f"az{n % 2}") for n, name in enumerate(HOSTS)]
        self.rig.apply(*self.declared(), hosts=declared, settle=False)

    def declared(self):
        return fleet(self.web_max)

    def operate(self, command):
        with suppress(AutoscalerError):
            return self.rig.run(command)

    def pick(self, name, number):
        vms = self.cloud.of(name)
        return vms[number % len(vms)] if vms else None

    # Senders.

    @rule(
        name=clusters,
        out=st.booleans(),
        count=st.integers(1, 2),
        named=st.booleans(),
        again=st.booleans(),
        then=afterwards,
    )
    def alarm(self, name, out, count, named, again, then):
        action = "scale_out" if out else "scale_in"
        self.send(name, action, again, count=count, alarm=action if named else None)
        self.go_on(then)

    @rule(name=clusters, times=st.integers(1, 3), then=afterwards)
    def scale_in_repeatedly(self, name, times, then):
        for _ in range(times):
            self.send(name, "scale_in")
        self.go_on(then)

    @rule(needed=st.integers(0, 3), then=afterwards)
    def change_load(self, needed, then):
        self.gauges.needed.append(needed)
        self.go_on(then)

    @rule(count=st.integers(0, 3), then=afterwards)
    def change_queue(self, count, then):
        self.gauges.waiting.append(count)
        self.go_on(then)

    # Nodes.

    @rule(name=reporting, number=picks, seconds=busy_times, then=afterwards)
    def take_or_renew_a_job(self, name, number, seconds, then):
        if vm := self.pick(name, number):
            self.jobs.busy(vm, seconds)
        self.go_on(then)

    @rule(name=reporting, seconds=busy_times, then=afterwards)
    def all_take_or_renew_a_job(self, name, seconds, then):
        for vm in self.cloud.of(name):
            self.jobs.busy(vm, seconds)
        self.go_on(then)

    @rule(name=reporting, number=picks, how=st.sampled_from(["idle", "done"]), then=afterwards)
    def end_a_job(self, name, number, how, then):
        if vm := self.pick(name, number):
            self.jobs.end(vm, how)
        self.go_on(then)

    @rule(name=reporting, number=picks, times=st.sampled_from([3, 2, 1]), then=afterwards)
    def take_jobs_in_a_row(self, name, number, times, then):
        for _ in range(times) if (vm := self.pick(name, number)) else ():
            self.jobs.end(vm, "idle")
            self.jobs.busy(vm, 400)
            self.jobs.repeat_idle(vm)
        self.go_on(then)

    @rule(name=reporting, times=st.integers(1, 2), then=afterwards)
    def ask_for_a_job_while_being_chosen(self, name, times, then):
        self.jobs.races = times
        self.scale_in_repeatedly(name, 1, then)

    # Operators.

    @rule(name=clusters, size=st.integers(2, 4), then=afterwards)
    def resize(self, name, size, then):
        self.send(name, "resize", size=size)
        self.go_on(then)

    @rule(name=clusters, number=picks, delete_first=st.booleans(), then=afterwards)
    def replace(self, name, number, delete_first, then):
        nodes = [vm.id for n in (number, number + 1) if (vm := self.pick(name, n))]
        if nodes:
            self.send(name, "replace", nodes=nodes, batch=1 + number % 2, delete_first=delete_first)
        self.go_on(then)

    @rule(name=hosts, drained=st.booleans(), then=afterwards)
    def drain(self, name, drained, then):
        if drained:
            for sent in self.rig.run(DrainHost(name))["actions"]:
                self.checker.sending(sent | {"id": sent["message_id"]})
        else:
            self.rig.run(UndrainHost(name))
        self.go_on(then)

    @rule(
        name=clusters, number=picks, protected=st.sampled_from([True, True, False]), then=afterwards
    )
    def protect(self, name, number, protected, then):
        if vm := self.pick(name, number):
            with suppress(AutoscalerError):
                self.rig.run((ProtectNode if protected else UnprotectNode)(name, vm.id))
                vm.protected = protected
        self.go_on(then)

    @rule(name=clusters, where=hosts, then=afterwards)
    def adopt(self, name, where, then):
        if not self.cloud.of(None):
            number = next(self.numbers)
            self.cloud.vms.append(Vm(f"old{number}", f"old-{number}", where, None))
        self.cloud.misled = True
        with suppress(AutoscalerError):
            self.rig.run(AdoptMachines(name, [self.cloud.of(None)[0].id]))
        self.go_on(then)

    @rule(name=clusters, number=picks, then=afterwards)
    def forget(self, name, number, then):
        if (
            (vm := self.pick(name, number))
            and self.cloud.can_mark
            and vm.host not in self.cloud.dead
        ):
            self.cloud.misled = True
            # A delete that has already started cannot be called back.
            for jobs in (self.orphans, *(worker.jobs for worker in self.workers)):
                for job in [job for job in jobs if verb_of(job) == "delete"]:
                    jobs.remove(job)
                    job()
            with suppress(AutoscalerError):
                (row,) = self.rig.run(ForgetNodes(name, [vm.id], 10))
                # It has moved since the last listing, so the operator is left to remove its mark.
                if row["mark_error"] and vm.host != row["host"]:
                    vm.unmark()
        self.go_on(then)

    @rule(name=clusters, number=picks, then=afterwards)
    def cancel(self, name, number, then):
        if open_ := list(self.rig.store.clusters.read(name).actions):
            self.operate(CancelAction(open_[number % len(open_)]))
        self.go_on(then)

    @rule(name=clusters, seconds=st.sampled_from([100, 400]), then=afterwards)
    def pause(self, name, seconds, then):
        self.operate(Pause(name, seconds=seconds))
        self.checker.disturbed(seconds)
        self.go_on(then)

    @rule(most=st.sampled_from([2, 3, 5]), then=afterwards)
    def change_maximum(self, most, then):
        self.web_max = most
        self.apply()
        self.go_on(then)

    # The world.

    @rule(fault=faults, then=afterwards)
    def misbehave(self, fault, then):
        self.set_fault(*fault)
        self.go_on(then)

    @rule(way=st.sampled_from(FAULTS["list"]), seconds=st.sampled_from([90, 450]), then=afterwards)
    def list_wrongly_for_a_while(self, way, seconds, then):
        self.misbehave_for_a_while(("list", way), seconds, then)

    @rule(fault=faults, seconds=st.sampled_from([90, 450]), then=afterwards)
    def misbehave_for_a_while(self, fault, seconds, then):
        self.set_fault(*fault)
        self.pass_time(seconds)
        self.checker.check()
        self.set_fault(fault[0], None)
        self.go_on(then)

    @rule(then=afterwards)
    def behave(self, then):
        for part in list(self.faults):
            self.set_fault(part, None)
        self.go_on(then)

    def set_fault(self, part, way):
        self.faults.pop(part, None)
        self.faults |= {part: way} if way else {}
        self.rig.balancer.broken.clear()
        if self.faults.get("hook"):
            self.rig.balancer.broken.update(
                ["before_create", "after_create", "before_delete", "lost"]
            )
            self.cloud.hook_broke = True
        self.checker.disturbed()

    @rule(name=clusters, number=picks, times=st.integers(0, 3), then=afterwards)
    def host_of_a_node_dies(self, name, number, times, then):
        if vm := self.pick(name, number):
            self.cloud.dead.add(vm.host)
            self.checker.disturbed()
            self.pass_time(INTERVAL * 1.5)
        self.scale_in_repeatedly(name, times, then)

    @rule(name=hosts, then=afterwards)
    def host_dies_or_returns(self, name, then):
        self.cloud.dead ^= {name}
        self.checker.disturbed()
        self.go_on(then)

    @rule(
        name=clusters,
        number=picks,
        what=st.sampled_from(["sickens", "dies", "migrates"]),
        where=hosts,
        then=afterwards,
    )
    def machine_changes(self, name, number, what, where, then):
        if vm := self.pick(name, number):
            if what == "sickens":
                vm.healthy = False
            elif what == "dies":
                self.cloud.vms.remove(vm)
            elif not any(each.id == vm.id for each in self.cloud.vms if each is not vm):
                vm.host, self.cloud.misled = where, True
        self.checker.disturbed()
        self.go_on(then)

    @rule(number=picks, late_calls=st.booleans(), then=afterwards)
    def worker_dies(self, number, late_calls, then):
        number %= len(self.workers)
        self.workers[number].engine.run_round(0)
        self.checker.observe()
        dead, self.workers[number] = self.workers[number], Worker(self)
        self.workers[number].engine.run_round(0)
        self.orphans += dead.jobs if late_calls else []
        self.checker.disturbed()
        self.go_on(then)

    @rule(seconds=st.sampled_from([86400, -86400, 600]), then=afterwards)
    def clock_jumps(self, seconds, then):
        # Back to the right time, if it was wrong.
        seconds = -self.skew or seconds
        self.skew += seconds
        self.rig.jump(seconds)
        self.checker.clock_jumped()
        self.go_on(then)

    @rule(then=afterwards)
    def redis_is_emptied(self, then):
        self.rig.flush()
        self.apply()
        self.note_loss_of_redis()
        self.go_on(then)

    @rule(number=picks, meanwhile=afterwards, then=afterwards)
    def redis_is_restored(self, number, meanwhile, then):
        self.rig.backup(path := self.folder / "backup")
        scaled_at = self.checker.scaled_at
        self.take_or_renew_a_job(POOL, number, 400, meanwhile)
        self.rig.flush()
        self.rig.restore(path)
        protected = [vm for vm in self.cloud.vms if vm.protected]
        self.note_loss_of_redis()
        # The backup has the cooldown, and the protection even of machines that have no mark.
        self.checker.scaled_at = scaled_at
        for vm in protected:
            vm.protected = True
        self.go_on(then)

    def note_loss_of_redis(self):
        calls = [*self.orphans, *(job for worker in self.workers for job in worker.jobs)]
        self.jobs.emptied({job.args[0].node.id for job in calls if verb_of(job) == "delete"})
        # Calls that are under way, and machines that no listing can show, are on no record now.
        self.cloud.misled |= bool(self.faults or self.cloud.dead or calls)
        for vm in self.cloud.vms:
            vm.protected, vm.undeleted = vm.marked_protected, False
            if vm.cluster and maker_of(vm.name, vm.id) not in (None, vm.cluster):
                self.moved_unrecorded.append(vm)
        self.checker.emptied()

    # The checks.

    @invariant()
    def promises_hold(self):
        self.checker.check()

    @rule()
    def bystander_is_served(self):
        message = self.send("bystander", "resize", size=1 - self.rig.size("bystander"))
        self.pass_time(LEASE * 1.5)
        assert self.rig.action(message, "bystander").code in ("ok", "no_change"), "promise 9"

    def recover(self):
        """Stops every fault, and requires that each cluster then settles."""
        self.behave((0, 0))
        self.cloud.dead.clear()
        for name in HOSTS:
            self.drain(name, False, (0, 0))
        for vm in self.cloud.vms:
            vm.healthy = True
        self.gauges.needed.append(1)
        self.gauges.waiting.append(0)
        self.jobs.races = 0
        for step in (15, 15, 15, 60, 60, 120, 900, 3600, 6 * 3600, 15, 15):
            self.pass_time(4 * step, step)
            self.checker.check()
            self.adopt_moved()
            self.remove_surplus()
            if step > 15 and not self.checker.unsettled():
                return
        assert not (left := self.checker.unsettled()), f"it does not settle: {left}"

    def adopt_moved(self):
        """Once Redis is emptied, only an operator knows that a machine has changed clusters."""
        for vm in self.moved_unrecorded:
            if vm.cluster:
                with suppress(AutoscalerError):
                    self.rig.run(AdoptMachines(vm.cluster, [vm.id]))

    def remove_surplus(self):
        """Nothing deletes an adopted or protected machine unasked, so an operator has to."""
        for name in CLUSTERS:
            record = self.rig.store.clusters.read(name)
            if record.nodes.size > record.cluster.max_size and not record.actions:
                for vm in self.cloud.of(name):
                    with suppress(AutoscalerError):
                        self.rig.run(UnprotectNode(name, vm.id))
                        vm.protected = False
                self.send(name, "resize", size=record.cluster.max_size)
            # Likewise a second copy that has no id of its own on the back end.
            copies = {(n.copy_of, host_of(n)) for n in record.nodes.values() if n.copy_of}
            self.cloud.vms[:] = [vm for vm in self.cloud.vms if (vm.id, vm.host) not in copies]
