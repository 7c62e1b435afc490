"""Ending an action once none of its nodes is outstanding."""

from autoscaler.engine import brakes, nodes, replacing
from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code, Failure, Plan
from autoscaler.model.alarms import Event
from autoscaler.model.values import duration, plural, rfc3339
from autoscaler.policies.base import Outcome
from autoscaler.policies.effects import Reject, Remember, StartCooldown


def finish_done(work: Work) -> None:
    actions = work.draft.actions
    for id_ in [action.id for action in actions.values() if action.plan]:
        _check_waits(work, actions[id_], work.plan(id_))
        if work.plan(id_).rollout:
            replacing.swap(work, actions[id_])
        if not work.nodes_of(id_) and not replacing.remaining(work, actions[id_]):
            _finish(work, id_)


def give_up(work: Work, action_id: str, failure: Failure) -> None:
    work.fail(action_id, failure)
    for node in work.nodes_of(action_id):
        nodes.abandon(work, node, failure)


def run_after_hooks(work: Work, action_id: str) -> None:
    """Runs in the step that changes the size, so that size and cooldowns are stored together."""
    action = work.draft.actions[action_id]
    assert action.size_before is not None
    outcome = Outcome(action.alarm.action, action.size_before, action.size_before + action.change)
    heard = work.hooks.after(work.view(), outcome, work.draft.state.memory)
    for policy, effect in heard:
        if isinstance(effect, StartCooldown):
            work.draft.set_cooldown(policy, work.now, effect.seconds)
        elif isinstance(effect, Remember):
            work.memorise(policy, effect.memory)
        elif isinstance(effect, Reject):
            work.fail(action_id, Failure(Code.HOOK_ERROR, f"policy {policy}: {effect.reason}"))
    verdicts = (*action.verdicts, *(said.verdict("after") for said in heard if said.effect.reason))
    work.change_action(action_id, verdicts=verdicts)


def _check_waits(work: Work, action: Action, plan: Plan) -> None:
    """Gives up at the deadline, drops creates that a pause forbids, and says what else waits."""
    if work.now >= plan.deadline and (work.nodes_of(action.id) or plan.rollout):
        limit = duration(work.settings.worker.action_timeout)
        reason = f"not done within action_timeout ({limit}); it was last {action.reason}"
        give_up(work, action.id, Failure(Code.TIMEOUT, reason))
    for node in work.nodes_of(action.id):
        if (pause := nodes.held(work, node)) and node.untouched:
            # Left waiting, it would hold up even a resize.
            nodes.abandon(work, node, Failure(Code.CANCELLED, pause))
        elif pause:
            work.change_action(action.id, code=Code.WAITING, reason=f"held, as {pause}")
        elif node.not_before > work.now and not node.failures:
            reason = f"in the grace period, until {rfc3339(node.not_before)}"
            work.change_action(action.id, code=Code.WAITING, reason=reason)


def _finish(work: Work, action_id: str) -> None:
    action, plan = work.draft.actions[action_id], work.plan(action_id)
    if plan.change > 0 or (plan.rollout and action.alarm.automatic and not action.had_effect):
        _after_growth(work, action, plan)
        action, plan = work.draft.actions[action_id], work.plan(action_id)
    verb, made = "added" if plan.change > 0 else "removed", abs(action.change)
    if plan.rollout:
        done = replacing.summary(work, action)
    elif plan.failure:
        done = f"{verb} {made} of {plural(abs(plan.change), 'node')}"
    else:
        done = f"{verb} {plural(made, 'node')}"
    code, why = (plan.failure.code, plan.failure.reason) if plan.failure else (Code.OK, plan.reason)
    work.end(action, code, f"{done}: {why}" if why else done)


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
    elif action.alarm.automatic and not brakes.paused(work, 1):
        brakes.postpone_regrowth(work)
