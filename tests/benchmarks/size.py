"""What the size of clusters costs an alarm, `status` and a scrape of the metrics."""

import contextlib
import json
import resource
import subprocess
import time
from contextlib import ExitStack

import requests

from tests.benchmarks.measuring import PROFILE, Row, cpu_seconds, in_turns, inventory
from tests.benchmarks.path import alarm, until_stored
from tests.helpers.fleets import policy, scaling
from tests.helpers.ports import LOOPBACK, free_port
from tests.helpers.servers import wait_for

_TOKEN = "t" * 32
_POLICIES = {
    "": [scaling(cooldown=0), policy("heal", "health")],
    ", with a `deletion` policy": [policy("old", "deletion", criteria="OLDEST_FIRST")],
}


def _cpu_milliseconds(deployment, work):
    """Counts the services, Redis and any command that `work` runs."""

    def used():
        services = sum(cpu_seconds(each.pid) for each in deployment.processes)
        redis = deployment.redis.info("cpu")
        commands = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        return services + redis["used_cpu_sys"] + redis["used_cpu_user"] + commands

    before = used()
    work()
    return 1000 * (used() - before)


def _grow(deployment, names, size):
    for done, start in enumerate(range(0, size, 1000), start=1):
        deployment.publish(*(alarm(name, count=min(size - start, 1000)) for name in names))
        until_stored(deployment, names, done)


def _alarms(deploy):
    with deploy({"DEFAULT": {"max_nodes_per_cluster": 20_000}}) as deployment:
        kinds = {f"k{n}": policies for n, policies in enumerate(_POLICIES.values())}
        clusters = [
            {"name": f"{kind}-{size}", "profile": PROFILE, "policies": policies}
            for kind, policies in kinds.items()
            for size in (10_000, 100)
        ]
        deployment.apply(*clusters, **inventory(10_000)).up()
        for size in 10_000, 100:
            _grow(deployment, [f"{kind}-{size}" for kind in kinds], size)

        def side(name):
            history = deployment.store.redis.key("history", name, "changed")
            deployment.redis.delete(history)

            def out_and_in():
                for action in ["scale_out", "scale_in"] * 25:
                    deployment.publish(alarm(name, action))
                    assert deployment.redis.blpop(history, timeout=4)

            return lambda: _cpu_milliseconds(deployment, out_and_in) / 50

        for kind, words in zip(kinds, _POLICIES, strict=True):
            times = in_turns(5, side(f"{kind}-10000"), side(f"{kind}-100"))
            yield Row(
                f"An alarm's CPU among 10,000 nodes{words}; among 100", *times, "ms", "most", 2
            )


def _reports(deploy, stack, clusters, size):
    """Returns two sides, `status` and a scrape, of a deployment in which one cluster changes."""
    address, names = f"{LOOPBACK}:{free_port()}", [f"c{n}" for n in range(clusters)]
    sections = {
        "api": {"bind": address, "token": _TOKEN},
        "DEFAULT": {"max_nodes_per_cluster": 20_000},
    }
    deployment = stack.enter_context(deploy(sections))
    deployment.apply(*({"name": n, "profile": PROFILE} for n in names), **inventory(10_000)).up()
    _grow(deployment, names, size)
    deployment.start("api")

    def status():
        listed = json.loads(subprocess.check_output([*deployment.command, "status", "--json"]))
        assert sum(row["size"] for row in listed) == clusters * size

    def get():
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(
                f"http://{address}/metrics",
                headers={"Authorization": f"Bearer {_TOKEN}"},
                timeout=60,
            ).text

    def scrape():
        # A step changes a cluster's revision, as each listing does, so the API reads them all anew.
        for action in "scale_out", "scale_in":
            before = len(deployment.history(names[0]))
            deployment.publish(*(alarm(name, action) for name in names))
            until_stored(deployment, names, before + 1)
        time.sleep(5)
        return _cpu_milliseconds(deployment, check)

    def check():
        assert f'autoscaler_cluster_size{{cluster="{names[-1]}"}} {size}.0' in get()

    wait_for(get)
    return lambda: _cpu_milliseconds(deployment, status), scrape


def rows(deploy):
    yield from _alarms(deploy)
    for clusters in 1000, 10:
        with ExitStack() as stack:
            large, small = (
                _reports(deploy, stack, clusters, n // clusters) for n in (100_000, 1000)
            )
            for what, *sides in zip(("`status`", "A scrape"), large, small, strict=True):
                times = in_turns(7, *sides)
                yield Row(
                    f"{what}, 100,000 nodes in {clusters:,} clusters; 1,000 in as many",
                    *times,
                    "ms",
                    "most",
                    2,
                )
