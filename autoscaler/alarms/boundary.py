"""Keeps an error in parsing one message from affecting any other."""

from collections.abc import Iterator
from contextlib import contextmanager

from autoscaler.alarms.fields import reason_of
from autoscaler.model.errors import BadInput


@contextmanager
def failure_boundary() -> Iterator[None]:
    """Turns any error into BadInput, whose text is short and can be stored.

    A message that raised anything else would stay queued, and stop each worker in turn.
    Keep I/O outside, or an outage would be blamed on the message.
    """
    try:
        yield
    except BadInput as error:
        raise BadInput(reason_of(str(error))) from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise BadInput(reason_of(f"the message caused an unexpected {cause}")) from error
