"""Parses the small language of extra specs, such as `>= 25` and `<or> a <or> b`."""

import operator
import re
from collections.abc import Callable
from typing import Any

from autoscaler.model.values import as_number

Matcher = Callable[[object], bool]

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    # As in OpenStack, a lone = means "at least".
    "=": operator.ge,
}
_OPERATOR = re.compile(
    r"\s*(<(?:in|is|or|all-in)>|s(?:==|!=|<=|>=|<|>)(?=\s|$)|[=!<>]=|[=<>])(.*)", re.DOTALL
)
_TRUE = frozenset({"1", "t", "true", "on", "y", "yes"})


def parse_spec(spec: str) -> Matcher:
    """Returns a matcher for a spec, which never raises. A malformed spec is a `ValueError`."""
    found = _OPERATOR.fullmatch(spec)
    if not found:
        return _any_element(lambda value: _equals(value, spec))
    sign, words = found[1], found[2].split()
    if not words:
        raise ValueError(f"{sign} needs an operand")
    if sign == "<all-in>":
        return lambda value: (
            isinstance(value, list | tuple)
            and all(any(_equals(each, word) for each in value) for word in words)
        )
    if sign == "<or>":
        choices = words[::2]
        if words[1::2] != ["<or>"] * (len(choices) - 1) or "<or>" in choices:
            raise ValueError(f"write one word after each <or>, not {spec!r}")
        return _any_element(lambda value: any(_equals(value, word) for word in choices))
    if len(words) > 1:
        raise ValueError(f"{sign} takes one operand, not {len(words)}: {spec!r}")
    return _any_element(_comparison(sign, words[0]))


def _comparison(sign: str, operand: str) -> Matcher:
    if sign == "<in>":
        return lambda value: operand in str(value)
    if sign == "<is>":
        return lambda value: _is_true(value) == _is_true(operand)
    compare = _COMPARISONS[sign.removeprefix("s")]
    if sign.startswith("s"):
        return lambda value: compare(str(value), operand)
    limit = as_number(operand)
    if limit is None:
        raise ValueError(f"{sign} needs a number, not {operand!r}; s== and its kin compare text")
    return lambda value: (number := as_number(value)) is not None and compare(number, limit)


def _any_element(matches: Matcher) -> Matcher:
    """Extends a matcher to lists, which pass if any element does. A null or a map never does."""

    def test(value: object) -> bool:
        if isinstance(value, list | tuple):
            return any(map(test, value))
        return isinstance(value, str | int | float) and matches(value)

    return test


def _equals(value: object, text: str) -> bool:
    if isinstance(value, bool):
        return str(value).lower() == text.lower()
    return isinstance(value, str | int | float) and str(value) == text


def _is_true(value: object) -> bool:
    return str(value).strip().lower() in _TRUE
