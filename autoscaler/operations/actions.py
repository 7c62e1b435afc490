"""Lists, explains and cancels actions."""

from functools import partial

from msgspec.structs import asdict

from autoscaler.alarms.fields import spelling
from autoscaler.engine import completion, queue
from autoscaler.engine.context import StepContext
from autoscaler.model.actions import Action, Code, Failure, Status
from autoscaler.model.alarms import Event
from autoscaler.model.errors import AutoscalerError, BadInput
from autoscaler.model.values import rfc3339
from autoscaler.operations.access import Role
from autoscaler.operations.base import Command, Context, Query, Row
from autoscaler.operations.clusters import ListClusters
from autoscaler.store.store import Store


class ListActions(Query[list[Row]], frozen=True):
    """Lists a cluster's history, newest first."""

    cluster: str
    status: str | None = None

    def execute(self, context: Context) -> list[Row]:
        context.cluster_names(self.cluster)
        actions = context.store.history.of(self.cluster)
        return [each.summary() for each in actions if self.status in (None, each.status)]


class ExplainAction(Query[Row], frozen=True):
    """Finds an action by its id, or by that of its message while that is remembered."""

    id: str

    def execute(self, context: Context) -> Row:
        store, names, wanted = context.store, context.cluster_names(), spelling(self.id, 300)
        action = store.history.find(wanted, names)
        for name in names if action is None else ():
            if action_id := store.inbox.action_id(name, wanted):
                action = store.history.find(action_id, [name])
                break
        if action is None:
            raise BadInput(
                f"there is no action {wanted!r}; `autoscaler history CLUSTER` lists them"
            )
        waits = action.status is Status.PENDING
        blocked = context.run(ListClusters(action.request.cluster))[0]["blocked"] if waits else None
        return details(store, action) | {"blocked": blocked}


class CancelAction(Command[Row], frozen=True):
    """Ends an action, and returns it. Its unfinished nodes leave, and its finished ones stay."""

    role = Role.OPERATOR
    id: str

    def execute(self, context: Context) -> Row:
        action = context.run(ExplainAction(self.id))
        context.edit(action["cluster"], partial(_cancel, action_id=action["id"]))
        return context.run(ExplainAction(action["id"]))


def _cancel(ctx: StepContext, action_id: str) -> None:
    queue.admit(ctx)
    if (action := ctx.record.actions.get(action_id)) is None:
        raise AutoscalerError(f"the action {action_id} has finished, or no worker has seen it yet")
    if action.plan is None:
        ctx.end(action, Code.CANCELLED, "an operator cancelled it before it began")
    else:
        completion.give_up(ctx, action_id, Failure(Code.CANCELLED, "an operator cancelled it"))
        completion.advance(ctx, action)
    ctx.note(Event.CANCEL, f"cancelled the action {action_id}")


def details(store: Store, action: Action) -> Row:
    """Returns an action's summary and all that led to it, but not its plan, which has secrets."""
    alarm = action.request.as_alarm()
    asked = "state", "value", "count", "size", "policy", "reason", "force", "automatic"
    cooldown = None
    if action.code is Code.COOLDOWN and action.verdicts:
        # The first rejection ends an action, so it is the last verdict.
        policy = action.verdicts[-1].policy
        cooldown = {
            "policy": policy,
            "key": store.cooldown_key(alarm.cluster, policy),
            "running": store.cooldown_since(alarm.cluster, policy) is not None,
        }
    return action.summary() | {
        "message": {
            "message_id": alarm.id,
            "alarm": alarm.name,
            **{name: getattr(alarm, name) for name in asked},
            "nodes": list(alarm.nodes),
            "host": alarm.host,
            "outdated": alarm.outdated,
            "delete_first": alarm.delete_first,
            "time": rfc3339(alarm.time),
        },
        "verdicts": [asdict(verdict) for verdict in action.verdicts],
        "cooldown": cooldown,
        "placements": [[asdict(stage) for stage in stages] for stages in action.placements],
        "attempts": [asdict(attempt) for attempt in action.attempts],
        "attempts_omitted": action.attempts_omitted,
    }
