"""The real engine on a real Redis, in one thread, with a clock that a test can move.

There is no broker: messages go straight to the intake, and placement requests straight to
a filter worker. The driver keeps its machines in memory. Nothing runs until the test says so.
"""

import functools
import hashlib
import json
import secrets
import time

import redis
import structlog

from autoscaler import plugins
from autoscaler.config.section import Entry, Section
from autoscaler.config.settings import (
    ApiSettings,
    RedisSettings,
    SecretFile,
    Settings,
    WorkerSettings,
)
from autoscaler.drivers import Driver, DriverError, Listed, Listing
from autoscaler.engine import executor, loop, prober
from autoscaler.engine.allocator import HostAllocator
from autoscaler.engine.sharing.controller import PreemptionController
from autoscaler.integrations.hook import NodeHook
from autoscaler.integrations.sources.base import Reading, Source
from autoscaler.model.alarms import Message
from autoscaler.model.errors import Unauthorized, Unavailable
from autoscaler.model.jobs import Work
from autoscaler.model.node_tokens import NodeIdentity, key_id
from autoscaler.model.probes import Outcome, ProbeResult
from autoscaler.operations import marks
from autoscaler.operations.clusters import ListClusters
from autoscaler.operations.fleet import ApplyFleet, gather
from autoscaler.store import connection, reports
from autoscaler.store.store import Store
from autoscaler.transport import intake
from tests.helpers.fleets import fleet
from tests.helpers.invariants import violations
from tests.helpers.operator import Operated

_SCRIPT = connection._script
KEY = "the rig's key"
# Holds the milliseconds that the rig adds to Redis's clock. All rigs use the same key, so that
# they use the same scripts, and Redis compiles each only once.
_SKEW = "rig-skew"


@functools.cache
def _edited_scripts(edits):
    """Returns each script's text and hash by name, after pairs of old and new text."""
    folder = connection.resources.files("autoscaler.store") / "lua"
    names = [path.name.removesuffix(".lua") for path in folder.iterdir()]
    texts = {name: _SCRIPT(name)[0] for name in names}
    for old, new in edits:
        assert any(old in _SCRIPT(name)[0] for name in names), f"no script has {old!r}"
        texts = {name: text.replace(old, new) for name, text in texts.items()}
    return {name: (text, hashlib.sha1(text.encode()).hexdigest()) for name, text in texts.items()}


class Cloud(Driver):
    """Set `broken` to hosts, or "*", on which a verb fails. A failed create leaves a machine.

    `machines` is keyed by id, and a second copy by its `ref`. A machine of the cluster None
    carries no mark. `given` holds each verb with the `Machine` that it was called for.
    """

    timeout = 100

    def __init__(self):
        self.machines = {}
        self.broken = {"create": set(), "delete": set(), "list": set()}
        # Hosts, but for `unhealthy`, which holds keys of `machines`.
        self.unreachable, self.omitted, self.unhealthy = set(), set(), set()
        self.calls, self.given = [], []
        # Ways to lie: the keys that listings leave out, and the hosts where deletes do nothing.
        self.hidden, self.undeletable = set(), set()
        self.belongs = lambda machine, cluster: machine["cluster"] == cluster
        self.can_mark = True
        # Whether a new machine has an address, which is then its id.
        self.gives_addresses = False

    def _call(self, verb, host, id_):
        self.calls.append((verb, host, id_))
        if self.broken[verb] & {host, "*"}:
            raise DriverError(f"cannot {verb}")

    def put(self, id_, host, cluster="web", name=None, **listed):
        """Keywords are further fields of what a listing gives, such as `address`."""
        machine = {"id": id_, "name": name or id_, "host": host, "cluster": cluster}
        self.machines[id_] = machine | listed

    def copy(self, id_, host, ref):
        """Makes a second machine with the same id and mark."""
        self.machines[ref] = self.machines[id_] | {"host": host, "ref": ref}

    def create(self, machine, timeout):
        self.given.append(("create", machine))
        self.put(machine.id, machine.host, machine.cluster, machine.name)
        self._call("create", machine.host, machine.id)
        if self.gives_addresses:
            self.machines[machine.id]["address"] = machine.id
        return self.machines[machine.id].get("address")

    def delete(self, machine, timeout):
        self.given.append(("delete", machine))
        self._call("delete", machine.host, machine.id)
        if not self.undeletable & {machine.host, "*"}:
            self.machines.pop(machine.id, None)

    def delete_copy(self, machine, timeout):
        self.given.append(("delete_copy", machine))
        self._call("delete", machine.host, machine.ref)
        for key in [key for key, m in self.machines.items() if m.get("ref") == machine.ref]:
            del self.machines[key]

    def list(self, scope, timeout):
        self._call("list", None, None)
        return self._listing(lambda m: m["cluster"] and self.belongs(m, scope.cluster))

    def find(self, scope, timeout):
        return self._listing(lambda m: m["cluster"] is None)

    def _listing(self, wanted):
        machines = tuple(
            Listed(healthy=key not in self.unhealthy, **{k: m[k] for k in m.keys() - {"cluster"}})
            for key, m in self.machines.items()
            if wanted(m)
            and key not in self.hidden
            and m["host"] not in self.unreachable | self.omitted
        )
        return Listing(machines, frozenset(self.unreachable))

    def mark(self, machine, protected, timeout):
        if not self.can_mark:
            super().mark(machine, protected, timeout)
        self._existing(machine).update(cluster=machine.cluster, protected=protected)

    def unmark(self, machine, timeout):
        if not self.can_mark:
            super().unmark(machine, timeout)
        self._existing(machine).update(cluster=None, protected=False)

    def _existing(self, machine):
        if machine.id not in self.machines:
            raise DriverError("no such machine")
        return self.machines[machine.id]

    def count(self, verb):
        return sum(call[0] == verb for call in self.calls)

    def hosts(self):
        return sorted(machine["host"] for machine in self.machines.values())


class Balancer(NodeHook):
    """`told` holds (event, node id) for each call that succeeded, and `addresses` its address.

    Each call prints `printed`.
    """

    def __init__(self):
        super().__init__(url="http://unused.invalid")
        vars(self).update(told=[], addresses=[], broken=set(), printed={})

    def call(self, machine, address, event, timeout):
        if event in self.broken:
            raise DriverError("it is not ready")
        self.told.append((event, machine.id))
        self.addresses.append(address)
        return self.printed


class Meter(Source):
    """Every query gives the last of `values`, or raises it.

    Its past is `known`, a function of the minute that may raise. `asked` has each range.
    """

    def __init__(self):
        super().__init__()
        vars(self).update(values=[], queries=[], known=None, asked=[])

    def query(self, query, timeout):
        self.queries.append(query)
        if isinstance(self.values[-1], Exception):
            raise self.values[-1]
        value = self.values[-1]
        return value if isinstance(value, Reading) else Reading(value)

    def past(self, query, minutes, timeout):
        self.asked.append(minutes)
        for minute in reversed(minutes) if self.known else ():
            if (value := self.known(minute)) is not None:
                yield minute, value


class Services:
    """Answers probes at once for the cloud's machines, whose addresses are their ids.

    `broken` holds machines' ids, images or "*", each with the `Outcome` that a probe then has.
    """

    def __init__(self, cloud):
        self._cloud, self.broken, self.probed = cloud, {}, []
        cloud.gives_addresses = True

    def outcome(self, id_):
        if id_ not in self._cloud.machines:
            return Outcome.SILENT
        made = (m for verb, m in reversed(self._cloud.given) if verb == "create" and m.id == id_)
        image = next((machine.options.get("image") for machine in made), None)
        found = (self.broken[key] for key in (id_, image, "*") if key in self.broken)
        return next(found, Outcome.PASSED)

    def answer(self, address):
        self.probed.append(address)
        outcome = self.outcome(address) if address else Outcome.NO_TARGET
        problems = {Outcome.PASSED: "", Outcome.FAILED: "answers 503"}
        return ProbeResult(outcome, problems.get(outcome, "is silent"))


class Worker:
    """`jobs` are the calls that it has started and that have not yet run.

    It probes once the rig has `services`. While it is `cut_off`, no probe gets an answer.
    Unless `shares` is turned off, each round also serves the requests that wait for room.
    """

    def __init__(self, rig, **drivers):
        self.store, self.jobs = rig.new_store(), []
        self.placing = HostAllocator(self.store, rig.settings.pools)
        self.controller = PreemptionController(self.store, rig.settings)
        self.engine = loop.Engine(
            self.store,
            rig.settings,
            {"lab": rig.cloud, "hook:lb": rig.balancer, "source:prom": rig.source} | drivers,
            lambda asks: self.placing.place(asks),
            rig.finished.append,
            self.jobs.append,
        )

        self._rig, self.cut_off, self.shares = rig, False, True
        self.prober = prober.Prober(self.store, rig.settings, self._probe, self.engine.wake)

    def _probe(self, jobs):
        silence = ProbeResult(Outcome.SILENT, "is silent")
        for _, address, deliver in jobs:
            deliver(silence if self.cut_off else self._rig.services.answer(address))

    def round(self):
        for _ in range(3 if self._rig.services else 0):
            self.prober.run_round()
        self.engine.run_round(0)
        if self.shares and self._rig.redis.exists(self.store.redis.key("waiting")):
            self.controller.run_round()
            self.placing.refresh()

    def run_jobs(self):
        ran = len(self.jobs)
        for _ in range(ran):
            self.jobs.pop(0)()
        return ran

    def settle_holding(self, holds):
        """Runs until only those calls are left for which `holds(call)`, and returns their jobs."""
        held, quiet = [], 0
        for _ in range(2000):
            self.round()
            for session in self.engine._sessions.values():
                session.wake_at = min(session.wake_at, 1)
            jobs, self.jobs[:] = list(self.jobs), []
            for job in jobs:
                # A batch of placements is the one job that is not bound to a single call.
                if isinstance(job, functools.partial) and holds(job.args[0]):
                    held.append(job)
                else:
                    job()
            quiet = 0 if jobs else quiet + 1
            if quiet == 4:
                return held
        raise AssertionError("the engine does not come to rest")

    def until_started(self, verb):
        """Runs until calls of this verb have been committed and started, and holds them there."""
        for _ in range(20):
            self.round()
            calls = [call for t in self.engine._sessions.values() for call in t.running.values()]
            if any(call.verb == verb for call in calls):
                held, self.jobs[:] = list(self.jobs), []
                return held
            self.run_jobs()
        raise AssertionError(f"no {verb} started")


class Rig(Operated):
    def __init__(self, server, namespace, folder, monkeypatch, **worker):
        self.settings = Settings(
            RedisSettings(server.url),
            namespace=namespace,
            worker=WorkerSettings(**worker),
            api=ApiSettings(webhook_keys=(KEY,)),
            secrets={"join": SecretFile(folder / "join.secret")},
            drivers={"lab": "noop", "other": "noop"},
            sections={
                title: Section("rig", title, [Entry("url", "http://unused.invalid", 1)])
                for title in ("hook:lb", "source:prom")
            },
        )
        self._folder, self._monkeypatch, self._edits = folder, monkeypatch, ()
        self.redis = redis.Redis.from_url(server.url, decode_responses=True)
        self.redis.delete(_SKEW)
        skewed = f"(redis.call('GET', '{_SKEW}') or 0) + clock[1] * 1000"
        self.edit_scripts("clock[1] * 1000", skewed)
        monkeypatch.setattr(loop, "POLL_SECONDS", 0)
        monkeypatch.setattr(prober, "POLL_SECONDS", 0)
        monkeypatch.setattr(prober, "_READ_PAUSE", 0)
        # Left to itself, structlog takes about a second to draw each traceback.
        plain = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        for module in (loop, executor):
            monkeypatch.setattr(module, "log", structlog.wrap_logger(None, processors=[plain]))
        self._elapsed, self._monotonic = 0, time.monotonic
        self.store, self.cloud = self.new_store(), Cloud()
        self.balancer, self.source = Balancer(), Meter()
        self.published, self.finished, self.services = [], [], None
        self.worker = Worker(self)

    def with_services(self):
        """Gives the machines something to probe."""
        self.services = Services(self.cloud)
        return self

    def stop_clock(self, at):
        """Sets the time, which from then on passes only when the test says so. Call it first."""
        self.edit_scripts("redis.call('TIME')", "{0, 0}")
        self.redis.set(_SKEW, round(at * 1000))
        self._monotonic = lambda: 0
        self.store = self.new_store()
        self.worker = Worker(self)
        return self

    def new_store(self):
        store = Store(self.settings)
        store.clock.monotonic = lambda: self._monotonic() + self._elapsed
        return store

    def edit_scripts(self, old, new):
        self._edits += ((old, new),)
        self._monkeypatch.setattr(connection, "_script", _edited_scripts(self._edits).__getitem__)

    def apply(self, *clusters, prune=False, settle=True, **parts):
        path = self._folder / "fleet.json"
        path.write_text(json.dumps(fleet(*clusters, **parts)))
        self.run(ApplyFleet(gather([path]), prune))
        if settle:
            self.settle()
        return self

    def flush(self):
        if keys := self.redis.keys(f"{self.settings.namespace}:*"):
            self.redis.delete(*keys)

    def close(self):
        """Leaves no key behind, since each `jump` of a later rig goes through all of them."""
        self.flush()
        for each in (self.store.redis, self.worker.store.redis, self.redis):
            each.close()

    def send(self, action="scale_out", cluster="web", **fields):
        body = {"cluster": cluster, "action": action, "id": secrets.token_hex(6), **fields}
        self.published.append((cluster, body["id"]))
        self.deliver(body)
        return body["id"]

    def measure(self, value, metric="cpu", **fields):
        self.deliver(
            {"cluster": "web", "action": "measure", "metric": metric, "value": value, **fields}
        )
        self.settle()
        return self.size()

    def report(self, node, work, seconds=3600, job=None, cluster="web"):
        """Reports for a node, and returns the HTTP status that it would get."""
        holder = NodeIdentity(cluster, getattr(node, "id", node), key_id(KEY))
        try:
            answer = reports.send(self.store.redis, holder, Work(work), job, seconds)
        except (Unauthorized, Unavailable) as error:
            return 401 if isinstance(error, Unauthorized) else 503
        return 200 if answer.accepted else 409

    def deliver(self, *bodies, worker=None):
        worker = worker or self.worker
        messages = [Message(json.dumps(body).encode()) for body in bodies]
        worker.engine.wake(intake.record(worker.store, messages))

    def settle(self, worker=None):
        """Runs until nothing more happens without time passing."""
        worker, quiet = worker or self.worker, 0
        for _ in range(2000):
            worker.round()
            turns = worker.engine._sessions.values()
            awake = any(turn.wake_at == 0 for turn in turns)
            # Stands in for the beat, at which a worker reads a held cluster's news.
            for turn in turns:
                turn.wake_at = min(turn.wake_at, 1)
            quiet = 0 if worker.run_jobs() or awake else quiet + 1
            if quiet == 3:
                return
        raise AssertionError("the engine does not come to rest")

    def skip(self, seconds):
        """Lets time pass on every clock, with nothing running."""
        # A little more, so that what is due in exactly so long is not missed by rounding.
        self._elapsed += round(seconds * 1000 + 5) / 1000
        self.jump(seconds + 0.005)

    def jump(self, seconds):
        """Moves Redis's clock alone, for scripts and for keys that expire."""
        self.redis.incrby(_SKEW, round(seconds * 1000))
        for key in self.redis.keys(f"{self.settings.namespace}:cooldown:*"):
            if (left := self.redis.pttl(key)) > 0:
                self.redis.pexpire(key, left - round(seconds * 1000))
        self.store.redis.sync_clock()

    def wait(self, seconds, step=None):
        """Lets time pass with the worker running."""
        step = step or seconds
        for _ in range(round(seconds / step)):
            self.skip(step)
            self.settle()

    def take_over(self):
        """Forgets the worker, as if it had been killed, and lets another have its clusters."""
        old, self.worker = self.worker, Worker(self)
        self.skip(self.settings.worker.lease_ttl)
        return old

    def run(self, operation):
        self._monkeypatch.setattr(marks, "load_drivers", lambda _: {"lab": self.cloud})
        return super().run(operation)

    def set_protection(self, name, protected=True, cluster="web"):
        """Changes the record alone, and leaves the machine's mark as it is."""
        self.context.edit(cluster, lambda ctx: marks.set_protection(ctx, name, protected))

    def drop_node(self, name, *, unmarked, cluster="web"):
        """Changes the record alone, as `forget` does once it has called the driver."""
        self.context.edit(cluster, lambda ctx: marks.drop_node(ctx, name, unmarked=unmarked))

    def install(self, group, **classes):
        """Adds plug-ins to "policies" or "filters". Only a new `Worker` is sure to see a filter."""
        installed = plugins.installed
        self._monkeypatch.setattr(
            plugins, "installed", lambda each: installed(each) | (classes if each == group else {})
        )
        return self

    def conditions(self, cluster="web"):
        """Gives the conditions that `status` shows, by code."""
        (row,) = self.run(ListClusters(cluster))
        return {each["code"]: each for each in row["conditions"]}

    def action(self, message_id, cluster="web"):
        return self.store.history.find(self.store.inbox.action_id(cluster, message_id), [cluster])

    def scale(self, action="scale_out", cluster="web", **fields):
        message_id = self.send(action, cluster, **fields)
        self.settle()
        return self.action(message_id, cluster)

    def history(self, cluster="web"):
        return self.store.history.of(cluster)

    def nodes(self, cluster="web"):
        return list(self.store.clusters.read(cluster).nodes.values())

    def size(self, cluster="web"):
        return len(self.store.clusters.read(cluster).members)

    def violations(self, **options):
        ledger = list(self.cloud.machines.values())
        return violations(self.store, self.published, ledger, **options)
