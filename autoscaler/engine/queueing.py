"""A cluster's queue of undecided alarms: who joins it, and who is dropped from it."""

from autoscaler.engine import ticking
from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code
from autoscaler.model.alarms import AlarmState, Event
from autoscaler.model.state import Measurement


def admit(work: Work) -> None:
    """Queues what has arrived. Of two messages for one named alarm, only the newer stays."""
    arrivals = work.draft.take_arrivals()
    if not arrivals:
        return
    named: dict[str, list[Action]] = {}
    for action in filter(_supersedable, work.queued()):
        named.setdefault(action.alarm.name or "", []).append(action)
    held = [action for action in work.queued() if action.code is Code.HELD]
    for arrival in arrivals:
        alarm = arrival.alarm
        if alarm.action is Event.MEASURE:
            work.draft.discard(arrival)
            ticking.measure(work, alarm.metric or "", _measurement(arrival))
            continue
        arrival = work.open(arrival)
        for action in held:
            opposed = action.alarm.action.direction == -alarm.action.direction
            if opposed and alarm.state is AlarmState.FIRING and action.id in work.draft.actions:
                reason = f"an alarm for the other direction came first (action {arrival.id})"
                work.end(action, Code.SUPERSEDED, reason)
                named[action.alarm.name or ""].remove(action)
        if _supersedable(arrival):
            rivals = named.setdefault(arrival.alarm.name or "", [])
            rivals.append(arrival)
            # The sort is stable, so of two with one time the later arrival is the newer.
            *older, newest = sorted(rivals, key=lambda action: action.alarm.time)
            for action in older:
                if _outdates(newest, action):
                    reason = f"a newer message for this alarm arrived (action {newest.id})"
                    work.end(action, Code.SUPERSEDED, reason)
                    rivals.remove(action)


def shed(work: Work) -> None:
    """Ends the oldest undecided alarms beyond `max_pending`."""
    limit = work.settings.worker.max_pending
    alarms = [action for action in work.queued() if not action.alarm.is_order]
    for action in alarms[:-limit]:
        work.end(action, Code.OVERLOADED, f"more than {limit} alarms were waiting (max_pending)")


def _measurement(arrival: Action) -> Measurement:
    alarm = arrival.alarm
    if alarm.value is None or alarm.state is AlarmState.NO_DATA:
        return Measurement(arrival.id, alarm.time, problem="the message held no finite value")
    return Measurement(arrival.id, alarm.time, alarm.value)


def _supersedable(action: Action) -> bool:
    return action.alarm.name is not None and not action.alarm.is_order


def _outdates(newer: Action, older: Action) -> bool:
    # One body can report one name for both directions, and neither report is the newer.
    return newer.alarm.action is older.alarm.action or newer.alarm.time > older.alarm.time
