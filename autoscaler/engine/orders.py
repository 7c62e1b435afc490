"""What an operator does to a cluster directly. Each takes effect at once and enters the history."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from autoscaler.config.settings import Settings
from autoscaler.engine import brakes, finishing, queueing, reconciling
from autoscaler.engine.work import Work, host_cache
from autoscaler.model.actions import Code, Failure
from autoscaler.model.alarms import Event
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.nodes import Listed, Node, NodeStatus
from autoscaler.model.state import Pause
from autoscaler.store.store import Store

T = TypeVar("T")


def carry_out(store: Store, settings: Settings, cluster: str, order: Callable[[Work], T]) -> T:
    """Runs an order on the cluster as it now is, and again if a worker changed it meanwhile."""
    hosts = host_cache(store)
    return store.clusters.edit(
        cluster, lambda draft: order(Work(draft, store.now(), settings, hosts))
    )


def pause(
    work: Work, reason: str = "", only: Event | None = None, seconds: float | None = None
) -> None:
    """Takes the place of any earlier pause."""
    new = Pause(reason, only, work.now + seconds if seconds else None)
    work.remember(pause=new)
    work.note(Event.PAUSE, brakes.describe(new))


def resume(work: Work) -> bool:
    """Whether it was paused."""
    if work.draft.state.pause is None:
        return False
    work.remember(pause=None)
    work.note(Event.RESUME, "resumed")
    return True


def clear_cooldowns(work: Work) -> list[str]:
    """Lifts every cooldown and the back-off, and names those that it lifted."""
    lifted = [f"the cooldown of {policy}" for policy in work.cooldowns()]
    for policy in work.cooldowns():
        work.draft.set_cooldown(policy, work.now, 0)
    if brakes.backoff(work):
        lifted.append("the back-off")
    brakes.release(work)
    if lifted:
        work.note(Event.CLEAR, f"lifted {', '.join(lifted)}")
    return lifted


def find_node(work: Work, name: str) -> Node:
    """By id or name."""
    found = [node for node in work.draft.nodes.values() if name in (node.id, node.name)]
    if len(found) != 1:
        what = f"{len(found)} nodes named {name!r}; give an id" if found else f"no node {name!r}"
        raise BadInput(f"the cluster {work.draft.cluster.name} has {what}")
    return found[0]


def protect(work: Work, name: str, protected: bool) -> None:
    node = find_node(work, name)
    if node.status is NodeStatus.DELETING:
        raise AutoscalerError(f"{node.name} is already leaving")
    if node.protected != protected:
        work.change_node(node, protected=protected)
        event = Event.PROTECT if protected else Event.UNPROTECT
        work.note(event, f"{event}ed {node.name}")


def adopt(work: Work, machines: Sequence[Listed]) -> None:
    """Records machines that the driver has marked. A listing may have found some first."""
    work.remember(forgotten=work.draft.state.forgotten - {machine.id for machine in machines})
    for machine in machines:
        if (node := work.draft.nodes.get(machine.id)) is None:
            reconciling.adopt(work, machine, "an operator asked for it")
        elif machine.created_at:
            work.change_node(node, created_at=min(machine.created_at, node.created_at))


def forget(work: Work, name: str, *, unmarked: bool) -> None:
    """Drops a node and its claim, and deletes nothing."""
    node = find_node(work, name)
    if node.status is NodeStatus.CREATING:
        raise AutoscalerError(f"{node.name} is being created; cancel its action {node.action}")
    del work.draft.nodes[node.id]
    if not unmarked:
        work.remember(forgotten=work.draft.state.forgotten | {node.id})
    left = node.status is NodeStatus.DELETING
    work.note(Event.FORGET, f"forgot {node.name}, and left its machine", 0 if left else -1)
    if node.action:
        work.fail(node.action, Failure(Code.CANCELLED, f"{node.name} was forgotten as it left"))


def cancel(work: Work, action_id: str) -> None:
    """Ends an action. Its unfinished nodes leave, and what it has finished stays."""
    queueing.admit(work)
    if (action := work.draft.actions.get(action_id)) is None:
        raise AutoscalerError(f"the action {action_id} has finished, or no worker has seen it yet")
    if action.plan is None:
        work.end(action, Code.CANCELLED, "an operator cancelled it before it began")
    else:
        finishing.give_up(work, action_id, Failure(Code.CANCELLED, "an operator cancelled it"))
        finishing.finish_done(work)
    work.note(Event.CANCEL, f"cancelled the action {action_id}")
