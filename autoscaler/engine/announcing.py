"""Works out what a step must queue for the receivers of notifications, to go into its commit."""

from collections.abc import Iterator

from autoscaler.config.settings import Settings
from autoscaler.engine import conditions
from autoscaler.engine.context import StepContext
from autoscaler.engine.requests import growth
from autoscaler.integrations import notifications
from autoscaler.model.state import Fault
from autoscaler.store.outboxes import ConditionRow


def of_finished(ctx: StepContext) -> list[tuple[str, bytes]]:
    """Returns the notifications of the actions that this step or a command has finished."""
    record, settings = ctx.record, ctx.settings
    return [
        each
        for action in ((*record.unannounced, *record.finished) if settings.receivers else ())
        for each in notifications.of_action(settings, record.cluster.project_id, action)
    ]


def present_conditions(ctx: StepContext) -> list[ConditionRow] | None:
    """Returns the conditions if a receiver wants them. `of_fault` has that of failed steps."""
    return [each.row() for each in conditions.of_steps(ctx)] if _is_watched(ctx) else None


def of_fault(settings: Settings, fault: Fault) -> list[ConditionRow]:
    return [conditions.of_fault(fault).row()] if settings.receivers else []


def wake_times(ctx: StepContext) -> Iterator[float]:
    """Yields when time alone will begin or end a condition that a receiver wants to hear of."""
    if _is_watched(ctx):
        usable_at = ctx.record.state.usable_at
        yield from (usable_at.get(name, ctx.now) + age for name, age in ctx.metrics.items())
        if failure := ctx.record.state.growth_failure:
            yield growth.shown_until(ctx, failure)


def _is_watched(ctx: StepContext) -> bool:
    project = ctx.record.cluster.project_id
    return any(each.wants("condition", project) for each in ctx.settings.receivers.values())
