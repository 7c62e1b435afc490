"""A replacement, batch by batch: add these slots, then remove those nodes."""

from msgspec.structs import replace

from autoscaler.engine import brakes, nodes
from autoscaler.engine.judging import are_protected
from autoscaler.engine.victims import named
from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code, Rollout
from autoscaler.model.nodes import NodeStatus
from autoscaler.model.placement import Demand, Request
from autoscaler.model.values import plural


def start(work: Work, action: Action) -> bool:
    """Fixes which nodes go, so that a replacement is never itself replaced by the same action."""
    chosen = named(work, action.alarm)
    rollout = Rollout(tuple(node.id for node in chosen if not node.protected))
    work.change_plan(action.id, rollout=rollout)
    work.change_action(action.id, to_replace=len(rollout.remaining))
    return _begin_batch(work, work.draft.actions[action.id])


def next_batch(work: Work) -> None:
    """Goes on with the first roll-out whose last batch has wholly left."""
    for action in list(work.draft.actions.values()):
        if not (action.plan and action.plan.rollout) or work.nodes_of(action.id):
            continue
        if pause := brakes.paused(work):
            work.change_action(action.id, code=Code.WAITING, reason=f"held, as {pause}")
        elif _begin_batch(work, action):
            return


def swap(work: Work, action: Action) -> None:
    """Once a batch's creates have ended, retires one old node for each new one that is ready."""
    plan = work.plan(action.id)
    assert plan.rollout
    if not plan.rollout.batch or any(
        node.status is NodeStatus.CREATING for node in work.nodes_of(action.id)
    ):
        return
    old = [node for node in work.draft.members if node.id in plan.rollout.batch]
    made = action.change - plan.rollout.surplus
    leaving = [node for node in old if not node.protected][:made]
    for node in leaving:
        nodes.retire(work, node, "it has been replaced", plan.way_out, action=action.id)
    # An old node that was protected meanwhile stays, so its successor does not.
    newest = sorted(work.draft.members, key=lambda node: -node.created_at)[:made]
    needless = [node for node in newest if not node.protected][: min(len(old), made) - len(leaving)]
    for node in needless:
        nodes.retire(work, node, "its predecessor is protected", plan.way_out, action=action.id)
    surplus, replaced = action.change - len(leaving) - len(needless), action.replaced + len(leaving)
    work.change_plan(action.id, rollout=replace(plan.rollout, batch=(), surplus=surplus))
    reason = f"removing {plural(len(leaving), 'old node')}"
    work.change_action(action.id, change=surplus, replaced=replaced, reason=reason)


def remaining(work: Work, action: Action) -> list[str]:
    """Between batches a node may have left, been protected, or ceased to be outdated."""
    plan = work.plan(action.id)
    if plan.rollout is None or plan.failure:
        return []
    still = {node.id for node in named(work, action.alarm) if not node.protected}
    return [id_ for id_ in plan.rollout.remaining if id_ in still]


def summary(work: Work, action: Action) -> str:
    done = f"replaced {action.replaced} of {plural(action.to_replace, 'node')}"
    left = [node for node in named(work, action.alarm) if node.protected]
    return f"{done}; {are_protected(left)} and left" if left else done


def _begin_batch(work: Work, action: Action) -> bool:
    plan, cluster, left = work.plan(action.id), work.draft.cluster, remaining(work, action)
    assert plan.rollout
    batch, left = left[: action.alarm.batch], left[action.alarm.batch :]
    if not batch:
        return False
    work.change_plan(
        action.id,
        rollout=replace(plan.rollout, remaining=tuple(left), batch=tuple(batch)),
        deadline=work.deadline(plan.way_out),
        profile=cluster.profile,
        request=Request(Demand.of(cluster, plan.request.demand.spread), plan.request.tried),
    )
    work.change_action(action.id, code=Code.RUNNING, reason=f"adding {plural(len(batch), 'node')}")
    for _ in batch:
        nodes.add(work, action.id)
    return True
