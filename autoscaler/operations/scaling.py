"""Sends alarms, and waits for the actions that they become."""

import json
import time
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.alarms import native
from autoscaler.alarms.read import read
from autoscaler.engine import victims
from autoscaler.model.actions import Action, Code, Status
from autoscaler.model.alarms import Alarm, Event, Message
from autoscaler.model.errors import AutoscalerError, Unavailable
from autoscaler.model.requests import request_of
from autoscaler.model.values import duration, new_id, plural
from autoscaler.operations.access import Role
from autoscaler.operations.base import Command, Context, Query, Row
from autoscaler.operations.clusters import NO_FILTER_WORKER, NO_WORKER
from autoscaler.store.store import Store

# Long enough for Redis to restart or fail over.
_LONGEST_OUTAGE = 30
_SLOWEST_POLL = 0.2
_BAR = 20


class Sent(NamedTuple):
    """An alarm that the transport has stored."""

    alarm: Alarm
    # The action that already had this message's id.
    duplicate_of: str | None
    # Why nothing will happen for now.
    warning: str | None

    def summary(self) -> Row:
        return {
            "cluster": self.alarm.cluster,
            "action": self.alarm.action.value,
            "message_id": self.alarm.id,
            "duplicate_of": self.duplicate_of,
        }


class QueueMessage(Command[None], frozen=True):
    """Stores a sender's message as it came, for a worker to route and decide."""

    role = Role.SENDER
    message: Message

    def execute(self, context: Context) -> None:
        with context.publisher() as publisher:
            publisher.publish(self.message)


class SendAlarm(Command[Sent], frozen=True):
    """Checks and sends an operator's alarm, given as the fields of docs/reference/messages.md."""

    role = Role.OPERATOR
    fields: Mapping[str, object]

    def execute(self, context: Context) -> Sent:
        alarm = read_alarm(context, self.fields)
        if alarm.delete_first and (tried := _preview(context, alarm))["code"] == Code.NO_VALID_HOST:
            room = f"{len(tried['hosts'])} of {plural(tried['to_replace'], 'node')}"
            raise AutoscalerError(f"nothing was deleted, as even then there are hosts for {room}")
        return send(context, alarm)


class PreviewAlarm(Query[Row], frozen=True):
    """Returns the action that `SendAlarm` would lead to, if every driver call succeeded."""

    fields: Mapping[str, object]

    def execute(self, context: Context) -> Row:
        return _preview(context, read_alarm(context, self.fields))


class WaitForAction(Query[Row], frozen=True):
    """Returns an alarm's action once it has ended, and reports each state until then."""

    role = Role.SENDER
    sent: Sent
    timeout: float | None = None

    def execute(self, context: Context) -> Row:
        store, sent = context.store, self.sent
        timeout = self.timeout or _longest_time(context, sent.alarm)
        started = answered = time.monotonic()
        action_id, shown = sent.duplicate_of, ""
        while True:
            try:
                action_id = action_id or store.inbox.action_id(sent.alarm.cluster, sent.alarm.id)
                action = _find(context, sent.alarm.cluster, action_id)
                if action and action.status is not Status.PENDING:
                    return action.summary() | {"duplicate": _is_earlier(action, sent)}
                state, answered = _state(store, action), time.monotonic()
            except Unavailable as error:
                if time.monotonic() - answered > _LONGEST_OUTAGE:
                    raise
                state = f"still waiting: {error}"
            if state != shown:
                context.progress(shown := state)
            if (waited := time.monotonic() - started) >= timeout:
                raise AutoscalerError(f"not finished after {duration(timeout)} ({state})")
            # Most actions end within milliseconds, and a long one need not be asked so often.
            time.sleep(min(0.005 + waited / 20, _SLOWEST_POLL))


def read_alarm(context: Context, fields: Mapping[str, object]) -> Alarm:
    """Reads a message's fields as a worker will, and gives the alarm an id and Redis's time."""
    store = context.store
    context.cluster_names(str(fields["cluster"]))
    (alarm,) = read(Message(json.dumps(fields).encode(), new_id()), store.now())
    if alarm.nodes:
        # A name that no node has yet is left to the worker, which may know more by then.
        members = store.clusters.read(alarm.cluster).members
        known = {each for node in members for each in (node.id, node.name)}
        victims.find(members, [name for name in alarm.nodes if name in known])
    if alarm.metric:
        policies = store.clusters.read(alarm.cluster).cluster.policies
        if not any(each.properties.get("metric") == alarm.metric for each in policies):
            context.warn(f"no policy of {alarm.cluster} names the metric {alarm.metric}")
    return alarm


def send(context: Context, alarm: Alarm) -> Sent:
    # Asked first, so that a message that has gone out is never reported as a failure.
    warning = None if context.store.services()["worker"] else NO_WORKER
    sent = Sent(alarm, context.store.inbox.action_id(alarm.cluster, alarm.id), warning)
    context.run(QueueMessage(Message(native.encode(alarm), time=alarm.time)))
    return sent


def _preview(context: Context, alarm: Alarm) -> Row:
    # Only a preview pays for loading the whole engine.
    from autoscaler.operations.dry_run import DryRun

    return DryRun(context).preview(alarm)


def _longest_time(context: Context, alarm: Alarm) -> float:
    """Returns how long an action may take. Each batch of a roll-out has a deadline of its own."""
    batches, limits = 1, context.settings.worker
    if alarm.action is Event.REPLACE:
        nodes = len(alarm.nodes) or context.store.clusters.read(alarm.cluster).nodes.size
        batches += nodes // alarm.batch
    return limits.alarm_max_age + batches * limits.action_timeout


def _find(context: Context, cluster: str, action_id: str | None) -> Action | None:
    if action_id is None:
        # Were the cluster removed, the message would never become an action.
        context.cluster_names(cluster)
        return None
    if action := context.store.history.find(action_id, [cluster]):
        return action
    raise AutoscalerError(f"its id belongs to the action {action_id}, which has left the history")


def _state(store: Store, action: Action | None) -> str:
    alive = store.services()
    if not alive["worker"]:
        return NO_WORKER
    if action is None:
        return "sent; waiting for a worker to take it"
    if action.plan and action.plan.change > 0 and not alive["filter-worker"]:
        return NO_FILTER_WORKER
    if action.to_replace:
        bar = ("#" * (_BAR * action.replaced // action.to_replace)).ljust(_BAR, "-")
        count = f"{action.replaced}/{action.to_replace}"
        return f"{action.request.cluster} [{bar}] {count} {action.code}: {action.reason}"
    done = f" ({action.change} of {action.plan.change} done)" if action.plan else ""
    return f"{action.code}: {action.reason}{done if action.change > 0 else ''}"


def _is_earlier(action: Action, sent: Sent) -> bool:
    """Says whether another message with this id came first. It may have been on the broker."""
    alarm = replace(sent.alarm, time=min(sent.alarm.time, action.received_at))
    ours = request_of(alarm, action.request.actor)
    return sent.duplicate_of is not None or action.request != ours
