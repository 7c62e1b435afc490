"""A cluster's queue of undecided alarms: who joins it, and who is dropped from it."""

from autoscaler.engine.work import Work
from autoscaler.model.actions import Action, Code
from autoscaler.model.alarms import Event


def admit(work: Work) -> None:
    """Queues what has arrived. Of two messages for one named alarm, only the newer stays."""
    arrivals = work.draft.take_arrivals()
    if not arrivals:
        return
    named: dict[str, list[Action]] = {}
    for action in filter(_supersedable, work.queued()):
        named.setdefault(action.alarm.name or "", []).append(action)
    for arrival in map(work.open, arrivals):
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
    alarms = [action for action in work.queued() if action.alarm.action is not Event.RESIZE]
    for action in alarms[:-limit]:
        work.end(action, Code.OVERLOADED, f"more than {limit} alarms were waiting (max_pending)")


def _supersedable(action: Action) -> bool:
    return action.alarm.name is not None and action.alarm.action is not Event.RESIZE


def _outdates(newer: Action, older: Action) -> bool:
    # One body can report one name for both directions, and neither report is the newer.
    return newer.alarm.action is older.alarm.action or newer.alarm.time > older.alarm.time
