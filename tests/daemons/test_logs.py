import io
import json
import logging
import warnings

import amqp
import kombu.exceptions
import oslo_messaging
import pytest
import structlog

from autoscaler.daemons.logs import redact, setup_logging

log = structlog.get_logger()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def start(kind=io.StringIO, level="INFO"):
    stream = kind()
    setup_logging(level, stream)
    return stream


def lines(stream):
    return [json.loads(line) for line in stream.getvalue().splitlines()]


def test_both_kinds_of_logger_give_json_with_the_context():
    stream = start()
    with structlog.contextvars.bound_contextvars(cluster="web"):
        log.debug("hidden")
        log.info("scaled", count=2, odd=[float("nan"), b"\xff", "\ud800"])
        logging.getLogger("library").log(35, "%d%% full", 90)
    ours, theirs = lines(stream)
    assert ours.items() >= {"event": "scaled", "count": 2, "cluster": "web"}.items()
    assert ours["odd"] == ["nan", r"b'\xff'", "\ud800"]
    assert theirs.items() >= {"event": "90% full", "level": "warning", "cluster": "web"}.items()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at redis://:secret@db:1/0 now", "at redis://:***@db:1/0 now"),
        ("rabbit://u:secret@a:1,v:secret@b:2/", "rabbit://u:***@b:2/"),
        ('amqp://u:se@c/r"et@mq', "amqp://u:***@mq"),
        ("unix:///run/r?password=secret&db=1", "unix:///run/r?password=***&db=1"),
        ("redis://db:6379/0 of me@example.org", "redis://db:6379/0 of me@example.org"),
        ("qemu+ssh://root@kvm/system", "qemu+ssh://root@kvm/system"),
    ],
)
def test_redaction(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
def test_no_part_of_a_line_shows_a_password(kind):
    stream = start(kind)
    password = "hunter2"
    url = f"redis://:{password}@db"
    try:
        raise ConnectionError(url)
    except ConnectionError as error:
        log.exception(url, error=error, nested={"urls": [url]})
        logging.getLogger("kombu").exception("lost %s", url)
    assert stream.getvalue().count("ConnectionError: redis://:***@db") == 2
    assert password not in stream.getvalue()


def test_text_cannot_steer_a_terminal_or_forge_a_line():
    stream = start(Terminal)
    text = "é\x1b]0;title\x07\x9b2J\u202e\nforged"
    log.error(text, reason=text, nested=[text], exc_info=ValueError(text))
    first, *rest = stream.getvalue().splitlines()
    assert "é" in first
    assert not any(bad in stream.getvalue() for bad in ("\x1b]", "\x07", "\x9b", "\u202e"))
    assert rest[-1] == "    forged"


def test_only_the_noise_of_libraries_is_dropped():
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        stream = start(level="debug")
        warnings.warn("old", DeprecationWarning, stacklevel=1)
    rabbit = logging.getLogger("oslo.messaging._drivers.impl_rabbit")
    rabbit.info("connecting")
    rabbit.warning("Number of call queues is 11. There could be a leak.")
    rabbit.warning("unreachable")
    assert [line["event"] for line in lines(stream)] == ["unreachable"]


@pytest.mark.parametrize(
    "error",
    [
        ConnectionResetError(104, "Connection reset by peer"),
        OSError("Server unexpectedly closed connection"),
        amqp.AccessRefused("access to queue 'placement' refused"),
        amqp.RecoverableConnectionError("connection already closed"),
        kombu.exceptions.OperationalError("connection refused"),
        oslo_messaging.MessageDeliveryFailure("the reply queue is gone"),
        oslo_messaging.MessageUndeliverable("no route", "exchange", "key", "message"),
        oslo_messaging.MessagingTimeout("no reply"),
    ],
)
@pytest.mark.parametrize(
    "other",
    [
        KeyError("bug"),
        FileNotFoundError(2, "No such file or directory"),
        PermissionError(13, "Permission denied"),
        amqp.FrameSyntaxError("Table type <class 'object'> not handled by amqp"),
        kombu.exceptions.EncodeError("bug"),
        oslo_messaging.UnsupportedVersion("9"),
    ],
)
def test_lost_broker_is_logged_without_a_traceback_and_a_bug_with_one(error, other):
    stream = start()
    rabbit = logging.getLogger("oslo.messaging._drivers.impl_rabbit")
    for each in error, other:
        try:
            raise each
        except type(each):
            rabbit.exception("skipping a message")
    lost, bug = lines(stream)
    assert (lost["level"], lost["error"]) == ("error", f"{type(error).__name__}: {error}")
    assert "exception" not in lost
    assert bug["exception"].startswith("Traceback")


def test_a_stream_that_fails_loses_only_that_line():
    class Full(io.StringIO):
        def write(self, text):
            if "first" in text:
                raise OSError("No space left on device")
            return super().write(text)

    stream = start(Full)
    log.info("first")
    log.info("second")
    assert [line["event"] for line in lines(stream)] == ["second"]
