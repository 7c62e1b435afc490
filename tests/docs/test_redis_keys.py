"""Checks the map of the Redis keys against every key that the source builds."""

import re

from tests.docs.pages import ROOT, quoted, read, rows

SOURCE = "\n".join(
    path.read_text()
    for pattern in ("*.py", "*.lua")
    for path in (ROOT / "autoscaler").rglob(pattern)
)
# `key('nodes', cluster)` in Lua, or the same in Python. A later part may hold one call.
KEY = r"""\bkey\(['"]([a-z-]+)['"]((?:[^()]|\([^()]*\))*)\)"""
# The commands that only one type takes.
COMMANDS = {
    "string": "GET|SET",
    "hash": "H[A-Z]+",
    "list": "L[A-Z]+|RPUSH",
    "set": "SADD|SREM|SCARD|S[A-Z]*MEMBERS?",
    "sorted set": "Z[A-Z]+",
    "stream": "X[A-Z]+",
}


def documented():
    """Returns the type of each key, by its parts."""
    table = rows(read("reference/redis-keys.md"), "Key")
    return {tuple(key.split(":")): row[1] for row in table for key in quoted(row[0])}


def type_of(name, rest):
    """Returns the type of a key in the source. A spelt-out last part outranks a placeholder."""
    keys = {
        k[-1]: t for k, t in documented().items() if (k[0], len(k) - 1) == (name, rest.count(","))
    }
    last = rest.rpartition(",")[2].strip(" '\"") or name
    (found,) = [keys[last]] if last in keys else [t for k, t in keys.items() if k.isupper()]
    return found


def test_the_map_has_exactly_the_keys_of_the_source():
    built = {(name, rest.count(",")) for name, rest in re.findall(KEY, SOURCE)}
    # A backup names a remembered id by its whole end, and keeps one key's name in a constant.
    built -= {("seen", 1)}
    built |= {(name, 0) for name in re.findall(r'(?m)^_KEPT = "(.+)"', SOURCE)}
    assert {(key[0], len(key) - 1) for key in documented()} == built


def test_each_type_fits_the_commands_that_the_source_sends():
    for type_, commands in COMMANDS.items():
        used = re.findall(rf"""['"](?:{commands})['"], [\w.]*{KEY}""", SOURCE)
        assert {type_of(name, rest) for name, rest in used} == {type_}
