"""Opens a deployment for a user of this machine, as the command line does."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import structlog

from autoscaler.config.settings import Settings
from autoscaler.operations.access import local_caller
from autoscaler.operations.base import Context

# How long a command waits for a migration that is under way.
_MIGRATION_WAIT = 30


@contextmanager
def local_context(settings: Settings, warn: Callable[[str], None]) -> Iterator[Context]:
    if not structlog.is_configured():
        # Else what a driver or the intake logs would land in the command's output.
        structlog.configure(logger_factory=structlog.stdlib.LoggerFactory())
    context = Context(settings, local_caller(), warn)
    context.store.redis.migration_wait = _MIGRATION_WAIT
    with closing(context.store.redis):
        yield context
