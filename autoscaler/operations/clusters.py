"""Shows clusters' status and cooldowns, and pauses, resumes and clears them."""

import math
from collections.abc import Iterable, Mapping

from autoscaler.alarms.fields import reason_of
from autoscaler.engine import backoff, conditions, pause, vanishing
from autoscaler.engine.conditions import Condition
from autoscaler.engine.context import StepContext
from autoscaler.model import state
from autoscaler.model.alarms import Event
from autoscaler.model.values import rfc3339
from autoscaler.operations.access import Role
from autoscaler.operations.base import ClusterCommand, Context, Query, Row
from autoscaler.policies.base import cooling
from autoscaler.store.clusters import BrokenRecord
from autoscaler.store.record import ClusterRecord
from autoscaler.store.store import Store

NO_WORKER = "no worker is alive, so alarms wait in the queue"
NO_FILTER_WORKER = "no filter worker is alive, so new nodes get no host"


class ListClusters(Query[list[Row]], frozen=True):
    """Lists each cluster's size and conditions, and what would stop an alarm now."""

    cluster: str | None = None

    def execute(self, context: Context) -> list[Row]:
        store = context.store
        names, alive = context.cluster_names(self.cluster), store.services()
        rows: list[Row] = []
        for record in store.clusters.read_all(names):
            if isinstance(record, BrokenRecord):
                unknown = dict.fromkeys(("size", "min_size", "max_size", "pending", "paused"))
                found = condition_rows(unreadable(store, record))
                rows.append(
                    {"name": record.cluster, **unknown, "blocked": str(record), "conditions": found}
                )
                continue
            ctx = context.inspect(record)
            rows.append(
                {
                    "name": record.cluster.name,
                    "size": record.nodes.size,
                    "min_size": record.cluster.min_size,
                    "max_size": record.cluster.max_size,
                    "pending": pending(record),
                    "paused": pause.paused(ctx) is not None,
                    "blocked": blocked(ctx, alive),
                    "conditions": condition_rows(conditions.of(ctx)),
                }
            )
        return rows


class CheckCluster(Query[None], frozen=True):
    """Raises `BadInput` unless a cluster exists."""

    role = Role.SENDER
    cluster: str

    def execute(self, context: Context) -> None:
        context.cluster_names(self.cluster)


class ListCooldowns(Query[list[Row]], frozen=True):
    def execute(self, context: Context) -> list[Row]:
        store, rows = context.store, []
        for record in store.clusters.read_many(context.cluster_names()):
            cluster = record.cluster.name
            for policy, end in record.cooldowns.items():
                left = None if math.isinf(end) else max(math.ceil(end - store.now()), 1)
                if (since := store.cooldown_since(cluster, policy)) is not None:
                    names = {"cluster": cluster, "policy": policy}
                    key = store.cooldown_key(cluster, policy)
                    rows.append({**names, "since": since, "seconds_left": left, "key": key})
        return rows


class Pause(ClusterCommand[None], frozen=True):
    """Stops a cluster's creates and deletes, in place of any earlier pause."""

    reason: str = ""
    only: str | None = None
    seconds: float | None = None

    def change(self, ctx: StepContext) -> None:
        until = ctx.now + self.seconds if self.seconds else None
        new = state.Pause(reason_of(self.reason), Event(self.only) if self.only else None, until)
        ctx.update_state(pause=new)
        ctx.note(Event.PAUSE, pause.describe(new))


class Resume(ClusterCommand[bool], frozen=True):
    """Ends a pause, and returns whether there was one."""

    def change(self, ctx: StepContext) -> bool:
        if ctx.record.state.pause is None:
            return False
        ctx.update_state(pause=None)
        ctx.note(Event.RESUME, "resumed")
        return True


class ClearCooldowns(ClusterCommand[list[str]], frozen=True):
    """Lifts every cooldown and back-off, and names those that it lifted."""

    def change(self, ctx: StepContext) -> list[str]:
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


def pending(record: ClusterRecord) -> int:
    return len(record.actions) + record.inbox_length


def unreadable(store: Store, broken: BrokenRecord) -> list[Condition]:
    return conditions.of_unreadable(str(broken), store.clusters.fault(broken.cluster), store.now())


def condition_rows(found: Iterable[Condition]) -> list[Row]:
    return [each._asdict() | {"since": rfc3339(each.since)} for each in found]


def blocked(ctx: StepContext, alive: Mapping[str, int]) -> str | None:
    """Returns the first thing that would stop an alarm now. `alive` counts services by kind."""
    if not alive.get("worker"):
        return NO_WORKER
    if ctx.record.fault:
        return ctx.record.fault.message
    if reason := pause.paused(ctx):
        return reason
    if not ctx.listed and (failure := ctx.record.state.listing.failure):
        return f"its machines must be listed before it can scale, and that fails: {failure.message}"
    if reason := backoff.growth_stopped(ctx):
        return reason
    enabled = {policy.name for policy in ctx.record.cluster.policies if policy.enabled}
    cooldowns = [
        f"policy {policy} is {cooling(left).reason}"
        for policy, left in ctx.cooldowns().items()
        if policy in enabled
    ]
    return ", and ".join(cooldowns) or (None if alive.get("filter-worker") else NO_FILTER_WORKER)
