"""Defines the type of stored times, and shifts them when Redis's clock jumps."""

import functools
from typing import Annotated, Any, TypeVar, cast, get_args, get_type_hints

import msgspec

T = TypeVar("T")

# Epoch seconds on Redis's clock. 0 means "never" or "at once", and stays 0.
Time = Annotated[float, "time"]


def shifted(value: T, seconds: float) -> T:
    """Returns the value with every field of the type `Time` moved, however deep it lies."""
    return cast(T, _shifted(value, seconds, is_time=False))


def _shifted(value: Any, seconds: float, *, is_time: bool) -> Any:
    if isinstance(value, msgspec.Struct):
        fields = {
            name: _shifted(getattr(value, name), seconds, is_time=holds_time)
            for name, holds_time in _fields(type(value)).items()
        }
        return msgspec.structs.replace(value, **fields)
    if isinstance(value, dict):
        return {key: _shifted(each, seconds, is_time=is_time) for key, each in value.items()}
    if isinstance(value, tuple):
        return tuple(_shifted(each, seconds, is_time=is_time) for each in value)
    return value + seconds if is_time and value and isinstance(value, int | float) else value


@functools.cache
def _fields(kind: type[msgspec.Struct]) -> dict[str, bool]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: Time in (hints[name], *get_args(hints[name])) for name in kind.__struct_fields__}
