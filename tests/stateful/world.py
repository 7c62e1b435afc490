"""The back end, the hook and the source of the stateful test. They know the truth, and can lie."""

from collections import Counter
from dataclasses import dataclass, field

from autoscaler.drivers import Created, Driver, DriverError, Listed, Listing, Uncertain, Unsupported
from autoscaler.integrations.sources.base import Reading, Source
from autoscaler.policies import Policy, WakeAt

HOSTS = "h1", "h2", "h3", "h4", "h5"
# The most nodes of each cluster. The last has a job pool.
LARGEST = {"web": 5, "web-db": 4, "jobs": 3, "runners": 3}
*_, POOL = CLUSTERS = tuple(LARGEST)
JOIN_TOKEN = "printed by the hook"
# Nodes that fit on one host.
ROOM = 3
# The ways in which each part can misbehave.
FAULTS = {
    "create": ("fails", "fails with effect", "no effect", "uncertain", "rubbish", "hangs"),
    "delete": ("fails", "fails with effect", "no effect", "hangs"),
    "list": ("fails", "empty", "omits h1", "by prefix", "stale", "rubbish", "hangs"),
    "source": ("fails", "partial"),
    "hook": ("fails",),
    "boot": ("never reports",),
    "policy": ("raises",),
}


@dataclass
class Worked:
    """What a machine has been told in answer to its reports."""

    reported: bool = False
    # The ids of its present job and of its last, and how many it has begun.
    job: str | None = None
    ended: str | None = None
    started: int = 0
    busy_until: float = 0
    # Its reports have been lost, and it has sent none since.
    presumed: bool = False


@dataclass
class Vm:
    id: str
    name: str
    host: str
    cluster: str | None
    healthy: bool = True
    # What the mark says, and what the operator has been told.
    marked_protected: bool = False
    protected: bool = False
    was_listed: bool = False
    undeleted: bool = False
    work: Worked = field(default_factory=Worked)
    # It never reports that it has booted.
    mute: bool = False
    # Its delete was under way when Redis lost its data.
    doomed: bool = False
    image: str | None = None
    # When its service first passed a probe, and whether it hangs now or has ever failed one.
    passed_at: float | None = None
    hangs: bool = False
    failed: bool = False

    def unmark(self):
        self.cluster, self.marked_protected, self.protected = None, False, False
        self.work = Worked(presumed=True)


class Cloud(Driver):
    """Whatever it is asked to do that breaks a promise goes into `wrongs`."""

    timeout = 100
    concurrency = 4

    def __init__(self, now, can_mark):
        self.now, self.hook_broke = now, False
        self.can_mark, self.vms, self.faults, self.dead = can_mark, [], {}, set()
        self.wrongs, self.deletes = [], Counter()
        # Set once the engine cannot know of some machine, and so may over-fill its host.
        self.misled = self.listings_broke = False
        self._last, self._listings_hang_since = {}, None

    def of(self, cluster):
        return [vm for vm in self.vms if vm.cluster == cluster]

    def create(self, machine, timeout):
        fault = self.faults.get("create")
        if fault == "fails" or machine.host in self.dead:
            raise DriverError("no create today")
        if machine.cluster == POOL and machine.options["join"] != JOIN_TOKEN:
            self.wrongs.append(f"jobs: {machine.name} lacks what before_create printed")
        if fault != "no effect" and not self._find(machine):
            mute = "boot" in self.faults
            made = machine.id, machine.name, machine.host, machine.cluster
            self.vms.append(Vm(*made, mute=mute, image=machine.options.get("image")))
            if sum(vm.host == machine.host for vm in self.vms) > ROOM and not self.misled:
                self.wrongs.append(f"promise 4: {machine.host} is over-committed")
        if fault in ("fails with effect", "uncertain"):
            raise (Uncertain if fault == "uncertain" else DriverError)()
        return Created(address=["rubbish"]) if fault == "rubbish" else None

    def delete(self, machine, timeout):
        fault, vm = self.faults.get("delete"), self._find(machine)
        if vm and vm.protected:
            self.wrongs.append(f"promise 7: the protected {vm.name} was to be deleted")
        if vm and vm.work.busy_until > self.now() and not vm.doomed:
            self.wrongs.append(f"jobs: the busy {vm.name} was to be deleted")
        if vm and vm.cluster != machine.cluster:
            self.wrongs.append(
                f"promise 7: {machine.cluster} was to delete {vm.name} of {vm.cluster}"
            )
        if fault == "fails" or machine.host in self.dead:
            raise DriverError("no delete today")
        if vm and fault != "no effect":
            self.vms.remove(vm)
        elif vm:
            vm.undeleted = True
            self.misled |= self.listings_broke
        if fault == "fails with effect":
            raise DriverError("the delete broke off")
        self.deletes[machine.cluster] += 1

    def list(self, scope, timeout):
        fault = self.faults.get("list")
        self.listings_broke |= fault in ("fails", "rubbish")
        if fault in ("fails", "rubbish") or self.dead:
            self._hide_undeleted()
        if fault == "fails":
            raise DriverError("no list today")
        if fault == "rubbish":
            return ["rubbish"]
        self.misled |= fault in ("empty", "omits h1", "stale")
        if fault == "stale" and scope.cluster in self._last:
            return self._last[scope.cluster]
        shown = [
            vm
            for vm in self.vms
            if vm.cluster == scope.cluster
            or (fault == "by prefix" and (vm.cluster or "").startswith(scope.cluster))
            if fault != "empty" and not (fault == "omits h1" and vm.host == "h1")
            if vm.host not in self.dead
        ]
        for vm in shown:
            vm.was_listed = True
        self._last[scope.cluster] = Listing(tuple(map(_listed, shown)), frozenset(self.dead))
        return self._last[scope.cluster]

    def time_out_listings(self):
        """A listing that hangs never reaches `list`, and fails once its timeout has passed."""
        if self.faults.get("list") != "hangs":
            self._listings_hang_since = None
        elif self._listings_hang_since is None:
            self._listings_hang_since = self.now()
        elif self.now() - self._listings_hang_since >= self.timeout:
            self.listings_broke = True
            self._hide_undeleted()

    def _hide_undeleted(self):
        """Without a listing, a delete that had no effect cannot be found out."""
        self.misled |= any(vm.undeleted for vm in self.vms)

    def find(self, scope, timeout):
        return Listing(tuple(_listed(vm) for vm in self.of(None) if vm.host not in self.dead))

    def mark(self, machine, protected, timeout):
        vm = self._markable(machine)
        vm.cluster, vm.marked_protected = machine.cluster, protected

    def unmark(self, machine, timeout):
        self._markable(machine).unmark()

    def _markable(self, machine):
        if not self.can_mark:
            raise Unsupported("no marks here")
        if machine.host in self.dead or not (vm := self._find(machine)):
            raise DriverError("no such machine")
        return vm

    def _find(self, machine):
        return next((v for v in self.vms if (v.id, v.host) == (machine.id, machine.host)), None)


def _listed(vm):
    return Listed(
        vm.id, vm.name, vm.host, healthy=vm.healthy, address=vm.id, protected=vm.marked_protected
    )


class Gauges(Source):
    """`jobs` is a total of 10 for each node that is needed. `cpu` always sits on its target.

    `waiting` is the length of the job pool's queue.
    """

    def __init__(self, faults):
        super().__init__()
        vars(self).update(faults=faults, needed=[1], read=[], waiting=[0])

    def query(self, query, timeout):
        fault = self.faults.get("source")
        if fault == "fails":
            raise DriverError("no answer today")
        value = {"jobs": 10 * self.needed[-1], "cpu": 50, "waiting": self.waiting[-1]}[query]
        if fault == "partial":
            return Reading(value / 5, "a store did not answer")
        if query == "jobs":
            self.read.append(self.needed[-1])
        return Reading(value)


def moody_policy(faults):
    class Moody(Policy, frozen=True):
        def before(self, view, alarm):
            if faults.get("policy"):
                raise RuntimeError("\ud800")
            return ()

        def tick(self, view):
            yield WakeAt(float("nan" if faults.get("policy") else "inf"))

    return Moody
