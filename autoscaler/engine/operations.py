"""What an operator does to a cluster directly. Each takes effect at once and enters the history."""

import getpass
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from autoscaler.config.settings import Settings
from autoscaler.engine import adoption, backoff, clock_jumps, completion, queue, vanishing, victims
from autoscaler.engine.context import StepContext
from autoscaler.engine.lookups import Lookups, StoreLookups
from autoscaler.engine.pause import describe
from autoscaler.model.actions import Code, Failure
from autoscaler.model.alarms import Event
from autoscaler.model.errors import AutoscalerError
from autoscaler.model.lifecycle import Goal
from autoscaler.model.nodes import Listed, Node, NodeStatus
from autoscaler.model.state import Pause
from autoscaler.store.record import TOMBSTONE_SECONDS, ClusterRecord
from autoscaler.store.store import Store

T = TypeVar("T")


def context_of(
    store: Store, settings: Settings, record: ClusterRecord, lookups: Lookups | None = None
) -> StepContext:
    """Makes a context for a command, which reads or edits a cluster without its lease."""
    ctx = StepContext(record, store.now(), settings, lookups or StoreLookups(store), _operator())
    clock_jumps.correct(ctx)
    return ctx


def _operator() -> str:
    try:
        return f"cli:{getpass.getuser()}"
    except (KeyError, OSError):
        return f"cli:{os.getuid()}"


def carry_out(
    store: Store, settings: Settings, cluster: str, operation: Callable[[StepContext], T]
) -> T:
    """Runs an operation on the cluster as it now is, and again if a worker changed it meanwhile."""
    lookups = StoreLookups(store)
    return store.clusters.edit(
        cluster, lambda record: operation(context_of(store, settings, record, lookups))
    )


def pause(
    ctx: StepContext, reason: str = "", only: Event | None = None, seconds: float | None = None
) -> None:
    """Takes the place of any earlier pause."""
    new = Pause(reason, only, ctx.now + seconds if seconds else None)
    ctx.update_state(pause=new)
    ctx.note(Event.PAUSE, describe(new))


def resume(ctx: StepContext) -> bool:
    """Whether it was paused."""
    if ctx.record.state.pause is None:
        return False
    ctx.update_state(pause=None)
    ctx.note(Event.RESUME, "resumed")
    return True


def clear_cooldowns(ctx: StepContext) -> list[str]:
    """Lifts every cooldown and back-off, and names those that it lifted."""
    lifted = [f"the cooldown of {policy}" for policy in ctx.cooldowns()]
    for policy in ctx.cooldowns():
        ctx.record.start_cooldown(policy, ctx.now, 0)
    unlisted = vanishing.trial_time(ctx) or vanishing.avoided(ctx)
    if backoff.after_creates(ctx) or backoff.after_repair(ctx) or unlisted:
        lifted.append("the back-off")
    backoff.lift(ctx)
    vanishing.reset(ctx)
    ctx.update_state(repair_backoff=None, cooldowns={})
    if lifted:
        ctx.note(Event.CLEAR, f"lifted {', '.join(lifted)}")
    return lifted


def find_node(ctx: StepContext, name: str) -> Node:
    """By id or name."""
    return ctx.record.nodes.get(name) or victims.find(ctx.record.nodes.values(), [name])[0]


def protect(ctx: StepContext, name: str, protected: bool) -> None:
    node = find_node(ctx, name)
    if node.status is not NodeStatus.ACTIVE:
        raise AutoscalerError(f"{node.name} is {node.status}, and must be active")
    if node.protected != protected:
        ctx.update_node(node, protected=protected)
        # A lowered maximum may have been waiting for this node.
        ctx.update_state(shrink_at=0)
        event = Event.PROTECT if protected else Event.UNPROTECT
        ctx.note(event, f"{event}ed {node.name}")


def prepare_adoption(ctx: StepContext, machines: Sequence[Listed]) -> None:
    """Comes before the driver marks them, since a listing deletes what has a tombstone."""
    known = ctx.lookups.identities(ctx.record, [machine.id for machine in machines])
    for machine in machines:
        if (node := ctx.record.nodes.get(machine.id)) and node.goal is Goal.GONE:
            raise AutoscalerError(f"{node.name} is being deleted; `forget` it first")
        for other, theirs in known.holders.get(machine.id, {}).items():
            if not (theirs and theirs.unproven):
                raise AutoscalerError(f"{machine.name} is a node of {other}; `forget` it there")
        ctx.record.lift_tombstone(machine.id)


def adopt(ctx: StepContext, machines: Sequence[Listed]) -> None:
    """Records machines that the driver has marked. A listing may have found some first."""
    state, ids = ctx.record.state, {machine.id for machine in machines}
    unmarked = {id_: end for id_, end in state.unmarked.items() if id_ not in ids}
    ctx.update_state(forgotten=state.forgotten - ids, unmarked=unmarked)
    for machine in machines:
        if (node := ctx.record.nodes.get(machine.id)) is None:
            adoption.adopt(ctx, machine, "an operator asked for it")
        else:
            born = min(machine.created_at or node.created_at, node.created_at)
            ctx.update_node(node, created_at=born, unproven=False, restored=False)
        ctx.record.assign(ctx.record.nodes[machine.id])


def forget(ctx: StepContext, name: str, *, unmarked: bool) -> None:
    """Drops a node and its claim, and deletes nothing."""
    node = find_node(ctx, name)
    if node.status is NodeStatus.CREATING:
        raise AutoscalerError(f"{node.name} is being created; cancel its action {node.action}")
    ctx.record.nodes.remove(node.id)
    if unmarked and not node.copy_of:
        ctx.update_state(
            unmarked=ctx.record.state.unmarked | {node.id: ctx.now + TOMBSTONE_SECONDS}
        )
    else:
        ctx.update_state(forgotten=ctx.record.state.forgotten | {node.id})
    failure = Failure(Code.CANCELLED, f"{node.name} was forgotten meanwhile")
    ctx.note_loss(node, Event.FORGET, f"forgot {node.name}, and left its machine", failure)


def cancel(ctx: StepContext, action_id: str) -> None:
    """Ends an action. Its unfinished nodes leave, and what it has finished stays."""
    queue.admit(ctx)
    if (action := ctx.record.actions.get(action_id)) is None:
        raise AutoscalerError(f"the action {action_id} has finished, or no worker has seen it yet")
    if action.plan is None:
        ctx.end(action, Code.CANCELLED, "an operator cancelled it before it began")
    else:
        completion.give_up(ctx, action_id, Failure(Code.CANCELLED, "an operator cancelled it"))
        completion.advance(ctx, action)
    ctx.note(Event.CANCEL, f"cancelled the action {action_id}")


def note_undrain(ctx: StepContext, host: str) -> None:
    ctx.note(Event.UNDRAIN, f"{host} takes new nodes again")
