"""What an operator does to a cluster directly. Each takes effect at once and enters the history."""

from collections.abc import Callable
from typing import TypeVar

from autoscaler.config.settings import Settings
from autoscaler.engine import brakes
from autoscaler.engine.work import Work, host_cache
from autoscaler.model.alarms import Event
from autoscaler.model.state import Pause
from autoscaler.store.store import Store

T = TypeVar("T")


def carry_out(store: Store, settings: Settings, cluster: str, order: Callable[[Work], T]) -> T:
    """Runs an order on the cluster as it now is, and again if a worker changed it meanwhile."""
    hosts = host_cache(store)
    return store.clusters.edit(
        cluster, lambda draft: order(Work(draft, store.now(), settings, hosts))
    )


def pause(work: Work, reason: str = "") -> None:
    work.remember(pause=Pause(reason))
    work.note(Event.PAUSE, f"paused: {reason}" if reason else "paused")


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
