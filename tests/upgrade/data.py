"""Copies and compares everything in a Redis database, whatever its format."""

import json
from contextlib import suppress

_READ = {
    b"string": lambda client, key: client.get(key),
    b"hash": lambda client, key: client.hgetall(key),
    b"list": lambda client, key: client.lrange(key, 0, -1),
    b"set": lambda client, key: sorted(client.smembers(key)),
    b"zset": lambda client, key: dict(client.zrange(key, 0, -1, withscores=True)),
    b"stream": lambda client, key: client.xrange(key),
}


def dump(client):
    """Leaves out a superseded inventory, which would expire in the middle of a comparison."""
    keys = [(key, max(client.pttl(key), 0), client.dump(key)) for key in client.scan_iter()]
    return [(key, ttl, value) for key, ttl, value in keys if not (ttl and b":inventory:" in key)]


def load(client, dumped):
    """Leaves just the dumped keys, each with the time that it had left, and no cached script."""
    with client.pipeline() as pipeline:
        pipeline.flushall()
        pipeline.script_flush()
        for key, ttl, value in dumped:
            pipeline.restore(key, ttl, value)
        pipeline.execute()


def leaves(value, path=()):
    """Yields the path and the value of each scalar or empty container, inside stored JSON too."""
    if isinstance(value, bytes) and value.startswith((b"{", b"[")):
        with suppress(ValueError):
            value = json.loads(value)
    if value and isinstance(value, dict | list | tuple):
        for name, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, (*path, name))
    else:
        yield path, value


def contents(client):
    """Every value by its path, but for the presence of services. Of a TTL, only that it exists."""
    found = {}
    for key in client.scan_iter(count=1000):
        if not key.endswith(b":services"):
            value = _READ[client.type(key)](client, key)
            found[key.decode()] = {"expires": client.pttl(key) >= 0, "value": value}
    return dict(leaves(found))


def differences(one, other):
    """Both values of each path on which two results of `contents` disagree."""
    pairs = {path: (one.get(path, ...), other.get(path, ...)) for path in one | other}
    return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
