"""Reads a YAML or JSON file, and finds the line of a value in it for error messages."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from autoscaler.fleet.parsing import Malformed, parse
from autoscaler.fleet.scalars import JsonFloat, WrongValue
from autoscaler.model.errors import FleetError, Invalid
from autoscaler.model.values import shorten

MAX_FILE_BYTES = 128 * 2**20

_SECRET_KEYS = {"options", "connection"}
# With no space after the colon, YAML takes the value for part of the key.
_SECRET_IN_KEY = re.compile(r"(options|connection):.+", re.DOTALL)
_SURROGATE_ESCAPE = re.compile(rb"\\u[dD][89a-fA-F]")

KeyPath = Sequence[str | int]


@dataclass(frozen=True, repr=False)
class Document:
    data: Any
    file: Path | None = None
    raw: bytes = b""

    @classmethod
    def read(cls, file: Path) -> "Document":
        """Reads a file. Raises `OSError` if it cannot, and `FleetError` if it is malformed."""
        return cls.parse(file, read_bytes(file))

    @classmethod
    def parse(cls, file: Path, raw: bytes) -> "Document":
        try:
            return cls(_data(raw, surely_json=file.suffix.lower() == ".json"), file, raw)
        except Malformed as error:
            line = f":{error.line}" if error.line else ""
            raise FleetError(f"{file}{line}: {error}") from None

    def location(self, path: KeyPath) -> str:
        """Returns a location such as `fleet.yaml:12: hosts[3].zone`. The line costs a parse."""
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        key = "".join(shorten(step, 80) for step in steps).removeprefix(".") or "the top level"
        key = _SECRET_IN_KEY.sub(r"\1:…", key)
        # A key may hold anything, and the message must still be printable.
        key = key if key.isprintable() else ascii(key)
        if self.file is None:
            return key
        line = self._line(path)
        return f"{self.file}:{line}: {key}" if line else f"{self.file}: {key}"

    @contextlib.contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Turns `Invalid`, with a path from the top of this document, into `FleetError`."""
        try:
            yield
        except Invalid as error:
            message = f"{self.location(error.path)}: {error}"
            if isinstance(error, WrongValue) and _SECRET_KEYS.isdisjoint(error.path):
                message += f", not {error.found}"
            raise FleetError(message) from None

    def _line(self, path: KeyPath) -> int | None:
        """Returns the line of the longest part of the path that the file has."""
        try:
            node = parse(_as_yaml(self.raw), with_lines=True)
        except Malformed:
            return None
        line = 1
        for step in path:
            if not isinstance(node, list | dict):
                break
            try:
                line, node = node[step]  # type: ignore[index]
            except (LookupError, TypeError):
                break
        return line


def read_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        raw = stream.read(MAX_FILE_BYTES + 1)
    if len(raw) > MAX_FILE_BYTES:
        raise FleetError(f"{file}: is larger than {MAX_FILE_BYTES >> 20} MiB; split it")
    return raw


def _data(raw: bytes, *, surely_json: bool) -> Any:
    try:
        return json.loads(raw, object_pairs_hook=_unique, parse_float=JsonFloat)
    except json.JSONDecodeError as error:
        if surely_json:
            message = f"is not valid JSON: {error.msg} at column {error.colno}"
            raise Malformed(message, error.lineno) from None
    except Malformed:
        # The YAML parser refuses the same key, and knows its line.
        parse(_as_yaml(raw))
        raise
    except (ValueError, RecursionError):
        pass  # A wrong encoding or deep nesting, which the YAML parser will name.
    return parse(raw)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    items = dict(pairs)
    if len(items) < len(pairs):
        raise Malformed("a key is repeated", None)
    return items


def _as_yaml(raw: bytes) -> bytes:
    """Makes JSON valid YAML, with the same lines, by replacing its surrogate escapes."""
    return _SURROGATE_ESCAPE.sub(rb"\\u4e", raw)
