"""Ending an action once none of its nodes is outstanding."""

from autoscaler.engine import brakes, nodes
from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code, Failure, Plan
from autoscaler.model.alarms import Event
from autoscaler.model.values import duration, plural
from autoscaler.policies.base import Outcome, Reject, StartCooldown


def finish_done(work: Work) -> None:
    for action in list(work.draft.actions.values()):
        if action.plan:
            _cut_short(work, action, action.plan)
            if not work.nodes_of(action.id):
                _finish(work, action.id)


def run_after_hooks(work: Work, action_id: str) -> None:
    """Runs in the step that changes the size, so that size and cooldowns are stored together."""
    action = work.draft.actions[action_id]
    assert action.size_before is not None
    outcome = Outcome(action.alarm.action, action.size_before, action.size_before + action.change)
    heard = work.hooks.after(work.view(), outcome)
    for policy, effect in heard:
        if isinstance(effect, StartCooldown):
            work.draft.set_cooldown(policy, work.now, effect.seconds)
        elif isinstance(effect, Reject) and not work.plan(action_id).failure:
            failure = Failure(Code.HOOK_ERROR, f"policy {policy}: {effect.reason}")
            work.change_plan(action_id, failure=failure)
    verdicts = (*action.verdicts, *(said.verdict("after") for said in heard))
    work.change_action(action_id, verdicts=verdicts)


def _cut_short(work: Work, action: Action, plan: Plan) -> None:
    """Gives up on nodes that are past the deadline, and on creates that a pause forbids."""
    for node in work.nodes_of(action.id):
        if work.now >= plan.deadline:
            limit = duration(work.settings.worker.action_timeout)
            reason = f"not done within action_timeout ({limit}); it was last {action.reason}"
            nodes.abandon(work, node, Failure(Code.TIMEOUT, reason))
        elif reason_held := nodes.held(work, node):
            if node.untouched:
                # Left waiting, it would hold up even a resize.
                nodes.abandon(work, node, Failure(Code.CANCELLED, reason_held))
            else:
                work.change_action(action.id, code=Code.WAITING, reason=f"held, as {reason_held}")


def _finish(work: Work, action_id: str) -> None:
    action, plan = work.draft.actions[action_id], work.plan(action_id)
    if plan.change > 0:
        _after_growth(work, action, plan)
        action, plan = work.draft.actions[action_id], work.plan(action_id)
    verb = "added" if plan.change > 0 else "removed"
    if plan.failure is None:
        work.end(action, Code.OK, f"{verb} {plural(abs(action.change), 'node')}: {plan.reason}")
    else:
        done = f"{verb} {abs(action.change)} of {plural(abs(plan.change), 'node')}"
        work.end(action, plan.failure.code, f"{done}: {plan.failure.reason}")


def _after_growth(work: Work, action: Action, plan: Plan) -> None:
    if action.change:
        brakes.release(work)
        if action.alarm.action is Event.SCALE_OUT:
            work.remember(scaled_out_at=work.now)
        run_after_hooks(work, action.id)
    if plan.failure is None:
        return
    if not action.change and plan.failure.code in (Code.DRIVER_ERROR, Code.TIMEOUT):
        brakes.back_off(work, plan.profile, plan.failure.reason)
    elif action.alarm.automatic and plan.failure.code is not Code.CANCELLED:
        brakes.postpone_regrowth(work)
