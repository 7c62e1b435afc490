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
    """Returns the type of each key, by its first part and its number of further parts."""
    table = rows(read("reference/redis-keys.md"), "Key")
    return {(key.split(":")[0], key.count(":")): row[1] for row in table for key in quoted(row[0])}


def test_the_map_has_exactly_the_keys_of_the_source():
    built = {(name, rest.count(",")) for name, rest in re.findall(KEY, SOURCE)}
    # A backup names a remembered id by its whole end, and keeps one key's name in a constant.
    built -= {("seen", 1)}
    built |= {(name, 0) for name in re.findall(r'(?m)^_KEPT = "(.+)"', SOURCE)}
    assert documented().keys() == built


def test_each_type_fits_the_commands_that_the_source_sends():
    types = documented()
    for type_, commands in COMMANDS.items():
        used = re.findall(rf"""['"](?:{commands})['"], [\w.]*{KEY}""", SOURCE)
        assert {types[name, rest.count(",")] for name, rest in used} == {type_}
