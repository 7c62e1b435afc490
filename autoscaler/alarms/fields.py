"""Parses single values as senders type them, for every message format."""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from autoscaler.model.alarms import REQUESTABLE, AlarmState, Event
from autoscaler.model.errors import BadInput
from autoscaler.model.values import as_number, as_whole, shorten

# Far above any bound, and still a 64-bit integer.
MAX_COUNT = 10**18
MAX_NAME = 255
MAX_NAMES = 1000
# For a list of names, as the JSON that is stored.
MAX_NAMES_BYTES = 128 * 1024
MAX_REASON = 1000

_UTC_BY_NAME = re.compile(r"(?: ?\+00:?00)? ?(?:UTC|GMT)$")
_LEAP_SECOND = re.compile(r"(?<=:59:)60")


def encodable(text: str) -> str:
    """Escapes lone surrogates, which UTF-8 cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def spelling(value: object, limit: int = 40) -> str:
    """Returns any value as short text that can be stored."""
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return shorten(encodable(text.strip()), limit)


def count_of(value: object) -> int | str | None:
    """Returns a whole number however typed, or else the value's text, to be refused later."""
    if value is None:
        return None
    whole = value if type(value) is int else as_whole(value)
    if whole is None:
        return spelling(value) or '""'
    return max(-MAX_COUNT, min(whole, MAX_COUNT))


def name_of(value: object, field: str) -> str | None:
    """Returns a name or an id, which may be typed as a number, or None if it is blank."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, (str, int, float)):
        raise BadInput(f"'{field}' must be text, not {spelling(value)}")
    name = spelling(value, MAX_NAME + 1)
    if len(name) > MAX_NAME:
        # Cutting it could make two ids one.
        raise BadInput(f"'{field}' is longer than {MAX_NAME} characters")
    return name or None


def names_of(value: object, field: str) -> tuple[str, ...]:
    """Parses one name or a list. An empty list is refused: it must not be taken for "any"."""
    if value is None:
        return ()
    names = [name_of(each, field) for each in (value if isinstance(value, list) else [value])]
    if not names or None in names or len(names) > MAX_NAMES:
        raise BadInput(f"'{field}' must hold 1 to {MAX_NAMES} names, none of them blank")
    unique = tuple(dict.fromkeys(filter(None, names)))
    if len(msgspec.json.encode(unique)) > MAX_NAMES_BYTES:
        raise BadInput(f"'{field}' is larger than {MAX_NAMES_BYTES // 1024} KiB")
    return unique


def reason_of(value: object) -> str:
    return "" if value is None else spelling(value, MAX_REASON)


def action_of(value: object) -> Event:
    with suppress(ValueError):
        if (action := Event(name_of(value, "action") or "")) in REQUESTABLE:
            return action
    found = "missing" if value is None else f"'{spelling(value)}'"
    raise BadInput(
        f"'action' is {found}; it must be scale_out, scale_in, resize, replace or measure"
    )


def direction_of(word: str) -> Event | None:
    """Returns the scale-out or scale-in that a label or rule names. Neither can give a size."""
    try:
        return action if (action := Event(word)).direction else None
    except ValueError:
        return None


def state_of(value: object) -> AlarmState:
    word = name_of(value, "state")
    if word is None:
        return AlarmState.FIRING
    try:
        return AlarmState(word.lower().replace("-", "_").replace(" ", "_"))
    except ValueError:
        raise BadInput(f"'state' is '{spelling(word)}'; it must be firing, ok or no_data") from None


def monitor_state_of(value: object) -> AlarmState:
    """Parses a monitor's state. An unknown word is `no_data`, so that it never scales."""
    word = spelling(value).lower()
    if word in ("alarm", "firing"):
        return AlarmState.FIRING
    return AlarmState.OK if word in ("ok", "resolved") else AlarmState.NO_DATA


def time_of(value: object, field: str, *, assume_utc: bool = False) -> float | None:
    """Returns epoch seconds. A time with no zone is refused, unless `assume_utc` is set."""
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    seconds = as_number(value)
    if seconds is None and (moment := _moment(spelling(value, 64))):
        if moment.tzinfo is None and not assume_utc:
            raise BadInput(f"'{field}' is '{spelling(value)}', with no zone; add Z or an offset")
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if seconds is None or seconds < 0:
        raise BadInput(
            f"'{field}' is '{spelling(value)}'; it must be a time since 1970,"
            " in RFC 3339 (2026-03-09T14:02:11Z) or epoch seconds"
        )
    return seconds


def _moment(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(_LEAP_SECOND.sub("59", _UTC_BY_NAME.sub("Z", text.upper())))
    return None
