"""What stops a cluster from scaling, whatever its policies say."""

import math

from autoscaler.engine.work import Work
from autoscaler.model.alarms import Alarm, Event
from autoscaler.model.fleet import HostKey, Profile
from autoscaler.model.nodes import DELETE
from autoscaler.model.state import Backoff, Pause
from autoscaler.model.values import duration, plural, rfc3339

MAX_STUCK_HOSTS = 10


def retry_delay(work: Work, failures: int) -> float:
    """The wait before a delete or a listing is tried again: 1 s, doubling to an interval."""
    return min(2.0 ** min(failures - 1, 20), work.settings.worker.reconcile_interval)


def paused(work: Work, change: int = 0, alarm: Alarm | None = None) -> str | None:
    """Why the size may not change in that direction, if that is so. 0 asks about any pause."""
    pause = work.draft.state.pause
    if pause is None or (alarm and alarm.overrides):
        return None
    if (pause.until or math.inf) <= work.now or (pause.only and pause.only.direction * change < 0):
        return None
    return describe(pause)


def describe(pause: Pause) -> str:
    text = f"{pause.only} is paused" if pause.only else "the cluster is paused"
    text += f" until {rfc3339(pause.until)}" if pause.until else ""
    return f"{text}: {pause.reason}" if pause.reason else text


def end_pause_on_time(work: Work) -> None:
    if work.draft.state.pause and not paused(work):
        work.remember(pause=None)
        work.note(Event.RESUME, "the pause has run out")


def stuck_hosts(work: Work) -> dict[HostKey | None, str]:
    """The hosts that hold a failed create which cannot be deleted, each with the error."""
    nodes = work.draft.nodes.values()
    return {
        node.host: node.error
        for node in nodes
        if node.leftover and node.error and node.steps[0] == DELETE
    }


def too_many_stuck(work: Work) -> str | None:
    stuck = stuck_hosts(work)
    if len(stuck) < MAX_STUCK_HOSTS:
        return None
    return (
        f"{plural(len(stuck), 'host')} hold a failed create that cannot be deleted, so nothing "
        f"is created until a delete succeeds: {next(iter(stuck.values()))}"
    )


def backoff(work: Work) -> Backoff | None:
    """The last back-off, running or not, unless the profile has changed since."""
    last = work.draft.state.backoff
    return last if last and last.profile == work.draft.cluster.profile.digest else None


def growth_stopped(work: Work, alarm: Alarm | None = None) -> str | None:
    """Why the cluster may not grow for this alarm, if that is so."""
    last = backoff(work)
    if last is None or last.until <= work.now or (alarm and alarm.is_order and not alarm.automatic):
        return too_many_stuck(work)
    left = duration(last.until - work.now)
    return f"backing off for another {left}, as the last scale-out created nothing: {last.reason}"


def back_off(work: Work, profile: Profile, reason: str) -> None:
    settings, last = work.settings.worker, backoff(work)
    seconds = min(last.seconds * 2 if last else settings.backoff_initial, settings.backoff_max)
    work.remember(backoff=Backoff(work.now + seconds, seconds, reason, profile.digest))


def postpone_regrowth(work: Work, intervals: int = 1) -> None:
    """Keeps a cluster that cannot reach its minimum from trying without a pause."""
    wait = intervals * work.settings.worker.reconcile_interval
    work.remember(regrow_at=work.now + wait, regrow_fleet=work.draft.fleet_version)


def release(work: Work) -> None:
    work.remember(backoff=None, regrow_at=0)
