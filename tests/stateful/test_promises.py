"""The promises under random sequences of events. docs/explanation/faults.md describes the runs."""

import inspect
import os
import random
import re
import sys
import textwrap
from contextlib import nullcontext

import pytest
import structlog
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from autoscaler.engine import (
    adoption,
    clock_jumps,
    conditions,
    gate,
    lifecycle,
    pause,
    trials,
    vanishing,
    victims,
)
from autoscaler.engine.context import StepContext
from autoscaler.engine.dispatch import _Dispatcher
from autoscaler.engine.probe_counts import FailureCount
from autoscaler.engine.requests import roll_out
from autoscaler.model.nodes import Node
from autoscaler.policies.target_tracking import TargetTracking
from autoscaler.store.record import ClusterRecord
from tests.stateful.machine import EngineMachine
from tests.stateful.releases import ReleaseMachine
from tests.stateful.sharing import SharingMachine
from tests.stateful.world import POOL

STEPS = 25
NO_CHECK_FOR_JOBS = "ipairs(given.not_busy or {})", "ipairs({})"
NO_LIMIT_ON_JOBS = "report.jobs >= max_jobs", "false"
BUSY_DELETED = "the busy .* was to be deleted"
MACHINES = EngineMachine, ReleaseMachine, SharingMachine
all_machines = pytest.mark.parametrize("explore", MACHINES, indirect=True)
with_releases = pytest.mark.parametrize("explore", [ReleaseMachine], indirect=True)


@pytest.fixture
def explore(quick_redis, tmp_path, request):
    class Machine(getattr(request, "param", EngineMachine)):
        redis, folder, runs = quick_redis, tmp_path, 0

        def teardown(self):
            Machine.runs += 1
            try:
                # Hypothesis also gets here after a step has failed, or has run out of data.
                if self.rig and not sys.exc_info()[0]:
                    self.recover()
            finally:
                super().teardown()

    def run(examples, number):
        chosen = settings(
            max_examples=examples,
            stateful_step_count=STEPS,
            derandomize=False,
            # Shrinking needs exact repeats, but ids are random and Redis's hashes unordered.
            phases=[Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(seed(number)(Machine), settings=chosen)

    run.machine = Machine
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("critical"))
    yield run
    structlog.reset_defaults()


def long_seed():
    number = int(os.environ.get("AUTOSCALER_TEST_SEED") or random.randrange(10**6))
    print(f"\nseed {number}")
    return number


@pytest.mark.slow
@all_machines
@pytest.mark.timeout(600)
def test_promises_hold(explore):
    explore(12, 1)


@all_machines
@pytest.mark.long
@pytest.mark.timeout(7200)
def test_promises_hold_for_long(explore):
    explore(int(os.environ.get("AUTOSCALER_TEST_EXAMPLES", 300)), long_seed())
    print(f"{explore.machine.runs} sequences of up to {STEPS} steps")


@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize(
    ("edit", "symptom", "step", "arguments"),
    [
        (NO_CHECK_FOR_JOBS, BUSY_DELETED, EngineMachine.ask_for_a_job_while_being_chosen, [1]),
        (NO_LIMIT_ON_JOBS, "ran too many", EngineMachine.take_jobs_in_a_row, [0, 3]),
    ],
    ids=["not_busy", "max_jobs"],
)
def test_a_promise_about_jobs_can_fail(explore, broken, edit, symptom, step, arguments):
    machine = explore.machine()
    machine.script_edits = [edit] * broken
    try:
        machine.start(can_mark=True, workers=1)
        with pytest.raises(AssertionError, match=symptom) if broken else nullcontext():
            step(machine, POOL, *arguments, (0, 15))
            machine.promises_hold()
    finally:
        EngineMachine.teardown(machine)


def test_a_machine_that_moved_just_before_it_was_forgotten_is_left_alone(explore):
    machine = explore.machine()
    try:
        machine.start(can_mark=True, workers=1)
        vm = machine.pick("web", 0)
        machine.machine_changes("web", 0, "migrates", "h1" if vm.host == "h2" else "h2", (0, 0))
        machine.forget("web", 0, (0, 90))
        assert vm.id in machine.rig.store.clusters.read("web").state.forgotten
        machine.recover()
        assert vm in machine.cloud.of(None)
    finally:
        EngineMachine.teardown(machine)


@pytest.mark.parametrize(
    ("listing", "keeps_claim"), [(None, True), ("fails", False), ("hangs", False)]
)
def test_a_delete_without_effect_is_excused_only_while_listings_fail(explore, listing, keeps_claim):
    machine = explore.machine()
    try:
        machine.start(can_mark=True, workers=1)
        machine.misbehave(("list", listing), (0, 220))
        machine.misbehave(("delete", "no effect"), (0, 0))
        machine.send("web", "scale_in")
        machine.pass_time(90)
        (vm,) = (each for each in machine.cloud.of("web") if each.undeleted)
        on_record = vm.id in machine.rig.store.clusters.read("web").nodes
        assert (on_record, machine.cloud.misled) == (keeps_claim, not keeps_claim)
        machine.promises_hold()
    finally:
        EngineMachine.teardown(machine)


@pytest.mark.long
@pytest.mark.timeout(7200)
@pytest.mark.parametrize(
    ("edit", "symptom"),
    [
        (NO_CHECK_FOR_JOBS, f"{BUSY_DELETED}|could not renew"),
        (("node.goal == 'gone'", "false"), f"{BUSY_DELETED}|got a job after it was removed"),
        (("redis.call('HDEL', key('reports', cluster), node) == 1", "false"), "outlived"),
        (("pairs(given.presumed or {})", "pairs({})"), f"{BUSY_DELETED}|could not renew"),
    ],
    ids=["not_busy", "leaving", "cleanup", "presumed"],
)
def test_a_fault_in_the_rule_for_reports_is_found(explore, edit, symptom):
    explore.machine.script_edits = [edit]
    expect_failure(explore, symptom)


# Each is a past fault, as the edits that bring it back: an owner, a function, old and new text.
CAUSES = {
    "unreachable nodes count as survivors": [
        (victims, "_ranked", "node.health is Health.UNKNOWN", "False"),
        (Node, "in_doubt", "self.health is Health.UNKNOWN or ", ""),
    ],
    "a partial answer may shrink": [
        (TargetTracking, "_with_measurement", "if reading.warning:", "if False:"),
        (TargetTracking, "_proposal", "if reading.warning and", "if False and"),
        (_Dispatcher, "decide_own", "if m.warning", "if False"),
    ],
    "protection ends with the record": [
        (adoption, "restore", "former.protected or ", ""),
    ],
    "another cluster's machines are adopted": [
        (
            adoption,
            "adopt_unknown",
            "of_others.append((machine, owner))",
            "adopt(ctx, machine, '')",
        ),
        # The gate would still refuse to delete them, which it did not do then.
        (gate, "refusal", "node.id in ctx.record.shared", "False"),
        (ClusterRecord, "note_retired", "self._retired.append", "str"),
    ],
    "an unreachable host is not shown": [
        (conditions, "_nodes", "node.health is Health.UNKNOWN", "False"),
    ],
    "creating never stops": [
        (vanishing, "trial_time", "known is None or", "True or"),
    ],
    "a delete is taken at its word": [
        (
            lifecycle,
            "_phase_is_done",
            "return check",
            "return node.phase is Phase.CONFIRMING or check",
        ),
    ],
    "stored times ignore a jump": [
        (clock_jumps, "correct", "if seconds:", "if False:"),
    ],
}


SYMPTOMS = dict(
    zip(
        CAUSES,
        [
            "unreachable nodes counted",
            "on its target|are needed",
            "protect",
            "web was to delete|web: .*web-db",
            "lacks host_unreachable",
            "have leaked",
            "promise 4|lacks deletes_failing",
            "promise [358]|does not settle",
        ],
        strict=True,
    )
)


@pytest.mark.long
@pytest.mark.timeout(7200)
@pytest.mark.parametrize("cause", CAUSES)
def test_a_past_fault_is_found(explore, monkeypatch, cause):
    for edit in CAUSES[cause]:
        edit_source(monkeypatch, *edit)
    expect_failure(explore, SYMPTOMS[cause])


@pytest.mark.parametrize("cause", CAUSES)
def test_the_edits_of_a_past_fault_still_fit_the_source(monkeypatch, cause):
    """The runs that use them are long, and so are seldom made."""
    for owner, name, old, new in CAUSES[cause]:
        original = inspect.getattr_static(owner, name)
        edit_source(monkeypatch, owner, name, old, new)
        assert inspect.getattr_static(owner, name) is not original


def edit_source(monkeypatch, owner, name, old, new):
    original = inspect.getattr_static(owner, name)
    function = getattr(original, "fget", original)
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    defined = {}
    exec(source.replace(old, new), function.__globals__, defined)
    monkeypatch.setattr(owner, name, defined[name])


def _hang_and_release(machine):
    machine.pick("web", 0).hangs = True
    machine.protect("web", 0, True, (0, 45))
    machine.let_a_release_run("good", 105)


# By symptom: a fault as an edit, whether old nodes go first, and steps that show it.
RELEASE_FAULTS = {
    "healthy capacity fell": (
        (roll_out, "_within_capacity", "room -= sum(", "room -= 0 * sum("),
        True,
        _hang_and_release,
    ),
    "scale-outs use sour": (
        (trials, "begin_bake", "ctx.now + rules.bake", "ctx.now"),
        False,
        lambda machine: machine.let_a_release_run("sour", 330),
    ),
    "took traffic before": (
        (
            lifecycle,
            "_phase_is_done",
            "return check",
            "return node.probe and node.phase == 'probing' or check",
        ),
        False,
        lambda machine: machine.let_a_release_run("never", 105),
    ),
    "was condemned": (
        (FailureCount, "add", "and not witnessed", "and False"),
        False,
        lambda machine: (
            machine.resize("web", 2, (0, 90)),
            machine.worker_loses_the_network(0, 240, (0, 15)),
        ),
    ),
}


@with_releases
@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("symptom", RELEASE_FAULTS)
def test_a_promise_about_releases_can_fail(explore, monkeypatch, symptom, broken):
    edit, delete_first, steps = RELEASE_FAULTS[symptom]
    machine = explore.machine()
    try:
        machine.start(workers=1, batch=1, delete_first=delete_first)
        if broken:
            edit_source(monkeypatch, *edit)
        with pytest.raises(AssertionError, match=symptom) if broken else nullcontext():
            steps(machine)
            machine.promises_hold()
    finally:
        EngineMachine.teardown(machine)


@with_releases
def test_a_canary_that_is_made_first_takes_no_capacity(explore):
    machine = explore.machine()
    try:
        machine.start(workers=1, batch=1, delete_first=True)
        machine.resize("web", 4, (0, 90))
        # The last good profile is now one that fails to make the missing node.
        machine.release("never")
        machine.redis_is_emptied((0, 90))
        machine.node_fails(0, "dies", (0, 150))
        machine.host_dies_or_returns(machine.pick("web", 0).host, (0, 45))
        machine.let_a_release_run("good", 330)
        machine.promises_hold()
        assert machine.image in {vm.image for vm in machine.cloud.of("web")}
    finally:
        EngineMachine.teardown(machine)


# By symptom: a fault as an edit, and what should spare the nodes of `batch`.
SHARING_FAULTS = {
    "was busy": ((StepContext, "is_busy", "return ", "return False and "), "busy"),
    "was protected": ((gate, "refusal", "node.protected", "False"), "protected"),
    "was paused": ((pause, "paused", "pause is None", "pause is None or change < 0"), "paused"),
}


@pytest.mark.parametrize("explore", [SharingMachine], indirect=True)
@pytest.mark.parametrize("broken", [False, True])
@pytest.mark.parametrize("symptom", SHARING_FAULTS)
def test_a_rule_about_victims_can_fail(explore, monkeypatch, symptom, broken):
    edit, why = SHARING_FAULTS[symptom]
    machine = explore.machine()
    machine.script_edits = [NO_CHECK_FOR_JOBS] * broken
    try:
        machine.start(workers=1, shop={}, research={})
        if broken:
            edit_source(monkeypatch, *edit)
        with pytest.raises(AssertionError, match=symptom) if broken else nullcontext():
            machine.shop_asks_while_a_cluster_is_spared("batch", why, (0, 15))
            machine.promises_hold()
    finally:
        SharingMachine.teardown(machine)


def expect_failure(explore, symptom):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        explore(1000, long_seed())
    # Hypothesis wraps an error that its second run of the same steps does not give again.
    error = getattr(caught.value, "exceptions", [caught.value])[0]
    assert isinstance(error, AssertionError), repr(error)
    print(f"found in sequence {explore.machine.runs - 1}: {str(error).splitlines()[0]}")
    if not re.search(symptom, str(error)):
        # It has found something else, and its notes give the steps.
        raise caught.value
