"""A live deployment of 100,000 hosts, 1,000 clusters and 100,000 nodes, against a tenth of it."""

import json
import subprocess
import time

import psutil

from tests.benchmarks.measuring import PROFILE, Row, inventory
from tests.benchmarks.path import alarm, until_stored
from tests.helpers.servers import wait_for


def _command(deployment, *words):
    """Its seconds, and what it printed."""
    start = time.monotonic()
    output = subprocess.check_output([*deployment.command, *words, "--json"])
    return time.monotonic() - start, json.loads(output)


def _measure(deployment, hosts):
    names = [f"c{number}" for number in range(hosts // 100)]
    clusters = [{"name": name, "profile": PROFILE} for name in names]
    path = deployment.folder / "large.json"
    path.write_text(json.dumps(inventory(hosts) | {"clusters": clusters}))
    redis, figures = deployment.redis, {}
    redis.config_set("slowlog-log-slower-than", 1000)
    redis.config_set("slowlog-max-len", 100_000)
    redis.slowlog_reset()
    empty = redis.info("memory")["used_memory"]

    figures["`apply`", "s"], _ = _command(deployment, "apply", path)
    deployment.up()
    worker, filter_worker = (psutil.Process(each.pid) for each in deployment.processes)
    # Reading the hosts is part of starting.
    wait_for(lambda: filter_worker.cpu_percent(interval=0.5) < 10)
    start = deployment.store.now()
    deployment.publish(*(alarm(name, count=100) for name in names))
    until_stored(deployment, names, 1)
    end = max(deployment.history(name)[0].finished_at for name in names)
    figures["Growing every cluster to 100 nodes", "s"] = end - start
    figures["`status`", "s"], status = _command(deployment, "status")
    assert sum(row["size"] for row in status) == hosts
    figures["`hosts`", "s"], listed = _command(deployment, "hosts")
    assert sum(row["nodes"] for row in listed) == len(listed) == hosts
    for action in ("scale-out", "scale-in"):
        assert _command(deployment, action, names[0], "--wait")[1]["code"] == "ok"

    figures["The worker's memory", "MB"] = worker.memory_info().rss / 1e6
    figures["The filter worker's memory", "MB"] = filter_worker.memory_info().rss / 1e6
    figures["Redis's memory", "MB"] = (redis.info("memory")["used_memory"] - empty) / 1e6
    longest = max((entry["duration"] for entry in redis.slowlog_get(100_000)), default=1000)
    return figures, longest / 1000, worker.cpu_percent(interval=10)


def rows(deploy):
    results = []
    for hosts in (10_000, 100_000):
        with deploy() as deployment:
            results.append(_measure(deployment, hosts))
    (tenth, _, _), (whole, longest, idle) = results
    for (what, unit), figure in whole.items():
        yield Row(f"{what}, at full size; at a tenth", figure, tenth[what, unit], unit, "most", 10)
    yield Row("The longest Redis call; its limit", longest, 100, "ms", "most", 1)
    yield Row("An idle worker's share of a core; its limit", idle, 5, "%", "most", 1)
