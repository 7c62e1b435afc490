"""The file's syntax, and the only code that reaches into oslo.config's private methods."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from oslo_config import cfg, iniparser

from autoscaler.config.section import Entry, Section
from autoscaler.model.errors import ConfigError

_MAX_CHARACTERS = 2**20


def read_sections(path: Path) -> dict[str, Section]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the configuration {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text; save it in that encoding") from None
    if len(text) > _MAX_CHARACTERS:
        raise ConfigError(f"{path} is over 1 MiB, too large for a configuration")
    if "\0" in text:
        raise ConfigError(f"{path} is not UTF-8 text; save it in that encoding")
    parser = _Parser(str(path))
    try:
        # Fed stripped and one at a time, an indented option cannot join the value above it.
        for line in text.split("\n"):
            parser.parse([line.strip()])
    except iniparser.ParseError as error:
        # The error's own text quotes the line, password and all.
        raise ConfigError(
            f"{path}, line {error.lineno}: expected [section], a # comment, "
            "or option = value on one line under a section"
        ) from None
    return parser.sections


class _Parser(iniparser.BaseParser):
    def __init__(self, file: str) -> None:
        self.file = file
        self.sections: dict[str, Section] = {}
        self.section: Section | None = None

    def new_section(self, section: str) -> None:
        # The NAME of [driver:NAME] keeps its case, as fleet files refer to it.
        kind, *rest = (part.strip() for part in section.split(":"))
        name = ":".join([kind.lower(), *rest]) if len(rest) == 1 else section.strip().lower()
        name = "DEFAULT" if name == "default" else name
        self.section = self.sections.setdefault(name, Section(self.file, name))

    def assignment(self, key: str, value: list[str]) -> None:
        if self.section is None or not re.fullmatch(r"[\w.-]+", key):
            self.error_invalid_assignment(key)
        self.section.entries.append(Entry(key.lower(), value[0], self.lineno))

    def _split_key_value(self, line: str) -> tuple[str, list[str]]:
        key, [value] = super()._split_key_value(line)
        # oslo.config would take the outer quotes of `"my program" "an argument"` for a pair.
        quote = line[-1]
        if quote in "'\"" and quote in value and line.endswith(f"{quote}{value}{quote}"):
            value = f"{quote}{value}{quote}"
        return key, [value]


class Conf(cfg.ConfigOpts):
    """These sections and nothing else, for libraries that register options of their own."""

    def __init__(self, sections: Iterable[Section]) -> None:
        super().__init__()
        self(args=[], default_config_files=[], default_config_dirs=[], use_env=False)
        assert self._namespace is not None
        for section in sections:
            values: dict[str, list[str]] = {}
            for entry in section.entries:
                values.setdefault(entry.option, []).append(entry.text)
            parsed = {section.name: values}
            self._namespace._add_parsed_config_file(section.file, parsed, parsed)

    def _substitute(self, value: Any, group: Any = None, namespace: Any = None) -> Any:
        # A `$` in a password is text, not a reference to another option.
        return value
