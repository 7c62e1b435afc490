"""Turns one section of the configuration file into a typed object."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar, get_args, get_origin, get_type_hints

from autoscaler.config.options import PLAIN, Syntax
from autoscaler.model.errors import ConfigError, Invalid

T = TypeVar("T")


class Entry(NamedTuple):
    option: str
    text: str
    line: int


def options_of(cls: type, but: Collection[str] = ()) -> dict[str, Syntax]:
    """Returns the options that a class declares: its public, annotated attributes."""
    return {
        name: PLAIN.get(hint) or _syntax_in(hint)
        for name, hint in get_type_hints(cls, include_extras=True).items()
        if name not in but and not name.startswith("_") and get_origin(hint) is not ClassVar
    }


def _syntax_in(hint: object) -> Syntax:
    for extra in get_args(hint):
        if isinstance(extra, Syntax):
            return extra
    raise TypeError(f"{hint} is no option type; see {Syntax.__module__}")


@dataclass(frozen=True)
class Section:
    """Holds a section's options. No error quotes a value, since any could be a password."""

    file: str
    name: str
    entries: list[Entry] = field(default_factory=list, repr=False)

    def get(self, option: str) -> str | None:
        return next((entry.text for entry in self.entries if entry.option == option), None)

    def error(self, option: str, problem: str) -> ConfigError:
        lines = [entry.line for entry in self.entries if entry.option == option]
        place = f"{self.file}, line {lines[-1]}" if lines else self.file
        return ConfigError(f"{place}: [{self.name}] {option} {problem}")

    def read(self, cls: type[T], *, also: Collection[str] = (), **given: Any) -> T:
        """Calls `cls` with its options as keywords. One with no class default is required.

        `also` names options that someone else reads, and `given` attributes that are no options.
        The class may raise Invalid(problem, option) for values that do not go together.
        """
        options = options_of(cls, but=given)
        values = dict(given)
        seen: dict[str, int] = {}
        for option, text, line in self.entries:
            if seen.setdefault(option, line) != line:
                raise self.error(option, f"is already set on line {seen[option]}; keep one")
            if option in options:
                values[option] = self._parse(option, text, options[option])
            elif option not in also:
                known = ", ".join([*options, *also])
                raise self.error(option, f"is no option of this section, which takes {known}")
        for option, syntax in options.items():
            if option not in values and not hasattr(cls, option):
                raise self.error(option, f"is required: {syntax.allowed}")
        try:
            return cls(**values)
        except Invalid as error:
            raise self.error(".".join(map(str, error.path)), str(error)) from None

    def _parse(self, option: str, text: str, syntax: Syntax) -> object:
        with suppress(ValueError):
            if (value := syntax.parse(text)) is not None:
                return value
        hint = "; a comment needs a line of its own" if " #" in text or " ;" in text else ""
        raise self.error(option, f"must be {syntax.allowed}{hint}")
