"""Sets up the process's log: readable on a terminal, and a JSON object a line anywhere else."""

import json
import logging
import math
import re
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict

from autoscaler.model.terminal import escape

_URL = re.compile(r"://\S+")
_PASSWORD_PARAMETER = re.compile(r"(?<=password=)[^&]+", re.IGNORECASE)
_CHATTY_LIBRARIES = "amqp", "kombu", "oslo", "oslo_config", "oslo_messaging", "stevedore"
# Warnings from those libraries that an operator can do nothing about.
_NOISE = re.compile("could be a leak|deprecat", re.IGNORECASE)
# By name, since only the transport may import these libraries.
_BROKER_ERRORS = {
    "builtins.OSError",
    "amqp.exceptions.AMQPError",
    "kombu.exceptions.OperationalError",
    "oslo_messaging.exceptions.MessageDeliveryFailure",
    "oslo_messaging.exceptions.MessageUndeliverable",
    "oslo_messaging.exceptions.MessagingTimeout",
}
# Subclasses of those that are about a file, or about a value that AMQP cannot encode.
_LOCAL_ERRORS = {
    "builtins.FileNotFoundError",
    "builtins.IsADirectoryError",
    "builtins.NotADirectoryError",
    "builtins.PermissionError",
    "amqp.exceptions.FrameSyntaxError",
}


def setup_logging(level: str = "INFO", stream: TextIO | None = None) -> None:
    """Sends every log line of the process to `stream`, by default standard error."""
    threshold = logging.getLevelNamesMapping()[level.upper()]
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            # Python's own traceback, since a richer one would show local variables.
            structlog.processors.format_exc_info,
            _Output(stream or sys.stderr),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.ReturnLoggerFactory(),
    )
    logging.basicConfig(level=threshold, handlers=[_Bridge()], force=True)
    logging.captureWarnings(True)
    for name in _CHATTY_LIBRARIES:
        logging.getLogger(name).setLevel(max(threshold, logging.WARNING))


def redact(text: str) -> str:
    """Returns the text without the password of any URL in it."""
    return _URL.sub(_redact_url, text) if "://" in text else text


def _redact_url(match: re.Match[str]) -> str:
    # Up to the last `@`, because a URL can name several hosts and a password can hold anything.
    credentials, _, rest = match[0].removeprefix("://").rpartition("@")
    user, colon, _ = credentials.partition(":")
    return _PASSWORD_PARAMETER.sub("***", f"://{user}:***@{rest}" if colon else match[0])


def _plain(value: object) -> Any:
    """Returns the value as JSON can hold it, redacted."""
    if isinstance(value, str):
        return redact(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, Mapping):
        return {redact(str(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return redact(str(value))


class _Output:
    """Writes each line as the last processor, which saves a pass through `logging`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console = structlog.dev.ConsoleRenderer() if stream.isatty() else None
        # Re-entrant, because a signal handler may log in the middle of a line.
        self._lock = threading.RLock()

    def __call__(self, logger: object, method: str, event: EventDict) -> str:
        event = {key: _plain(value) for key, value in event.items()}
        if self._console:
            traceback = str(event.pop("exception", "")).splitlines()
            event = {k: escape(v) if isinstance(v, str) else v for k, v in event.items()}
            # Indented, so that no text in an exception can pass for a log line.
            line = "\n    ".join([self._console(logger, method, event), *map(escape, traceback)])
        else:
            line = json.dumps(event)
        # A full disk or a closed pipe must not break off the step that was logging.
        with self._lock, suppress(OSError, ValueError, RuntimeError):
            self._stream.write(line + "\n")
            self._stream.flush()
        return line


class _Bridge(logging.Handler):
    """Hands the standard library's records to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = record.getMessage()
        except (TypeError, ValueError):
            message = str(record.msg)
        library = record.name.partition(".")[0]
        is_chatty = library in _CHATTY_LIBRARIES or record.name == "py.warnings"
        if is_chatty and record.levelno < logging.ERROR and _NOISE.search(message):
            return
        # structlog knows only the five standard levels.
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        error = record.exc_info[1] if record.exc_info else None
        cause: dict[str, object] = {"exc_info": record.exc_info}
        if is_chatty and _is_broker_error(error):
            cause = {"error": f"{type(error).__name__}: {error}"}
        structlog.get_logger().log(level, message, logger=record.name, **cause)


def _is_broker_error(error: BaseException | None) -> bool:
    """Returns whether an error is one of a socket, a channel or a delivery."""
    classes = {f"{cls.__module__}.{cls.__name__}" for cls in type(error).__mro__}
    return bool(classes & _BROKER_ERRORS) and not classes & _LOCAL_ERRORS
