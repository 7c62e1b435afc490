"""Deciding an action. It happens once, and is stored with the nodes that it adds or removes."""

from autoscaler.engine import brakes, nodes, reconciling
from autoscaler.engine.finishing import run_after_hooks
from autoscaler.engine.victims import victims
from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code, Decision, Plan
from autoscaler.model.alarms import AlarmState, Event
from autoscaler.model.fleet import MAX_AMOUNT
from autoscaler.model.nodes import NodeStatus
from autoscaler.model.placement import Demand, Request
from autoscaler.model.values import duration, plural, rfc3339


def decide_queued(work: Work) -> None:
    """Decides actions in recorded order, for as long as no create is outstanding."""
    # The highest maximum since the last that was acted on, however long acting must wait.
    work.remember(ceiling=max(_ceiling(work), work.draft.state.ceiling))
    if not reconciling.listed(work):
        _wait_for_listing(work)
        return
    if _creating(work):
        return
    if action := _return_to_bounds(work):
        _decide(work, action)
    for action in work.queued():
        if _creating(work):
            break
        _decide(work, action)


def judge(work: Work, action: Action) -> Decision:
    """What would become of an action now. Changes nothing."""
    alarm, max_age = action.alarm, work.settings.worker.alarm_max_age
    # Waiting for its turn is not held against a resize.
    age = (action.received_at if alarm.action is Event.RESIZE else work.now) - alarm.time
    if alarm.state is not AlarmState.FIRING:
        return Decision(Code.NOT_FIRING, f"the alarm's state is {alarm.state}")
    if age > max_age:
        return Decision(
            Code.EXPIRED, f"the alarm is {duration(age)} old; alarm_max_age is {duration(max_age)}"
        )
    if reason := brakes.paused(work, alarm):
        return Decision(Code.PAUSED, reason)
    grown_at = work.draft.state.scaled_out_at
    if alarm.action is Event.SCALE_IN and alarm.name and alarm.time < grown_at:
        reason = f"it was raised before the last scale-out finished, at {rfc3339(grown_at)}"
        return Decision(Code.SUPERSEDED, reason)
    decision = work.hooks.before(work.view(), alarm, work.cooldowns())
    if decision.change > 0 and (reason := brakes.growth_stopped(work, alarm)):
        return Decision(Code.BACKOFF, reason, verdicts=decision.verdicts)
    return decision


def regrow_time(work: Work) -> float | None:
    """When the cluster may next try to reach its minimum, or None if it need not or may not."""
    state, view = work.draft.state, work.view()
    if view.size >= view.bounds.low or brakes.paused(work) or brakes.too_many_stuck(work):
        return None
    last = brakes.backoff(work)
    waits = state.regrow_at if state.regrow_fleet == work.draft.fleet_version else 0
    return max(waits, last.until if last else 0)


def _ceiling(work: Work) -> int:
    """The maximum that the fleet sets. max_nodes_per_cluster may differ between workers."""
    high = work.draft.cluster.max_size
    return MAX_AMOUNT if high == -1 else high


def _creating(work: Work) -> bool:
    return any(node.status is NodeStatus.CREATING for node in work.draft.nodes.values())


def _return_to_bounds(work: Work) -> Action | None:
    if brakes.paused(work):
        return None
    view = work.view()
    low, high = view.bounds.low, view.bounds.high
    lowered = _ceiling(work) < work.draft.state.ceiling
    work.remember(ceiling=_ceiling(work))
    if lowered and view.size > high:
        return work.raise_alarm(Event.RESIZE, size=high, reason=f"max_size was lowered to {high}")
    if (time := regrow_time(work)) is not None and time <= work.now:
        return work.raise_alarm(Event.RESIZE, size=low, reason=f"min_size is {low}")
    return None


def _decide(work: Work, action: Action) -> None:
    decision = judge(work, action)
    if decision.code is not Code.OK:
        work.end(action, decision.code, decision.reason, verdicts=decision.verdicts)
        if action.alarm.automatic:
            brakes.postpone_regrowth(work)
        return

    grows = decision.change > 0
    deadline = work.now + work.settings.worker.action_timeout
    profile = work.draft.cluster.profile
    request = Request(Demand.of(work.draft.cluster, decision.spread))
    work.change_action(
        action.id,
        code=Code.RUNNING,
        reason=f"{'adding' if grows else 'removing'} {plural(decision.count, 'node')}",
        size_before=len(work.draft.members),
        verdicts=decision.verdicts,
        plan=Plan(decision.change, decision.reason, deadline, profile, request),
    )
    if grows:
        for _ in range(decision.count):
            nodes.add(work, action.id)
    else:
        for node, why in victims(work, decision.count, decision.spread):
            nodes.retire(work, node, why, action=action.id)
        work.change_action(action.id, change=decision.change)
        run_after_hooks(work, action.id)


def _wait_for_listing(work: Work) -> None:
    """Until the driver has said what exists, the size is a guess, and nothing is decided."""
    error = work.draft.state.list_error
    if error is None:
        return
    reason = f"the cluster's machines must be listed before it can scale, and that fails: {error}"
    for action in work.queued():
        if work.now - action.received_at >= work.settings.worker.reconcile_interval:
            work.end(action, Code.DRIVER_ERROR, reason)
        else:
            work.change_action(action.id, code=Code.WAITING, reason=reason)
