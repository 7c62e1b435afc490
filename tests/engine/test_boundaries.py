"""A driver, a policy, a filter or a stored record that misbehaves harms only its own cluster."""

import ipaddress
import math
import threading
import uuid
from concurrent import futures

import numpy as np
import pytest

from autoscaler import isolation, policies
from autoscaler.drivers import Created, DriverError, Listed, Listing
from autoscaler.engine import completion
from autoscaler.model.errors import Unavailable
from autoscaler.operations.clusters import ListClusters
from autoscaler.placement.base import Filter, StaticFilter
from autoscaler.policies import Code, Event, Policy
from autoscaler.store.migration import migrate
from tests.helpers.fleets import cluster, host, policy
from tests.helpers.rig import Worker

SURROGATE = "\ud800"


def assert_others_go_on(rig):
    assert rig.scale(cluster="db").code == "ok"
    assert rig.conditions("db") == {}
    assert [row["name"] for row in rig.run(ListClusters())] == ["db", "web"]


def answer_for_web(rig, monkeypatch, verb, answer):
    """Has a verb do its work for `web`, and then return or raise `answer`."""
    real = getattr(rig.cloud, verb)

    def call(subject, timeout):
        result = real(subject, timeout)
        if subject.cluster == "web" and isinstance(answer, BaseException):
            raise answer
        return answer if subject.cluster == "web" else result

    monkeypatch.setattr(rig.cloud, verb, call)
    return lambda: monkeypatch.setattr(rig.cloud, verb, real)


@pytest.mark.parametrize(
    ("result", "address", "ref"),
    [
        (Created(ref=101), None, "101"),
        (Created(ref=uuid.UUID(int=1)), None, str(uuid.UUID(int=1))),
        (ipaddress.IPv4Address("192.0.2.1"), "192.0.2.1", None),
        (Created(ipaddress.IPv6Address("2001:db8::1")), "2001:db8::1", None),
    ],
)
def test_result_of_a_near_type_is_converted(rig, monkeypatch, result, address, ref):
    answer_for_web(rig, monkeypatch, "create", result)
    assert rig.apply(cluster(), cluster("db")).scale().code == "ok"
    assert [(node.address, node.ref) for node in rig.nodes()] == [(address, ref)]
    assert_others_go_on(rig)


ERRORS = [DriverError(), DriverError(" "), DriverError(SURROGATE), KeyError(), SystemExit()]


@pytest.mark.parametrize(
    "answer", [*ERRORS, object(), {"address": "a"}, Created(ref=[1]), SURROGATE, "a" * 10**6],
    ids=lambda each: ascii(each)[:20],
)  # fmt: skip
def test_create_that_breaks_the_contract_fails_with_a_reason(rig, monkeypatch, answer):
    mend = answer_for_web(rig, monkeypatch, "create", answer)
    message = rig.apply(cluster(), cluster("db")).send()
    rig.settle()
    action = rig.action(message)
    assert (action.code, rig.cloud.count("create")) == ("driver_error", 3)
    assert all(each.error.strip() for each in action.attempts if each.verb == "create")
    assert "creates_failing" in rig.conditions()
    assert_others_go_on(rig)
    mend()
    rig.wait(240, step=120)
    assert (rig.scale().code, rig.conditions(), rig.violations()) == ("ok", {}, [])


@pytest.mark.parametrize(
    "answer",
    [*ERRORS, [], Listing(None), Listing(("a",)), Listing((Listed(None, "a"),)), Listing((), "h1"),
     Listing((Listed("a", SURROGATE),)), Listing((Listed("a", "a", created_at=math.nan),))],
    ids=lambda each: ascii(each)[:40],
)  # fmt: skip
def test_listing_that_breaks_the_contract_is_no_evidence(rig, monkeypatch, answer):
    before = rig.apply(cluster(min_size=1), cluster("db")).nodes()
    mend = answer_for_web(rig, monkeypatch, "list", answer)
    rig.wait(240, step=60)
    assert (rig.nodes(), "listing_failing" in rig.conditions()) == (before, True)
    assert ("fault" in rig.conditions()) != isinstance(answer, DriverError)
    assert_others_go_on(rig)
    mend()
    rig.wait(60)
    assert rig.conditions() == {}


@pytest.mark.parametrize("error", ERRORS, ids=ascii)
def test_delete_that_raises_without_a_reason_has_failed(rig, monkeypatch, error):
    rig.apply(cluster(), cluster("db")).scale()
    mend = answer_for_web(rig, monkeypatch, "delete", error)
    rig.scale("scale_in")
    assert (len(rig.nodes()), "deletes_failing" in rig.conditions()) == (1, True)
    assert_others_go_on(rig)
    mend()
    rig.wait(60)
    assert (rig.conditions(), rig.violations()) == ({}, [])


def with_policy(rig, hook, behave):
    """Gives `web` a plug-in policy named `odd`, of which one hook calls `behave`."""
    kind = type("Odd", (Policy,), {hook: lambda *_: behave(), "__module__": __name__})
    rig.install("policies", odd=kind)
    return rig.apply(cluster("web", policy("odd", "odd")), cluster("db"))


def names_the_policy(action):
    return "odd" in action.reason or any(each.policy == "odd" for each in action.verdicts)


@pytest.mark.parametrize(
    ("hook", "effect"),
    [
        *(("tick", policies.WakeAt(time)) for time in (math.inf, math.nan, 1e300, -1, "soon")),
        *(("before", policies.Linger(time, "")) for time in (math.inf, math.nan, 1e300, -1)),
        *(("after", policies.StartCooldown(time, "")) for time in (math.inf, math.nan, 1e300, -1)),
        *(("before", policies.Reject(code, "")) for code in (Code.RUNNING, Code.OK, Code.HELD, 1)),
        ("tick", policies.Reject(Code.QUEUED, "")),
        ("bounds", policies.MoveBounds("", low=10**6)),
        ("bounds", policies.MoveBounds("", low=-1, high=10**30)),
        ("before", policies.Size(10**30, "")),
        ("before", policies.Size(1.5, "")),
        ("before", policies.Constrain("", zones={"az1": 0})),
        ("before", policies.Reject(Code.NO_VALUE, SURROGATE)),
        ("before", policies.Linger(1, SURROGATE)),
        ("tick", policies.Remember({"a": SURROGATE})),
        ("after", policies.Remember({"a": object})),
        ("tick", policies.Submit(Event.SCALE_IN, SURROGATE)),
        ("tick", policies.Query("prom", "q", "cpu", math.nan)),
        ("before", None),
    ],
    ids=ascii,
)
def test_odd_effect_is_harmless_or_names_its_policy(rig, hook, effect):
    effects = [effect]
    with_policy(rig, hook, lambda: effects)
    messages = []
    for action in ("scale_out", "scale_in"):
        messages.append(rig.send(action))
        rig.wait(4, step=2)
    assert not [each for each in map(rig.action, messages) if each.status == "pending"]
    assert all(names_the_policy(each) for each in rig.history() if each.code == "hook_error")
    assert "odd" in rig.conditions().get("fault", {"message": "odd"})["message"]
    assert rig.cloud.count("create") <= 1
    assert_others_go_on(rig)
    effects.clear()
    rig.wait(60)
    assert (rig.conditions(), rig.scale().code, rig.violations()) == ({}, "ok", [])


@pytest.mark.parametrize("error", [RuntimeError(SURROGATE), SystemExit(1)], ids=ascii)
@pytest.mark.parametrize("hook", ["sizes", "before", "after", "tick", "bounds"])
def test_policy_that_raises_is_named_until_it_stops(rig, hook, error):
    errors = []

    def behave():
        if errors:
            raise errors[0]
        return ()

    with_policy(rig, hook, behave)
    errors.append(error)
    rig.scale(**{"policy": "odd"} if hook == "sizes" else {})
    rig.wait(1800, step=900)
    assert any(each.code == "hook_error" and names_the_policy(each) for each in rig.history())
    fault = rig.conditions()["fault"]
    assert (fault["severity"], "odd" in fault["message"]) == ("unsafe", True)
    assert_others_go_on(rig)
    errors.clear()
    rig.wait(60)
    assert (rig.conditions(), rig.scale().code) == ({}, "ok")


class Blocker:
    """Keeps the threads that call it waiting while it is closed."""

    def __init__(self):
        self._open, self.threads = threading.Event(), []
        self.entered = threading.Semaphore(0)
        self._open.set()

    def __call__(self):
        if not self._open.is_set():
            if threading.current_thread() is threading.main_thread():
                pytest.fail("it would block the thread that serves all clusters")
            self.threads.append(threading.current_thread())
            self.entered.release()
            assert self._open.wait(100)
        return ()

    def close(self):
        self._open.clear()

    def open(self):
        self._open.set()
        for thread in self.threads:
            thread.join()


@pytest.fixture
def blocker(monkeypatch):
    """Patience runs out just when a call blocks, however slow the machine is."""

    def wait(jobs, patience):
        assert patience < 5
        while True:
            result = futures.wait(jobs, 0.005)
            if result.done or blocker.entered.acquire(blocking=False):
                return result

    blocker = Blocker()
    monkeypatch.setattr(isolation, "wait", wait)
    yield blocker
    blocker.open()


@pytest.mark.parametrize("hook", ["before", "after", "tick", "bounds"])
def test_policy_that_blocks_costs_one_thread_and_holds_up_no_other_cluster(rig, blocker, hook):
    with_policy(rig, hook, blocker)
    blocker.close()
    for _ in range(3):
        rig.scale()
        rig.wait(60)
    assert "odd" in rig.conditions()["fault"]["message"]
    assert_others_go_on(rig)
    assert len(blocker.threads) == 1
    blocker.open()
    rig.wait(60)
    assert (rig.conditions(), rig.scale().code) == ({}, "ok")


def with_filter(rig, method, behave):
    """Installs a filter of which one method calls `behave`, for the demand of `web` alone."""

    class Odd(Filter):
        def applies(self):
            if method == "applies" and self.demand.project_id == "odd":
                behave()
            return True

        def mask(self, index, request):
            passes = np.ones(len(index.hosts), dtype=bool)
            if self.demand.project_id == "odd":
                passes[0] = False
                if method == "mask":
                    return behave() or passes
            return passes

        def explain(self, index, row):
            if method == "explain":
                behave()
            return "it is the first"

    class OddStatic(StaticFilter):
        reads = ("zone",)

        def check(self, host, aggregates):
            return (behave() or None) if self.demand.project_id == "odd" else None

    rig.install("filters", odd=OddStatic if method == "check" else Odd)
    rig.worker = Worker(rig)
    return rig.apply(cluster(project_id="odd"), cluster("db"))


@pytest.mark.parametrize("method", ["applies", "check", "mask", "explain"])
def test_filter_that_hangs_for_one_cluster_leaves_the_others_their_hosts(rig, blocker, method):
    with_filter(rig, method, blocker)
    blocker.close()
    message, alongside = rig.send(), rig.send(cluster="db")
    rig.wait(10, step=2)
    assert (rig.action(alongside, "db").code, len(blocker.threads)) == ("ok", 1)
    assert "filter" in rig.conditions()["fault"]["message"]
    assert_others_go_on(rig)
    blocker.open()
    rig.wait(2)
    assert (rig.action(message).code, rig.conditions(), rig.violations()) == ("ok", {}, [])


@pytest.mark.parametrize("verdict", [lambda: 1 / 0, lambda: "yes", lambda: [True, False]])
def test_filter_with_a_bad_verdict_is_a_fault_of_one_cluster(rig, verdict):
    verdicts = [verdict]
    message = with_filter(rig, "mask", lambda: verdicts and verdicts[0]()).send()
    rig.wait(6, step=2)
    assert ("fault" in rig.conditions(), rig.cloud.machines) == (True, {})
    assert_others_go_on(rig)
    verdicts.clear()
    rig.wait(2)
    assert (rig.action(message).code, rig.conditions()) == ("ok", {})


@pytest.mark.parametrize("error", [ZeroDivisionError(), RecursionError(), ValueError(SURROGATE)])
def test_step_that_raises_is_shown_and_retried_with_back_off(rig, monkeypatch, error):
    advance, tries = completion.advance_all, []

    def advance_all(ctx):
        if ctx.record.cluster.name == "web":
            tries.append(ctx.now)
            raise error
        advance(ctx)

    message = rig.apply(cluster(), cluster("db")).send()
    monkeypatch.setattr(completion, "advance_all", advance_all)
    rig.wait(20, step=1)
    fault = rig.conditions()["fault"]
    assert (fault["severity"], type(error).__name__ in fault["message"]) == ("unsafe", True)
    assert 2 <= len(tries) <= 6
    assert_others_go_on(rig)
    monkeypatch.setattr(completion, "advance_all", advance)
    rig.wait(60)
    assert (rig.action(message).code, rig.conditions(), rig.violations()) == ("ok", {}, [])


def damage(rig, kind, field=None, value=None):
    """Spoils a field of one of the keys of `web`, or its type. Returns what undoes that."""
    key = rig.store.redis.key(*(kind,) if kind == "clusters" else (kind, "web"))
    if field:
        before = rig.redis.hget(key, field)
        rig.redis.hset(key, field, value)
        return lambda: rig.redis.hset(key, field, before) if before else rig.redis.hdel(key, field)
    dumped = rig.redis.dump(key)
    rig.redis.set(key, "text")
    return lambda: (
        rig.redis.restore(key, 0, dumped, replace=True) if dumped else rig.redis.unlink(key)
    )


@pytest.mark.parametrize(
    "what",
    [
        *((kind,) for kind in ("cluster", "nodes", "open", "inbox", "actions", "claims")),
        *(("cluster", "state", text) for text in ("{", "[]", '{"pause": 1}')),
        ("cluster", "written", "soon"),
        ("nodes", "a", '{"id": "a"}'),
        ("nodes", "a", b"\xff"),
        ("clusters", "web", "{"),
    ],
    ids=ascii,
)
def test_damaged_key_is_a_fault_of_one_cluster_until_it_is_mended(rig, what):
    rig.apply(cluster(), cluster("db")).scale()
    message = rig.send()
    mend = damage(rig, *what)
    rig.wait(120, step=30)
    assert rig.conditions()["fault"]["severity"] == "unsafe"
    assert_others_go_on(rig)
    mend()
    rig.wait(180, step=60)
    assert (rig.action(message).code, rig.conditions(), rig.violations()) == ("ok", {}, [])


@pytest.mark.parametrize("kind", ["cluster", "nodes", "inbox", "actions"])
def test_message_for_a_damaged_cluster_holds_up_no_other_message(rig, kind):
    damage(rig.apply(cluster(), cluster("db")), kind)
    rig.deliver(*({"cluster": name, "action": "scale_out"} for name in ("web", "db")))
    rig.settle()
    assert rig.size("db") == 1


@pytest.mark.parametrize("schema", ["1", "migrating-to-2"])
@pytest.mark.parametrize(
    "read", [lambda rig: rig.run(ListClusters()), lambda rig: rig.store.clusters.read("web")]
)
def test_command_waits_for_a_migration_and_else_says_what_to_run(rig, monkeypatch, schema, read):
    key, connection = rig.store.redis.key("schema"), rig.store.redis
    rig.apply(cluster()).redis.set(key, schema)
    monkeypatch.setattr("time.sleep", lambda _: None)
    connection.migration_wait = 0.01
    with pytest.raises(Unavailable, match="autoscaler migrate"):
        read(rig)
    call = connection.call

    def migrated_meanwhile(*command):
        if command == ("GET", key):
            rig.redis.set(key, "2")
        return call(*command)

    monkeypatch.setattr(connection, "call", migrated_meanwhile)
    connection.migration_wait = 30
    assert read(rig)


def test_command_does_not_wait_for_a_newer_format(rig, monkeypatch):
    rig.apply(cluster()).redis.set(rig.store.redis.key("schema"), "3")
    rig.store.redis.migration_wait = 30
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited"))
    for command in (rig.conditions, lambda: migrate(rig.store.redis)):
        with pytest.raises(Unavailable, match="format 3"):
            command()


def test_a_drivers_error_names_the_host_in_place_of_its_connection(rig, monkeypatch):
    def fail(machine, _timeout):
        raise DriverError(f"{machine.connection} refused, and so did ssh://root@10.0.0.12/x.")

    monkeypatch.setattr(rig.cloud, "create", fail)
    hosts = [
        host("h1", connection="ssh://root@10.0.0.1"),
        host("h\\2", 0, connection="ssh://root@10.0.0.12/x"),
        host("h3", 0, connection="d"),
    ]
    assert "h1 refused, and so did h\\2." in rig.apply(cluster(), hosts=hosts).scale().reason
