"""What would become of an action now. It changes nothing, so `--dry-run` asks it too."""

from msgspec.structs import replace

from autoscaler.engine import brakes
from autoscaler.engine.victims import named, victims
from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code, Decision
from autoscaler.model.alarms import Alarm, AlarmState, Event
from autoscaler.model.nodes import Node
from autoscaler.model.values import duration, plural, rfc3339


def judge(work: Work, action: Action) -> Decision:
    alarm = action.alarm
    if refusal := _first_checks(work, action) or _check_names(work, alarm):
        return refusal
    if alarm.action is Event.SCALE_IN and alarm.nodes:
        alarm = replace(alarm, count=len(named(work, alarm)))
    decision = work.hooks.before(work.view(), alarm, work.cooldowns(), work.draft.state.memory)
    if decision.code is not Code.OK:
        return decision

    def refuse(code: Code, reason: str) -> Decision:
        return Decision(code, reason, verdicts=decision.verdicts)

    if reason := brakes.paused(work, decision.change, alarm):
        return refuse(Code.PAUSED, reason)
    if decision.change >= 0:
        reason = brakes.growth_stopped(work, alarm)
        return refuse(Code.BACKOFF, reason) if reason else decision

    free = len(victims(work, alarm, decision.count, decision.terms))
    if free == decision.count:
        return decision
    spared = ", or ".join(sorted({"protected", *decision.terms.spared.values()}))
    if not free:
        return refuse(Code.PROTECTED, f"every node is {spared}")
    reason = f"{decision.reason}, but all except {plural(free, 'node')} are {spared}"
    return replace(decision, change=-free, reason=reason)


def _first_checks(work: Work, action: Action) -> Decision | None:
    alarm, max_age = action.alarm, work.settings.worker.alarm_max_age
    if alarm.state is not AlarmState.FIRING:
        return Decision(Code.NOT_FIRING, f"the alarm's state is {alarm.state}")
    # Waiting is not held against an order, nor against an alarm that was kept on purpose.
    patient = alarm.is_order or action.code is Code.HELD
    if (age := (action.received_at if patient else work.now) - alarm.time) > max_age:
        reason = f"the alarm is {duration(age)} old; alarm_max_age is {duration(max_age)}"
        return Decision(Code.EXPIRED, reason)
    # A measurement or a resize has no direction until the policies have spoken.
    directed = alarm.action not in (Event.MEASURE, Event.RESIZE)
    if directed and (pause := brakes.paused(work, alarm.action.direction, alarm)):
        return Decision(Code.PAUSED, pause)
    grown_at = work.draft.state.scaled_out_at
    if alarm.action is Event.SCALE_IN and alarm.name and alarm.time < grown_at:
        reason = f"it was raised before the last scale-out finished, at {rfc3339(grown_at)}"
        return Decision(Code.SUPERSEDED, reason)
    return None


def _check_names(work: Work, alarm: Alarm) -> Decision | None:
    if not alarm.nodes and alarm.action is not Event.REPLACE:
        return None
    nodes = named(work, alarm)
    if unknown := set(alarm.nodes) - {each for node in nodes for each in (node.id, node.name)}:
        return Decision(Code.UNKNOWN_NODE, f"the cluster has no node {', '.join(sorted(unknown))}")
    if not nodes:
        which = f"on {alarm.host}" if alarm.host else "outdated"
        return Decision(Code.NO_CHANGE, f"no node is {which}")
    protected = [node for node in nodes if node.protected]
    if protected and (alarm.nodes or protected == nodes):
        return Decision(Code.PROTECTED, are_protected(protected))
    return None


def are_protected(nodes: list[Node]) -> str:
    return f"{', '.join(node.name for node in nodes)} {'are' if nodes[1:] else 'is'} protected"
