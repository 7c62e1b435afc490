"""Holds fleet files as bytes, so that loading them reads no path and can happen on a server."""

import errno
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from autoscaler.fleet.document import Document, read_bytes
from autoscaler.model.errors import FleetError
from autoscaler.model.values import Value

# Spares most fleets a second parse. The NULs are those of UTF-16.
_MAY_INCLUDE = re.compile(rb"(?<!pro)f\0?i\0?l\0?e")
_NOT_SENT = "it was not sent with the fleet; give the policy's type and properties instead"


class Files(Value, frozen=True):
    # The fleet files, in order.
    names: tuple[str, ...]
    # Those, and the policy files that they name.
    contents: dict[str, bytes]
    # Why each other policy file could not be read.
    unreadable: dict[str, str] = {}

    @classmethod
    def gather(cls, paths: Iterable[str | Path]) -> "Files":
        """Reads fleet files from this machine, with the policy files that they name."""
        files = cls(tuple(str(Path(path)) for path in paths), {}, {})
        for name in files.names:
            try:
                files._add(name)
            except OSError as error:
                raise FleetError(f"{name}: cannot be read: {error.strerror}") from None
        for name in files.names:
            for included in files._included_by(name):
                try:
                    files._add(included)
                except OSError as error:
                    files.unreadable[included] = str(error.strerror)
        return files

    def document(self, path: Path) -> Document:
        """Parses one of the files. Like `Document.read`, it raises `OSError` for a missing one."""
        if (raw := self.contents.get(str(path))) is None:
            raise OSError(errno.ENOENT, self.unreadable.get(str(path), _NOT_SENT))
        return Document.parse(path, raw)

    def _add(self, name: str) -> None:
        # Each is read once, since a path may be a pipe.
        if name not in self.contents:
            self.contents[name] = read_bytes(Path(name))

    def _included_by(self, name: str) -> Iterator[str]:
        """Yields the policy files that a fleet file names. Loading will report what is wrong."""
        if not _MAY_INCLUDE.search(self.contents[name]):
            return
        with suppress(FleetError):
            for cluster in _items(self.document(Path(name)).data, "clusters"):
                for policy in _items(cluster, "policies"):
                    for file in _items(policy, "file"):
                        if isinstance(file, str | int | float) and "\0" not in str(file):
                            yield str(Path(name).parent / str(file))


def _items(data: object, key: str) -> list[Any]:
    found = data.get(key) if isinstance(data, Mapping) else None
    return found if isinstance(found, list) else [found]
