"""Builds plain data straight from the events of PyYAML's C parser.

PyYAML's own loader is several times slower, guesses types by YAML 1.1, lets a repeated key win,
and has no limits.
"""

from typing import Any

import yaml

from autoscaler.fleet.scalars import MAX_DEPTH, TOO_DEEP, Plain

# What all aliases together may stand for: their text, and `_OVERHEAD` for each value.
MAX_EXPANSION = 256 * 2**20
_OVERHEAD = 8

_NULLS = ("", "~", "null", "Null", "NULL")
_CORE = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", _CORE + "str")
_TAGS = {*_TEXT_TAGS, *(_CORE + name for name in ("int", "float", "bool", "null", "seq", "map"))}


class Malformed(Exception):
    def __init__(self, message: str, line: int | None) -> None:
        super().__init__(message)
        self.line = line


def parse(raw: bytes, *, with_lines: bool = False) -> Any:
    """Parses YAML. With `with_lines`, each item of a list or map is a pair of line and value."""
    try:
        return _Builder(raw, with_lines).document()
    except yaml.MarkedYAMLError as error:
        message = f"is not valid YAML: {error.problem}"
        if error.context_mark:
            message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
        mark = error.problem_mark
        if mark and "cannot start any token" in message:
            message += "; indent with spaces, not tabs, and quote text that starts with a symbol"
        if (at := raw.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            message += f"; line {_line_at(raw, at)} has a no-break space, which is no space to YAML"
        raise Malformed(message, mark.line + 1 if mark else None) from None
    except yaml.reader.ReaderError as error:
        message = f"must be text in UTF-8, or in UTF-16 with a byte-order mark: {error.reason}"
        raise Malformed(message, _line_at(raw, error.position)) from None


def _line_at(raw: bytes, position: int) -> int:
    return raw.count(b"\n", 0, position) + 1


def _malformed(event: Any, message: str) -> Malformed:
    return Malformed(message, event.start_mark.line + 1)


class _Builder:
    def __init__(self, raw: bytes, with_lines: bool) -> None:
        self._next: Any = yaml.CBaseLoader(raw).get_event
        self._with_lines = with_lines
        self._anchors: dict[str, tuple[Any, int]] = {}
        # One object for each spelling, since a large fleet repeats a few of them.
        self._words: dict[str, Plain | None] = dict.fromkeys(_NULLS)
        self._size = self._expansion = 0

    def document(self) -> Any:
        data = None
        while (event := self._next()) is not None:
            if type(event) is yaml.DocumentStartEvent:
                value = self._value(self._next(), 0)
                if data is None:
                    data = value
                elif value is not None:
                    raise _malformed(event, "a second document starts here; give it its own file")
        return data

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event)
        # Neither a tag nor an alias is quoted back: an unquoted password can look like one.
        if event.tag is not None and event.tag not in _TAGS:
            raise _malformed(event, "this tag is not supported; quote text that starts with !")
        start = self._size
        self._size += _OVERHEAD
        if kind is yaml.ScalarEvent:
            value = event.value
            self._size += len(value)
            if event.implicit[0] if event.tag is None else event.tag not in _TEXT_TAGS:
                if value not in self._words:
                    self._words[value] = Plain(value)
                value = self._words[value]
        elif depth >= MAX_DEPTH:
            raise _malformed(event, TOO_DEEP)
        else:
            value = (self._map if kind is yaml.MappingStartEvent else self._list)(depth + 1)
        if event.anchor is not None:
            self._anchors[event.anchor] = value, self._size - start
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            message = "this alias has no complete anchor above it; quote text that starts with *"
            raise _malformed(event, message)
        value, size = self._anchors[event.anchor]
        self._size += size
        self._expansion += size
        if self._expansion > MAX_EXPANSION:
            raise _malformed(event, f"aliases expand to more than {MAX_EXPANSION >> 20} MiB")
        return value

    def _list(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            item = self._value(event, depth)
            items.append((event.start_mark.line + 1, item) if self._with_lines else item)
        return items

    def _map(self, depth: int) -> dict[str, Any]:
        items: dict[str, Any] = {}
        inherited = None
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise _malformed(event, "a key must be text, not null, a list or a map")
            merges = key == "<<" and type(key) is Plain
            if key in items or (merges and inherited is not None):
                raise _malformed(event, f"the key {key} is repeated; each may appear once in a map")
            item = self._value(self._next(), depth)
            if merges:
                inherited = self._merged(item, event)
            else:
                items[key] = (event.start_mark.line + 1, item) if self._with_lines else item
        return inherited | items if inherited else items

    def _merged(self, sources: Any, event: Any) -> dict[str, Any]:
        if not isinstance(sources, list):
            sources = [sources]
        elif self._with_lines:
            sources = [source for _, source in sources]
        if not all(isinstance(source, dict) for source in sources):
            raise _malformed(event, "<< takes a map or a list of maps")
        return {key: item for source in reversed(sources) for key, item in source.items()}
