"""Keeps a cluster's list of parts that keep raising errors, for as long as they do."""

from autoscaler.engine.calls import Call, Verb
from autoscaler.engine.context import StepContext
from autoscaler.model.state import Fault

PLACEMENT = "placement"
# From so many errors in a row on, a fault is shown.
PERSISTENT = 2


def of_call(call: Call) -> str:
    return call.backend if call.verb is Verb.HOOK else f"the driver's {call.verb}"


def note(ctx: StepContext, part: str, error: str | None) -> None:
    """Counts an error of a part, or with None ends its fault."""
    known = ctx.record.state.faults
    if error is not None:
        last = known.get(part, Fault(ctx.now, error, 0))
        fault = Fault(last.since, error, min(last.count + 1, PERSISTENT))
        ctx.update_state(faults=known | {part: fault})
    elif part in known:
        ctx.update_state(faults={name: each for name, each in known.items() if name != part})


def review(ctx: StepContext) -> None:
    """Asks the policies again what they failed on, and drops the faults that no longer matter."""
    state = ctx.record.state
    if not (state.faults or ctx.failed_on):
        return
    needed = ctx.record.nodes.changing or state.growth_failure
    faults = {
        part: fault
        for part, fault in state.faults.items()
        if fault.alarm is None and (needed or part == f"the driver's {Verb.LIST}")
    }
    alarms = ctx.failed_on, *(fault.alarm for fault in state.faults.values())
    for alarm in dict.fromkeys(filter(None, alarms)):
        errors = ctx.policies.errors(ctx.view(), alarm, ctx.cooldowns(), state.memory)
        for policy, error in errors.items():
            part = f"policy {policy}"
            since = state.faults[part].since if part in state.faults else ctx.now
            faults[part] = Fault(since, error, PERSISTENT, alarm)
    ctx.failed_on = None
    ctx.update_state(faults=faults)
