"""Deciding an action. It happens once, and is stored with the nodes that it adds or removes."""

import math

from msgspec.structs import replace

from autoscaler.engine import brakes, nodes, reconciling, replacing
from autoscaler.engine.finishing import run_after_hooks
from autoscaler.engine.judging import judge
from autoscaler.engine.victims import victims
from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code, Decision, Plan
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import MAX_AMOUNT
from autoscaler.model.placement import Demand, Request
from autoscaler.model.values import new_id, plural


def decide_queued(work: Work) -> None:
    """Takes what is next, for as long as no create is outstanding.

    The bounds come first, then alarms in recorded order, then what policies have submitted, and
    only then the next batch of a roll-out.
    """
    # The highest maximum since the last that was acted on, however long acting must wait.
    work.remember(ceiling=max(_ceiling(work), work.draft.state.ceiling))
    if not reconciling.listed(work):
        _wait_for_listing(work)
        return
    if work.creating or _return_to_bounds(work):
        return
    for action in work.queued():
        still_cooling = action.code is Code.HELD and action.verdicts[-1].policy in work.cooldowns()
        if not still_cooling and _decide(work, action):
            return
    for policy, alarm in work.draft.state.submitted.items():
        others = {name: each for name, each in work.draft.state.submitted.items() if name != policy}
        work.remember(submitted=others)
        if _decide_submitted(work, alarm):
            return
    replacing.next_batch(work)


def regrow_time(work: Work) -> float | None:
    """When the cluster may next try to reach its minimum, or None if it need not or may not."""
    state, view = work.draft.state, work.view()
    if view.size >= view.bounds.low or brakes.paused(work, 1) or brakes.too_many_stuck(work):
        return None
    last = brakes.backoff(work)
    waits = state.regrow_at if state.regrow_fleet == work.draft.fleet_version else 0
    return max(waits, last.until if last else 0)


def shrink_time(work: Work) -> float | None:
    """When the cluster may next act on a lowered maximum, or None if it need not or may not."""
    lowered = _ceiling(work) < work.draft.state.ceiling
    return work.draft.state.shrink_at if lowered and not brakes.paused(work, -1) else None


def _ceiling(work: Work) -> int:
    """The maximum that the fleet sets. max_nodes_per_cluster may differ between workers."""
    high = work.view().bounds.high
    unset = work.draft.cluster.max_size == -1 and high == work.settings.max_nodes_per_cluster
    return MAX_AMOUNT if unset else high


def _return_to_bounds(work: Work) -> bool:
    """Whether it has started creates."""
    view = work.view()
    low, high = view.bounds.low, view.bounds.high
    if (time := shrink_time(work)) is not None and time <= work.now:
        if view.size > high:
            reason = f"max_size was lowered to {high}"
            _decide(work, work.raise_alarm(Event.RESIZE, size=high, reason=reason))
        members = work.draft.members
        if len(members) > high and not all(node.protected for node in members):
            # A policy has spared some for now.
            work.remember(shrink_at=work.now + work.settings.worker.reconcile_interval)
        else:
            work.remember(ceiling=_ceiling(work), shrink_at=0)
    if (time := regrow_time(work)) is None or time > work.now:
        return False
    creates = _decide(work, work.raise_alarm(Event.RESIZE, size=low, reason=f"min_size is {low}"))
    if not creates:
        brakes.postpone_regrowth(work)
    return creates


def _decide(work: Work, action: Action) -> bool:
    """Whether it has started creates."""
    decision = judge(work, action)
    if decision.code is Code.OK:
        return _start(work, action, decision)
    if _holds(work, action.alarm, decision):
        reason = f"{decision.reason}; it will be decided again then"
        work.change_action(action.id, code=Code.HELD, reason=reason, verdicts=decision.verdicts)
    else:
        work.end(action, decision.code, decision.reason, verdicts=decision.verdicts)
    return False


def _holds(work: Work, alarm: Alarm, decision: Decision) -> bool:
    wanted = alarm.name is not None and alarm.action in work.draft.cluster.hold
    if not wanted or decision.code is not Code.COOLDOWN:
        return False
    # A cooldown that never ends would keep the alarm for ever.
    return math.isfinite(work.cooldowns().get(decision.policy, math.inf))


def _decide_submitted(work: Work, alarm: Alarm) -> bool:
    action = Action(new_id(), replace(alarm, time=work.now), work.now)
    decision = judge(work, action)
    if decision.code is not Code.OK:
        work.report(alarm.action.value, action, decision)
        return False
    work.remember(reported={})
    if alarm.action is Event.MEASURE:
        event = Event.SCALE_OUT if decision.change > 0 else Event.SCALE_IN
        action = replace(action, alarm=replace(action.alarm, action=event))
    return _start(work, work.open(action), decision)


def _start(work: Work, action: Action, decision: Decision) -> bool:
    cluster, terms = work.draft.cluster, decision.terms
    verb = "adding" if decision.change > 0 else "removing"
    plan = Plan(
        decision.change,
        decision.reason,
        work.deadline(terms.way_out),
        cluster.profile,
        Request(Demand.of(cluster, terms.spread)),
        terms.way_in,
        terms.way_out,
    )
    work.change_action(
        action.id,
        code=Code.RUNNING,
        reason=f"{verb} {plural(decision.count, 'node')}",
        size_before=len(work.draft.members),
        verdicts=decision.verdicts,
        plan=plan,
    )
    if action.alarm.action is Event.REPLACE:
        return replacing.start(work, action)
    for _ in range(decision.change):
        nodes.add(work, action.id)
    if decision.change < 0:
        for node, why in victims(work, action.alarm, decision.count, terms):
            nodes.retire(work, node, why, terms.way_out, action=action.id)
        work.change_action(action.id, change=decision.change)
        run_after_hooks(work, action.id)
    return decision.change > 0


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
