"""Parses JSON as senders write it, within the limits of a message."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

from autoscaler.model.errors import BadInput

MAX_DEPTH = 32
_TOO_DEEP = f"the message is nested more than {MAX_DEPTH} levels deep"


class Document(dict[str, Any]):
    """Holds a JSON object, with its keys in lower case and stripped of spaces."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.pairs = pairs
        self._disputed: set[str] = set()
        for spelling, value in pairs:
            key = spelling.strip().lower()
            if (first := self.setdefault(key, value)) is not value and first != value:
                self._disputed.add(key)

    def field(self, key: str) -> Any:
        """Returns a key's value, or None. A repeated key is an error only once it is read here."""
        if key in self._disputed:
            raise BadInput(f"'{key}' is given more than once, with different values")
        return self.get(key)

    def child(self, key: str) -> "Document":
        """Returns the JSON object under a key, or an empty one if the sender gave none."""
        found = self.field(key)
        return found if isinstance(found, Document) else Document([])


def parse(text: bytes | str) -> Document:
    try:
        document = json.loads(text, object_pairs_hook=Document)
    except RecursionError:
        raise BadInput(_TOO_DEEP) from None
    except ValueError as error:
        raise BadInput(f"the message is not JSON: {error}") from None
    if not isinstance(document, Document):
        raise BadInput('the message must be one JSON object, like {"cluster": …, "action": …}')
    _check_depth(document)
    return document


def dump(value: object) -> str:
    """Returns compact JSON, with each key as its sender spelt it and as often."""
    if isinstance(value, Document):
        return "{" + ",".join(f"{dump(key)}:{dump(each)}" for key, each in value.pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dump, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def _check_depth(document: Document) -> None:
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        children = chain.from_iterable(map(_children, level))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return
    raise BadInput(_TOO_DEEP)


def _children(parent: Document | list[Any]) -> Iterable[Any]:
    """Returns a list's or object's values, even of repeated keys, as `dump` writes them all."""
    return (value for _, value in parent.pairs) if isinstance(parent, Document) else parent
