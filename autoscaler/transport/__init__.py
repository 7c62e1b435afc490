"""How alarms reach Redis, and how placement requests reach a filter worker."""

from autoscaler.config.settings import Settings
from autoscaler.store.store import Store
from autoscaler.transport.base import AlarmPublisher
from autoscaler.transport.local import LocalPublisher, Wake


def publisher_for(settings: Settings, store: Store, wake: Wake | None = None) -> AlarmPublisher:
    """Returns a publisher of the configured transport. It connects on first use."""
    if not settings.has_broker:
        return LocalPublisher(settings, store, wake)
    # Most commands publish nothing, and need not wait for kombu to load.
    from autoscaler.transport.rabbit.queue import RabbitPublisher

    return RabbitPublisher(settings)
