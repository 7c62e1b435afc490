"""What an operator does to a cluster: send an alarm, foresee it, follow it, pause and resume."""

import json
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from autoscaler.alarms import native
from autoscaler.alarms.fields import reason_of
from autoscaler.alarms.read import read
from autoscaler.config.settings import Settings
from autoscaler.engine import operations, victims
from autoscaler.model.actions import Action, Status
from autoscaler.model.alarms import Alarm, Event, Message
from autoscaler.model.errors import AutoscalerError, Unavailable
from autoscaler.model.requests import request_of
from autoscaler.model.values import duration, new_id
from autoscaler.operations import reports
from autoscaler.operations.reports import NO_FILTER_WORKER, NO_WORKER, Row, cluster_names
from autoscaler.store.store import Store
from autoscaler.transport import publisher_for

# Long enough for Redis to restart or fail over.
_LONGEST_OUTAGE = 30
_SLOWEST_POLL = 0.2
_BAR = 20


class Sent(NamedTuple):
    alarm: Alarm
    # The action that already had this message's id.
    duplicate_of: str | None
    no_worker: bool

    def summary(self) -> Row:
        return {
            "cluster": self.alarm.cluster,
            "action": self.alarm.action.value,
            "message_id": self.alarm.id,
            "duplicate_of": self.duplicate_of,
        }


def stamp(store: Store, fields: Mapping[str, object]) -> Alarm:
    """Reads a message's fields as a worker will, and gives it an id and Redis's time."""
    cluster_names(store, str(fields["cluster"]))
    (alarm,) = read(Message(json.dumps(fields).encode(), new_id()), store.now())
    if alarm.nodes:
        # A name that no node has yet is left to the worker, which may know more by then.
        members = store.clusters.read(alarm.cluster).members
        known = {each for node in members for each in (node.id, node.name)}
        victims.find(members, [name for name in alarm.nodes if name in known])
    return alarm


def send(store: Store, settings: Settings, alarm: Alarm) -> Sent:
    """Returns once the broker has confirmed."""
    # Asked first, so that a message that has gone out is never reported as a failure.
    sent = Sent(alarm, action_id_of(store, alarm), not store.services()["worker"])
    with publisher_for(settings, store) as publisher:
        publisher.publish(Message(native.encode(alarm), time=alarm.time))
    return sent


def patience(store: Store, settings: Settings, alarm: Alarm) -> float:
    """How long an action may take. Each batch of a roll-out has a deadline of its own."""
    batches = 1
    if alarm.action is Event.REPLACE:
        batches += (
            len(alarm.nodes) or store.clusters.read(alarm.cluster).nodes.size
        ) // alarm.batch
    return settings.worker.alarm_max_age + batches * settings.worker.action_timeout


def follow(store: Store, sent: Sent, timeout: float, show: Callable[[str], None]) -> Row:
    """Waits for the action to end, and calls `show` whenever its state changes."""
    started = answered = time.monotonic()
    action_id, shown = sent.duplicate_of, ""
    while True:
        try:
            action_id = action_id or action_id_of(store, sent.alarm)
            action = _find(store, sent.alarm.cluster, action_id)
            if action and action.status is not Status.PENDING:
                return action.summary() | {"duplicate": _is_earlier(action, sent)}
            state, answered = _state(store, action), time.monotonic()
        except Unavailable as error:
            if time.monotonic() - answered > _LONGEST_OUTAGE:
                raise
            state = f"still waiting: {error}"
        if state != shown:
            show(shown := state)
        if (waited := time.monotonic() - started) >= timeout:
            raise AutoscalerError(f"not finished after {duration(timeout)} ({state})")
        # Most actions end within milliseconds, and a long one need not be asked so often.
        time.sleep(min(0.005 + waited / 20, _SLOWEST_POLL))


def action_id_of(store: Store, alarm: Alarm) -> str | None:
    return store.inbox.action_id(alarm.cluster, alarm.id) if alarm.id else None


def _find(store: Store, cluster: str, action_id: str | None) -> Action | None:
    if action_id is None:
        # Were the cluster removed, the message would never become an action.
        cluster_names(store, cluster)
        return None
    if action := store.history.find(action_id, [cluster]):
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
    """Another message with this id may still have been on the broker when ours was sent."""
    alarm = replace(sent.alarm, time=min(sent.alarm.time, action.received_at))
    ours = request_of(alarm, action.request.actor)
    return sent.duplicate_of is not None or action.request != ours


def cancel(store: Store, settings: Settings, wanted: str) -> Row:
    """Returns the action as it has then ended."""
    action = reports.explain(store, settings, wanted)
    cancelling = partial(operations.cancel, action_id=action["id"])
    operations.carry_out(store, settings, action["cluster"], cancelling)
    return reports.explain(store, settings, action["id"])


def pause(
    store: Store,
    settings: Settings,
    cluster: str,
    reason: str = "",
    only: str | None = None,
    seconds: float | None = None,
) -> None:
    cluster_names(store, cluster)
    event = Event(only) if only else None
    pausing = partial(operations.pause, reason=reason_of(reason), only=event, seconds=seconds)
    operations.carry_out(store, settings, cluster, pausing)


def resume(store: Store, settings: Settings, cluster: str) -> bool:
    """Whether it was paused."""
    cluster_names(store, cluster)
    return operations.carry_out(store, settings, cluster, operations.resume)


def clear_cooldowns(store: Store, settings: Settings, cluster: str) -> list[str]:
    """Names what it lifted."""
    cluster_names(store, cluster)
    return operations.carry_out(store, settings, cluster, operations.clear_cooldowns)
