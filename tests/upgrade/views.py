"""What commands show of a deployment, in a form that two versions can be compared in."""

import yaml

from tests.upgrade.data import leaves

# These are worked out at the time of asking, and some count down.
_MOMENTARY = {"blocked", "seconds_left"}


def _by(name, rows):
    return {row[name]: row for row in rows}


def read(site):
    """Rows are keyed by their names or ids, so that their order does not matter."""
    clusters = _by("name", site.rows("status"))
    actions = [row for name in clusters for row in site.rows("history", name)]
    # The release lists a measurement that waits in the inbox, although it is no action.
    actions = [row for row in actions if row["action"] != "measure" or row["finished_at"]]
    for row in clusters.values():
        del row["pending"]
    fleet = yaml.safe_load(site.run("export"))
    return {
        "fleet": {part: _by("name", entries) for part, entries in fleet.items()},
        "status": clusters,
        "nodes": _by("id", site.rows("nodes")),
        "hosts": _by("name", site.rows("hosts")),
        "history": _by("id", actions),
        "order": {
            name: [row["id"] for row in reversed(actions) if row["cluster"] == name]
            for name in clusters
        },
        "explain": {
            row["id"]: site.rows("explain", row["id"])
            for row in actions
            if row["cluster"] in ("web", "failing", "rolling", "custom")
        },
        "cooldowns": _by("key", site.rows("cooldowns")),
        "dead_letters": _by("id", site.rows("dead-letters")),
        "alarms": site.rows("alarms")[::-1],
    }


def changes(old, new):
    """Both values of whatever `old` has and `new` lacks or has otherwise. `new` may have more."""
    found = dict(leaves(new))
    containers = {path[:n] for path in found for n in range(len(path))}
    return {
        path: (value, found.get(path, ...))
        for path, value in leaves(old)
        if found.get(path, ...) != value and not _MOMENTARY & set(path)
        if not (value in ({}, []) and path in containers)
    }
